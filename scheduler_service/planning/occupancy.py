"""How well a fleet is used. Only the hosts that are enabled and up count."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec import Struct

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import Bools, Floats, Ints, Resources, by_class, exact_sum


class ZoneRoom(Struct, frozen=True):
    """What the usable hosts of one zone have of one resource class."""

    zone: str
    resource_class: str
    capacity: int
    free: int
    largest_free: int  # The most that is free on any one host.


class Occupancy:
    """Sums the capacity and usage of each resource class over the usable hosts."""

    def __init__(self, fleet: Fleet, usable: Bools) -> None:
        self._fleet, self._usable = fleet, usable

    @cached_property
    def capacity(self) -> dict[str, int]:
        fleet = self._fleet
        totals = {name: self._sum(fleet.stock(name).capacity) for name in fleet.resource_classes()}
        return {name: total for name, total in by_class(totals) if total}

    @cached_property
    def used(self) -> dict[str, int]:
        return {name: self._sum(self._fleet.used(name)) for name in self.capacity}

    @property
    def shares(self) -> dict[str, float]:
        return {name: self.used[name] / total for name, total in self.capacity.items()}

    @property
    def hosts(self) -> int:
        return int(np.count_nonzero(self._usable))

    @property
    def hosts_in_use(self) -> int:
        return int(np.count_nonzero(self._usable & (self._fleet.instances > 0)))

    @property
    def overfull_hosts(self) -> int:
        """This counts every overfull host, whether or not it is usable."""
        return int(np.count_nonzero(self._fleet.ledger().overfull))

    def hosts_by_zone(self) -> dict[str, tuple[int, int]]:
        """Return how many of each zone's hosts are usable, and how many are not."""
        zones = self._fleet["zone"]
        hosts, usable = np.bincount(zones.codes), np.bincount(zones.codes, self._usable)
        return {
            zones.values[code]: (int(usable[code]), int(hosts[code] - usable[code]))
            for code in np.flatnonzero(hosts).tolist()
        }

    def room_by_zone(self) -> list[ZoneRoom]:
        """Return the room of each class in each zone that has it, with the usual classes first."""
        zones, ledger = self._fleet["zone"], self._fleet.ledger()
        names = list(ledger.totals(self._usable))
        classes, rows, capacity, room = ledger.lines(names)
        usable, labels, width = self._usable[rows], zones.values, len(zones.values)
        pairs, pair_of = np.unique(classes * width + zones.codes[rows], return_inverse=True)
        largest = np.zeros(len(pairs), np.int64)
        np.maximum.at(largest, pair_of, room * usable)
        sums = (np.bincount(pair_of, each * usable).tolist() for each in (capacity, room))
        return [
            ZoneRoom(labels[pair % width], names[pair // width], int(total), int(free), most)
            for pair, total, free, most in zip(pairs.tolist(), *sums, largest.tolist(), strict=True)
        ]

    def stranded(self, sizes: Iterable[Resources]) -> dict[str, int]:
        """Return the free resources of the hosts that have room for none of these sizes."""
        fleet, is_stuck = self._fleet, self._usable.copy()
        for size in sizes:
            is_stuck &= ~np.logical_and.reduce([fleet.room(name) >= n for name, n in size])
        return {name: exact_sum(fleet.room(name)[is_stuck].clip(0)) for name in self.capacity}

    def deviations(self) -> dict[str, float]:
        """Return the standard deviation of each resource's used share, over hosts that have it."""
        found = {}
        for name in self.capacity:
            capacity = self._fleet.stock(name).capacity * self._usable
            found[name] = float(
                np.std(self._fleet.used(name)[capacity > 0] / capacity[capacity > 0])
            )
        return found

    def zone_loads(self) -> dict[str, float]:
        """Return for each zone with a usable host the share of its fullest resource not free."""
        loads: dict[str, float] = {}
        for room in self.room_by_zone():
            if room.capacity:
                loads[room.zone] = max(loads.get(room.zone, 0), 1 - room.free / room.capacity)
        return loads

    def rack_loads(self) -> dict[str, float]:
        """Return for each named rack the used share of its fullest resource."""
        racks = self._fleet["racks"]
        rows = np.flatnonzero(self._usable).tolist()
        pairs = [(rack, row) for row in rows for rack in racks[row]]
        if not pairs:
            return {}
        names, ids = np.unique([rack for rack, _ in pairs], return_inverse=True)

        def by_rack(values: Ints) -> Floats:
            return np.bincount(ids, values[[row for _, row in pairs]]).astype(float)

        loads = np.zeros(len(names))
        for name in self.capacity:
            capacity = np.maximum(by_rack(self._fleet.stock(name).capacity), 1)
            loads = np.maximum(loads, by_rack(self._fleet.used(name)) / capacity)
        return dict(zip(names.tolist(), loads.tolist(), strict=True))

    def _sum(self, values: Ints) -> int:
        return exact_sum(values[self._usable])
