"""A Ganeti cluster. Sizes are MiB; nodes and groups are referred to by their position."""

from typing import Literal, NamedTuple, get_args

from msgspec import Struct

Template = Literal[
    "drbd", "plain", "file", "diskless", "sharedfile", "blockdev", "rbd", "ext", "gluster"
]
AllocPolicy = Literal["preferred", "last_resort", "unallocable"]  # Best first.
RunState = Literal["up", "down", "offline"]

NO_NODE = -1


class Spec(NamedTuple):
    memory: int
    vcpus: int
    disk: int
    disk_count: int
    nic_count: int
    spindles: int


class Policy(Struct, frozen=True):
    """The defaults are Ganeti's."""

    # An instance must lie between the two specs of any one pair.
    ranges: tuple[tuple[Spec, Spec], ...] = (
        (Spec(128, 1, 1024, 1, 1, 1), Spec(32768, 8, 1048576, 16, 8, 12)),
    )
    templates: frozenset[Template] = frozenset(get_args(Template))
    vcpu_ratio: float = 4.0
    spindle_ratio: float = 32.0


class Group(Struct, frozen=True):
    name: str
    alloc_policy: AllocPolicy
    networks: frozenset[str]
    policy: Policy


class Node(Struct, frozen=True, kw_only=True):
    name: str
    group: int
    online: bool  # Neither offline nor drained.
    memory: int = 0
    own_memory: int = 0
    free_memory: int = 0
    disk: int = 0
    free_disk: int = 0
    cores: int = 0
    reserved_cpus: int = 0
    speed: float = 1.0
    spindles: int = 0
    free_spindles: int = 0
    exclusive: bool = False  # Its instances get whole spindles.
    locations: frozenset[str] = frozenset()
    # An instance may migrate to a node that accepts all the migration tags of its present one.
    migration_tags: frozenset[str] = frozenset()
    accepted_tags: frozenset[str] = frozenset()


class Instance(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    template: Template
    memory: int
    vcpus: int
    disk: int
    disk_sizes: tuple[int, ...] = ()
    spindle_use: int = 1
    spindles: int | None = None  # Whole ones, under exclusive storage.
    state: RunState = "up"
    forthcoming: bool = False  # Planned, but not yet made.
    auto_balance: bool = True
    exclusions: frozenset[str] = frozenset()
    desired_locations: frozenset[str] = frozenset()
    networks: frozenset[str] = frozenset()
    primary: int = NO_NODE
    secondary: int = NO_NODE

    @property
    def nodes(self) -> tuple[int, ...]:
        return (self.primary,) if self.secondary == NO_NODE else (self.primary, self.secondary)

    @property
    def shared(self) -> bool:
        """Any node can run it as it is."""
        return self.template not in ("drbd", "plain", "file")

    @property
    def uses_disk(self) -> bool:
        """A node reports only its volume group, which holds no files."""
        return self.template in ("drbd", "plain")

    @property
    def running_memory(self) -> int:
        return self.memory if self.state == "up" and not self.forthcoming else 0

    @property
    def standby_memory(self) -> int:
        """What its secondary must keep free."""
        return self.memory if self.state != "offline" and self.auto_balance else 0

    @property
    def counted_vcpus(self) -> int:
        return self.vcpus if self.state != "offline" else 0


class Cluster(Struct, frozen=True):
    groups: list[Group]
    nodes: list[Node]
    instances: list[Instance]
