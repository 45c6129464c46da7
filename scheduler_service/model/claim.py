"""The room that instances hold."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct, structs

from scheduler_service.model.group import Group, GroupKey
from scheduler_service.model.request import Requirements
from scheduler_service.model.values import DISK_GB, MEMORY_MB, Resources, by_class, fold, shared

UNKNOWN_CALL = "?"  # Placement does not record which call made a claim.
NEVER = float("inf")  # When a pending claim lapses, if it is not ours to drop.


class Claim(Struct, frozen=True, omit_defaults=True, gc=False):
    """Room held on one node, and the terms on which it was given."""

    node: str  # The node's key.
    resources: Resources = ()
    project_id: str | None = None
    group: Group | None = None
    requirements: Requirements = Requirements()
    movable: bool = True
    expires_at: float | None = None  # Set while the claim is pending.
    call: str | None = None  # The fingerprint of the call that made it, to know a repeat by.
    unreported: bool = False  # The host's last complete report left it out.
    secondary: str | None = None  # The key of the node that mirrors it.

    def __post_init__(self) -> None:
        for name in ("node", "resources", "project_id", "group", "requirements"):
            if value := getattr(self, name):
                structs.force_setattr(self, name, shared(value))

    @property
    def nodes(self) -> tuple[str, ...]:
        return (self.node, self.secondary) if self.secondary else (self.node,)

    @property
    def group_key(self) -> GroupKey | None:
        return (self.project_id, self.group.id) if self.group else None


class Mirror(NamedTuple):
    """What a secondary holds for one claim, beyond what the instance has there anyway."""

    secondary: str
    primary: str
    disk: int
    memory: int  # Kept free, and not claimed.


class Instance(Struct, frozen=True, omit_defaults=True, gc=False):
    """An instance's claims. It has both while it is being moved or resized."""

    uuid: str
    confirmed: Claim | None = None
    pending: Claim | None = None

    @property
    def key(self) -> str:
        return fold(self.uuid)

    @property
    def claims(self) -> list[Claim]:
        return [claim for claim in (self.confirmed, self.pending) if claim]

    def footprint(self) -> Iterator[tuple[str, Resources, bool]]:
        """For each node that it is on: the node, the room held, and whether a claim is pending."""
        old, new = self.confirmed, self.pending
        if old and new and old.node == new.node:
            held = dict(old.resources)
            held |= {name: max(amount, held.get(name, 0)) for name, amount in new.resources}
            yield new.node, by_class(held), True
            return
        if old:
            yield old.node, old.resources, False
        if new:
            yield new.node, new.resources, True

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
