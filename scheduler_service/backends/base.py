"""What the host manager needs of a place where state lives.

Every commit raises the fleet's version by one, so the version is commit order.
"""

from contextlib import AbstractContextManager
from typing import Protocol

from scheduler_service.exceptions import Unavailable
from scheduler_service.model.decision import Decision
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

    def commit(self, changes: Changes, now: float) -> None:
        """Store the changes as the next version. Without this call, nothing is stored."""


class Backend(Protocol):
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

    def purge(self, before: float, now: float) -> dict[str, int]:
        """Drop the history that is older than this, and count what went."""

    def close(self) -> None: ...
