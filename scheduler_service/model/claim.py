"""The room that instances hold."""

from collections.abc import Iterator

from msgspec import Struct, structs

from scheduler_service.model.request import Group, Requirements
from scheduler_service.model.values import Resources, by_class, fold, shared

GroupKey = tuple[str | None, str]  # A group belongs to its project.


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

    def __post_init__(self) -> None:
        for name in ("node", "resources", "project_id", "group", "requirements"):
            if value := getattr(self, name):
                structs.force_setattr(self, name, shared(value))

    @property
    def group_key(self) -> GroupKey | None:
        return (self.project_id, self.group.id) if self.group else None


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
