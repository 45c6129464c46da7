"""A process that the supervisor has forked, and how it is ended if it freezes."""

import faulthandler
import multiprocessing
import os
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from oslo_log import log

from scheduler_service.daemon.channel import Channel
from scheduler_service.daemon.reports import Report

LOG = log.getLogger(__name__)

_FROZEN_SECONDS = 30.0
_STACKS_SECONDS = 1.0  # A frozen child has this long to write its stacks.
_RESTART_SECONDS = 1.0
_STACKS_SIGNAL = signal.SIGUSR1


class Closable(Protocol):
    def close(self) -> None: ...


class Child:
    """Forks a process that runs ``main``, which must send a ``Report`` every second or so.

    The process first closes its copies of ``unwanted``. No method waits for the process.
    """

    def __init__(
        self, role: str, main: Callable[[Channel], None], unwanted: Iterable[Closable]
    ) -> None:
        self.report = Report()
        self.channel, theirs = Channel.pair()
        self._stacks_pipe, stacks_end = os.pipe()
        os.set_blocking(self._stacks_pipe, False)
        self._stacks = b""
        self._silence = 0.0
        self._dying_for: float | None = None
        self._is_killed = False
        self._started_at = time.monotonic()
        self.process = multiprocessing.get_context("fork").Process(
            target=_run, args=(main, theirs, stacks_end, [self, *unwanted])
        )
        # Until the child has set its own handlers, a SIGTERM would go to ours and be lost.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
        os.close(stacks_end)
        self.name = f"{role} {self.process.pid}"

    def close(self) -> None:
        self.channel.close()
        os.close(self._stacks_pipe)

    def attend(self, seconds: float) -> bool:
        """Take the child's report, now that ``seconds`` more have passed, or end it if it froze.

        Return whether the child has ended and may be replaced.
        """
        is_alive = self.process.is_alive()  # This comes first, so that no last report is missed.
        self._silence += seconds
        if report := self.channel.receive():
            self.report, self._silence = report, 0.0
        if not is_alive:
            return time.monotonic() - self._started_at > _RESTART_SECONDS
        if self._dying_for is not None:
            self._dying_for += seconds
            self._read_stacks()
            if self._dying_for > _STACKS_SECONDS and not self._is_killed:
                self._log_and_kill()
        elif self._silence > _FROZEN_SECONDS and self.process.pid:
            self._dying_for = 0.0
            os.kill(self.process.pid, _STACKS_SIGNAL)
        return False

    def _read_stacks(self) -> None:
        with suppress(BlockingIOError):
            while data := os.read(self._stacks_pipe, 1 << 16):
                self._stacks += data

    def _log_and_kill(self) -> None:
        LOG.error(
            "%s has been silent for %d s; killing it. %s",
            self.name,
            _FROZEN_SECONDS,
            _described(self._stacks.decode(errors="replace")),
        )
        self.process.kill()
        self._is_killed = True


def _run(
    main: Callable[[Channel], None], channel: Channel, stacks: int, unwanted: Iterable[Closable]
) -> None:
    for inherited in unwanted:
        inherited.close()  # Otherwise a child's channel would stay open if the supervisor died.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    # This handler is in C and needs no lock. It writes no values, and therefore no secrets.
    faulthandler.register(_STACKS_SIGNAL, stacks, all_threads=True)
    main(channel)
    os._exit(0)  # A normal exit would wait for threads that are retrying a connection.


def _described(dump: str) -> str:
    """Return faulthandler's dump for the log, with each distinct stack shown once."""
    stacks = Counter(thread.partition("\n")[2] for thread in dump.strip().split("\n\n"))
    del stacks[""]
    if not stacks:
        return "It wrote no stacks, so it is stopped, as by SIGSTOP, or stuck in the kernel."
    return "Its stacks, with the most recent call first:" + "".join(
        f"\n{count} thread{'s' * (count > 1)}:\n{stack}" for stack, count in stacks.items()
    )
