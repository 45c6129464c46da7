"""One manager, listening on the scheduler's topic."""

import threading
import time
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_log import log
from oslo_messaging.rpc.server import RPCServer

from scheduler_service import rpcapi
from scheduler_service.daemon.admission import Admission
from scheduler_service.daemon.metrics import CallMetrics
from scheduler_service.daemon.rpc.endpoints import DELIVERY_KEY, endpoints
from scheduler_service.exceptions import Unavailable
from scheduler_service.manager import Manager
from scheduler_service.nova.notifier import Notifier

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 2.0
_OVERLOAD_SECONDS = 15.0  # Longer than a frozen rival can keep the fleet's lock.


class _Dispatcher(oslo_messaging.RPCDispatcher):  # type: ignore[misc]
    def dispatch(self, incoming: Any) -> Any:
        # Every worker gets a fanout cast. This id is the same in all their copies.
        incoming.ctxt[DELIVERY_KEY] = getattr(incoming, "unique_id", None)
        return super().dispatch(incoming)


class _Server(RPCServer):  # type: ignore[misc]
    """oslo.messaging acknowledges a message as soon as it reads it, which has two ill effects."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._room = threading.Semaphore(2 * self.conf.executor_thread_pool_size)

    def _on_incoming(self, incoming: Any) -> None:
        self._room.acquire()  # It would read without bound. Leave the backlog with the broker.
        super()._on_incoming(incoming)

    def _process_incoming(self, incoming: Any) -> None:
        try:
            super()._process_incoming(incoming)
        finally:
            self._room.release()

    def finish(self) -> None:
        self.stop()
        self.wait()
        # It reads more while it closes its connection, and would drop them.
        for message in self.listener._poll_style_listener.incoming:
            self._process_incoming([message])


class Service:
    def __init__(self, conf: cfg.ConfigOpts, manager: Manager) -> None:
        self._manager = manager
        self._transport = rpcapi.open_transport(conf)
        self._server: Any = None
        self.metrics = CallMetrics()
        # The remaining threads are free to turn calls away, and to serve casts and heartbeats.
        admission = Admission(max(conf.executor_thread_pool_size * 3 // 4, 1), _OVERLOAD_SECONDS)
        self._endpoints = endpoints(
            manager, self.metrics, admission, Notifier(conf, manager.settings)
        )

    def start(self) -> None:
        """Load the fleet and start listening. Waits for as long as either server fails."""
        while True:
            try:
                self._manager.status()  # This also works out the columns that requests will need.
                self._listen()
                return
            except Unavailable as error:
                LOG.error("%s; trying again", error)
            except rpcapi.BROKER_ERRORS as error:
                LOG.error("the broker failed: %s; trying again", error)
            time.sleep(_RETRY_SECONDS)

    def _listen(self) -> None:
        settings = self._manager.settings
        self._server = _Server(
            self._transport,
            oslo_messaging.Target(topic=settings.topic, server=settings.host),
            _Dispatcher(self._endpoints, None, oslo_messaging.ExplicitRPCAccessPolicy),
        )
        self._server.start()

    def stop(self) -> None:
        """Take no more calls, and finish the ones in hand."""
        self._server.finish()
        self._transport.cleanup()
