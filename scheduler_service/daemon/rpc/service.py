"""Starts and stops the RPC server that puts one manager on the scheduler's topic."""

from functools import cached_property, partial
from typing import Any

import oslo_messaging
from oslo_config import cfg

from scheduler_service import rpcapi
from scheduler_service.daemon.rpc import routine
from scheduler_service.daemon.rpc.endpoints import endpoints
from scheduler_service.daemon.rpc.server import Server
from scheduler_service.daemon.service import Service
from scheduler_service.manager import Manager
from scheduler_service.nova.notifier import Notifier


class RpcService(Service):
    """A manager's RPC server, with its connection to the broker."""

    def __init__(self, conf: cfg.ConfigOpts, manager: Manager) -> None:
        super().__init__(conf, manager)
        self._conf = conf
        self._transport = rpcapi.open_transport(conf)
        self._server: Any = None
        self._endpoints = endpoints(self.calls, Notifier(conf, manager.settings))

    def _listen(self) -> None:
        settings = self._manager.settings
        target = oslo_messaging.Target(topic=settings.topic, server=settings.host)
        at_once = partial(routine.serve, self._manager, self.calls.metrics)
        self._server = Server(self._transport, target, self._endpoints, at_once)
        self._server.start()

    @cached_property
    def _client(self) -> rpcapi.SchedulerAPI:
        return rpcapi.SchedulerAPI(conf=self._conf, topic=self._manager.settings.topic)

    def ping(self, timeout: float) -> None:
        self._client.ping(timeout=timeout)

    def stop(self) -> None:
        self._server.finish()
        self._transport.cleanup()
