"""Measures each node's usage, and turns it into the components of the cluster score."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.group import GroupKey
from scheduler_service.model.usage import Usage
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU, Metadata
from scheduler_service.planning.by_ganeti.score import ClusterScore, Components
from scheduler_service.planning.sandbox import Sandbox

SPINDLES_STAT = "spindle_capacity"


class NodeUsage(NamedTuple):
    """What nodes carry, or what an instance adds to one. Each field is a number or an array."""

    memory: Any = 0
    cpus: Any = 0
    disk: Any = 0
    primaries: Any = 0
    copies: Any = 0
    spindles: Any = 0

    def as_secondary(self) -> "NodeUsage":
        return NodeUsage(disk=self.disk, copies=self.copies, spindles=self.spindles)


def load_of(claim: Claim) -> NodeUsage:
    """Return what an instance adds to its primary.

    Each copy of a disk counts as one busy spindle.
    """
    resources = dict(claim.resources)
    memory, cpus, disk = (resources.get(name, 0) for name in (MEMORY_MB, VCPU, DISK_GB))
    return NodeUsage(memory, cpus, disk, 1, 1, int(disk > 0))


def _spindles(stats: Metadata) -> float:
    try:
        number = float(dict(stats).get(SPINDLES_STAT, 0))
    except ValueError:
        return 0
    return number if number >= 1 else 0


def _reciprocal(total: Any) -> Any:
    """Return 1 / total, or 0 for a host that has none of the resource."""
    return np.divide(1, total, out=np.zeros(len(total)), where=total > 0)


class Balance:
    """Keeps the fleet's cluster score up to date as instances move.

    Hosts that are disabled or down count as offline. A pending move counts at both of its ends.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.fleet = fleet = sandbox.state.fleet
        down_time = sandbox.rulebook.settings.service_down_time
        self.online = fleet.usable(sandbox.now, down_time, within_cell=True)
        memory, cpus, disk = (fleet.stock(name) for name in (MEMORY_MB, VCPU, DISK_GB))
        self._capacity = NodeUsage(memory.capacity, cpus.capacity, disk.capacity)
        self._reserved_cpus = cpus.total - cpus.unreserved
        self._per = NodeUsage(
            memory=_reciprocal(memory.total * memory.allocation_ratio),
            cpus=_reciprocal(cpus.total),
            disk=_reciprocal(disk.total * disk.allocation_ratio),
            spindles=_reciprocal(fleet["stats"].numbers(_spindles)),
        )
        self._secondaries, self._disks = np.zeros((2, len(fleet)), np.int64)
        # For each host, surplus counts the members beyond what their groups allow there, and
        # shared_racks counts the racks that its primaries share with their secondaries.
        self.surplus, self.shared_racks = np.zeros((2, len(fleet)), np.int64)
        self._members: Counter[tuple[GroupKey, str]] = Counter()
        for instance in sandbox.state.instances.values():
            for claim in instance.claims:
                self._count(claim, 1)
        self._add_up()

    def follow(self, before: Instance, after: Instance) -> None:
        """Update the score for one instance that has moved."""
        self.fleet = self.fleet.with_usage(Usage.between(before, after))
        self._count(before.claims[0], -1)
        self._count(after.claims[0], 1)
        self._add_up()

    def overfull_groups(self, claim: Claim) -> int:
        """Count the claim's groups that have more members on its node than they allow."""
        return sum(self._members[key, claim.node] > most for key, most in _host_limits(claim))

    def has_room(self, rows: Any, load: NodeUsage, reserve: Any) -> Any:
        """Screen out the nodes that plainly cannot go to this load and this reserve of memory.

        What a move adds must fit in ``Fleet.room``. A node that is overfull in a resource may still
        take a move that adds none of it. The ordinary rules judge the moves that pass.
        """
        now, room = self.load, self._room
        memory = load.memory + reserve - (now.memory[rows] + self.fleet.reserve[rows])
        return (
            (memory <= room.memory[rows])
            & (load.cpus - now.cpus[rows] <= room.cpus[rows])
            & (load.disk - now.disk[rows] <= room.disk[rows])
        )

    def components(self, rows: Any, load: NodeUsage, reserve: Any) -> Components:
        """Return the score's components for these rows, given their load and reserved memory."""
        per, offline = self._per, ~self.online[rows]
        free = self._capacity.memory[rows] - load.memory
        return {
            "free_memory": free * per.memory[rows],
            "free_disk": (self._capacity.disk[rows] - load.disk) * per.disk[rows],
            "cpu": (self._reserved_cpus[rows] + load.cpus) * per.cpus[rows],
            "spindles": load.spindles * per.spindles[rows],
            "reserve": reserve * per.memory[rows],
            "primaries": load.primaries,
            "copies": load.copies,
            "at_risk": load.copies * ((free < reserve) & ~offline),
            "offline_copies": load.copies * offline,
            "offline_primaries": load.primaries * offline,
        }

    def _count(self, claim: Claim, number: int) -> None:
        fleet = self.fleet
        rows = [fleet.row_of[node] for node in claim.nodes]
        for row in rows if DISK_GB in dict(claim.resources) else ():
            self._disks[row] += number
        if claim.secondary:
            self._secondaries[rows[1]] += number
            first, second = (fleet["racks"][row] for row in rows)
            self.shared_racks[rows[0]] += number * len({*first} & {*second})
        for key, most in _host_limits(claim) if claim.groups else ():
            before = self._members[key, claim.node]
            self._members[key, claim.node] = after = before + number
            self.surplus[rows[0]] += number * (max(before, after) > most)

    def _add_up(self) -> None:
        fleet = self.fleet
        used = (fleet.used(name) for name in (MEMORY_MB, VCPU, DISK_GB))
        self.load = NodeUsage._make(
            [*used, fleet.instances, fleet.instances + self._secondaries, self._disks]
        )
        self._room = NodeUsage(
            *(np.maximum(fleet.room(name), 0) for name in (MEMORY_MB, VCPU, DISK_GB))
        )
        components = self.components(slice(None), self.load, fleet.reserve)
        counts = {"exclusion": self.surplus, "location": self.shared_racks}
        self.score = ClusterScore({**components, **counts}, self.online)


def _host_limits(claim: Claim) -> list[tuple[GroupKey, float]]:
    """Return each of the claim's groups that limits its members on a host, with that limit."""
    limits = ((key, group.most_members("host")) for key, group in claim.memberships.items())
    return [(key, most) for key, most in limits if math.isfinite(most)]
