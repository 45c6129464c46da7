"""The seams between the scheduler and the places where state lives.

A backend has three parts: where the fleet is read, where room is claimed, and where decisions are
kept. With our own database, all three are that database. In a Nova cloud, the fleet is read from
Nova and Placement, room is claimed in Placement, and only the decisions are in a database of ours.
"""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from scheduler_service.exceptions import Unavailable
from scheduler_service.formats.named_flavors import NamedFlavor
from scheduler_service.model.claim import Instance
from scheduler_service.model.comparison import Comparison
from scheduler_service.model.decision import Decision
from scheduler_service.model.findings import Findings
from scheduler_service.model.history import Event, Position, Query
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes
from scheduler_service.model.values import fold
from scheduler_service.planning.capacity import BY_TOTALS, Supply
from scheduler_service.planning.platform import Platform

IDLE_SECONDS = 10  # This is how long a frozen process can keep the fleet's lock.


class Interrupted(Unavailable):
    """A connection dropped or a transaction deadlocked, so trying again may well work."""


class Conflict(Interrupted):
    """A transaction lost to a rival, in a deadlock or to a write on another Galera node."""


class OutOfStep(Interrupted):
    """The changes since the reader's version are no longer known, so it must load everything."""


class News(NamedTuple):
    """The changes that bring a reader up to a version. Each commit raises the version by one."""

    version: int
    changes: Changes


class FleetSource(Protocol):
    """Where the fleet is read. None of these methods takes the fleet's lock."""

    @property
    def location(self) -> str:
        """Where the fleet is, in words that are safe to log."""

    def load(self, in_detail: bool) -> News:
        """Return every record.

        Unless ``in_detail`` is set, a source for which that is costly may leave out the project,
        group and requirements of each instance.
        """

    def news(self, version: int) -> News:
        """Return what has changed since a version. Every decision waits for this."""

    def refresh(self, completely: bool = False, suspects: Collection[str] = ()) -> None:
        """Look for changes that are too slow to find in ``news``, and add them to the next news.

        The ``suspects`` are instances that are said to have changed. When asked to refresh
        ``completely``, raise ``Unavailable`` if any part of the fleet cannot be read.
        """
        return

    def lag(self) -> float:
        """Return the age in seconds of the oldest reading, just after a routine ``refresh``."""
        return 0.0

    def warnings(self) -> list[str]:
        """Return a sentence for each part of the fleet that cannot be fully read."""
        return []


class Transaction(Protocol):
    """One turn at the fleet's lock."""

    @property
    def news(self) -> News:
        """What other processes committed before this one got the lock."""

    def receive(self, message_id: str, now: float) -> bool:
        """Record that a message has taken effect. Return whether this is its first copy."""

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        """Store these changes, in order, as the next version. Otherwise nothing is stored."""


class FleetStore(FleetSource, Protocol):
    """A source whose fleet is our own, and can therefore be changed as well as read."""

    def locked(self, version: int, patience: int) -> AbstractContextManager[Transaction]:
        """Keep out every other writer, unless this one falls silent for ``patience`` seconds."""

    def record_heartbeats(self, seen: dict[str, float]) -> None: ...

    def heartbeats(self, since: float, but_not: Collection[float] = ()) -> dict[str, float]:
        """Return the heartbeats dated after ``since``, except those with the dates ``but_not``."""

    def backdate_heartbeats(self, after: float, to: float) -> None:
        """Give an earlier date to the stored heartbeats that are dated after this moment."""


class Attempts(Protocol):
    """One call's attempts to claim room. Each is a refresh, a decision and a claim."""

    def refresh(self) -> Sequence[Findings]:
        """Bring the fleet up to date for this call, and return what was found about each part."""

    def claim(self, decision: Decision) -> Decision | None:
        """Make a decision take effect and return it, or return None if it must be made again."""


class ClaimStore(Protocol):
    """Where room is claimed."""

    def attempts(
        self, request: Request, settings: Settings
    ) -> AbstractContextManager[Attempts]: ...


class ClaimsInFleet:
    """Room is claimed in a ``FleetStore``, by the transaction that decides.

    That transaction holds the fleet's lock, so no rival can spoil the first attempt.
    """

    def attempts(self, request: Request, settings: Settings) -> AbstractContextManager[Attempts]:
        return nullcontext(self)

    def refresh(self) -> Sequence[Findings]:
        return ()

    def claim(self, decision: Decision) -> Decision:
        return decision


class DecisionLog(Protocol):
    """Where decisions are kept."""

    def record(self, decision: Decision) -> None:
        """Store a decision. One made in a ``Transaction`` is stored by that transaction instead."""

    def of_request(self, request_id: str) -> list[Decision]:
        """Return the latest decisions that have this request id, newest first."""

    def search(self, query: Query) -> Iterator[Decision]:
        """Return the decisions that match, newest first."""
        return (decision for _, decision in self.positioned(query))

    def positioned(self, query: Query) -> Iterator[tuple[Position, Decision]]:
        """Return what ``search`` does, each with the position from which a search can go on."""

    def events(self, since: float) -> Iterator[Event]:
        """Return the decisions and the releases, in the order in which they took effect."""

    def purge(self, before: float, now: float) -> dict[str, int]:
        """Delete the history that is older than ``before``, and count what was deleted."""


class ComparisonLog(Protocol):
    """Where a shadow run's comparisons are kept."""

    def record(self, comparison: Comparison) -> None: ...

    def counts(self, since: float) -> list[tuple[str, str | None, int]]:
        """Return each verdict and cause with its number of calls, the most frequent first."""

    def differences(self, since: float, limit: int) -> list[Comparison]:
        """Return the latest comparisons that are not agreements, newest first."""


class Trouble(NamedTuple):
    """Something that a backend relies on, and that is not working."""

    kind: str
    message: str
    outage: str | None = None  # If calls fail for it, this names it in words that anyone may see.


@dataclass
class Backend:
    """A combination of the three parts, with whatever else only some backends can offer."""

    fleet: FleetSource
    claims: ClaimStore
    decisions: DecisionLog
    store: FleetStore | None = None  # This is ``fleet`` again, if we may change it.
    comparisons: ComparisonLog | None = None  # Only a database keeps these.
    # What a daemon must do besides scheduling. Each runs in a thread until its event is set.
    duties: Sequence[Callable[[threading.Event], None]] = ()
    resources: ExitStack = field(default_factory=ExitStack)

    def troubles(self) -> list[Trouble]:
        """Return all that is known to be wrong. This may ask a server, and wait a few seconds."""
        return [Trouble("unreadable", text) for text in self.fleet.warnings()]

    def flavor(self, name: str) -> NamedFlavor | None:
        """Return the flavor that has this name, if the backend keeps flavors."""
        return None

    def platform(
        self, latest: Callable[[], Mapping[str, Instance]], settings: Settings, for_moves: bool
    ) -> Platform:
        """Gather what a plan, or else an audit, needs. ``latest`` returns the fleet's instances."""
        return Platform()

    def instances_named(self, name: str, latest: Callable[[], Mapping[str, Instance]]) -> list[str]:
        """Return the uuids of the instances that have this name now, in any letter case."""
        return [i.uuid for i in latest().values() if fold(i.claims[0].name or "") == fold(name)]

    def supply(self, request: Request, settings: Settings) -> Supply:
        """Return what limits the room for a request of one part, beyond the hosts' totals."""
        return BY_TOTALS

    def close(self) -> None:
        self.resources.close()
