"""A made-up, reproducible fleet. Plain data: nothing here imports Nova."""

from __future__ import annotations

import random
import uuid
from dataclasses import dataclass

from .machines import Machine, make_machine

_NAMESPACE = uuid.UUID("5eed5eed-0000-4000-8000-000000000000")
ZONES = ("az-a", "az-b", "az-c")
HOST_SHAPES = ((32, 131072, 2000), (48, 262144, 3000), (64, 393216, 4000))
GUEST_SHAPES = ((1, 2048, 20), (2, 4096, 40), (4, 8192, 80), (8, 16384, 160))
RATIOS = {"VCPU": 4.0, "MEMORY_MB": 1.0, "DISK_GB": 1.0}
RESERVED_RAM_MB = 512
DEDICATED_CPUS = 16  # on hosts that allow pinning, in addition to shared CPUs


def stable_uuid(*parts: object) -> str:
    """The same UUID for the same name, on every run."""
    return str(uuid.uuid5(_NAMESPACE, "/".join(map(str, parts))))


PROJECT_ID = stable_uuid("project").replace("-", "")
USER_ID = stable_uuid("user").replace("-", "")


def host_name(index: int) -> str:
    return f"compute-{index:05d}"


def node_name(index: int) -> str:
    return f"{host_name(index)}.example.test"


def guest_uuid(host_index: int, slot: int = 0) -> str:
    """A seeded guest. Slot 0 exists on every host, unless the fleet has `hardware`."""
    return stable_uuid("guest", host_index, slot)


@dataclass(frozen=True)
class Guest:
    uuid: str
    vcpus: int
    memory_mb: int
    disk_gb: int


@dataclass(frozen=True)
class PinnedGuest(Guest):
    """Its claim is for PCPU."""


@dataclass(frozen=True)
class Host:
    index: int
    name: str
    node: str
    uuid: str  # of both the compute node and its resource provider
    arch: str
    vcpus: int
    pcpus: int
    memory_mb: int
    disk_gb: int
    hypervisor_version: int
    io_workload: int
    failed_builds: int
    disabled: bool
    down: bool
    pci_devices: int
    custom_resources: dict[str, int]
    traits: list[str]
    guests: list[Guest]


@dataclass(frozen=True)
class HardwareHost(Host):
    machine: Machine


@dataclass(frozen=True)
class Aggregate:
    id: int
    uuid: str
    name: str
    metadata: dict[str, str]
    hosts: list[str]


@dataclass(frozen=True)
class Fleet:
    hosts: list[Host]
    aggregates: list[Aggregate]


def _make_host(index: int, seed: int) -> Host:
    # Features follow the index so that cases can name a host that has them;
    # size and load are random so that weights rarely tie.
    rng = random.Random(f"{seed}/{index}")
    vcpus, memory_mb, disk_gb = rng.choice(HOST_SHAPES)
    arch = "aarch64" if index % 10 == 7 else "x86_64"
    disabled = index % 50 == 13
    traits = {
        "COMPUTE_NODE": True,
        "OWNER_NOVA": True,
        "COMPUTE_IMAGE_TYPE_QCOW2": True,
        "COMPUTE_IMAGE_TYPE_RAW": True,
        "HW_CPU_X86_AVX2": arch == "x86_64" and index % 2 == 0,
        "STORAGE_DISK_SSD": index % 4 == 0,
        "CUSTOM_LICENSED": index % 5 == 0,
        "COMPUTE_STATUS_DISABLED": disabled,
    }
    return Host(
        index=index,
        name=host_name(index),
        node=node_name(index),
        uuid=stable_uuid("node", index),
        arch=arch,
        vcpus=vcpus,
        pcpus=DEDICATED_CPUS if index % 4 == 1 else 0,
        memory_mb=memory_mb - rng.randrange(0, 2048, 2),
        disk_gb=disk_gb - rng.randrange(100),
        hypervisor_version=rng.choice((8002002, 9000000)),
        io_workload=rng.choice((0, 0, 0, 1, 2)),
        failed_builds=int(index % 50 == 11),
        disabled=disabled,
        down=index % 50 == 19,
        pci_devices=4 if index % 6 == 2 else 0,
        custom_resources={"CUSTOM_WIDGET": 8} if index % 8 == 6 else {},
        traits=[name for name, present in traits.items() if present],
        guests=[
            Guest(guest_uuid(index, slot), *rng.choice(GUEST_SHAPES))
            for slot in range(rng.randint(1, 7))
        ],
    )


def _with_hardware(host: Host, seed: int) -> HardwareHost:
    """The same host, with its CPUs, memory and guests taken from a made-up machine."""
    rng = random.Random(f"hardware/{seed}/{host.index}")
    style = {4: "dedicated", 6: "legacy", 8: "shared"}.get(host.index % 10, "split")
    cells = 4 if host.index % 4 == 3 else 2
    machine = make_machine(rng, cells, style, (RATIOS["VCPU"], RATIOS["MEMORY_MB"]))
    for pool in machine.pools:  # these devices are not in Placement
        pool.pop("rp_uuid", None)
    has_pcpu = style != "legacy"
    guests = [
        (PinnedGuest if tenant.pinned and has_pcpu else Guest)(
            guest_uuid(host.index, slot), tenant.vcpus, tenant.memory_mb, 10
        )
        for slot, tenant in enumerate(machine.tenants)
    ]
    traits = ["COMPUTE_SOCKET_PCI_NUMA_AFFINITY"] + ["HW_CPU_HYPERTHREADING"] * machine.has_threads
    changes = {
        "vcpus": sum(len(cell.shared) for cell in machine.cells),
        "pcpus": sum(len(cell.dedicated) for cell in machine.cells) if has_pcpu else 0,
        "memory_mb": sum(cell.memory_mb for cell in machine.cells),
        "pci_devices": sum(pool["count"] for pool in machine.pools),
        "traits": host.traits + traits,
        "guests": guests,
    }
    return HardwareHost(**vars(host) | changes, machine=machine)


def make_fleet(size: int, seed: int, hardware: bool = False) -> Fleet:
    """Build `size` hosts. A larger fleet starts with the hosts of a smaller."""
    hosts = [_make_host(index, seed) for index in range(size)]
    if hardware:
        hosts = [_with_hardware(host, seed) for host in hosts]
    groups = [
        (zone, {"availability_zone": zone}, hosts[offset :: len(ZONES)])
        for offset, zone in enumerate(ZONES)
    ]
    groups.append(("ssd", {"ssd": "true"}, hosts[::4]))
    aggregates = [
        Aggregate(number, stable_uuid("aggregate", name), name, metadata, [h.name for h in members])
        for number, (name, metadata, members) in enumerate(groups, start=1)
    ]
    return Fleet(hosts, aggregates)
