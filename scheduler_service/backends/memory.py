"""State that lives only in one host manager's memory, for fleet files and the demo."""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from scheduler_service.backends.base import Backend
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Query
from scheduler_service.model.state import Changes

_DECISIONS_KEPT = 1000


class MemoryBackend(Backend):
    """With no rival to wait for or to hear from, it can serve as its own transaction."""

    location = "memory"

    def __init__(self) -> None:
        self.version = 0
        self.news = Changes()
        self._decisions: deque[Decision] = deque(maxlen=_DECISIONS_KEPT)  # Newest first.

    def load(self) -> tuple[int, Changes]:
        return self.version, Changes()

    @contextmanager
    def locked(self, version: int, patience: int) -> Iterator["MemoryBackend"]:
        yield self

    def receive(self, message_id: str, now: float) -> bool:
        return True  # With no other worker, there is no second copy.

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        self.version += 1
        for step in steps:
            self._decisions.extendleft(step.decisions)

    def record_heartbeats(self, seen: dict[str, float]) -> None:
        """The only host manager that could want them has them already."""

    def heartbeats(self, since: float) -> dict[str, float]:
        return {}

    def decisions(self, request_id: str) -> list[Decision]:
        return [each for each in self._decisions.copy() if each.request_id == request_id]

    def latest(self, query: Query) -> Iterator[Decision]:
        return filter(query.matches, self._decisions.copy())

    def events(self, since: float) -> Iterator[Event]:
        raise InvalidRequest("a fleet file has no history")

    def purge(self, before: float, now: float) -> dict[str, int]:
        """Nothing here outlives the command."""
        return {}

    def close(self) -> None:
        self._decisions.clear()
