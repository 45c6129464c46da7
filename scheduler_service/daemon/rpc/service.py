"""Starts and stops the RPC server that puts one manager on the scheduler's topic."""

import time
from functools import cached_property, partial
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from scheduler_service import rpcapi
from scheduler_service.conf import backends
from scheduler_service.daemon.admission import Admission
from scheduler_service.daemon.freezes import FreezeWatch
from scheduler_service.daemon.metrics import CallMetrics
from scheduler_service.daemon.rpc import routine
from scheduler_service.daemon.rpc.endpoints import endpoints
from scheduler_service.daemon.rpc.server import Server
from scheduler_service.exceptions import Unavailable, printable
from scheduler_service.manager import Manager
from scheduler_service.model.claim import Instance
from scheduler_service.model.host import host_of
from scheduler_service.nova.notifier import Notifier

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 2.0
_OVERLOAD_SECONDS = 15.0  # This is longer than a frozen process can hold the fleet's lock.


class Service:
    """A manager's RPC server, with its connection to the broker and its metrics."""

    open_backend = staticmethod(backends.configured)

    def __init__(self, conf: cfg.ConfigOpts, manager: Manager) -> None:
        self._conf, self._manager = conf, manager
        self._transport = rpcapi.open_transport(conf)
        self._server: Any = None
        self.metrics = CallMetrics()
        self.freezes = FreezeWatch(manager.now)
        manager.on_lapse(self._note_lapses)
        # Selections may use three quarters of the threads. The rest stay free to refuse calls
        # during an overload, and to serve casts and heartbeats.
        admission = Admission(max(conf.executor_thread_pool_size * 3 // 4, 1), _OVERLOAD_SECONDS)
        self._endpoints = endpoints(
            manager, self.metrics, admission, Notifier(conf, manager.settings), self.freezes
        )

    def start(self) -> None:
        """Load the fleet and start listening. Retry until the database and the broker answer."""
        while True:
            try:
                self._manager.status()  # This also caches the host columns that requests will need.
                self._listen()
                return
            except Unavailable as error:
                LOG.error("%s; trying again", error)
            except rpcapi.BROKER_ERRORS as error:
                LOG.error("the broker failed: %s; trying again", error)
            time.sleep(_RETRY_SECONDS)

    def _note_lapses(self, instances: list[Instance]) -> None:
        for instance in instances:
            kind = "move" if instance.confirmed else "placement"
            self.metrics.lapsed(kind)
            LOG.warning(
                "The %s of instance %s to %s has lapsed, as it was neither confirmed nor renewed",
                kind,
                printable(instance.uuid),
                printable(host_of(instance.claims[-1].node)),
            )

    def _listen(self) -> None:
        settings = self._manager.settings
        target = oslo_messaging.Target(topic=settings.topic, server=settings.host)
        at_once = partial(routine.serve, self._manager, self.metrics)
        self._server = Server(self._transport, target, self._endpoints, at_once)
        self._server.start()

    @cached_property
    def _client(self) -> rpcapi.SchedulerAPI:
        return rpcapi.SchedulerAPI(conf=self._conf, topic=self._manager.settings.topic)

    def ping(self, timeout: float) -> None:
        """Raise ``Unavailable`` unless a call gets through the broker."""
        self._client.ping(timeout=timeout)

    def stop(self) -> None:
        """Take no more calls, and finish the ones in hand."""
        self._server.finish()
        self._transport.cleanup()
