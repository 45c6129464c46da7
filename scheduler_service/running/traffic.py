"""Starts moves, and follows them to their ends, even those that an earlier run started."""

import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence

from scheduler_service.backends.migrator import Attempt, Ending, Migrator
from scheduler_service.exceptions import SchedulerError, Unavailable
from scheduler_service.planning.plan import Move
from scheduler_service.running import stops
from scheduler_service.running.journal import Journal
from scheduler_service.running.programs import Programs

Say = Callable[[str], None]
Listener = Callable[[str, Ending], None]  # This is told of each change, with the instance's key.

_OUTAGE_SECONDS = 120  # While moves are under way, a server may be silent for this long.


class Traffic:
    def __init__(
        self,
        journal: Journal,
        migrator: Migrator,
        jobs: Programs,
        stopping: threading.Event,
        say: Say,
    ) -> None:
        self._journal, self._migrator, self._jobs = journal, migrator, jobs
        self._stopping, self._say = stopping, say
        self._refusals: dict[str, str] = {}  # This says why a move could not be started.
        self._said: set[str] = set()
        self._answered_at = time.monotonic()

    def await_earlier(self, keys: Collection[str]) -> None:
        """Settle the moves that earlier runs left, and wait for those of these instances."""
        for _ in stops.looks(self._migrator.poll_seconds):
            for attempt, ending in self._look(()).values():
                self._say(f"An earlier run started a move. {_news(attempt, ending)}")
            awaited = [each for key, each in self._journal.attempts.items() if key in keys]
            if not awaited or self._stopping.is_set():
                return
            for attempt in awaited:
                self._say_once(f"Waiting for {attempt.label}, which an earlier run started.")

    def carry_out(
        self, moves: Sequence[Move], at_once: int, held: Collection[str], tell: Listener
    ) -> None:
        """Make some moves, and keep the claims of the instances ``held`` alive meanwhile.

        After a failure or an interruption, no more are started, but those under way are followed.
        """
        queue, ours, has_failed = deque(moves), set[str](), False
        self._answered_at = time.monotonic()
        while True:
            if not (has_failed or self._stopping.is_set()):
                batch = [queue.popleft() for _ in range(min(at_once - len(ours), len(queue)))]
                ours.update(move.key for move in batch)
                self._start(batch, tell)
            if not ours:
                break
            looks = (self._look(held) for _ in stops.looks(self._migrator.poll_seconds))
            for key, (attempt, ending) in next(filter(None, looks)).items():
                self._say(_news(attempt, ending))
                if key in ours:
                    ours.remove(key)
                    tell(key, ending)
                    has_failed |= ending.outcome == "failed"
        if unclaimed := [move.instance_uuid for move in queue if not move.pending]:
            self._migrator.give_up(unclaimed)

    def _start(self, moves: Sequence[Move], tell: Listener) -> None:
        attempts = [
            Attempt(m.instance_uuid, m.role, m.target, m.target_key, self._jobs.new_job(), m.label)
            for m in moves
        ]
        if attempts:
            self._journal.add(attempts)
        for attempt, move in zip(attempts, moves, strict=True):
            self._say(f"Moving {move.label} ({move.how}).")
            tell(move.key, Ending("under_way"))
            try:
                self._migrator.start(attempt, move)
            except (SchedulerError, OSError) as error:
                # A call that timed out may have started the move, so it is followed all the same.
                self._refusals[move.key] = f"It could not be started: {str(error).rstrip('.')}."

    def _look(self, held: Collection[str]) -> dict[str, tuple[Attempt, Ending]]:
        """Follow each move under way once, and return those that have ended."""
        attempts, ended = self._journal.attempts, {}
        try:
            self._journal.renew()
            self._migrator.keep({*held, *attempts})
            for key, attempt in attempts.items():
                if (ending := self._migrator.follow(attempt)).outcome != "under_way":
                    ended[key] = attempt, ending
                elif ending.detail:
                    self._say_once(f"Waiting for {attempt.label}. {ending.detail}")
        except Unavailable as error:
            if time.monotonic() - self._answered_at > _OUTAGE_SECONDS:
                raise
            self._say_once(f"The moves cannot be followed just now: {error}")
            return {}
        self._answered_at = time.monotonic()
        for key, (attempt, ending) in ended.items():
            if (refusal := self._refusals.pop(key, None)) and ending.outcome == "failed":
                ended[key] = attempt, Ending("failed", refusal)
        if ended:
            self._journal.remove(ended)
        return ended

    def _say_once(self, sentence: str) -> None:
        if sentence not in self._said:
            self._said.add(sentence)
            self._say(sentence)


def _news(attempt: Attempt, ending: Ending) -> str:
    if ending.outcome == "failed":
        return f"Could not move {attempt.label}. {ending.detail}"
    if ending.outcome == "deleted":
        return f"Did not move {attempt.label}, because it has been deleted."
    return f"Moved {attempt.label}."
