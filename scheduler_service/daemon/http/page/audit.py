"""The view of the audit's findings."""

from typing import Any

from litestar import Request, Response, get
from litestar.datastructures import State
from litestar.params import FromQuery

from scheduler_service.daemon.http.page.paging import PageNumber, paged
from scheduler_service.daemon.http.page.rendering import page


@get("/audit")
async def view(
    request: Request[Any, Any, Any], state: State, kind: FromQuery[str] = "", number: PageNumber = 1
) -> Response[str]:
    report = await state.dispatcher.run_long(state.manager.fleet_audit)
    shown, paging = paged([f for f in report["findings"] if kind in ("", f["kind"])], number)
    return page(request, "audit", kind=kind, counts=report["counts"], findings=shown, paging=paging)
