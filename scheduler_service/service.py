"""The life of the daemon: start-up, readiness, periodic work and a clean stop."""

import signal
import threading
import time
from concurrent.futures import Future
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_log import log
from oslo_service import systemd

from scheduler_service import rpcapi
from scheduler_service.endpoints import endpoints
from scheduler_service.exceptions import SchedulerError, Unavailable
from scheduler_service.manager import Manager

LOG = log.getLogger(__name__)

_RETRY_SECONDS = 2.0
_REFRESH_SECONDS = 1.0
_PURGE_SECONDS = 60.0


class Service:
    """One manager, listening on the scheduler's topic."""

    def __init__(self, conf: cfg.ConfigOpts, manager: Manager) -> None:
        self._manager = manager
        self._transport = rpcapi.open_transport(conf)
        self._server: Any = None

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
        self._server = oslo_messaging.get_rpc_server(
            self._transport,
            oslo_messaging.Target(topic=settings.topic, server=settings.host),
            endpoints(self._manager),
            access_policy=oslo_messaging.ExplicitRPCAccessPolicy,
        )
        self._server.start()

    def stop(self) -> None:
        """Take no more calls, and finish the ones in hand."""
        self._server.stop()
        self._server.wait()
        self._transport.cleanup()


def run(conf: cfg.ConfigOpts, manager: Manager) -> None:
    """Serve until SIGTERM or SIGINT."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    service = Service(conf, manager)
    if not _start_unless(stopping, service):
        return
    settings = manager.settings
    LOG.info(
        "Ready: the %s driver, on topic %s, with the database %s",
        *(settings.driver, settings.topic, manager.backend.location),
    )
    systemd.notify_once()
    _tend(stopping, manager)
    LOG.info("Stopping, after the calls in hand")
    service.stop()
    manager.backend.close()


def _start_unless(stopping: threading.Event, service: Service) -> bool:
    """Starting can wait for ever, so it has a thread of its own that a stop can leave behind."""
    started: Future[None] = Future()

    def start() -> None:
        try:
            service.start()
            started.set_result(None)
        except Exception as error:
            started.set_exception(error)

    threading.Thread(target=start, daemon=True).start()
    while not started.done():
        if stopping.wait(0.02):
            return False
    started.result()
    return True


def _tend(stopping: threading.Event, manager: Manager) -> None:
    next_purge = time.monotonic()
    while not stopping.wait(_REFRESH_SECONDS):
        try:
            manager.refresh()
            if time.monotonic() >= next_purge:
                next_purge = time.monotonic() + _PURGE_SECONDS
                manager.purge()
        except SchedulerError as error:
            LOG.error("%s", error)
