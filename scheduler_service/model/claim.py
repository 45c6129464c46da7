"""Claims: the room that instances hold on hosts."""

import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct, structs

from scheduler_service.model.group import Group, GroupKey
from scheduler_service.model.hardware import Assignment
from scheduler_service.model.hints import KeptHints
from scheduler_service.model.request import Requirements
from scheduler_service.model.values import DISK_GB, MEMORY_MB, Resources, by_class, fold, shared

UNKNOWN_CALL = "?"  # Placement does not record which call made a claim.
NEVER = float("inf")  # This is when a pending claim lapses if it is not ours to drop.

# Why a claim may not match the real world:
#   left        the host reports an instance that is known to have left it;
#   unexpected  the host reports an instance that has only just been placed on another;
#   deleted     the instance may have been deleted: a host said so, but may have meant another stay.
Doubt = Literal["left", "unexpected", "deleted"]


class Claim(Struct, frozen=True, omit_defaults=True, gc=False):
    """Room that an instance holds on one node, and what the instance was placed under."""

    node: str  # This is the node's key.
    resources: Resources = ()
    project_id: str | None = None
    groups: tuple[Group, ...] = ()
    requirements: Requirements = Requirements()
    movable: bool = True
    expires_at: float | None = None  # Only a pending claim has this.
    call: str | None = None  # The fingerprint of the call that made it, by which a repeat is known.
    unreported: bool = False  # The host's last complete report left the instance out.
    secondary: str | None = None  # This is the key of the node that mirrors the instance.
    id: str | None = None  # A claim that was imported or reported has none.
    made_at: float | None = None  # When a caller's request made it.
    # When the instance was found to have arrived here. Later reports move this on only while there
    # is a doubt, so that an ordinary report changes nothing.
    seen_at: float | None = None
    doubt: Doubt | None = None
    assignment: Assignment | None = None  # The cells, CPUs and devices that it holds on its node.
    name: str | None = None  # What people call the instance.
    load: float | None = None  # How many CPUs it really keeps busy, as last reported.
    hints: KeptHints = ()

    def __post_init__(self) -> None:
        # A large fleet has too many nodes for ``shared`` to remember.
        structs.force_setattr(self, "node", sys.intern(self.node))
        for name in ("resources", "project_id", "groups", "requirements", "hints"):
            if value := getattr(self, name):
                structs.force_setattr(self, name, shared(value))

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.node, self.secondary) if self.secondary else (self.node,)

    @property
    def memberships(self) -> dict[GroupKey, Group]:
        """The claim's groups, each under the key that all of its members share."""
        return {(self.project_id, group.id): group for group in self.groups}


class Mirror(NamedTuple):
    """What a secondary holds for one claim, beyond what the instance has there anyway."""

    secondary: str
    primary: str
    disk: int
    memory: int  # This is kept free for a failover, rather than claimed.


class Instance(Struct, frozen=True, omit_defaults=True, gc=False):
    """An instance's claims. While it is being moved or resized, it has both kinds."""

    uuid: str
    confirmed: Claim | None = None
    pending: Claim | None = None
    # Room that is also held because a host's report conflicts with the claims above.
    disputed: tuple[Claim, ...] = ()
    lapsed_to: str | None = None  # The node that the last move was bound for, if that move lapsed.

    @property
    def key(self) -> str:
        return fold(self.uuid)

    @property
    def claims(self) -> list[Claim]:
        """The confirmed claim and then the pending one. There is always at least one."""
        return [claim for claim in (self.confirmed, self.pending) if claim]

    @property
    def holdings(self) -> list[Claim]:
        """Every claim that holds room, including the disputed ones."""
        return [claim for claim in (self.confirmed, self.pending, *self.disputed) if claim]

    @property
    def plain_claim(self) -> Claim | None:
        """The instance's only claim, if that holds nothing but amounts on one node, as most do."""
        if self.disputed or (self.confirmed and self.pending):
            return None
        claim = self.confirmed or self.pending
        if not claim or claim.secondary or claim.assignment or claim.requirements.hardware:
            return None
        return claim

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.disputed or (self.confirmed and self.confirmed.doubt))

    def footprint(self) -> Iterator[tuple[str, Resources, bool]]:
        """Yield each node that the instance is on, its room there, and whether that is pending.

        Two claims on one node hold the larger amount of each resource, not the sum.
        """
        rooms: dict[str, Resources] = {}
        for claim in self.holdings:
            room = rooms.get(claim.node)
            rooms[claim.node] = larger(room, claim.resources) if room else claim.resources
        for node, room in rooms.items():
            yield node, room, self.pending is not None and self.pending.node == node

    def fitted(self) -> list[Claim]:
        """Return the claims that hold cells or devices, or that ask for some.

        Two claims on one node hold both their assignments, as the old guest and the new must fit
        together. But a disputed claim, or one for a new secondary, may only repeat another's.
        """
        fitted: list[Claim] = []
        for claim in self.holdings:
            if (claim.assignment or claim.requirements.hardware) and not any(
                (other.node, other.assignment) == (claim.node, claim.assignment)
                and (claim is not self.pending or other.secondary != claim.secondary)
                for other in fitted
            ):
                fitted.append(claim)
        return fitted

    def mirrors(self) -> list[Mirror]:
        mirrors: list[Mirror] = []
        for claim in self.claims:
            if not claim.secondary:
                continue
            held = next((dict(r) for node, r, _ in self.footprint() if node == claim.secondary), {})
            disk, memory = (
                dict(claim.resources).get(name, 0) - held.get(name, 0)
                for name in (DISK_GB, MEMORY_MB)
            )
            for earlier in (mirror for mirror in mirrors if mirror.secondary == claim.secondary):
                disk -= earlier.disk
                memory -= earlier.memory * (earlier.primary == claim.node)
            mirrors.append(Mirror(claim.secondary, claim.node, max(disk, 0), max(memory, 0)))
        return mirrors


def larger(first: Resources, second: Resources) -> Resources:
    """Return the larger amount of each resource class."""
    amounts = dict(first)
    return by_class(amounts | {name: max(amount, amounts.get(name, 0)) for name, amount in second})
