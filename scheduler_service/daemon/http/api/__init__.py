"""The routes under ``/v1``. Each decodes its input, calls the manager, and encodes the reply."""

from typing import Any

from litestar import Router, get
from litestar.datastructures import State

from scheduler_service.daemon.http.tokens import require_token


@get("/status", sync_to_thread=True)
def _status(state: State) -> dict[str, Any]:
    return state.manager.status()


def router() -> Router:
    return Router("/v1", route_handlers=[_status], guards=[require_token])
