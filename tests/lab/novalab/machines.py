"""Made-up hosts with NUMA cells, huge pages and PCI devices, partly used.

Plain data. Only the two functions that write the database's columns import Nova.
"""

from __future__ import annotations

import json
import random
import uuid
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

SMALL, HUGE, GIGANTIC = 4, 2048, 1048576  # page sizes, in KiB
PHYSNETS = ("physnet0", "physnet1")

# How a host's CPUs are configured. A "legacy" host has neither `cpu_shared_set` nor
# `cpu_dedicated_set`: each CPU is in both sets, and Placement has only VCPU.
STYLES = ("split",) * 11 + ("dedicated",) * 3 + ("shared",) * 2 + ("legacy",) * 3 + ("no-numa",)

GPU = {"vendor_id": "10de", "product_id": "20b5"}
OTHER_GPU = {"vendor_id": "10de", "product_id": "2331"}
CRYPTO_VF = {"vendor_id": "8086", "product_id": "37c9"}
NIC_PF = {"vendor_id": "15b3", "product_id": "101d"}
NIC_VF = {"vendor_id": "15b3", "product_id": "101e"}

# What the API would read from `[pci] alias`. Several specs are alternatives.
ALIASES: dict[str, list[dict[str, str]]] = {
    "gpu": [{**GPU, "dev_type": "type-PCI"}],
    "any-gpu": [{**GPU, "dev_type": "type-PCI"}, {**OTHER_GPU, "dev_type": "type-PCI"}],
    "gpu-upper-case": [{"vendor_id": "10DE", "product_id": "20B5"}],
    "crypto": [{**CRYPTO_VF, "dev_type": "type-VF"}],
    "crypto-migratable": [{**CRYPTO_VF, "dev_type": "type-VF", "live_migratable": "true"}],
    "crypto-fixed": [{**CRYPTO_VF, "dev_type": "type-VF", "live_migratable": "false"}],
    "nic-pf": [{**NIC_PF, "dev_type": "type-PF"}],
    "nic-untyped": [NIC_VF],  # these ids are also those of vDPA and remote-managed pools
}


def by_alias(name: str, count: int = 1, policy: str = "legacy") -> Json:
    """The fields of the InstancePCIRequest for a flavor's alias."""
    return {"alias_name": name, "count": count, "spec": ALIASES[name], "numa_policy": policy}


def by_port(physnet: str, policy: str | None = None, **tags: str) -> Json:
    """Likewise for an SR-IOV port, which has no alias and may have no policy."""
    spec = {"physical_network": physnet, "remote_managed": "False", **tags}
    return {"count": 1, "spec": [spec]} | ({"numa_policy": policy} if policy else {})


@dataclass
class Pages:
    total: int
    used: int = 0
    reserved: int = 0


@dataclass
class Cell:
    id: int
    socket: int | None
    cores: list[list[int]]
    shared: list[int]
    dedicated: list[int]
    memory_mb: int
    pages: dict[int, Pages]
    physnets: list[str] = field(default_factory=list)
    tunneled: bool = False
    pinned: list[int] = field(default_factory=list)
    cpu_usage: int = 0
    memory_usage: int = 0


@dataclass
class Tenant:
    """A guest that lives in one cell."""

    vcpus: int
    memory_mb: int
    pinned: bool


@dataclass
class Machine:
    style: str
    cpu_ratio: float
    ram_ratio: float
    cells: list[Cell]
    pools: list[Json] = field(default_factory=list)
    tenants: list[Tenant] = field(default_factory=list)

    @property
    def has_threads(self) -> bool:
        return any(len(core) > 1 for cell in self.cells for core in cell.cores)


def make_machine(
    rng: random.Random,
    cells: int | None = None,
    style: str | None = None,
    ratios: tuple[float, float] | None = None,
) -> Machine:
    count = cells or rng.choice((1, 1, 2, 2, 2, 2, 2, 2, 3, 4, 4, 4, 8))
    style = style or rng.choice(STYLES)
    ratios = ratios or (rng.choice((1.0, 1.5, 4.0, 4.0)), rng.choice((1.0, 1.0, 1.5)))
    machine = Machine(style, *ratios, _empty_cells(rng, count, style))
    if rng.random() < 0.5:  # virtual switches with NUMA affinity
        for physnet in PHYSNETS[: rng.randint(1, 2)]:
            rng.choice(machine.cells).physnets.append(physnet)
        rng.choice(machine.cells).tunneled = rng.random() < 0.7
    load = rng.choice((0, 0.3, 0.5, 0.7, 0.9))
    for cell in machine.cells:
        _occupy(rng, machine, cell, min(1.0, load * rng.uniform(0.4, 1.5)))
    if rng.random() < 0.8:
        machine.pools = _pools(rng, count, load)
    return machine


def _empty_cells(rng: random.Random, count: int, style: str) -> list[Cell]:
    threads = rng.choice((1, 1, 1, 2, 2, 2, 2, 2, 4))
    cores = rng.choice((8, 12, 16) if count <= 2 and threads < 4 else (4, 6, 8))
    adjacent = threads == 4 or rng.random() < 0.3  # how siblings are numbered
    sockets = 2 if count % 2 == 0 and rng.random() < 0.8 else 1
    knows_sockets = rng.random() < 0.93
    gib = rng.choice((32, 64, 128) if count <= 2 else (16, 32, 64))
    share = {"split": rng.choice((0.25, 0.5)), "dedicated": 0}.get(style, 1)
    ragged = style == "split" and rng.random() < 0.15  # one core is in both sets
    in_2m, in_1g = rng.choice(((0, 0), (0.5, 0), (0, 0.5), (0.25, 0.25), (0.125, 0.625)))
    made = []
    for number in range(count):
        layout = [
            [core * threads + t if adjacent else core + t * cores * count for t in range(threads)]
            for core in range(number * cores, (number + 1) * cores)
        ][number == 0 :]  # the host keeps its first core
        cpus = [cpu for core in layout for cpu in core]
        cut = int(len(layout) * share) * threads + ragged
        memory = gib * 1024 - rng.randrange(200, 900)
        uneven = rng.choice((1, 1, 1, 1, 0.5, 0))
        huge = Pages(int(gib * in_2m * uneven) * 512)
        gigantic = Pages(int(gib * in_1g * rng.choice((1, 1, 1, uneven))))
        huge.reserved = min(huge.total, rng.choice((0, 0, 512)))
        gigantic.reserved = min(gigantic.total, rng.choice((0, 0, 1)))
        small = Pages((memory - 2 * huge.total - 1024 * gigantic.total) * 256)
        made.append(
            Cell(
                number,
                number * sockets // count if knows_sockets else None,
                layout,
                shared=cpus[:cut],
                dedicated=cpus if style == "legacy" else cpus[cut:],
                memory_mb=memory,
                pages={SMALL: small, HUGE: huge, GIGANTIC: gigantic},
            )
        )
    return made


def _occupy(rng: random.Random, machine: Machine, cell: Cell, load: float) -> None:
    """Add guests until about `load` of the cell's CPUs are taken, or its memory is."""
    if machine.style == "no-numa":
        return
    pins = bool(cell.dedicated) and (machine.style != "legacy" or rng.random() < 0.6)
    free = list(cell.dedicated) if pins else []
    if rng.random() < 0.4:  # after much coming and going, cores are half used
        rng.shuffle(free)
    to_pin = round(len(free) * load)
    floats = not (pins and machine.style == "legacy")
    to_float = round(len(cell.shared) * machine.cpu_ratio * load) if floats else 0
    for pinned, left in ((True, to_pin), (False, to_float)):
        while left:
            vcpus = min(left, rng.choice((1, 2, 3, 4, 8)), len(free if pinned else cell.shared))
            memory = vcpus * rng.choice((1024, 1024, 2048) if pinned else (512, 1024))
            sizes = [
                size
                for size, pages in cell.pages.items()
                if memory * 1024 % size == 0
                and memory * 1024 // size <= pages.total - pages.used - pages.reserved
            ]
            if not sizes or cell.memory_usage + memory > cell.memory_mb - 512:
                break
            size = rng.choice(sizes)
            cell.pages[size].used += memory * 1024 // size
            cell.memory_usage += memory
            if pinned:
                cell.pinned += [free.pop(0) for _ in range(vcpus)]
            else:
                cell.cpu_usage += vcpus
            machine.tenants.append(Tenant(vcpus, memory, pinned))
            left -= vcpus


def _pools(rng: random.Random, cells: int, load: float) -> list[Json]:
    """One pool for each device, or for each card's VFs. An emptied pool stays, at zero."""
    pools: list[Json] = []
    blind = rng.random() < 0.12  # firmware that reports no affinity

    def card() -> Json:
        node = None if blind or rng.random() < 0.08 else rng.randrange(cells)
        return {"numa_node": node, "address": f"0000:{0x10 + len(pools):02x}:00.0"}

    def free(total: int) -> int:
        return sum(rng.random() > 0.7 * load for _ in range(total))

    def provider() -> Json:  # as with `[pci] report_in_placement`
        return {"rp_uuid": str(uuid.UUID(int=rng.getrandbits(128), version=4))} if placed else {}

    placed = rng.random() < 0.6
    model = rng.choice((GPU, GPU, GPU, OTHER_GPU))
    for _ in range(rng.choice((0, 1, 2, 4, 4))):
        pools.append({**model, **card(), "dev_type": "type-PCI", "count": free(1), **provider()})
    for _ in range(rng.choice((0, 1, 2, 2))):
        tags = rng.choice(({}, {"live_migratable": "true"}, {"live_migratable": "false"}))
        pools.append(
            {
                **CRYPTO_VF,
                **card(),
                "dev_type": "type-VF",
                "remote_managed": "false",
                "count": free(4),
                **tags,
                **provider(),
            }
        )
    for number in range(rng.choice((0, 2, 2, 3, 4))):
        common = {**card(), "physical_network": PHYSNETS[number % 2], "remote_managed": "false"}
        kind = rng.choice(
            ({}, {}, {"trusted": "true"}, {"dev_type": "vdpa"}, {"remote_managed": "true"})
        )
        total = rng.choice((2, 4, 8))
        count = free(total)
        pools.append(
            {
                **NIC_VF,
                **common,
                "dev_type": "type-VF",
                "count": count,
                "parent_ifname": f"ens{number}",
                **kind,
            }
        )
        if count == total and "remote_managed" not in kind:  # a PF is free if all its VFs are
            pools.append({**NIC_PF, **common, "dev_type": "type-PF", "count": 1})
    return sorted(pools, key=len)


def settled(value: Any) -> Any:
    """A primitive whose sets are in order, so that one seed always gives the same bytes."""
    if isinstance(value, dict):
        sets = ("nova_object.changes", "physnets")
        return {k: sorted(v) if k in sets else settled(v) for k, v in value.items()}
    return [settled(item) for item in value] if isinstance(value, list | tuple) else value


def numa_column(machine: Machine) -> str | None:
    """`compute_nodes.numa_topology`."""
    from nova import objects

    if machine.style == "no-numa":
        return None
    cells = [
        objects.NUMACell(
            id=c.id,
            socket=c.socket,
            cpuset=set(c.shared),
            pcpuset=set(c.dedicated),
            memory=c.memory_mb,
            cpu_usage=c.cpu_usage,
            memory_usage=c.memory_usage,
            pinned_cpus=set(c.pinned),
            siblings=[set(core) for core in c.cores],
            mempages=[
                objects.NUMAPagesTopology(size_kb=size, **vars(pages))
                for size, pages in c.pages.items()
            ],
            network_metadata=objects.NetworkMetadata(physnets=set(c.physnets), tunneled=c.tunneled),
        )
        for c in machine.cells
    ]
    return json.dumps(settled(objects.NUMATopology(cells=cells).obj_to_primitive()))


def pci_column(machine: Machine) -> str:
    """`compute_nodes.pci_stats`."""
    from nova import objects

    pools = [objects.PciDevicePool.from_dict(pool) for pool in machine.pools]
    return json.dumps(settled(objects.PciDevicePoolList(objects=pools).obj_to_primitive()))
