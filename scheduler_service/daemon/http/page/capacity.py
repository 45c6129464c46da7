"""The view that answers "would this fit, and how many?" for each zone."""

import json
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from litestar import Request, Response, get
from litestar.datastructures import State

from scheduler_service.daemon.http import problems
from scheduler_service.daemon.http.page.rendering import page
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, plans, quantities, schema
from scheduler_service.manager import Manager
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU

_AMOUNTS = {"vcpus": VCPU, "ram": MEMORY_MB, "disk": DISK_GB}
_NAMES = {"project": "project_id", "flavor": "flavor_name"}
_FIELDS = (*_AMOUNTS, *_NAMES, "count", "more")


@get("/capacity")
async def view(request: Request[Any, Any, Any], state: State) -> Response[str]:
    asked = {name: request.query_params.get(name, "").strip() for name in _FIELDS}
    form = {"asked": asked, "has_flavors": state.manager.settings.backend == "nova"}
    if not any(asked.values()):
        return page(request, "capacity", **form, trouble=None, report=None)
    try:
        answer = await state.dispatcher.run_long(partial(_answer, state.manager, asked))
    except InvalidRequest as error:
        status = problems.status_of(error)
        return page(request, "capacity", status, **form, trouble=str(error), report=None)
    return page(request, "capacity", **form, trouble=None, **answer)


def _answer(manager: Manager, asked: Mapping[str, str]) -> dict[str, Any]:
    wanted = schema.convert(asked["count"] or 1, schema.Positive, "instances wanted")
    decoded = manager.request(_document(asked))
    report = plans.headroom(manager.capacity(decoded, (), by="zone"))
    return {"report": report, "wanted": wanted, "size": dict(decoded.parts[0].resources)}


def _document(asked: Mapping[str, str]) -> dict[str, Any]:
    """Return the request that the form describes. The fields override the JSON, as flags do."""
    with files.blaming("the JSON"):
        document = schema.convert(files.parse(asked["more"] or "{}"), dict[str, Any], "request")
    amounts = {name: _amount(asked[key], name) for key, name in _AMOUNTS.items() if asked[key]}
    given = schema.convert(document.get("resources", {}), schema.ClassTable, "resources")
    names = {name: asked[key] for key, name in _NAMES.items() if asked[key]}
    return document | names | {"resources": schema.classes(given, "resources") | amounts}


def _amount(text: str, resource_class: str) -> int:
    try:
        return quantities.parse(text, resource_class, None if resource_class == VCPU else "G")
    except ValueError:
        noun = quantities.noun(resource_class)
        raise InvalidRequest(f"{noun}: {text} is not an amount: give a number, such as 4") from None


def form_for(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return the form's fields for a request that has one part."""
    more = {key: value for key, value in document.items() if key != "instance_uuids"}
    others = dict(more.pop("resources"))
    form = {key: others.pop(name, 0) for key, name in _AMOUNTS.items()}
    form |= {"ram": Decimal(form["ram"]) / 1024, "count": more.pop("num_instances")}
    form |= {key: more.pop(name, "") for key, name in _NAMES.items()}
    more |= {"resources": others} if others else {}
    return form | {"more": more and json.dumps(more)}
