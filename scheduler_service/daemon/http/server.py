"""uvicorn, with limits on what a client can hold. It serves any app, in any thread."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from litestar import Litestar
from uvicorn.protocols.http.h11_impl import H11Protocol

from scheduler_service.daemon.http.sockets import BACKLOG

_CLIENT_SECONDS = 10.0
_MOST_CONNECTIONS = 256
_MOST_HEADER_BYTES = 64 * 1024


def create(app: Litestar) -> uvicorn.Server:
    """Return a server. ``run([socket])`` starts it, and setting ``should_exit`` stops it.

    The app limits the size of bodies, with ``request_max_body_size``.
    """
    config = uvicorn.Config(
        app,
        http=_BoundedConnection,
        ws="none",
        loop="asyncio",
        backlog=BACKLOG,
        h11_max_incomplete_event_size=_MOST_HEADER_BYTES,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level=logging.ERROR,  # Otherwise any client could fill the log with warnings.
        access_log=False,
    )
    return uvicorn.Server(config)


@contextmanager
def running(app: Litestar, listener: socket.socket) -> Iterator[None]:
    """Serve in another thread. On leaving, finish the requests in hand and close the socket."""
    server = create(app)
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


class _BoundedConnection(H11Protocol):
    """Drops a client that is slow to send its request or to read the reply.

    uvicorn times only the gap between requests, and its ``limit_concurrency`` refuses the newest
    client, so slow ones could shut out all others. Here the longest waiter makes room instead.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()
        if len(self.connections) > _MOST_CONNECTIONS:
            ours = (each for each in self.connections if isinstance(each, _BoundedConnection))
            waiting = filter(_BoundedConnection._waits_for_client, ours)
            min(waiting, key=lambda each: each._waiting_since)._drop()

    def on_response_complete(self) -> None:
        self._timer.cancel()
        if self in self.connections:
            self._start_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _start_timer(self) -> None:
        self._waiting_since = time.monotonic()
        self._timer: asyncio.TimerHandle = self.loop.call_later(_CLIENT_SECONDS, self._time_out)

    def _time_out(self) -> None:
        if self._waits_for_client():
            self._drop()
        else:
            self._start_timer()

    def _waits_for_client(self) -> bool:
        """Return false only while the app is working on a request that has wholly arrived."""
        cycle = self.cycle
        return not cycle or cycle.more_body or cycle.response_complete or self.flow.write_paused

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()  # ``close`` would wait for the client to read what is buffered.
