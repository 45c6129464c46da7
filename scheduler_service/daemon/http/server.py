"""uvicorn, with limits on what a client can hold. It serves any app, in any thread."""

import asyncio
import logging
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import uvicorn
from litestar import Litestar

from scheduler_service.daemon.http.protocol import Protocol
from scheduler_service.daemon.http.sockets import BACKLOG

_CLIENT_SECONDS = 10.0
_MOST_CONNECTIONS = 512

# This gives the context for each new connection, or ``None`` for plain HTTP.
Tls = Callable[[], ssl.SSLContext | None]


def create(app: Litestar, tls: Tls = lambda: None) -> uvicorn.Server:
    """Return a server. ``run([socket])`` starts it, and setting ``should_exit`` stops it.

    The app limits the size of bodies, with ``request_max_body_size``.
    """
    config = uvicorn.Config(
        app,
        http=partial(_connection, tls),  # type: ignore[arg-type]
        ws="none",
        loop="asyncio",  # uvloop is no faster here, and it reads TLS's greeting before we can.
        backlog=BACKLOG,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level=logging.ERROR,  # Otherwise any client could fill the log with warnings.
        access_log=False,
    )
    return uvicorn.Server(config)


class Background:
    """A server in a thread of its own. Once it has stopped, its socket is closed."""

    def __init__(self, app: Litestar, listener: socket.socket, tls: Tls = lambda: None) -> None:
        self._server = create(app, tls)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Take no more requests. This does not wait for those in hand."""
        self._server.should_exit = True

    def wait(self) -> None:
        """After ``stop``, return when the requests in hand have been answered."""
        if self._thread.is_alive():
            self._thread.join()


@contextmanager
def running(app: Litestar, listener: socket.socket) -> Iterator[None]:
    """Serve in the background while the block runs."""
    server = Background(app, listener)
    server.start()
    try:
        yield
    finally:
        server.stop()
        server.wait()


def _connection(tls: Tls, **arguments: Any) -> "_BoundedConnection":
    context = tls()
    return _SecureConnection(context, **arguments) if context else _BoundedConnection(**arguments)


class _BoundedConnection(Protocol):
    """Drops a client that is slow to send its request or to read the reply.

    uvicorn times only the gap between requests, and its ``limit_concurrency`` refuses the newest
    client, so slow ones could shut out all others. Here the longest waiter makes room instead.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket = transport
        self._waiting_since = time.monotonic()
        self._check_time()
        if len(self.connections) > _MOST_CONNECTIONS:
            ours = (each for each in self.connections if isinstance(each, _BoundedConnection))
            waiting = filter(_BoundedConnection._waits_for_client, ours)
            min(waiting, key=lambda each: each._waiting_since)._drop()

    def on_response_complete(self) -> None:
        self._waiting_since = time.monotonic()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _check_time(self) -> None:
        """Drop the client if its time is up, and otherwise look again when it may be."""
        if not self._waits_for_client():
            self._waiting_since = time.monotonic()
        if (left := self._waiting_since + _CLIENT_SECONDS - time.monotonic()) > 0:
            self._timer: asyncio.TimerHandle = self.loop.call_later(left, self._check_time)
        else:
            self._drop()

    def _waits_for_client(self) -> bool:
        return not self.is_working or self.flow.write_paused

    def _drop(self) -> None:
        self.connections.discard(self)
        self._socket.abort()  # ``close`` would wait for the client to read what is buffered.


class _SecureConnection(_BoundedConnection):
    """Starts TLS itself, so that the limits also hold for a client that never ends the handshake.

    If uvicorn started it, we would not hear of a connection until the handshake was over.
    """

    def __init__(self, context: ssl.SSLContext, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._context = context
        self._early: bytes | None = b""  # What arrives before ``start_tls`` has returned.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        transport.pause_reading()
        super().connection_made(transport)
        self._handshake = self.loop.create_task(self._shake_hands())

    async def _shake_hands(self) -> None:
        secure = None
        with suppress(OSError):
            if not self._socket.is_closing():
                secure = await self.loop.start_tls(
                    self._socket, self, self._context, server_side=True
                )
        if not secure or self._socket.is_closing():
            self._timer.cancel()
            self._drop()
            return
        Protocol.connection_made(self, secure)
        early, self._early = self._early, None
        if early:
            self.data_received(early)

    def data_received(self, data: bytes) -> None:
        if self._early is None:
            super().data_received(data)
        else:
            self._early += data

    def shutdown(self) -> None:
        super().shutdown()
        # An idle client would not answer TLS's farewell, and so would delay the stop.
        if self.transport.is_closing() and not self._socket.get_write_buffer_size():
            self._drop()
