"""An RPC server that mends five gaps in oslo.messaging, through its private parts.

oslo.messaging acknowledges a message as soon as it reads it, so the broker never sends that message
again. It has no public way to do any of these:

- Limit reading. It queues all that it can read, so a flood would fill the worker's memory. We
  override ``_on_incoming`` and ``_process_incoming`` to count the messages in hand.
- Stop without loss. It reads more messages while it closes its connection, and then drops them. We
  take them from ``listener._poll_style_listener.incoming`` and serve them.
- Identify a message. Every worker gets a copy of a fanout cast, which must be applied only once.
  We read the ``unique_id`` that the copies share from the AMQP driver's own message class.
- Refuse a message that it cannot decode. We wrap each consumer's ``_callback``: see ``screening``.
- Choose where a stream starts. We set the consumer's offset: see ``streams``.

Keep every use of the library's private parts in this module, ``short_cuts``, ``streams`` and
``tap``. They are the reason for its upper bound in setup.cfg. Before you raise the bound, run the
tests in tests/daemon, which fail if one of them has gone.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import amqp
import oslo_messaging
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_messaging._drivers.amqpdriver import AMQPIncomingMessage
from oslo_messaging.rpc.dispatcher import ExpectedException
from oslo_messaging.rpc.server import RPCServer

from scheduler_service.daemon.rpc import screening, short_cuts
from scheduler_service.daemon.rpc.endpoints import AFTERWARDS_KEY, DELIVERY_KEY, UNANSWERABLE_KEY
from scheduler_service.daemon.rpc.streams import RecentCasts
from scheduler_service.exceptions import InvalidRequest, printable

LOG = log.getLogger(__name__)


_MOST_ROUTES = 100


class _Dispatcher(oslo_messaging.RPCDispatcher):  # type: ignore[misc]
    """Adds each message's id to its context, and remembers which method serves each kind."""

    def __init__(self, endpoints: Sequence[object]) -> None:
        super().__init__(endpoints, None, oslo_messaging.ExplicitRPCAccessPolicy)
        self._routes: dict[str, Callable[..., Any]] = {}

    def dispatch(self, incoming: Any) -> Any:
        message = incoming.message
        if reason := message.get(screening.REFUSAL_KEY):
            error, expected = InvalidRequest(str(reason)), ExpectedException()
            RequestContext()  # Otherwise the line would bear the id of this thread's last call.
            LOG.warning("%s: %s", printable(str(message.get("method"))), error)
            expected.exc_info = (InvalidRequest, error, None)
            raise expected
        # Only AMQP messages have this id. Those of the fake:/ transport do not.
        incoming.ctxt[DELIVERY_KEY] = getattr(incoming, "unique_id", None)
        incoming.ctxt[UNANSWERABLE_KEY] = isinstance(incoming, AMQPIncomingMessage) and not (
            incoming.orig_msg_id and incoming.reply_q and isinstance(incoming.reply_q, str)
        )
        namespace, method = message.get("namespace"), message.get("method")
        route = repr((namespace, method, message.get("version")))
        # A caller with a ``client_timeout`` expects signs of life, which the library sends.
        if (serve := self._routes.get(route)) and not incoming.client_timeout:
            return serve(incoming.ctxt, **message.get("args", {}))
        result = super().dispatch(incoming)
        serving = [
            getattr(endpoint, method)
            for endpoint in self.endpoints
            if hasattr(endpoint, method)
            and self._is_namespace(getattr(endpoint, "target", self._default_target), namespace)
        ]
        if len(serving) == 1 and len(self._routes) < _MOST_ROUTES and len(route) < 255:
            self._routes[route] = serving[0]
        return result


class _Ping:
    """Answers the probe of ``rpc_ping_enabled``, which the library reads only globally."""

    @oslo_messaging.expose
    def oslo_rpc_server_ping(self, _: Any, **__: Any) -> str:
        return "pong"


class Server(RPCServer):  # type: ignore[misc]
    """Serves the endpoints' exposed methods, with at most two messages in hand for each thread."""

    def __init__(
        self,
        transport: Any,
        target: Any,
        endpoints: Sequence[object],
        at_once: short_cuts.AtOnce = lambda message: False,
    ) -> None:
        super().__init__(transport, target, _Dispatcher(endpoints))
        if getattr(self.conf, "rpc_ping_enabled", False):
            self.dispatcher.endpoints = [*endpoints, _Ping()]
        self._at_once = at_once
        self._executor_cls = ThreadPoolExecutor  # The library's own keeps costly statistics.
        self._free_slots = threading.Semaphore(2 * self.conf.executor_thread_pool_size)

    def _create_listener(self) -> Any:
        recent_casts, listener = RecentCasts(), super()._create_listener()
        connection = getattr(listener._poll_style_listener, "conn", None)
        # Only RabbitMQ's connection has consumers.
        consumers = getattr(connection, "_consumers", ())
        # The demo's broker is in memory, and has no socket to take a short cut to.
        if isinstance(getattr(connection, "channel", None), amqp.Channel):
            listener._poll_style_listener.message_cls = short_cuts.Call
            short_cuts.keep_reading(listener._poll_style_listener, self._on_incoming)
        for consumer in consumers:
            short_cuts.screen(consumer, self._at_once)
            if consumer.rabbit_stream_fanout:
                recent_casts.confine(consumer)
        return listener

    def _on_incoming(self, incoming: Any) -> None:
        # This blocks the thread that reads, which leaves the backlog with the broker.
        self._free_slots.acquire()
        super()._on_incoming(incoming)

    def _process_incoming(self, incoming: Any) -> None:
        afterwards: list[Callable[[], None]] = []
        incoming[0].ctxt[AFTERWARDS_KEY] = afterwards
        try:
            super()._process_incoming(incoming)
            for task in afterwards:
                task()
        finally:
            self._free_slots.release()

    def finish(self) -> None:
        """Stop listening, and serve every message that has already been read."""
        self.stop()
        self.wait()
        # Only the AMQP listener reads ahead. That of the fake:/ transport has no such list.
        for message in getattr(self.listener._poll_style_listener, "incoming", ()):
            self._process_incoming([message])
