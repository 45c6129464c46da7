"""State that lives only in one host manager's memory, for fleet files and the demo."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_service.backends.base import Backend
from scheduler_service.model.decision import Decision
from scheduler_service.model.state import Changes


class MemoryBackend(Backend):
    """With no rival to wait for or to hear from, it can serve as its own transaction."""

    location = "memory"

    def __init__(self) -> None:
        self.version = 0
        self.news = Changes()
        self._decisions: dict[str, list[Decision]] = defaultdict(list)

    def load(self) -> tuple[int, Changes]:
        return self.version, Changes()

    @contextmanager
    def locked(self, version: int, patience: int) -> Iterator["MemoryBackend"]:
        yield self

    def receive(self, message_id: str, now: float) -> bool:
        return True  # With no other worker, there is no second copy.

    def commit(self, changes: Changes, now: float) -> None:
        self.version += 1
        for decision in changes.decisions:
            self._decisions[decision.request_id].insert(0, decision)

    def record_heartbeats(self, seen: dict[str, float]) -> None:
        """The only host manager that could want them has them already."""

    def heartbeats(self, since: float) -> dict[str, float]:
        return {}

    def decisions(self, request_id: str) -> list[Decision]:
        return self._decisions.get(request_id, [])

    def purge(self, before: float, now: float) -> dict[str, int]:
        """Nothing here outlives the command."""
        return {}

    def close(self) -> None:
        self._decisions.clear()
