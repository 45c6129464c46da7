"""The daemon's first process. It keeps the workers running, and answers to systemd.

It has no threads and no connections, so that it is always safe to fork. It never waits for a
client or for any one child.
"""

import dataclasses
import functools
import os
import signal
import socket
import time
from contextlib import suppress
from multiprocessing import connection
from typing import Any

from oslo_log import log

from scheduler_service.conf import loading, plugins
from scheduler_service.conf.files import Configuration
from scheduler_service.daemon import metrics
from scheduler_service.daemon.channel import Channel
from scheduler_service.daemon.child import Child, Closable
from scheduler_service.daemon.http import sockets, startup
from scheduler_service.daemon.reports import Overview
from scheduler_service.daemon.roles import SCHEDULER, Role
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings
from scheduler_service.nova import options as nova_options
from scheduler_service.rules.rulebook import Rulebook

LOG = log.getLogger(__name__)

_TURN_SECONDS = 0.2
# A longer turn of the loop means that we were stalled, and perhaps the whole machine was. The rest
# of such a turn does not count as the children's silence.
_LONGEST_TURN_SECONDS = 0.5
_STOP_SECONDS = 80.0
_NEED_A_RESTART = (
    "host",
    "connection",
    "topic",
    "workers",
    "metrics_bind",
    "rpc",
    "api_bind",
    "default_availability_zone",
    *(o.dest for o in nova_options.DEFAULT + nova_options.SCHEDULER + nova_options.NOTIFICATIONS),
    "api_database_connection",
    "placement_database_connection",
    "tuning",
)
_TLS_FILES = ("api_tls_cert_file", "api_tls_key_file")  # Only a restart turns TLS on or off.


class Supervisor:
    """Forks the children, replaces any that die or freeze, and reloads the options on SIGHUP.

    The children are the workers and, with ``metrics_bind``, the monitoring server.
    """

    def __init__(self, conf: Configuration, settings: Settings, role: Role = SCHEDULER) -> None:
        self._conf, self._settings, self._role = conf, settings, role
        self._workers: list[Child] = []
        self._monitor: Child | None = None
        self._retired: metrics.Samples = {}
        self._signals: set[int] = set()
        startup.check(settings)
        self._socket, self._api_socket = (
            sockets.listen(bind, option) if bind else None
            for option, bind in sockets.addresses(settings).items()
        )

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: self._signals.add(received))
        try:
            for index in range(self._role.workers or self._settings.workers):
                self._workers.append(self._fork_worker(index))
            self._monitor = self._fork_monitor()
            self._watch()
        finally:
            self._stop()

    def _watch(self) -> None:
        is_ready, next_pulse, turned_at = False, 0.0, time.monotonic()
        while not self._is_stopping():
            channels: list[Any] = [c.channel for c in self._children() if c.channel.is_open]
            connection.wait(channels, _TURN_SECONDS)
            before, turned_at = turned_at, time.monotonic()
            seconds = min(turned_at - before, _LONGEST_TURN_SECONDS)
            self._attend_workers(seconds)
            self._attend_monitor(seconds)
            if signal.SIGHUP in self._signals:
                self._signals.remove(signal.SIGHUP)
                self._reload()
            if not is_ready and all(worker.report.ready for worker in self._workers):
                is_ready = True
                LOG.info("Ready: the %s driver, %s", self._settings.driver, _doors(self._settings))
                tell_systemd("READY=1")
            if is_ready and "WATCHDOG_USEC" in os.environ and time.monotonic() >= next_pulse:
                next_pulse = time.monotonic() + int(os.environ["WATCHDOG_USEC"]) / 4e6
                tell_systemd("WATCHDOG=1")

    def _is_stopping(self) -> bool:
        return bool(self._signals - {signal.SIGHUP})

    def _children(self) -> list[Child]:
        return [*self._workers, self._monitor] if self._monitor else self._workers

    def _overview(self) -> Overview:
        return Overview([worker.report for worker in self._workers], self._retired)

    def _fork_worker(self, index: int) -> Child:
        unwanted: list[Closable] = [*self._children(), *filter(None, [self._socket])]
        return Child("Worker", functools.partial(self._work, index), unwanted)

    def _work(self, index: int, channel: Channel) -> None:
        from scheduler_service.daemon import worker

        worker.run(self._conf, self._settings, self._role, channel, index == 0, self._api_socket)

    def _fork_monitor(self) -> Child | None:
        if not self._socket:
            return None
        serve = functools.partial(self._serve_monitoring, self._socket)
        return Child(
            "Monitoring server", serve, [*self._children(), *filter(None, [self._api_socket])]
        )

    def _serve_monitoring(self, listener: socket.socket, channel: Channel) -> None:
        with suppress(OSError), open("/proc/self/comm", "w") as name:
            name.write("scheduler-http")  # In ps and top, this tells it from the workers.
        from scheduler_service.daemon.http import monitoring

        monitoring.run(listener, channel, self._overview())

    def _attend_workers(self, seconds: float) -> None:
        for index, worker in enumerate(self._workers):
            has_ended = worker.attend(seconds)
            if worker.report.fatal and not any(other.report.ready for other in self._workers):
                raise InvalidConfiguration(worker.report.fatal)
            # A signal to the whole process group may have ended it since this turn began.
            if has_ended and not self._is_stopping():
                _log_end(worker)
                self._retired = metrics.added([self._retired, worker.report.samples])
                self._workers[index] = self._fork_worker(index)
                worker.close()

    def _attend_monitor(self, seconds: float) -> None:
        if monitor := self._monitor:
            monitor.channel.send(self._overview())
            if monitor.attend(seconds) and not self._is_stopping():
                _log_end(monitor)
                self._monitor = self._fork_monitor()
                monitor.close()

    def _reload(self) -> None:
        try:
            settings = loading.settings_from(loading.load(self._conf.sources))
            Rulebook(settings, plugins.installed())
        except InvalidConfiguration as error:
            LOG.error("Keeping the old configuration: %s", error)
            return
        kept = {name: getattr(self._settings, name) for name in _NEED_A_RESTART}
        if bool(settings.api_tls_cert_file) != bool(self._settings.api_tls_cert_file):
            kept |= {name: getattr(self._settings, name) for name in _TLS_FILES}
        if changed := [name for name in kept if kept[name] != getattr(settings, name)]:
            LOG.warning("These options take effect only at a restart: %s", ", ".join(changed))
        self._settings = dataclasses.replace(settings, **kept)
        for worker in self._workers:
            worker.channel.send(self._settings)  # If it has died, its replacement inherits them.
        LOG.info("Reloaded the configuration")

    def _stop(self) -> None:
        tell_systemd("STOPPING=1")
        if self._api_socket:
            self._api_socket.close()  # New callers are then refused at once, and can go elsewhere.
        if self._monitor:
            self._monitor.process.kill()  # It has nothing to finish, so no client delays the stop.
        for worker in self._workers:
            worker.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for worker in self._workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
            worker.process.kill()


def _doors(settings: Settings) -> str:
    scheme = "https" if settings.api_tls_cert_file else "http"
    doors = {
        f"on topic {settings.topic}": settings.rpc,
        f"at {scheme}://{settings.api_bind}": settings.api_bind,
    }
    return " and ".join(door for door, is_open in doors.items() if is_open)


def _log_end(child: Child) -> None:
    reason = child.report.fatal or f"status {child.process.exitcode}"
    LOG.error("%s ended (%s); starting another", child.name, reason)


def tell_systemd(message: str) -> None:
    """Send a notification to systemd. oslo.service can send READY, but not WATCHDOG."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            target = address.replace("@", "\0", 1) if address.startswith("@") else address
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, target)
