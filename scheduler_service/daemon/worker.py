"""A worker process. It serves calls, keeps its copy of the fleet fresh, and reports its health."""

import gc
import importlib
import pkgutil
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from oslo_config import cfg
from oslo_log import log

from scheduler_service.clock import SteadyClock
from scheduler_service.daemon.channel import Channel
from scheduler_service.daemon.cores import confine_while_busy
from scheduler_service.daemon.liveness import LivenessLog
from scheduler_service.daemon.probe import Probe
from scheduler_service.daemon.reports import Report
from scheduler_service.daemon.roles import Role
from scheduler_service.daemon.service import Service
from scheduler_service.exceptions import InvalidConfiguration, SchedulerError, Unavailable
from scheduler_service.manager import Manager
from scheduler_service.model.settings import Settings

if TYPE_CHECKING:
    from scheduler_service.daemon.http.serving import ApiServer

LOG = log.getLogger(__name__)

_REPORT_SECONDS = 0.5
_REFRESH_SECONDS = 1.0
_PING_SECONDS = 3.0
_PURGE_SECONDS = 60.0
_AUDIT_SECONDS = 300.0


def run(
    conf: cfg.ConfigOpts,
    settings: Settings,
    role: Role,
    supervisor: Channel,
    logs_hosts: bool,
    api_socket: socket.socket | None,
) -> None:
    """Serve until SIGTERM, or until the supervisor is gone.

    One worker of each daemon ``logs_hosts`` that go down or come back.
    """
    try:
        _Worker(conf, settings, role, logs_hosts, api_socket).serve(supervisor)
    except InvalidConfiguration as error:
        supervisor.send(Report(fatal=str(error)))


class _Worker:
    """Runs a worker's threads.

    The main thread does nothing but talk to the supervisor. It therefore goes on reporting while
    the database or the broker is down, and the worker is not killed as frozen.
    """

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        settings: Settings,
        role: Role,
        logs_hosts: bool,
        api_socket: socket.socket | None,
    ) -> None:
        service = pkgutil.resolve_name(role.service)
        self._liveness = LivenessLog() if logs_hosts else None
        self._manager = Manager(settings, service.open_backend(conf, settings), SteadyClock())
        self._manager.serve_concurrently()
        if settings.driver == "solver":  # Otherwise each child that searches would import PuLP.
            importlib.import_module("scheduler_service.drivers.solver.mip")
        self._service: Service = service(conf, self._manager)
        self._api: ApiServer | None = None
        if api_socket:
            from scheduler_service.daemon.http import serving

            self._api = serving.ApiServer(self._service.calls, api_socket)
        self._audits = role.may_audit and bool(api_socket or settings.metrics_bind)
        if api_socket or self._audits:
            self._manager.require_detail()  # Loading it for the first reader would stall placement.
        self._stopping = threading.Event()
        self._ready = False
        self._failure: Exception | None = None
        self._status: dict[str, Any] | None = None
        self._status_at = self._pinged_at = self._view_at = 0.0
        self._probe = Probe(self._manager)

    def serve(self, supervisor: Channel) -> None:
        # The handler takes no lock, as a second SIGTERM could interrupt the holder and deadlock.
        signals: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
        # A search never waits for I/O, so switch threads often to let other calls run beside it.
        sys.setswitchinterval(0.001)
        threading.Thread(target=confine_while_busy, args=[self._stopping], daemon=True).start()
        threading.Thread(target=self._start_and_tend, daemon=True).start()
        while supervisor.is_open and not (signals or self._failure):
            self._service.calls.freezes.tick()
            supervisor.send(self._report())
            supervisor.wait(_REPORT_SECONDS if self._ready else 0.05)
            if settings := supervisor.receive():
                self._manager.reconfigure(settings)
                if self._api:
                    self._api.reconfigure(settings)
        self._stop()
        if self._failure:
            raise self._failure

    def _stop(self) -> None:
        """Take no more calls over HTTP or RPC, and finish the ones in hand."""
        self._stopping.set()
        if self._api:
            self._api.stop()
        if self._ready:
            self._service.stop()
        if self._api:
            self._api.wait()

    def _report(self) -> Report:
        samples = self._service.calls.metrics.samples()
        return Report(
            self._ready,
            samples,
            self._status,
            self._status_at,
            self._pinged_at,
            outages=self._probe.outages,
            view_at=self._view_at,
            gauges=self._probe.gauges,
        )

    def _start_and_tend(self) -> None:
        try:
            if self._api:
                # The other workers take the requests while this one loads the fleet. The API does
                # not wait for the broker, and it answers 503 while the database is down.
                with suppress(Unavailable):
                    self._manager.status()
                self._api.start()
            self._service.start()
            gc.freeze()  # Otherwise calls would pause while the collector walks the fleet.
            self._ready = True
            LOG.info("Listening, with the database %s", self._manager.backend.fleet.location)
            if self._manager.settings.metrics_bind:
                threading.Thread(target=self._ping, daemon=True).start()
                if self._liveness:
                    self._probe.start(self._stopping)
            if self._audits:
                threading.Thread(target=self._audit, daemon=True).start()
            for duty in self._manager.backend.duties:
                threading.Thread(target=duty, args=[self._stopping], daemon=True).start()
            self._tend()
        except Exception as error:
            self._failure = error

    def _tend(self) -> None:
        """Refresh the fleet every second, and tidy the history and the timers every minute."""
        next_purge = time.monotonic()
        while not self._stopping.is_set():
            try:
                self._status, self._status_at = self._manager.refresh(), time.monotonic()
                self._view_at = self._status_at - self._manager.backend.fleet.lag()
                if self._liveness:
                    self._liveness.observe(*self._manager.liveness())
                if time.monotonic() >= next_purge:
                    next_purge = time.monotonic() + _PURGE_SECONDS
                    self._manager.purge()
                    self._manager.restart_timers()
            except SchedulerError as error:
                LOG.error("%s", error)
            self._stopping.wait(_REFRESH_SECONDS)

    def _audit(self) -> None:
        """Audit the fleet now and then, in a child process, for the status and the metrics."""
        while not self._stopping.is_set():
            try:
                self._manager.fleet_audit()
            except SchedulerError as error:
                LOG.warning("The fleet could not be audited: %s", error)
            self._stopping.wait(_AUDIT_SECONDS)

    def _ping(self) -> None:
        """Ping the service through the broker, so that ``/healthz`` knows that calls arrive."""
        while not self._stopping.is_set():
            with suppress(SchedulerError):
                self._service.ping(_PING_SECONDS)
                self._pinged_at = time.monotonic()
            self._stopping.wait(_PING_SECONDS)
