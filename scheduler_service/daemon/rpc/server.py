"""An RPC server that mends five gaps in oslo.messaging, by using private parts of it.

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

Keep every use of the library's private parts in this module and ``streams``. They are the reason
for its upper bound in setup.cfg. Before you raise the bound, run the tests in tests/daemon, which
fail if one of them has gone.
"""

import json
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import oslo_messaging
from oslo_context.context import RequestContext
from oslo_log import log
from oslo_messaging.rpc.dispatcher import ExpectedException
from oslo_messaging.rpc.server import RPCServer

from scheduler_service.daemon.rpc import screening
from scheduler_service.daemon.rpc.endpoints import DELIVERY_KEY
from scheduler_service.daemon.rpc.streams import RecentCasts
from scheduler_service.exceptions import InvalidRequest, printable

LOG = log.getLogger(__name__)


class _Dispatcher(oslo_messaging.RPCDispatcher):  # type: ignore[misc]
    """Adds each message's id to the context that the endpoint receives."""

    def dispatch(self, incoming: Any) -> Any:
        if reason := incoming.message.get(screening.REFUSAL_KEY):
            error, expected = InvalidRequest(str(reason)), ExpectedException()
            RequestContext()  # Otherwise the line would bear the id of this thread's last call.
            LOG.warning("%s: %s", printable(str(incoming.message.get("method"))), error)
            expected.exc_info = (InvalidRequest, error, None)
            raise expected
        # Only AMQP messages have this id. Those of the fake:/ transport do not.
        incoming.ctxt[DELIVERY_KEY] = getattr(incoming, "unique_id", None)
        return super().dispatch(incoming)


def _screen(consumer: Any) -> None:
    """Make a consumer read a stand-in for each message that cannot be decoded."""
    receive = consumer._callback

    def screened(raw: Any) -> None:
        with suppress(Exception):  # The library itself reports a message that is malformed.
            envelope = consumer.queue.channel.message_to_python(raw).payload
            if stand_in := screening.stand_in(envelope["oslo.message"]):
                raw.body = json.dumps({**envelope, "oslo.message": stand_in})
                raw.headers.pop("compression", None)
        receive(raw)

    consumer._callback = screened


class Server(RPCServer):  # type: ignore[misc]
    """Serves the endpoints' exposed methods, with at most two messages in hand for each thread."""

    def __init__(self, transport: Any, target: Any, endpoints: Sequence[object]) -> None:
        dispatcher = _Dispatcher(endpoints, None, oslo_messaging.ExplicitRPCAccessPolicy)
        super().__init__(transport, target, dispatcher)
        self._free_slots = threading.Semaphore(2 * self.conf.executor_thread_pool_size)

    def _create_listener(self) -> Any:
        recent_casts, listener = RecentCasts(), super()._create_listener()
        connection = getattr(listener._poll_style_listener, "conn", None)
        # Only RabbitMQ's connection has consumers.
        for consumer in getattr(connection, "_consumers", ()):
            _screen(consumer)
            if consumer.rabbit_stream_fanout:
                recent_casts.confine(consumer)
        return listener

    def _on_incoming(self, incoming: Any) -> None:
        # This blocks the thread that reads, which leaves the backlog with the broker.
        self._free_slots.acquire()
        super()._on_incoming(incoming)

    def _process_incoming(self, incoming: Any) -> None:
        try:
            super()._process_incoming(incoming)
        finally:
            self._free_slots.release()

    def finish(self) -> None:
        """Stop listening, and serve every message that has already been read."""
        self.stop()
        self.wait()
        # Only the AMQP listener reads ahead. That of the fake:/ transport has no such list.
        for message in getattr(self.listener._poll_style_listener, "incoming", ()):
            self._process_incoming([message])
