"""Keeps the state in step with the backend. Every read and write of the fleet goes through here."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from scheduler_service.backends.base import IDLE_SECONDS, Backend, Interrupted, OutOfStep
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.model import lifecycle
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold

R = TypeVar("R")

# Given the state and the time, a job returns its result and the changes to make. It must not
# touch the state itself, and it may be run more than once.
Job = Callable[[State, float], tuple[R, Changes]]

_ATTEMPTS = 5
_HEARTBEAT_POLL_SECONDS = 1.0
_CLOCK_SKEW_SECONDS = 7.0  # Five for the clocks, and two for a heartbeat to be stored.
_LAPSES_PER_TURN = 250  # So that a great many coming due together do not hold up placement.
_SLOW_JOB_SECONDS = 900


class _Entry(NamedTuple):
    job: Job[Any]
    outcome: Future[Any]
    once: str | None
    slow: bool


class HostManager:
    """Runs jobs one at a time, in transactions that hold the fleet's lock.

    Whichever caller finds no transaction in hand runs one, for every job that is waiting. A
    thread set aside for that would do the same, but cost a lone caller two handovers.
    """

    def __init__(self, backend: Backend, default_zone: str, clock: Callable[[], float]) -> None:
        self._backend = backend
        self._default_zone = default_zone
        self._clock = clock
        self._state: State | None = None
        self._version = 0
        self._polled_at = 0.0
        self._heard: dict[str, float] = {}
        self._unsaved: dict[str, float] = {}
        self._saved_at = 0.0
        self._waiting: list[_Entry] = []
        self._busy = False
        self._turn = threading.Condition()

    def run(self, job: Job[R], once: str | None = None, slow: bool = False) -> R:
        """Run a job on the latest state, and return once its changes are stored.

        If a job with the same ``once`` has run, this one is skipped, and returns no changes.
        A ``slow`` job may keep the lock for minutes, where any other would be taken to have frozen.
        """
        outcome: Future[R] = Future()
        with self._turn:
            self._waiting.append(_Entry(job, outcome, once, slow))
            self._turn.wait_for(lambda: outcome.done() or not self._busy)
            if outcome.done():
                return outcome.result()
            self._busy = True
            group, self._waiting = self._waiting, []
        try:
            self._settle(group)
        finally:
            with self._turn:
                self._busy = False
                self._turn.notify_all()
        return outcome.result()

    def read(self, view: Callable[[State, float], R]) -> R:
        return self.run(lambda state, now: (view(state, now), Changes()))

    def write(
        self, edit: Callable[[State, float], Changes], once: str | None = None, slow: bool = False
    ) -> Changes:
        self.require_own_fleet()

        def job(state: State, now: float) -> tuple[Changes, Changes]:
            changes = edit(state, now)
            return changes, changes

        return self.run(job, once, slow)

    def require_own_fleet(self) -> None:
        if owner := self._backend.owner:
            raise InvalidRequest(f"{owner}: make this change there")

    def require_loaded(self) -> None:
        if self._state is None:
            self.read(lambda *_: None)

    def knows(self, host: str) -> bool:
        """Whether the last snapshot has this host. That needs no turn, and no lock."""
        state = self._state
        return state is not None and bool(state.fleet.rows_of_host(host))

    def heartbeat(self, host: str) -> None:
        """A lone one is stored at once. When they come thick and fast, they are stored together."""
        self.require_own_fleet()
        now = self._clock()
        with self._turn:
            self._heard[fold(host)] = self._unsaved[fold(host)] = now
        if abs(now - self._saved_at) >= _HEARTBEAT_POLL_SECONDS / 2:
            self._save_heartbeats(now)

    def _save_heartbeats(self, now: float) -> None:
        with self._turn:
            unsaved, self._unsaved = self._unsaved, {}
        if unsaved:
            self._saved_at = now
            self._backend.record_heartbeats(unsaved)

    def _settle(self, group: list[_Entry]) -> None:
        try:
            results = self._transact_with_retries(group)
        except Exception as error:
            if len(group) > 1 and not isinstance(error, Unavailable):
                for entry in group:  # Find out whose changes the backend would not take.
                    self._settle([entry])
                return
            results = [error] * len(group)
        for (_, outcome, *_), result in zip(group, results, strict=True):
            if isinstance(result, Exception):
                outcome.set_exception(result)
            else:
                outcome.set_result(result)

    def _transact_with_retries(self, group: list[_Entry]) -> list[Any]:
        patience = _SLOW_JOB_SECONDS if any(entry.slow for entry in group) else IDLE_SECONDS
        for attempt in range(_ATTEMPTS):
            try:
                # It may be our own slowness for which the database cut us off.
                return self._transact(group, patience * 2**attempt)
            except Interrupted as error:
                reason = str(error)
                if isinstance(error, OutOfStep):
                    self._state = None
        raise Unavailable(reason)

    def _transact(self, group: list[_Entry], patience: int) -> list[Any]:
        lapses = _LAPSES_PER_TURN if self._state else math.inf  # A command gets only one turn.
        state = self._state or self._load()
        self._poll_heartbeats()
        undo: list[Changes] = []
        try:
            with self._backend.locked(self._version, patience) as transaction:
                state.apply(transaction.news)
                self._version = transaction.version
                with self._turn:
                    heard, self._heard = self._heard, {}
                state.hear(heard)

                now = self._clock()
                steps = [lifecycle.lapse(state.take_overdue(now, lapses))]
                undo.append(state.apply(steps[0]))
                results = []
                for job, _, once, _ in group:
                    is_first = once is None or transaction.receive(once, now)
                    try:
                        result, changes = job(state, now) if is_first else (Changes(), Changes())
                    except Exception as error:
                        result, changes = error, Changes()
                    results.append(result)
                    undo.append(state.apply(changes))
                    steps.append(changes)
                if any(steps) or any(entry.once for entry in group):
                    transaction.commit(steps, now)
                    self._version += 1
                    undo.clear()
                return results
        except BaseException:
            # If the commit did go through, the next transaction reads it back as news.
            for changes in reversed(undo):
                state.apply(changes)
            raise

    def _load(self) -> State:
        """Read everything before taking the lock, so that a start holds up no other process."""
        state = State(self._default_zone)
        self._version, records = self._backend.load()
        state.apply(records)
        self._state, self._polled_at = state, 0.0
        return state

    def _poll_heartbeats(self) -> None:
        now = self._clock()
        if abs(now - self._polled_at) >= _HEARTBEAT_POLL_SECONDS:
            self._save_heartbeats(now)
            polled = self._backend.heartbeats(min(now, self._polled_at) - _CLOCK_SKEW_SECONDS)
            self._polled_at = now
            with self._turn:
                for host, moment in polled.items():
                    self._heard[host] = max(moment, self._heard.get(host, moment))
