"""Tests one request on every host of a table at once.

The arrays give the same answers as ``search``. Where they could not, they say so, and leave that
host to it.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations
from math import comb, perm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.hardware import (
    ANY_PAGES,
    LARGE_PAGES,
    SMALL_PAGES,
    DeviceRequest,
    HardwareRequest,
    excess,
)
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.fitting.cells import PLENTY, Room, demands
from scheduler_service.rules.fitting.devices import suits
from scheduler_service.rules.fitting.search import guest_kinds
from scheduler_service.rules.fitting.table import NO_CELL, Table

_MOST_SETS = 400  # With more sets of cells than this, searching each host is quicker.
_MOST_KINDS = 4  # The test for a matching doubles in cost with each distinct guest cell.
_USED_UP = ("cell_dedicated_cpus", "cell_vcpus", "cell_memory")


class _Supply:
    """How many devices, or slots in Nova's form, one request could count on in each place."""

    def __init__(self, table: Table, amounts: Ints) -> None:
        hosts, cells = table.devices["host"], table.devices["cell"]
        self.amounts = amounts
        self.on_host = np.bincount(hosts, amounts, len(table))
        self.on_no_cell = np.bincount(hosts, amounts * (cells == NO_CELL), len(table))
        count = len(table.cells["socket"])
        self.on_cell = np.bincount(cells[cells >= 0], amounts[cells >= 0], count)


class Screen:
    """``possible`` flags the hosts that may pass. Those that are not also ``unsure`` do pass."""

    def __init__(self, table: Table, request: HardwareRequest) -> None:
        self._table, self._request = table, request
        self.possible = (table.hosts["sound"] > 0) & (table.hosts["cells"] >= len(request.cells))
        self.unsure = np.zeros(len(table), np.bool_)
        if excess(request):
            self.possible[:] = False
            return
        self._supplies = [self._supply(wanted) for wanted in request.devices]
        self._screen_devices()
        if request.cells:
            self._screen_cells()

    def copies(self) -> Ints | None:
        """Count the copies that fit on each host that passes, if arithmetic alone can."""
        request, table = self._request, self._table
        if not self.possible.any() or request.physnets or request.tunneled:
            return None
        if not request.cells and len(request.devices) == 1:
            (wanted,), ((_, usable),) = request.devices, self._supplies
            if wanted.specs or not wanted.slots:
                return usable.on_host.astype(np.int64) // max(wanted.count, 1)
            if wanted.count == 1:
                shares = usable.amounts * (table.devices["free"] // wanted.slots)
                return _Supply(table, shares).on_host.astype(np.int64)
        plain = request.thread_policy == "prefer" and (request.page_size_kb or 0) >= SMALL_PAGES
        if len(request.cells) == 1 and plain and not request.devices:
            room = self._backing(0)[1]
            for kind, free, needed in demands(self._room, request, 0):
                if kind in _USED_UP and needed:
                    room = np.minimum(room, free // needed)
            return table.per_host(room * self._fits[0])
        return None

    def _supply(self, wanted: DeviceRequest) -> tuple[_Supply, _Supply]:
        """Return the supply of what matches the request, and of what it may also take."""
        table, devices = self._table, self._table.devices
        verdicts = np.array([suits(kind, wanted) for kind in table.kinds], np.int64).reshape(-1, 2)
        free = devices["free"]
        amounts = free if wanted.specs else free >= (wanted.slots or devices["slots"])
        matching, usable = verdicts[devices["kind"]].T * amounts
        return _Supply(table, matching), _Supply(table, usable)

    def _screen_devices(self) -> None:
        requests = self._request.devices
        for wanted, (_, usable) in zip(requests, self._supplies, strict=True):
            self.possible &= usable.on_host >= wanted.count
        # Where requests compete for a device, their order matters.
        self._contested = np.full(len(self._table), any(wanted.providers for wanted in requests))
        if len(requests) > 1:
            rivals = np.sum([matching.amounts > 0 for matching, _ in self._supplies], axis=0)
            self._contested[self._table.devices["host"][rivals > 1]] = True
        self.unsure |= self._contested

    def _backing(self, guest: int) -> tuple[Ints, Ints]:
        """For each cell, return the page size that the guest cell gets, and how often it fits."""
        request, cells, pages = self._request, self._table.cells, self._table.pages
        asked, memory_mb = request.page_size_kb, request.cells[guest].memory_mb
        overcommits = asked is None and request.cpu_policy == "shared"
        if asked is None or asked == SMALL_PAGES:
            offered = pages["rank"] == 0
        elif asked in (LARGE_PAGES, ANY_PAGES):
            offered = pages["rank"] >= (asked == LARGE_PAGES)
        else:
            offered = pages["size_kb"] == asked
        rows = np.flatnonzero(offered)
        size_kb, free = pages["size_kb"][rows], pages["total" if overcommits else "free"][rows]
        needed, rest = np.divmod(memory_mb * 1024, size_kb)
        enough = (rest == 0) & (free >= needed)
        sizes, room = np.zeros((2, len(cells["socket"])), np.int64)
        owners = pages["cell"][rows[enough]]
        np.maximum.at(sizes, owners, size_kb[enough])
        np.maximum.at(room, owners, _times(free[enough], needed[enough], overcommits))
        if asked is None:
            free = cells["total_mb"] - (0 if overcommits else cells["used_mb"])
            unpaged = (cells["page_sizes"] == 0) & (free >= memory_mb)
            room[unpaged] = _times(free[unpaged], memory_mb, overcommits)
        return sizes, room

    def _screen_cells(self) -> None:
        request, table = self._request, self._table
        self._room = Room(*(table.cells[name] for name in Room._fields))
        self._kinds = Counter(guest_kinds(request))
        self._fits: dict[int, Bools] = {}
        sizes = []
        for guest in self._kinds:
            size_kb, room = self._backing(guest)
            sizes.append(size_kb)
            self._fits[guest] = room > 0
            for _, free, needed in demands(self._room, request, guest):
                self._fits[guest] &= free >= needed
        for cells, needed in self._matching_tests():
            self.possible &= table.per_host(cells) >= needed
        fits = [*self._fits.values()]
        fit_for_all = table.per_host(np.all(fits, axis=0))
        unlike = table.per_host(np.any(fits, axis=0)) > fit_for_all
        local = bool(request.devices or request.physnets or request.tunneled)
        if request.nova_compute or len(self._kinds) > _MOST_KINDS:
            # Nova's confusion cannot lose it a host where enough cells suit every guest cell. Nor
            # can it arise on just the cells 0 and 1, where no two guest cells share a key.
            ample = (fit_for_all >= len(request.cells)) & (not local)
            self.unsure |= unlike & ~ample & (table.hosts["cells_0_and_1"] == 0)
        if request.nova_compute and (request.page_size_kb or 0) < 0:
            resolved = np.array(sizes)
            distinct = np.zeros(len(table), np.int64)
            for size in np.unique(resolved[resolved > 0]):
                distinct += table.per_host((resolved == size).any(axis=0)) > 0
            self.unsure |= (distinct > 1) | (table.hosts["uniform_pages"] == 0)
        if local:
            self._screen_locality(unlike)

    def _matching_tests(self) -> Iterator[tuple[Bools, int]]:
        """Yield sets of cells, and how many of each the guest needs (Hall's marriage theorem)."""
        count = len(self._kinds)
        for size in range(1, count + 1) if count <= _MOST_KINDS else (1, count):
            for guests in combinations(self._kinds, size):
                cells = np.any([self._fits[guest] for guest in guests], axis=0)
                yield cells, sum(self._kinds[guest] for guest in guests)

    def _screen_locality(self, unlike: Bools) -> None:
        """Try every set of cells that the guest could be on, for its networks and devices."""
        request, table = self._request, self._table
        networks = [table.cells["tunneled"] > 0] * request.tunneled
        for name in request.physnets:
            listed = np.array([name in names for names in table.physnets], np.bool_)
            networks.append(listed[table.cells["physnets"]])
        bound = np.full(len(table), bool(request.devices))
        for network in networks:
            bound |= table.per_host(network) > 0
        bound &= self.possible & ~self._contested
        widths, count = table.hosts["cells"], len(request.cells)
        for width in np.unique(widths[bound]).tolist():
            hosts = np.flatnonzero(bound & (widths == width))
            if comb(width, count) > _MOST_SETS:
                self.unsure[hosts] = True
                continue
            if perm(width, count) > _MOST_SETS * 4:  # The search might give up on these.
                self.unsure[hosts] |= unlike[hosts]
            sets = _CellSets(table, hosts, width, count)
            good = np.ones((len(hosts), sets.count), np.bool_)
            for cells, needed in self._matching_tests():
                good &= sets.sums(cells) >= needed
            for network in networks:
                good &= (sets.sums(network) > 0) | (table.per_host(network)[hosts, None] == 0)
            for wanted, supplies in zip(request.devices, self._supplies, strict=True):
                good &= sets.devices(wanted, *supplies) >= wanted.count
            self.possible[hosts] = good.any(axis=1)


def _times(free: Ints, needed: Any, overcommits: bool) -> Any:
    return np.where(overcommits | (needed == 0), PLENTY, free // np.maximum(needed, 1))


class _CellSets:
    """Every set of ``size`` cells on hosts of ``width`` cells. Results are by host and by set."""

    def __init__(self, table: Table, hosts: Ints, width: int, size: int) -> None:
        self._table, self._hosts = table, hosts
        self._cells = table.hosts["first_cell"][hosts, None] + np.arange(width)
        self._sets = np.array(list(combinations(range(width), size))).T
        self.count = self._sets.shape[1]

    def sums(self, per_cell: NDArray[Any]) -> NDArray[Any]:
        return self._add(per_cell[self._cells].astype(np.float32))

    def _add(self, by_host: NDArray[Any]) -> Any:
        return sum(by_host[:, members] for members in self._sets)

    def devices(self, wanted: DeviceRequest, matching: _Supply, usable: _Supply) -> NDArray[Any]:
        """Count what the request could take, under its NUMA policy."""
        hosts, local = self._hosts, self.sums(usable.on_cell)
        if wanted.numa_policy == "required":
            return local
        seen = self.sums(matching.on_cell)
        if wanted.numa_policy == "socket":
            sockets, amounts = self._table.cells["socket"][self._cells], usable.on_cell[self._cells]
            wider = np.zeros(local.shape)
            for socket in np.unique(sockets):
                near = self._add(sockets == socket) > 0
                wider += near * (amounts * (sockets == socket)).sum(axis=1, keepdims=True)
            wider *= self._table.hosts["knows_sockets"][hosts, None]
        else:
            wider = local + usable.on_no_cell[hosts, None]
            if wanted.numa_policy == "preferred":
                enough = seen + matching.on_no_cell[hosts, None] >= wanted.count
                wider = np.where(enough, wider, usable.on_host[hosts, None])
        return np.where(seen >= wanted.count, local, wider)
