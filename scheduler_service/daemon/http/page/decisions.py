"""The views of what was decided: the list, one decision, the search, and the shadow report."""

from contextlib import suppress
from functools import partial
from typing import Any, Literal

from litestar import Request, Response, get
from litestar.datastructures import State
from litestar.params import FromQuery
from litestar.response import Redirect

from scheduler_service.daemon.http.page import capacity
from scheduler_service.daemon.http.page.rendering import link, page
from scheduler_service.daemon.http.page.survey import Survey
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.lists import DecisionQuery
from scheduler_service.formats.schema import Name, convert

_ROWS = 25
_DIFFERENCES = 50
_LONGEST_LINK = 4000  # Proxies refuse addresses that are much longer.


def _name(text: str, place: str) -> str | None:
    return convert(text.strip() or None, Name | None, place)


@get("/decisions", sync_to_thread=True)
def _decisions(
    request: Request[Any, Any, Any],
    state: State,
    q: FromQuery[str] = "",
    outcome: FromQuery[str] = "",
    operation: FromQuery[str] = "",
    cause: FromQuery[str] = "",
    dry_run: FromQuery[str] = "",
    after: FromQuery[str] = "",
) -> Response[str]:
    text = _name(q, "search")
    chosen = {
        "outcome": outcome,
        "operation": operation,
        "cause": cause.strip(),
        "dry_run": dry_run,
    }
    wanted = {key: value or None for key, value in (chosen | {"after": after}).items()}
    for key in ("request_id", "instance_uuid", "project_id", "name") if text else ("request_id",):
        query = convert(wanted | {key: text, "limit": _ROWS}, DecisionQuery, "query")
        if (found := state.manager.decision_page(query)).entries:
            break
    return page(request, "decisions", q=text or "", chosen=chosen, found=found)


@get("/decision")
async def _decision(
    request: Request[Any, Any, Any],
    state: State,
    id: FromQuery[str] = "",
    instance: FromQuery[str] = "",
    host: FromQuery[str] = "",
) -> Response[str]:
    explain = partial(state.manager.explain, _name(id, "id"), _name(instance, "instance"))
    report, trouble = await state.dispatcher.run(explain), None
    try:
        if rival := _name(host, "host"):
            report = await state.dispatcher.run_long(partial(explain, rival))
    except InvalidRequest as error:  # If only the host is wrong, the rest is still worth showing.
        trouble = str(error)
    asked = {"id": id, "instance": instance}
    context = {"asked": asked, "host": host, "trouble": trouble, "again": _again(report)}
    return page(request, "decision", report=report, **context)


def _again(report: dict[str, Any]) -> str | None:
    """Return a link that counts the room for this request now, if one can describe it."""
    asked = report.get("request", {})
    if "resources" not in asked or asked.keys() & {"rebuild", "destination"}:
        return None
    address = link("capacity", **capacity.form_for(asked))
    return address if len(address) <= _LONGEST_LINK else None


@get("/search", sync_to_thread=True)
def _search(state: State, q: FromQuery[str] = "") -> Redirect:
    """Lead to whatever the text names: a host, a request, an instance, some hosts or a project."""
    manager = state.manager
    if not (text := _name(q, "search")):
        return Redirect(link("decisions"))
    fleet, up = manager.liveness()
    if fleet.rows_of_host(text):
        return Redirect(link("host", name=text))
    for key, subject in (("id", (text, None)), ("instance", (None, text))):
        with suppress(InvalidRequest):
            manager.explain(*subject)
            return Redirect(link("decision", **{key: text}))
    survey = Survey(fleet, up)
    for key in ("zone", "rack", "name"):
        if len(survey.rows(**{key: text})):
            return Redirect(link("hosts", **{key: text}))
    return Redirect(link("decisions", q=text))


@get("/shadow", sync_to_thread=True)
def _shadow(
    request: Request[Any, Any, Any],
    state: State,
    hours: FromQuery[Literal["", "1", "24", "168"]] = "",
) -> Response[str]:
    since = state.manager.now() - 3600 * int(hours) if hours else 0.0
    report = state.manager.shadow_report(since, _DIFFERENCES)
    return page(request, "shadow", report=report, hours=hours)


VIEWS = [_decisions, _decision, _search, _shadow]
