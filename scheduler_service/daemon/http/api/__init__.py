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

ROUTES = [*placements.ROUTES, *lists.ROUTES, *hosts.ROUTES, *questions.ROUTES, *plans.ROUTES]


def router(dispatcher: Dispatcher) -> Router:
    return Router(PREFIX, route_handlers=[*map(dispatcher.handler, ROUTES), _describe])


@cache
def _description() -> bytes:
    return msgspec.json.encode(description.describe(ROUTES))


@get("/openapi.json")
async def _describe() -> Response[bytes]:
    return Response(_description(), media_type="application/json")
