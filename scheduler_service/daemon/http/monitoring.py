"""The monitoring server: a process that serves ``/metrics`` and ``/healthz``.

It is not a worker, so that it still answers when every worker is frozen or starting.
"""

import asyncio
import socket
from typing import Any

from litestar import Litestar, Request, Response, get
from litestar.datastructures import State
from prometheus_client import exposition

from scheduler_service.daemon.channel import Channel
from scheduler_service.daemon.http import server
from scheduler_service.daemon.reports import Overview, Report

_FOLLOW_SECONDS = 0.2


def run(listener: socket.socket, supervisor: Channel, overview: Overview) -> None:
    """Serve until the supervisor is gone, starting from this ``overview``."""
    app = Litestar(
        [_metrics, _health],
        state=State({"overview": overview}),
        before_request=_screen,
        exception_handlers={404: _refuse, 405: _refuse},
        request_max_body_size=0,
        openapi_config=None,
        logging_config=None,
    )
    asyncio.run(_serve(app, listener, supervisor))


async def _serve(app: Litestar, listener: socket.socket, supervisor: Channel) -> None:
    http = server.create(app)
    serving = asyncio.create_task(http.serve([listener]))
    while supervisor.is_open and not serving.done():
        supervisor.send(Report(ready=True))
        await asyncio.sleep(_FOLLOW_SECONDS)
        app.state.overview = supervisor.receive() or app.state.overview
    http.should_exit = True
    await serving


@get("/metrics")
async def _metrics(state: State) -> Response[bytes]:
    return _text(200, exposition.generate_latest(state.overview))


@get("/healthz")
async def _health(state: State) -> Response[bytes]:
    trouble = state.overview.trouble()
    return _text(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())


async def _screen(request: Request[Any, Any, Any]) -> Response[bytes] | None:
    """Refuse what Litestar would serve unasked: OPTIONS, and a path with a slash at its end."""
    is_exact = request.method == "GET" and not request.scope["raw_path"].endswith(b"/")
    return None if is_exact else _refuse(request)


def _refuse(request: Request[Any, Any, Any], _: Exception | None = None) -> Response[bytes]:
    if request.method != "GET":
        return _text(501, b"only GET is supported\n")
    return _text(404, b"try /metrics or /healthz\n")


def _text(status: int, body: bytes) -> Response[bytes]:
    return Response(body, status_code=status, media_type="text/plain; version=0.0.4")
