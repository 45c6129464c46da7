"""A backend that lives only in one manager's memory, for fleet files, replays and the demo."""

import itertools
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from scheduler_service.backends.base import (
    Backend,
    ClaimsInFleet,
    DecisionLog,
    FleetStore,
    News,
    Transaction,
)
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import sharing, sizes
from scheduler_service.model.caches import MIB
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Position, Query
from scheduler_service.model.state import Changes

_DECISIONS_KEPT = 1000
_BYTES_KEPT = 4 * MIB
_PLACEMENT_BYTES = 200


class MemoryBackend(Backend):
    def __init__(self) -> None:
        decisions = _RecentDecisions()
        fleet = _LoneFleet(decisions)
        super().__init__(fleet, ClaimsInFleet(), decisions, store=fleet)


class _RecentDecisions(DecisionLog):
    def __init__(self) -> None:
        self._newest_first: deque[tuple[Position, Decision]] = deque()
        self._numbers = itertools.count()
        self._sizes: deque[int] = deque()
        self._size = 0

    def record(self, decision: Decision) -> None:
        """Keep a decision, however large it is, and forget the oldest ones to make room."""
        size = sizes.json_size(sharing.abridged(decision.request).request)
        size += _PLACEMENT_BYTES * len(decision.placements)
        self._size += size
        while self._sizes and (self._size > _BYTES_KEPT or len(self._sizes) >= _DECISIONS_KEPT):
            self._newest_first.pop()
            self._size -= self._sizes.pop()
        self._newest_first.appendleft(((next(self._numbers), 0), decision))
        self._sizes.appendleft(size)

    def of_request(self, request_id: str) -> list[Decision]:
        return list(self.search(Query(request_id=request_id)))

    def positioned(self, query: Query) -> Iterator[tuple[Position, Decision]]:
        return (each for each in self._newest_first.copy() if query.matches(*each))

    def events(self, since: float) -> Iterator[Event]:
        raise InvalidRequest("a fleet file has no history")

    def purge(self, before: float, now: float) -> dict[str, int]:
        return {}


class _LoneFleet(FleetStore):
    """The manager's own state is the only copy of this fleet, so there is never any news."""

    location = "memory"

    def __init__(self, decisions: _RecentDecisions) -> None:
        self._decisions = decisions

    def load(self, in_detail: bool) -> News:
        return self.news(0)

    def news(self, version: int) -> News:
        return News(version, Changes())

    def locked(self, version: int, patience: int) -> AbstractContextManager[Transaction]:
        return nullcontext(_Transaction(self.news(version), self._decisions))

    def record_heartbeats(self, seen: dict[str, float]) -> None:
        """The only manager that could want these heartbeats has them already."""

    def backdate_heartbeats(self, after: float, to: float) -> None:
        """None is stored."""

    def heartbeats(self, since: float, but_not: Collection[float] = ()) -> dict[str, float]:
        return {}


class _Transaction(NamedTuple):
    news: News
    decisions: _RecentDecisions

    def receive(self, message_id: str, now: float) -> bool:
        return True  # There is no other worker to receive a second copy.

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        for step in steps:
            for decision in step.decisions:
                self.decisions.record(decision)
