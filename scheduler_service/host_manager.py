"""Keeps the state in step with the backend. Every read and write of the fleet goes through here."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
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
from scheduler_service.forking import Child
from scheduler_service.model import lifecycle, reporting, sightings
from scheduler_service.model.claim import Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.fleet import CLOCK_SKEW_SECONDS
from scheduler_service.model.state import Changes, State
from scheduler_service.turns import Turns

R = TypeVar("R")

# Given the state and the time, a job returns its result and the changes to make. It must not
# change the state itself, and it may be run more than once.
Job = Callable[[State, float], tuple[R, Changes]]

_ATTEMPTS = 5
_LAPSES_PER_TURN = 250  # When a great many claims come due together, placement must go on.
_STALE_SECONDS = 2.0  # An older state catches up before it takes the lock, not after.
_MOST_NEWS = 2000  # More changed records than this are applied after letting go of the lock.
_CHILDREN = 4
_WAIT_FOR_CHILD_SECONDS = 60.0  # By then, an RPC caller has usually given up.


class _Entry(NamedTuple):
    job: Job[Any]
    outcome: Future[Any]
    writes: bool
    once: str | None


@dataclass
class Snapshot:
    """A private copy of the state, and a record of what has changed in the original since."""

    state: State
    now: float
    since: Changes


class HostManager:
    """Runs jobs on the latest state, one at a time.

    The jobs that are waiting are run together: first the reads, and then the writes in one
    transaction.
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
        self._turns = Turns(self._serve)
        self._caught_up_at = -math.inf
        self.forks = False  # A process that serves other calls sets this, for ``work_apart``.
        self._children = threading.Semaphore(_CHILDREN)
        self.while_locked: Callable[[], AbstractContextManager[Any]] = nullcontext

    def run(self, job: Job[R], once: str | None = None) -> R:
        """Run a job under the fleet's lock, and return its result once its changes are stored.

        If a job with the same ``once`` has already run in any process, this one is skipped.
        Every other writer waits for the job, so anything slow must be worked out beforehand.

        If the fleet is not our own, there is no lock. The changes are then made only in memory,
        where they hold the room until the source's news replaces them.
        """
        return self._submit(_Entry(job, Future(), True, once))

    def read(self, view: Callable[[State, float], R]) -> R:
        """Return ``view(state, now)`` for the latest state. This never takes the lock."""
        return self._submit(
            _Entry(lambda state, now: (view(state, now), Changes()), Future(), False, None)
        )

    def write(self, edit: Callable[[State, float], Changes], once: str | None = None) -> Changes:
        """Make and store the changes that ``edit`` returns."""
        self.require_own_fleet()

        def job(state: State, now: float) -> tuple[Changes, Changes]:
            changes = edit(state, now)
            return changes, changes

        return self.run(job, once)

    def lapse_overdue(self) -> None:
        """Store the lapses that are due, a few in each transaction so that placement goes on."""
        self.require_loaded()
        while (
            self._store
            and (state := self._state)
            and state.has_overdue(self._clock() - self._grace())
        ):
            self.run(_skip)

    def run_prepared(self, prepare: Callable[[Snapshot], Job[R | None]]) -> R:
        """Do slow work on a snapshot, and then run the job that it returns under the lock.

        The job checks the work against what has changed meanwhile. If its result is None, the
        work is done again on a new snapshot.
        """

        def watch(state: State, now: float) -> tuple[State, Snapshot]:
            snapshot = Snapshot(state.copy(), now, Changes())
            state.watchers[id(snapshot)] = snapshot.since
            return state, snapshot

        def check(
            watched: State, job: Job[R | None], state: State, now: float
        ) -> tuple[R | None, Changes]:
            # If everything has been loaded again, there is no telling what changed.
            return job(state, now) if state is watched else (None, Changes())

        for _ in range(_ATTEMPTS):
            watched, snapshot = self.read(watch)
            try:
                if (result := self.run(partial(check, watched, prepare(snapshot)))) is not None:
                    return result
            finally:
                del watched.watchers[id(snapshot)]
        raise Unavailable(
            "the fleet kept changing while this was worked out, so nothing was done: try again"
        )

    def work_apart(self, work: Callable[[State, float], R], seconds: float) -> R:
        """Return ``work(state, now)`` for a private copy of the state, holding up nobody.

        If this process ``forks``, the work is stopped after ``seconds`` with a ``TimeoutError``.
        """
        if not self.forks:
            return work(*self.read(lambda state, now: (state.copy(), now)))
        if not self._children.acquire(timeout=_WAIT_FOR_CHILD_SECONDS):
            raise Unavailable(
                f"this worker is busy with {_CHILDREN} other long requests, such as plans or large "
                "batches, so nothing was done: try again"
            )
        try:
            return self.read(lambda state, now: Child(partial(work, state, now), seconds)).result()
        finally:
            self._children.release()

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

    def heartbeat_at_once(self, host: str, totals: Mapping[str, object]) -> bool:
        """Take a heartbeat from memory alone, if the host is stored with these totals.

        This never waits, so it trusts a state that is a second or so old. If it returns False, the
        heartbeat and the totals must be given again in the ordinary way.
        """
        state = self._state
        if not (state and self._heartbeats) or self._is_stale:
            return False
        return reporting.has_totals(state, host, totals) and self._heartbeats.add_at_once(host)

    @property
    def _is_stale(self) -> bool:
        return time.monotonic() - self._caught_up_at > _STALE_SECONDS

    def _submit(self, entry: _Entry) -> Any:
        self._turns.have_served(entry)
        return entry.outcome.result()

    def _serve(self, entries: list[_Entry]) -> None:
        # Writes may be retried. Reads run apart from them, because one may start a process.
        for writes in (False, True):
            if alike := [each for each in entries if each.writes == writes]:
                self._settle(alike)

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
        def attempt(drops: int) -> list[Any]:
            try:
                # The database may have cut us off for our own slowness, so allow longer each time.
                return self._run(entries, IDLE_SECONDS * 2**drops)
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
        if self._store and entries[0].writes:
            if self._is_stale:
                self._catch_up(state, self._source.news(self._version))
            while (
                results := self._transact(self._store, state, entries, patience, lapses)
            ) is None:
                pass
            return results
        now = self._catch_up(state, self._source.news(self._version))
        # A reader sees overdue claims as lapsed, but it is for a writer to store that.
        undo = state.apply(self._expire(state, now, math.inf)[1])
        results = []
        for entry in entries:
            result, changes = _outcome(entry.job, state, now)
            results.append(result)
            state.apply(changes)
        if self._store:
            state.apply(undo)
        return results

    def _transact(
        self, store: FleetStore, state: State, entries: list[_Entry], patience: int, lapses: float
    ) -> list[Any] | None:
        """Run the jobs and store their changes, or return None after only catching up."""
        with self.while_locked(), store.locked(self._version, patience) as transaction:
            news = transaction.news
            is_far_behind = len(news.changes.instances) + len(news.changes.hosts) > _MOST_NEWS
            if not is_far_behind:
                now = self._catch_up(state, news)
                lapsed, expiry = self._expire(state, now, lapses)
                results, steps = _run_and_store(transaction, state, entries, expiry, now)
                # The state lacks the last step. If that is never applied, it is read back as news.
                news = News(news.version + _stores(steps, entries), steps[-1])
        self._catch_up(state, news)
        if is_far_behind:
            return None
        if lapsed:
            self.on_lapse(lapsed)
        return results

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
            state.load(records)
            self._state, self._has_detail = state, in_detail
            if self._heartbeats:
                self._heartbeats.start_over()
        return self._state

    def _catch_up(self, state: State, news: News) -> float:
        """Apply the news and the latest heartbeats, and return the time."""
        state.apply(news.changes)
        self._version, self._caught_up_at = news.version, time.monotonic()
        heard = self._heartbeats.take() if self._heartbeats else {}
        now = self._clock()
        state.hear(heard, horizon=now + CLOCK_SKEW_SECONDS)
        return now


def _run_and_store(
    transaction: Transaction, state: State, entries: list[_Entry], expiry: Changes, now: float
) -> tuple[list[Any], list[Changes]]:
    """Return the jobs' results, and the steps that were stored.

    Each job sees the changes of those before it. The last step is not applied to the state, as that
    can wait until the lock has been released.
    """
    results, steps, undo = [], [expiry], []
    try:
        for entry in entries:
            undo.append(state.apply(steps[-1]))
            job = entry.job if _is_first_copy(entry, transaction, now) else _skip
            result, changes = _outcome(job, state, now)
            results.append(result)
            steps.append(changes)
        if _stores(steps, entries):
            transaction.commit(steps, now)
    except BaseException:
        # If the commit did go through, the next transaction reads it back as news.
        for changes in reversed(undo):
            state.apply(changes)
        raise
    return results, steps


def _stores(steps: list[Changes], entries: list[_Entry]) -> bool:
    return any(steps) or any(entry.once for entry in entries)


def _outcome(job: Job[Any], state: State, now: float) -> tuple[Any, Changes]:
    """Run a job, and return its result or its error, and its changes."""
    try:
        return job(state, now)
    except Exception as error:
        return error, Changes()


def _is_first_copy(entry: _Entry, transaction: Transaction, now: float) -> bool:
    return entry.once is None or transaction.receive(entry.once, now)


def _skip(state: State, now: float) -> tuple[Changes, Changes]:
    return Changes(), Changes()
