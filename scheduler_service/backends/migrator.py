"""The seam between the running of a plan and whatever really moves instances."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from scheduler_service.planning.plan import Move, Role

Outcome = Literal["moved", "moved_earlier", "deleted", "failed", "under_way", "not_started"]


class Ending(NamedTuple):
    """What has come of a move so far. ``detail`` is a sentence that says why, if one is needed."""

    outcome: Outcome
    detail: str | None = None


class Attempt(Struct, frozen=True):
    """One try at a move. It is stored before the move starts, so that any run can follow it."""

    instance_uuid: str
    role: Role
    target: str
    node: str  # This is the key of the target's node.
    job: str  # If a program makes the move, this says where its exit status is kept.
    label: str  # This describes the move to the operator.


class HostStatus(NamedTuple):
    name: str
    is_enabled: bool
    disabled_reason: str | None
    is_up: bool


class Migrator(Protocol):
    """Moves instances, and disables and enables hosts."""

    holds_claims: bool  # If so, a move must be claimed in our own fleet before it starts.
    poll_seconds: float  # A long move is looked at this often.
    settling_seconds: float  # The fleet's records may take this long to show what has been done.

    def hosts(self) -> dict[str, HostStatus]:
        """Return the status of each host, by its name in lower case."""

    def set_enabled(self, hosts: Sequence[str], enabled: bool, reason: str | None) -> None: ...

    def start(self, attempt: Attempt, move: Move) -> None:
        """Start a move, and return without waiting for it."""

    def follow(self, attempt: Attempt) -> Ending:
        """Look at a move, and do whatever completes it. Another run may have started it."""

    def keep(self, uuids: Collection[str]) -> None:
        """Go on holding the room for these instances' moves. This is called often."""
        return

    def give_up(self, uuids: Collection[str]) -> None:
        """Free the room that was held for these instances' moves, which will not be started."""
        return
