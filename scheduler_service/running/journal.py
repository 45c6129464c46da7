"""Keeps, in the database, the little about runs that the fleet itself cannot tell.

Where an instance is shows whether its move has been made. It does not show whether a run is alive,
whether a move has been started, or whether a round's hosts have been patched.
"""

import os
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

import msgspec
import psutil
from msgspec import Struct, structs

from scheduler_service.backends.migrator import Attempt
from scheduler_service.backends.sql.runs import SqlRuns
from scheduler_service.exceptions import InvalidConfiguration, Unavailable
from scheduler_service.model.values import fold
from scheduler_service.running.stops import Stop

LEASE_SECONDS = 300  # A run on another machine is taken for dead after this long a silence.
_RENEW_SECONDS = 30
_PLANS_KEPT = 200


class Progress(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How far a plan has got: the rounds that are finished, and the waves of the next one."""

    rounds: int = 0
    waves: int = 0
    # The round's hosts are being emptied, have been handed over to be worked on, or are done.
    stage: Literal["emptying", "handed_over", "worked_on"] = "emptying"
    job: str | None = None  # This is set if they were handed over to a program.
    awaited: tuple[str, ...] | None = None  # These of them were up, and so must come back.


class _Holder(Struct, frozen=True, forbid_unknown_fields=True):
    """The process whose turn it is. Its start time tells it from a later one with its id."""

    machine: str
    pid: int
    born: float
    command: str
    seen_at: float

    def is_alive(self, now: float) -> bool:
        if self.machine != socket.gethostname():
            return now - self.seen_at < LEASE_SECONDS
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            return _birth(process) == self.born and process.status() != psutil.STATUS_ZOMBIE
        return False


def _birth(process: psutil.Process) -> float:
    """Return the time from the machine's boot to a process's start, which no clock step changes."""
    return round(process.create_time() - psutil.boot_time(), 2)


class _Record(Struct, omit_defaults=True, forbid_unknown_fields=True):
    holder: _Holder | None = None
    attempts: dict[str, Attempt] = {}  # These moves are under way. The key is the instance's.
    plans: dict[str, Progress] = {}  # The key is the plan's id, and the latest plan is last.


class Journal:
    """Only the run whose turn it is may write. Each change is stored before it returns."""

    def __init__(self, store: SqlRuns, clock: Callable[[], float]) -> None:
        self._store, self._clock = store, clock
        self._text, self._record = "", _Record()

    @contextmanager
    def turn(self, command: str) -> Iterator[None]:
        """Keep out every other run, or raise ``Stop`` if one is in progress."""
        self._text, now = self._store.read(), self._clock()
        try:
            self._record = msgspec.json.decode(self._text or "{}", type=_Record)
        except msgspec.DecodeError as error:
            raise InvalidConfiguration(
                f"the journal of runs cannot be read ({error}): "
                "if a newer release wrote it, upgrade scheduler_service here"
            ) from None
        if (other := self._record.holder) and other.is_alive(now):
            raise Stop(
                "blocked",
                f"Process {other.pid} on {other.machine} is running a plan of {other.command}, "
                "and only one plan runs at a time. Try again when it has ended.",
            )
        born = _birth(psutil.Process())
        self._record.holder = _Holder(socket.gethostname(), os.getpid(), born, command, now)
        self._save()
        try:
            yield
        finally:
            self._record.holder = None
            with suppress(Stop, Unavailable):  # The turn then ends with this process.
                self._save()

    def renew(self) -> None:
        """Show that this run is alive, if it has not done so lately."""
        assert self._record.holder
        if abs(self._clock() - self._record.holder.seen_at) >= _RENEW_SECONDS:
            self._save()

    @property
    def attempts(self) -> dict[str, Attempt]:
        return self._record.attempts

    def add(self, attempts: Iterable[Attempt]) -> None:
        self.attempts.update((fold(each.instance_uuid), each) for each in attempts)
        self._save()

    def remove(self, keys: Iterable[str]) -> None:
        for key in keys:
            del self.attempts[key]
        self._save()

    def progress(self, plan_id: str) -> Progress | None:
        return self._record.plans.get(plan_id)

    def note(self, plan_id: str, progress: Progress) -> None:
        others = [each for each in self._record.plans.items() if each[0] != plan_id]
        self._record.plans = dict([*others, (plan_id, progress)][-_PLANS_KEPT:])
        self._save()

    def _save(self) -> None:
        if holder := self._record.holder:
            self._record.holder = structs.replace(holder, seen_at=self._clock())
        text = msgspec.json.encode(self._record).decode()
        if not self._store.swap(self._text, text):
            raise Stop("blocked", "Another run has taken the turn. Try again when it has ended.")
        self._text = text
