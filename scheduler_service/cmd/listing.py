"""What the ``list`` commands share: filters, sorting, a choice of columns, and the formats."""

import re
from argparse import Namespace
from collections.abc import Sequence
from typing import Any, TypeVar

from msgspec import structs

from scheduler_service.cmd.display import columns as display
from scheduler_service.cmd.display.columns import Column
from scheduler_service.cmd.display.tables import View
from scheduler_service.cmd.result import Result
from scheduler_service.formats import schema
from scheduler_service.formats.lists import PageQuery

Q = TypeVar("Q", bound=PageQuery)


def query(kind: type[Q], arguments: Namespace) -> Q:
    """Make the query that the API would get. Each filter's flag has the name of its field."""
    given = {
        field.name: schema.convert(getattr(arguments, field.name), field.type, flag)
        for field in structs.fields(kind)
        if (flag := arguments.filters.get(field.name))
    }
    return kind(**given)


def classes_named(arguments: Namespace) -> list[str]:
    """Return the resource classes among the columns asked for, which no entry need have."""
    names = (key.upper() for key in arguments.columns + arguments.sort)
    bare = (re.sub(r"^-|(_USED|_CAPACITY|_FREE)?(:\w+)?$", "", name) for name in names)
    return list(filter(schema.is_resource_class, bare))


def result(
    arguments: Namespace,
    key: str,
    views: Sequence[View],
    columns: Sequence[Column],
    order: Sequence[str],
    older_remain: bool | None = None,
) -> Result:
    """Return a list in the format asked for. ``key`` names it, and ``order`` is how it is sorted.

    JSON stays in the order of ``views`` unless ``--sort`` is given, as programs may rely on that.
    """
    is_sorted = arguments.sort or arguments.format != "json"
    ordered = display.in_order(views, columns, [*arguments.sort, *order] if is_sorted else [])
    shown, notes = ordered[: arguments.limit], []
    chosen = [display.named(columns, name) for name in arguments.columns]
    plain = display.plain(chosen or columns, columns)
    if arguments.format == "json":
        picked = [{each.name: each.value(view) for each in plain} for view in shown if chosen]
        document: dict[str, Any] = {key: picked or shown}
        if arguments.limit:
            document["cut_short"] = bool(older_remain) or len(shown) < len(views)
        return Result(document, list)
    if older_remain or len(shown) < len(views):
        notes.append(f"There are more {key}: raise --limit to see them.")
    if arguments.format == "csv":
        return Result(None, lambda: display.as_csv(plain, shown), notes=notes)
    if not shown:
        return Result(None, lambda: [f"No {key} were found."])
    if not chosen:
        usual = display.by_default(columns, shown)
        chosen = display.fitted(usual, shown)
        if left_out := [each.title.lower() for each in usual if each not in chosen]:
            notes.append(f"No room for: {', '.join(left_out)}. Choose columns with --columns.")
    return Result(None, lambda: display.table(chosen, shown), notes=notes)
