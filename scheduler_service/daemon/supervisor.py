"""The daemon's first process. It keeps the workers running, and answers to systemd.

It has no threads and no connections, so that it is always safe to fork.
"""

import dataclasses
import multiprocessing
import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import connection
from multiprocessing.process import BaseProcess
from typing import Any

from oslo_config import cfg
from oslo_log import log

from scheduler_service.conf import loading, plugins
from scheduler_service.daemon.http.monitoring import Monitor, Report
from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings
from scheduler_service.nova import options as nova_options
from scheduler_service.rules.rulebook import Rulebook

LOG = log.getLogger(__name__)

_FROZEN_SECONDS = 30.0
_RESTART_SECONDS = 1.0
_STOP_SECONDS = 80.0
_NEED_A_RESTART = (
    "host",
    "connection",
    "topic",
    "workers",
    "metrics_bind",
    "default_availability_zone",
    *(o.dest for o in nova_options.DEFAULT + nova_options.SCHEDULER + nova_options.NOTIFICATIONS),
    "api_database_connection",
    "placement_database_connection",
)


@dataclass
class _Child:
    """A worker process, as the supervisor tracks it."""

    process: BaseProcess
    pipe: connection.Connection
    started_at: float
    heard_at: float
    report: Report = dataclasses.field(default_factory=Report)


class Supervisor:
    """Forks the workers, replaces any that die or freeze, and reloads the options on SIGHUP."""

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings) -> None:
        self._conf, self._settings = conf, settings
        self._children: list[_Child] = []
        self._signals: set[int] = set()
        bind = settings.metrics_bind
        self._monitor = Monitor(bind, lambda: [c.report for c in self._children]) if bind else None

    def run(self) -> None:
        """Serve until SIGTERM or SIGINT."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda received, _: self._signals.add(received))
        try:
            for index in range(self._settings.workers):
                self._children.append(self._fork(index))
            self._watch()
        finally:
            self._stop()

    def _watch(self) -> None:
        is_ready, next_pulse = False, 0.0
        while not self._signals - {signal.SIGHUP}:
            self._listen()
            self._replace_failures()
            if signal.SIGHUP in self._signals:
                self._signals.remove(signal.SIGHUP)
                self._reload()
            if not is_ready and all(child.report.ready for child in self._children):
                is_ready = True
                LOG.info(
                    "Ready: the %s driver, on topic %s", self._settings.driver, self._settings.topic
                )
                tell_systemd("READY=1")
            if is_ready and "WATCHDOG_USEC" in os.environ and time.monotonic() >= next_pulse:
                next_pulse = time.monotonic() + int(os.environ["WATCHDOG_USEC"]) / 4e6
                tell_systemd("WATCHDOG=1")

    def _fork(self, index: int) -> _Child:
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("fork").Process(
            target=self._work, args=(ours, theirs, index)
        )
        process.start()
        theirs.close()
        return _Child(process, ours, time.monotonic(), time.monotonic())

    def _work(self, ours: connection.Connection, theirs: connection.Connection, index: int) -> None:
        for inherited in (ours, *(child.pipe for child in self._children)):
            inherited.close()  # Otherwise a worker's pipe would stay open if the supervisor died.
        if self._monitor:
            self._monitor.socket.close()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        from scheduler_service.daemon import worker

        worker.run(self._conf, self._settings, theirs, logs_hosts=index == 0)
        os._exit(0)  # A normal exit would wait for threads that are retrying a connection.

    def _listen(self) -> None:
        pipes: list[Any] = [child.pipe for child in self._children if not child.pipe.closed]
        ready: list[Any] = connection.wait(pipes + [self._monitor] * bool(self._monitor), 0.2)
        for child in self._children:
            try:
                while child.pipe in ready and child.pipe.poll():
                    child.report, child.heard_at = child.pipe.recv(), time.monotonic()
                    if child.report.fatal and not any(
                        other.report.ready for other in self._children
                    ):
                        raise InvalidConfiguration(child.report.fatal)
            except (EOFError, OSError):
                child.pipe.close()
        if self._monitor and self._monitor in ready:
            self._monitor.handle_request()

    def _replace_failures(self) -> None:
        for index, child in enumerate(self._children):
            now, process = time.monotonic(), child.process
            if process.is_alive() and now - child.heard_at > _FROZEN_SECONDS:
                LOG.error(
                    "Worker %s has been silent for %d s; killing it", process.pid, _FROZEN_SECONDS
                )
                process.kill()
                process.join()
            if (
                child.pipe.closed
                and not process.is_alive()
                and now - child.started_at > _RESTART_SECONDS
            ):
                reason = child.report.fatal or f"status {process.exitcode}"
                LOG.error("Worker %s ended (%s); starting another", process.pid, reason)
                if self._monitor:
                    self._monitor.retire(child.report)
                self._children[index] = self._fork(index)

    def _reload(self) -> None:
        try:
            settings = loading.settings_from(loading.load(self._conf.config_file))
            Rulebook(settings, plugins.installed())
        except InvalidConfiguration as error:
            LOG.error("Keeping the old configuration: %s", error)
            return
        kept = {name: getattr(self._settings, name) for name in _NEED_A_RESTART}
        if changed := [name for name in kept if kept[name] != getattr(settings, name)]:
            LOG.warning("These options take effect only at a restart: %s", ", ".join(changed))
        self._settings = dataclasses.replace(settings, **kept)
        for child in self._children:
            with suppress(OSError):  # If the worker has died, its replacement inherits them.
                child.pipe.send(self._settings)
        LOG.info("Reloaded the configuration")

    def _stop(self) -> None:
        tell_systemd("STOPPING=1")
        for child in self._children:
            child.process.terminate()
        deadline = time.monotonic() + _STOP_SECONDS
        for child in self._children:
            child.process.join(max(deadline - time.monotonic(), 0))
            child.process.kill()


def tell_systemd(message: str) -> None:
    """Send a notification to systemd. oslo.service can send READY, but not WATCHDOG."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
            target = address.replace("@", "\0", 1) if address.startswith("@") else address
            channel.sendto(message.encode(), socket.MSG_DONTWAIT, target)
