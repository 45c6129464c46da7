"""The view that previews a plan. Each command's form is made from the type of its options."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

from litestar import Request, Response, get
from litestar.datastructures import State
from litestar.params import FromQuery
from msgspec import inspect

from scheduler_service.daemon.http import problems
from scheduler_service.daemon.http.page.paging import PageNumber, paged
from scheduler_service.daemon.http.page.rendering import page
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files
from scheduler_service.planning.commands import COMMANDS
from scheduler_service.planning.options import PlanOptions

_KINDS = {
    inspect.BoolType: "switch",
    inspect.LiteralType: "choice",
    inspect.VarTupleType: "names",
    inspect.StrType: "text",
    inspect.IntType: "text",
    inspect.FloatType: "text",
}


class Field(NamedTuple):
    name: str
    kind: str  # This is one of those in ``_KINDS``, or else "json".
    choices: list[str]  # The default is first.
    is_common: bool  # Every plan has this option.


@get("/plans")
async def view(
    request: Request[Any, Any, Any],
    state: State,
    command: FromQuery[str] = "evacuate",
    number: PageNumber = 1,
) -> Response[str]:
    if command not in COMMANDS:
        raise InvalidRequest(f"there is no plan named {command}")
    fields, query = list(_fields(COMMANDS[command].options)), request.query_params
    asked = {field.name: query[field.name].strip() for field in fields if field.name in query}
    form = {"commands": COMMANDS, "command": command, "fields": fields, "asked": asked}
    if not asked:
        return page(request, "plans", **form, trouble=None, plan=None)
    try:
        options = dict(_options(fields, asked))
        plan = await state.dispatcher.run_long(partial(state.manager.plan, command, options))
    except InvalidRequest as error:
        status = problems.status_of(error)
        return page(request, "plans", status, **form, trouble=str(error), plan=None)
    moves, paging = paged(_moves(plan), number)
    hosts = sorted(plan["hosts"], key=lambda host: host["after"]["share"] - host["before"]["share"])
    shown = {"plan": plan, "moves": moves, "paging": paging, "hosts": hosts}
    return page(request, "plans", **form, **shown, trouble=None)


def _fields(options: type[PlanOptions]) -> Iterator[Field]:
    described = inspect.type_info(options)
    assert isinstance(described, inspect.StructType)
    for field in described.fields:
        if field.name == "claim":  # The page changes nothing, and reads only its own fields.
            continue
        kind = field.type.types[0] if isinstance(field.type, inspect.UnionType) else field.type
        kind = kind.type if isinstance(kind, inspect.Metadata) else kind
        choices = sorted(getattr(kind, "values", ()), key=lambda value: value != field.default)
        is_common = field.name in PlanOptions.__struct_fields__
        yield Field(field.name, _KINDS.get(type(kind), "json"), choices, is_common)


def _options(fields: list[Field], asked: Mapping[str, str]) -> Iterator[tuple[str, Any]]:
    for name, kind, *_ in fields:
        if not (text := asked.get(name)):
            continue
        if kind == "names":
            yield name, [each.strip() for each in text.split(",") if each.strip()]
        elif kind == "json":
            with files.blaming(name):
                yield name, files.parse(text)
        else:
            yield name, text


def _moves(plan: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a plan's moves. If it has rounds, each move is given the number of its round."""
    if "rounds" not in plan:
        return plan["moves"]
    rounds = enumerate(plan["rounds"], 1)
    return [move | {"round": number} for number, each in rounds for move in each["moves"]]
