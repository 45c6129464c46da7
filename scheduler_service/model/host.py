"""Hosts and aggregates, as they are stored."""

from msgspec import Struct

from scheduler_service.model.hardware import Hardware
from scheduler_service.model.values import Metadata, fold

ZONE_KEY = "availability_zone"
RACK_KEY = "rack"
DISABLED_TRAIT = "COMPUTE_STATUS_DISABLED"
FREE_DISK_STAT = "disk_available_least"  # In GB, as the hypervisor sees it.


class Inventory(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a host has of one resource class. The fields mean what they do in Placement."""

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
    cpu_info: str = "{}"  # This is JSON text, because a dict cannot be hashed.
    metrics: tuple[tuple[str, float], ...] = ()
    pci_devices_free: int = 0
    disabled_reason: str | None = None
    cell_disabled: bool = False  # If so, it takes only instances that move within its cell.
    hardware: Hardware | None = None  # Its figures leave out what claims have been assigned.

    @property
    def key(self) -> str:
        return node_key(self.host, self.node)

    def failures(self, now: float, ttl: float) -> int:
        """Return the number of failed builds, or 0 if the last one has expired."""
        return self.failed_builds if self.failed_at > forgiven_before(now, ttl) else 0


class Aggregate(Struct, frozen=True, omit_defaults=True):
    """A named set of hosts, with metadata that applies to all of them."""

    name: str
    uuid: str
    hosts: tuple[str, ...] = ()
    metadata: Metadata = ()


def node_key(host: str, node: str) -> str:
    """Return a node's key.

    Keys sort by host, because a tab sorts before any character of a name.
    """
    return f"{fold(host)}\t{fold(node)}"


def host_of(key: str) -> str:
    """Return the lower-case host name in a node's key."""
    return key.partition("\t")[0]


def node_of(key: str) -> str:
    """Return the lower-case node name in a node's key."""
    return key.partition("\t")[2]


def forgiven_before(now: float, ttl: float) -> float:
    """Return the time before which failed builds are ignored. With a ``ttl`` of 0, all count."""
    return now - ttl if ttl else float("-inf")


def metadata_values(aggregates: tuple[Aggregate, ...], key: str) -> list[str]:
    """Return the aggregates' distinct values for ``key``, splitting lists such as ``a, b``."""
    values = {
        item.strip()
        for aggregate in aggregates
        for name, value in aggregate.metadata
        if name == key
        for item in value.split(",")
    }
    return sorted(values - {""})
