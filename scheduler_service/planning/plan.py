"""A plan, as a document that can be read, saved, checked against the fleet later, and run."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.host import node_key
from scheduler_service.model.values import fold
from scheduler_service.planning import shares
from scheduler_service.planning.options import PlanOptions
from scheduler_service.planning.sandbox import Causes, Sandbox

Role = Literal["primary", "secondary"]
How = Literal["live", "cold", "evacuate", "failover", "mirror"]
Ends = tuple[str, ...]  # These are the node keys of a primary and of its secondary, if any.
Step = Mapping[str, Ends]  # A step says where some instances go together, by instance key.


class Move(Struct, frozen=True):
    """Moves an instance's primary or secondary from one host to another.

    Moving a primary to its own secondary is a failover: the two hosts swap roles.
    """

    instance_uuid: str
    role: Role
    source: str = msgspec.field(name="from")
    target: str = msgspec.field(name="to")
    wave: int
    from_node: str
    to_node: str
    from_zone: str
    to_zone: str
    project_id: str | None
    name: str | None
    resources: dict[str, int]
    how: How
    why: str
    pending: bool  # The move was claimed before this plan was made, and has yet to be confirmed.

    @property
    def key(self) -> str:
        return fold(self.instance_uuid)

    @property
    def source_key(self) -> str:
        return node_key(self.source, self.from_node)

    @property
    def target_key(self) -> str:
        return node_key(self.target, self.to_node)

    @property
    def label(self) -> str:
        """The move in words, as in "web-1 (vm-42) from a7 to b2"."""
        name = f"{self.name} ({self.instance_uuid})" if self.name else self.instance_uuid
        whose = "the mirror of " * (self.role == "secondary")
        return f"{whose}{name} from {self.source} to {self.target}"


class Round(Struct, frozen=True):
    """Hosts that are down together, and the moves that must finish before they go down."""

    hosts: Sequence[str]
    moves: Sequence[Move]


class Use(Struct, frozen=True):
    """What a node holds. ``share`` is how full that makes it, from 0 to 1."""

    instances: int
    used: dict[str, int]
    share: float


class HostChange(Struct, frozen=True):
    """A node that a plan's moves go to or from, with its use before and after them."""

    host: str
    node: str
    uuid: str
    zone: str
    capacity: dict[str, int]
    before: Use
    after: Use


@dataclass(frozen=True)
class Plan:
    """The moves to make, what they achieve, and the instances that found no host."""

    options: PlanOptions
    moves: Sequence[Move]
    unplaced: Mapping[str, Causes]
    stuck: Mapping[str, Claim]  # The claims of the unplaced instances, by uuid.
    gains: Sequence[str]  # Whole sentences that say what gets better, or why nothing does.
    hosts: Sequence[HostChange]
    closed: Sequence[str]  # The hosts that are being emptied, and so must take no new instances.
    score_before: float
    score_after: float
    # ``claiming`` uses the two fields below to check the plan again and to claim it.
    found: Mapping[str, Instance]  # The instances that move, as they were.
    steps: Sequence[Step]
    extras: Mapping[str, Any] = field(default_factory=dict)  # A command's own keys in the JSON.
    rounds: Sequence[Round] | None = None  # A maintenance divides its moves among these.

    @property
    def is_claimed(self) -> bool:
        return self.options.claim and not self.unplaced


def how_to_move(sandbox: Sandbox, instance: Instance, role: Role, source: str) -> How:
    """Say which kind of operation takes an instance's primary or secondary off a node."""
    if role == "secondary":
        return "mirror"
    fleet = sandbox.state.fleet
    if not fleet.up(sandbox.now, sandbox.rulebook.settings.service_down_time)[fleet.row_of[source]]:
        return "evacuate"
    # A guest cannot take a device of its host's along while it runs.
    has_devices = (needs := instance.claims[0].requirements.hardware) and needs.devices
    return "cold" if has_devices or sandbox.platform.moves_cold(instance.key) else "live"


def host_changes(before: Fleet, after: Fleet, nodes: Iterable[str]) -> list[HostChange]:
    capacity = {name: after.stock(name).capacity for name in sorted(after.resource_classes())}
    both = [(fleet, shares.fullness(fleet)) for fleet in (before, after)]
    changes = []
    for row in sorted(map(after.row_of.__getitem__, nodes)):
        own = {name: int(amounts[row]) for name, amounts in capacity.items() if amounts[row]}
        old, new = (
            Use(
                int(f.instances[row]), {n: f.used_on(row, n) for n in own}, round(full.item(row), 4)
            )
            for f, full in both
        )
        host, node, uuid, zone = (after[c][row] for c in ("name", "nodename", "uuid", "zone"))
        changes.append(HostChange(host, node, uuid, zone, own, old, new))
    return changes
