"""An RPC server that mends three gaps in oslo.messaging, by using private parts of it.

oslo.messaging acknowledges a message as soon as it reads it, so the broker never sends that message
again. It has no public way to do any of these:

- Limit reading. It queues all that it can read, so a flood would fill the worker's memory. We
  override ``_on_incoming`` and ``_process_incoming`` to count the messages in hand.
- Stop without loss. It reads more messages while it closes its connection, and then drops them. We
  take them from ``listener._poll_style_listener.incoming`` and serve them.
- Identify a message. Every worker gets a copy of a fanout cast, which must be applied only once.
  We read the ``unique_id`` that the copies share from the AMQP driver's own message class.

Keep every use of the library's private parts in this module. They are the reason for its upper
bound in setup.cfg. Before you raise the bound, run tests/daemon/test_server.py, which fails if one
of them has gone.
"""

import threading
from collections.abc import Sequence
from typing import Any

import oslo_messaging
from oslo_messaging.rpc.server import RPCServer

from scheduler_service.daemon.rpc.endpoints import DELIVERY_KEY


class _Dispatcher(oslo_messaging.RPCDispatcher):  # type: ignore[misc]
    """Adds each message's id to the context that the endpoint receives."""

    def dispatch(self, incoming: Any) -> Any:
        # Only AMQP messages have this id. Those of the fake:/ transport do not.
        incoming.ctxt[DELIVERY_KEY] = getattr(incoming, "unique_id", None)
        return super().dispatch(incoming)


class Server(RPCServer):  # type: ignore[misc]
    """Serves the endpoints' exposed methods, with at most two messages in hand for each thread."""

    def __init__(self, transport: Any, target: Any, endpoints: Sequence[object]) -> None:
        dispatcher = _Dispatcher(endpoints, None, oslo_messaging.ExplicitRPCAccessPolicy)
        super().__init__(transport, target, dispatcher)
        self._free_slots = threading.Semaphore(2 * self.conf.executor_thread_pool_size)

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
