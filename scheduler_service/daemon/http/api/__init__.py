"""The routes under ``/v1``. Each decodes its input, calls the manager, and returns a JSON view."""

from functools import cache

import msgspec
from litestar import Response, Router, get

from scheduler_service.daemon.http.api import (
    description,
    hosts,
    lists,
    placements,
    plans,
    questions,
)
from scheduler_service.daemon.http.api.route import PREFIX, Dispatcher
from scheduler_service.daemon.http.tokens import require_token

ROUTES = [*placements.ROUTES, *lists.ROUTES, *hosts.ROUTES, *questions.ROUTES, *plans.ROUTES]


def router(dispatcher: Dispatcher) -> Router:
    handlers = list(map(dispatcher.handler, ROUTES))
    guarded = Router("/", route_handlers=handlers, guards=[require_token])
    return Router(PREFIX, route_handlers=[guarded, _describe])


@cache
def _description() -> bytes:
    return msgspec.json.encode(description.describe(ROUTES))


@get("/openapi.json")
async def _describe() -> Response[bytes]:
    return Response(_description(), media_type="application/json")
