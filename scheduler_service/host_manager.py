"""Keeps the state in step with the backend. Every read and write of the fleet goes through here."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from scheduler_service.backends.base import (
    IDLE_SECONDS,
    Backend,
    FleetStore,
    Interrupted,
    News,
    OutOfStep,
    Transaction,
)
from scheduler_service.backends.heartbeats import Heartbeats
from scheduler_service.backends.retries import persist
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.model import lifecycle, sightings
from scheduler_service.model.claim import Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.fleet import CLOCK_SKEW_SECONDS
from scheduler_service.model.state import Changes, State

R = TypeVar("R")

# Given the state and the time, a job returns its result and the changes to make. It must not
# change the state itself, and it may be run more than once.
Job = Callable[[State, float], tuple[R, Changes]]

_ATTEMPTS = 5
_LAPSES_PER_TURN = 250  # When a great many claims come due together, placement must go on.
_SLOW_JOB_SECONDS = 900


class _Entry(NamedTuple):
    job: Job[Any]
    outcome: Future[Any]
    writes: bool
    once: str | None
    slow: bool


class HostManager:
    """Runs jobs on the latest state, one at a time.

    Whichever caller finds that nobody is running jobs runs all those that are waiting, in one
    transaction. A thread set aside for that would cost a lone caller two handovers.
    """

    def __init__(
        self,
        backend: Backend,
        default_zone: str,
        clock: Callable[[], float],
        grace: Callable[[], float],
    ) -> None:
        """``grace`` returns the seconds by which a claim must be overdue before it lapses."""
        self._source, self._store = backend.fleet, backend.store
        self._decisions = backend.decisions
        self._heartbeats = Heartbeats(backend.store, clock) if backend.store else None
        self._default_zone = default_zone
        self.claim_ttl = math.inf
        self.on_lapse: Callable[[list[Instance]], None] = lambda instances: None
        self._clock, self._grace = clock, grace
        self._state: State | None = None
        self._version = 0
        self._wants_detail = self._has_detail = False
        self._waiting: list[_Entry] = []
        self._busy = False
        self._turn = threading.Condition()

    def run(self, job: Job[R], once: str | None = None, slow: bool = False) -> R:
        """Run a job under the fleet's lock, and return its result once its changes are stored.

        If a job with the same ``once`` has already run in any process, this one is skipped. A
        ``slow`` job may keep the lock for minutes without being taken to have frozen.

        If the fleet is not our own, there is no lock. The changes are then made only in memory,
        where they hold the room until the source's news replaces them.
        """
        return self._submit(_Entry(job, Future(), True, once, slow))

    def read(self, view: Callable[[State, float], R]) -> R:
        """Return ``view(state, now)`` for the latest state."""
        return self._submit(
            _Entry(lambda state, now: (view(state, now), Changes()), Future(), False, None, False)
        )

    def write(
        self, edit: Callable[[State, float], Changes], once: str | None = None, slow: bool = False
    ) -> Changes:
        """Make and store the changes that ``edit`` returns."""
        self.require_own_fleet()

        def job(state: State, now: float) -> tuple[Changes, Changes]:
            changes = edit(state, now)
            return changes, changes

        return self.run(job, once, slow)

    def require_own_fleet(self) -> None:
        if not self._store:
            raise InvalidRequest(
                "with backend = nova, Nova keeps the hosts and Placement the claims: "
                "make this change there"
            )

    def require_detail(self) -> None:
        """From now on, know the project, group and requirements of every instance."""
        self._wants_detail = True

    def require_loaded(self) -> None:
        if self._needs_loading:
            self.read(lambda *_: None)

    def knows(self, host: str) -> bool:
        """Return whether the last snapshot has this host, without waiting for a turn."""
        state = self._state
        return state is not None and bool(state.fleet.rows_of_host(host))

    def heartbeat(self, host: str) -> None:
        self.require_own_fleet()
        assert self._heartbeats
        self._heartbeats.add(host)

    def _submit(self, entry: _Entry) -> Any:
        with self._turn:
            self._waiting.append(entry)
            self._turn.wait_for(lambda: entry.outcome.done() or not self._busy)
            if entry.outcome.done():
                return entry.outcome.result()
            self._busy = True
            entries, self._waiting = self._waiting, []
        try:
            self._settle(entries)
        finally:
            with self._turn:
                self._busy = False
                self._turn.notify_all()
        return entry.outcome.result()

    def _settle(self, entries: list[_Entry]) -> None:
        try:
            results = self._run_with_retries(entries)
        except Exception as error:
            if len(entries) > 1 and not isinstance(error, Unavailable):
                for entry in entries:  # Find out whose changes the backend would not take.
                    self._settle([entry])
                return
            results = [error] * len(entries)
        for entry, result in zip(entries, results, strict=True):
            if isinstance(result, Exception):
                entry.outcome.set_exception(result)
            else:
                entry.outcome.set_result(result)

    def _run_with_retries(self, entries: list[_Entry]) -> list[Any]:
        patience = _SLOW_JOB_SECONDS if any(entry.slow for entry in entries) else IDLE_SECONDS

        def attempt(drops: int) -> list[Any]:
            try:
                # The database may have cut us off for our own slowness, so allow longer each time.
                return self._run(entries, patience * 2**drops)
            except OutOfStep:
                self._state = None
                raise

        try:
            return persist(attempt, _ATTEMPTS)
        except Interrupted as error:
            raise Unavailable(str(error)) from None

    def _run(self, entries: list[_Entry], patience: int) -> list[Any]:
        lapses = _LAPSES_PER_TURN if self._state else math.inf  # A command gets only one turn.
        state = self._loaded()
        if self._heartbeats:
            self._heartbeats.poll()
        if not (self._store and any(entry.writes for entry in entries)):
            now = self._catch_up(state, self._source.news(self._version))
            if not self._store:
                state.apply(self._expire(state, now, lapses)[1])
            if not (self._store and state.has_overdue(now - self._grace())):
                return [_apply(entry.job, state, now)[0] for entry in entries]
        return self._transact(self._store, state, entries, patience, lapses)

    def _transact(
        self, store: FleetStore, state: State, entries: list[_Entry], patience: int, lapses: float
    ) -> list[Any]:
        undo: list[Changes] = []
        try:
            with store.locked(self._version, patience) as transaction:
                now = self._catch_up(state, transaction.news)
                lapsed, expiry = self._expire(state, now, lapses)
                steps, results = [expiry], []
                undo.append(state.apply(steps[0]))
                for entry in entries:
                    job = entry.job if _is_first_copy(entry, transaction, now) else _skip
                    result, changes, reverse = _apply(job, state, now)
                    results.append(result)
                    steps.append(changes)
                    undo.append(reverse)
                if any(steps) or any(entry.once for entry in entries):
                    transaction.commit(steps, now)
                    self._version += 1
                    undo.clear()
                if lapsed:
                    self.on_lapse(lapsed)
                return results
        except BaseException:
            # If the commit did go through, the next transaction reads it back as news.
            for changes in reversed(undo):
                state.apply(changes)
            raise

    def _expire(self, state: State, now: float, most: float) -> tuple[list[Instance], Changes]:
        """Return the instances whose pending claims lapse now, and the changes that time makes."""
        edits, due = ClaimEdits(state, now, self.claim_ttl), now - self._grace()
        for key in state.take_expired_trails(due, most):
            sightings.forget(edits, key)
        lapsed = edits.find([each.uuid for each in state.take_overdue(due, most)])
        for instance in lapsed:
            lifecycle.lapse(edits, instance)
        return lapsed, edits.changes

    @property
    def _needs_loading(self) -> bool:
        lacks_detail = self._wants_detail and not (self._has_detail or self._store)
        return self._state is None or lacks_detail

    def _loaded(self) -> State:
        """Read everything before taking the lock, so that a start holds up no other process."""
        if self._state is None or self._needs_loading:
            self._decisions.of_request("")  # A missing schema must be found now, not by a boot.
            state, in_detail = State(self._default_zone), self._wants_detail
            self._version, records = self._source.load(in_detail)
            state.apply(records)
            self._state, self._has_detail = state, in_detail
            if self._heartbeats:
                self._heartbeats.start_over()
        return self._state

    def _catch_up(self, state: State, news: News) -> float:
        """Apply the news and the latest heartbeats, and return the time."""
        state.apply(news.changes)
        self._version = news.version
        heard = self._heartbeats.take() if self._heartbeats else {}
        now = self._clock()
        state.hear(heard, horizon=now + CLOCK_SKEW_SECONDS)
        return now


def _apply(job: Job[Any], state: State, now: float) -> tuple[Any, Changes, Changes]:
    """Run a job. Return its result or error, its changes, and the changes that undo them."""
    try:
        result, changes = job(state, now)
    except Exception as error:
        result, changes = error, Changes()
    return result, changes, state.apply(changes)


def _is_first_copy(entry: _Entry, transaction: Transaction, now: float) -> bool:
    return entry.once is None or transaction.receive(entry.once, now)


def _skip(state: State, now: float) -> tuple[Changes, Changes]:
    return Changes(), Changes()
