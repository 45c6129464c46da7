"""The records of a Ganeti cluster. Sizes are in MiB; nodes and groups are referred to by index."""

from typing import Literal, NamedTuple, get_args

from msgspec import Struct

Template = Literal[
    "drbd", "plain", "file", "diskless", "sharedfile", "blockdev", "rbd", "ext", "gluster"
]
AllocPolicy = Literal["preferred", "last_resort", "unallocable"]  # Best first.
RunState = Literal["up", "down", "offline"]

NO_NODE = -1


class Spec(NamedTuple):
    """An instance size that is the lower or the upper bound of a policy's range."""

    memory: int
    vcpus: int
    disk: int
    disk_count: int
    nic_count: int
    spindles: int


class InstancePolicy(Struct, frozen=True):
    """The instances and the overcommitment that a node group allows. The defaults are Ganeti's."""

    # Each range is a minimum and a maximum. An instance must lie within at least one range.
    ranges: tuple[tuple[Spec, Spec], ...] = (
        (Spec(128, 1, 1024, 1, 1, 1), Spec(32768, 8, 1048576, 16, 8, 12)),
    )
    templates: frozenset[Template] = frozenset(get_args(Template))
    vcpu_ratio: float = 4.0
    spindle_ratio: float = 32.0


class NodeGroup(Struct, frozen=True):
    """A set of nodes that share a policy. An instance's primary and secondary are in one group."""

    name: str
    uuid: str
    alloc_policy: AllocPolicy
    networks: frozenset[str]
    policy: InstancePolicy


class Node(Struct, frozen=True, kw_only=True):
    """A host, with the figures that it last reported."""

    name: str
    group: int
    online: bool  # Neither offline nor drained.
    memory: int = 0
    own_memory: int = 0  # What the node keeps for itself.
    free_memory: int = 0
    disk: int = 0
    free_disk: int = 0
    cores: int = 0
    reserved_cpus: int = 0
    speed: float = 1.0
    spindles: int = 0
    free_spindles: int = 0
    exclusive: bool = False  # Exclusive storage: each instance gets whole spindles (disk drives).
    locations: frozenset[str] = frozenset()  # Tags of common causes of failure, such as a rack.
    # An instance may migrate to a node that accepts all the migration tags of its present one.
    migration_tags: frozenset[str] = frozenset()
    accepted_tags: frozenset[str] = frozenset()


class Instance(Struct, frozen=True, kw_only=True, gc=False):
    """A virtual machine, with its nodes if it has been placed."""

    name: str
    template: Template
    memory: int
    vcpus: int
    disk: int
    disk_sizes: tuple[int, ...] = ()
    spindle_use: int = 1
    spindles: int | None = None  # The whole spindles that it needs under exclusive storage.
    state: RunState = "up"
    forthcoming: bool = False  # Its room is reserved, but it has not been created yet.
    auto_balance: bool = True
    exclusions: frozenset[str] = frozenset()  # Instances that share such a tag are kept apart.
    desired_locations: frozenset[str] = frozenset()
    networks: frozenset[str] = frozenset()
    primary: int = NO_NODE
    secondary: int = NO_NODE

    @property
    def nodes(self) -> tuple[int, ...]:
        return (self.primary,) if self.secondary == NO_NODE else (self.primary, self.secondary)

    @property
    def shared(self) -> bool:
        """Whether any node can run the instance without copying its disks."""
        return self.template not in ("drbd", "plain", "file")

    @property
    def uses_disk(self) -> bool:
        """Whether its disks count against a node's free disk, which covers only LVM volumes."""
        return self.template in ("drbd", "plain")

    @property
    def running_memory(self) -> int:
        return self.memory if self.state == "up" and not self.forthcoming else 0

    @property
    def standby_memory(self) -> int:
        """The memory that its secondary must keep free for a failover."""
        return self.memory if self.state != "offline" and self.auto_balance else 0

    @property
    def counted_vcpus(self) -> int:
        return self.vcpus if self.state != "offline" else 0


class Cluster(Struct, frozen=True):
    groups: list[NodeGroup]
    nodes: list[Node]
    instances: list[Instance]
