"""What the host manager needs of a place where state lives.

Every commit raises the fleet's version by one, so the version is commit order.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import Unavailable
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Query
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes

IDLE_SECONDS = 10  # How long a frozen process may keep the lock.


class Interrupted(Unavailable):
    """A dropped connection or a deadlock. Trying again at once may well work."""


class OutOfStep(Interrupted):
    """What has changed since that version can no longer be told. Load everything again."""


class Transaction(Protocol):
    version: int  # Of the last commit before this one.
    news: Changes  # What others have committed since the caller's version.

    def receive(self, message_id: str, now: float) -> bool:
        """Note a message, and say whether it is new."""

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        """Store these, in order, as the next version. Without this call, nothing is stored."""


class Backend(Protocol):
    """The methods that have bodies suit a backend whose fleet changes only by its own commits."""

    owner: str | None = None  # Who keeps the fleet, if this is only a view of it.

    @property
    def location(self) -> str:
        """Where the state is, in words fit for a log."""

    def load(self) -> tuple[int, Changes]:
        """Every record, as of the version given or later. Takes no lock."""

    def locked(self, version: int, patience: int) -> AbstractContextManager[Transaction]:
        """Keep out every other writer, unless this one falls silent for ``patience`` seconds."""

    def record_heartbeats(self, seen: dict[str, float]) -> None: ...

    def heartbeats(self, since: float) -> dict[str, float]: ...

    def decisions(self, request_id: str) -> list[Decision]:
        """The latest decisions with this id, newest first."""

    def latest(self, query: Query) -> Iterator[Decision]:
        """The decisions that match, newest first."""

    def events(self, since: float) -> Iterator[Event]:
        """The decisions and the releases, in the order in which they took effect."""

    def purge(self, before: float, now: float) -> dict[str, int]:
        """Drop the history that is older than this, and count what went."""

    def close(self) -> None: ...

    def place(
        self, call: Call, decide: Callable[[Request], Decision], settings: Settings
    ) -> Decision:
        """Have the request decided, and see that its claims hold."""
        return decide(call.request)

    def tend(self) -> None:
        """Called about once a second."""
        return

    def read_in_detail(self) -> None:
        """From now on, each instance's project, group and requirements are needed."""
        return

    def catch_up(self) -> None:
        """Make the next transaction's news complete, or raise ``Unavailable``."""
        return

    def invalidate(self, uuids: Iterable[str]) -> None:
        """These instances are said to have changed."""
        return

    def duties(self) -> Callable[[threading.Event], None] | None:
        """What a daemon must do besides, until the event is set."""
        return None

    def troubles(self) -> list[str]:
        """Why parts of the fleet cannot be seen."""
        return []
