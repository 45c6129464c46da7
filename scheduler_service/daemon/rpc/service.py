"""One manager, listening on the scheduler's topic."""

import time
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from scheduler_service import rpcapi
from scheduler_service.daemon.admission import Admission
from scheduler_service.daemon.metrics import CallMetrics
from scheduler_service.daemon.rpc.endpoints import endpoints
from scheduler_service.daemon.rpc.server import Server
from scheduler_service.exceptions import Unavailable
from scheduler_service.manager import Manager
from scheduler_service.nova.notifier import Notifier

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 2.0
_OVERLOAD_SECONDS = 15.0  # Longer than a frozen rival can keep the fleet's lock.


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
        target = oslo_messaging.Target(topic=settings.topic, server=settings.host)
        self._server = Server(self._transport, target, self._endpoints)
        self._server.start()

    def stop(self) -> None:
        """Take no more calls, and finish the ones in hand."""
        self._server.finish()
        self._transport.cleanup()
