"""Hosts and aggregates, as they are stored."""

from msgspec import Struct

from scheduler_service.model.values import Metadata, fold

ZONE_KEY = "availability_zone"
RACK_KEY = "rack"
DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED"
FREE_DISK_STAT = "disk_available_least"  # In GB, as the hypervisor sees it.


class Inventory(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a host has of one resource class, in Placement's terms."""

    total: int
    max_unit: int
    reserved: int = 0
    allocation_ratio: float = 1.0
    min_unit: int = 1
    step_size: int = 1

    @property
    def capacity(self) -> int:
        return int((self.total - self.reserved) * self.allocation_ratio)


Inventories = tuple[tuple[str, Inventory], ...]  # By resource class.


class Host(Struct, frozen=True, omit_defaults=True, gc=False):
    """One node of a host. Most hosts have one; a bare-metal host has many."""

    host: str
    node: str
    uuid: str
    inventory: Inventories = ()
    cell_uuid: str | None = None
    availability_zone: str | None = None
    racks: tuple[str, ...] = ()
    traits: tuple[str, ...] = ()
    enabled: bool = True
    forced_down: bool = False
    io_workload: int = 0
    failed_builds: int = 0
    failed_at: float = 0.0  # When failed_builds last rose.
    stats: Metadata = ()
    hypervisor_type: str | None = None
    hypervisor_version: int | None = None
    host_ip: str | None = None
    supported_instances: tuple[tuple[str, str, str], ...] = ()
    cpu_info: str = "{}"  # JSON text, which can be hashed.
    metrics: tuple[tuple[str, float], ...] = ()
    pci_devices_free: int = 0
    disabled_reason: str | None = None
    cell_disabled: bool = False  # Then it takes only the instances that move within its cell.

    @property
    def key(self) -> str:
        return node_key(self.host, self.node)

    def failures(self, now: float, ttl: float) -> int:
        return self.failed_builds if self.failed_at > forgiven_before(now, ttl) else 0


class Aggregate(Struct, frozen=True, omit_defaults=True):
    name: str
    uuid: str
    hosts: tuple[str, ...] = ()
    metadata: Metadata = ()


def node_key(host: str, node: str) -> str:
    """Names a node, and sorts by host name: a tab comes before anything that a name can hold."""
    return f"{fold(host)}\t{fold(node)}"


def host_of(key: str) -> str:
    return key.partition("\t")[0]


def forgiven_before(now: float, ttl: float) -> float:
    """Build failures older than this are forgotten. With a ``ttl`` of 0, none is."""
    return now - ttl if ttl else float("-inf")


def metadata_values(aggregates: tuple[Aggregate, ...], key: str) -> list[str]:
    """The values under ``key``. Every comma-separated list in metadata is split here."""
    values = {
        item.strip()
        for aggregate in aggregates
        for name, value in aggregate.metadata
        if name == key
        for item in value.split(",")
    }
    return sorted(values - {""})
