"""The columns of a list: how they are chosen and sorted by, and written as a table or as CSV."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from typing import Any, Literal

from scheduler_service.cmd.display import layout, tables
from scheduler_service.cmd.display.tables import View
from scheduler_service.exceptions import InvalidRequest

# A spreadsheet runs a cell that starts with one of these signs. Some end a cell at a semicolon.
_FORMULA = re.compile(r"(^|;)(?=[\s\"]*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_DIRECTION = re.compile(r"(-?)(.*?)(?::(asc|desc))?", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Column:
    """``name`` heads a column in CSV, and ``title`` in a table. Users may call it by either."""

    name: str
    title: str
    value: Callable[[View], Any]  # This is sorted by, and is written in CSV and JSON.
    cell: Callable[[View], Any]  # This is written in a table.
    # When a table has the column by default. One that is "filled" needs a cell that is not empty.
    shown: Literal["always", "filled", "never"] = "always"
    spare: int = 0  # A narrow terminal drops columns that have this, starting with the highest.
    parts: tuple[str, ...] = ()  # The columns that stand for this one in CSV and JSON.


def column(name: str, title: str = "", value: Any = None, cell: Any = None, **more: Any) -> Column:
    """Make a column. By default it shows the entry's field of the same name."""
    value = value or itemgetter(name)
    return Column(name, title or name.replace("_", " ").upper(), value, cell or value, **more)


def named(columns: Sequence[Column], name: str, flag: str = "--columns") -> Column:
    for label in ("name", "title"):
        for each in columns:
            if _spelling(getattr(each, label)) == _spelling(name):
                return each
    names = ", ".join(each.name for each in columns)
    raise InvalidRequest(f"{flag}: there is no column named {name}; there are {names}")


def _spelling(name: str) -> str:
    return re.sub("[- ]", "_", name.strip().lower())


def natural(name: str) -> Any:
    """Return a key by which a2 sorts before a10."""
    return _natural_key()(name)


@cache
def _natural_key() -> Callable[[str], Any]:
    from natsort import natsort_keygen, ns  # Slow to import.

    return natsort_keygen(alg=ns.IGNORECASE)


def in_order(views: Iterable[View], columns: Sequence[Column], keys: Sequence[str]) -> list[View]:
    """Sort by keys such as ``zone`` and ``memory:desc``. An empty value comes last either way."""
    ordered = list(views)
    for key in reversed(keys):
        minus, name, direction = _DIRECTION.fullmatch(key).groups("")  # type: ignore[union-attr]
        value = named(columns, name, "--sort").value
        empty = [view for view in ordered if _is_empty(value(view))]
        ordered = [view for view in ordered if not _is_empty(value(view))]
        is_descending = bool(minus) or direction.lower() == "desc"
        ordered.sort(key=lambda view: _sort_key(value(view)), reverse=is_descending)
        ordered += empty
    return ordered


def _is_empty(value: Any) -> bool:
    return value in (None, "", [], (), {})


def _sort_key(value: Any) -> Any:
    return value if isinstance(value, int | float) else natural(tables.text(value))


def by_default(columns: Sequence[Column], views: Sequence[View]) -> list[Column]:
    return [
        each
        for each in columns
        if each.shown == "always"
        or (each.shown == "filled" and not all(_is_empty(each.cell(view)) for view in views))
    ]


def fitted(columns: Sequence[Column], views: Sequence[View]) -> list[Column]:
    """Return the columns without as many of the spare ones as the terminal has no room for."""
    widest = {
        each: max([each.title, *(tables.text(each.cell(view)) for view in views)], key=len)
        for each in columns
    }
    for spare in sorted((each for each in columns if each.spare), key=lambda each: -each.spare):
        if not layout.fits([list(widest.values())]):
            del widest[spare]
    return list(widest)


def table(columns: Sequence[Column], views: Iterable[View]) -> Iterator[str]:
    rows = ([each.cell(view) for each in columns] for view in views)
    return tables.table([each.title for each in columns], rows)


def plain(chosen: Sequence[Column], columns: Sequence[Column]) -> list[Column]:
    """Return the chosen columns for CSV or JSON, in which each must have a single value."""
    by_name = {each.name: each for each in columns}
    names = (name for each in chosen for name in each.parts or [each.name])
    return [by_name[name] for name in dict.fromkeys(names)]


def as_csv(columns: Sequence[Column], views: Iterable[View]) -> Iterator[str]:
    yield _csv_line(each.name for each in columns)
    for view in views:
        yield _csv_line(each.value(view) for each in columns)


def _csv_line(values: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(map(_csv_cell, values))
    return line.getvalue()


def _csv_cell(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would otherwise take for a formula."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    return "" if _is_empty(value) else _FORMULA.sub(r"\1'", tables.text(value))
