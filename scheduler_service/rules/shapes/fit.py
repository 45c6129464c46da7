"""The shape that fits each instance inside its host, on NUMA cells and devices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.model.column import Column
from scheduler_service.model.domains import Rows
from scheduler_service.model.hardware import Assignment, DeviceRequest, Hardware, HardwareRequest
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules import fitting
from scheduler_service.rules.shapes.base import Constraint, Load
from scheduler_service.rules.shapes.limit import Limit
from scheduler_service.rules.shapes.local import LocalShape

HARDWARE = "hardware"  # The key of a fit, and the name of what it assigns.
NUMA_TOPOLOGY, DEVICES = "numa_topology", "devices"  # Its causes.

_CANDIDATE_MISSES = 32  # A nearest miss is chosen among hosts in at most this many states.
_MOST_ALTERNATIVES = 32  # A preference is offered at most this many ways to fit a guest.

# Given a host as each way of fitting a guest would leave it, this returns the index of the best.
Preference = Callable[[Sequence[Hardware]], int]


class FitLoad(NamedTuple):
    """What a batch has done so far."""

    hosts: Mapping[int, Hardware]  # The hosts that it has used, with its assignments in use.
    overfilled: frozenset[int] = frozenset()  # The hosts that were given more than fits.


class _Step(NamedTuple):
    given: Assignment | Reason
    after: Hardware


@dataclass(frozen=True, eq=False)
class Fit(LocalShape):
    """Each instance in turn is assigned cells, CPUs and devices, which later ones then lack.

    The load is a ``FitLoad``. The same rows in the same order always get the same assignments.
    """

    in_use: Column[Hardware]  # Each host, with the assignments of its claims in use.
    request: HardwareRequest
    pack: bool
    prefers: Preference | None = None  # ``room_for`` takes no account of this.
    _steps: dict[Hardware, _Step] = field(default_factory=dict, init=False)
    _runs: dict[Hardware, list[Hardware]] = field(default_factory=dict, init=False)
    _peers: list["Fit"] = field(default_factory=list, init=False)

    assigns = HARDWARE

    def _step(self, host: Hardware) -> _Step:
        if host not in self._steps:
            given = self._preferred(host) or fitting.fit(host, self.request, self.pack)
            after = host if isinstance(given, Reason) else fitting.consumed(host, given)
            self._steps[host] = _Step(given, after)
        return self._steps[host]

    def _preferred(self, host: Hardware) -> Assignment | None:
        if not self.prefers:
            return None
        ways = list(islice(fitting.alternatives(host, self.request, self.pack), _MOST_ALTERNATIVES))
        if len(ways) < 2:
            return ways[0] if ways else None
        return ways[self.prefers([fitting.consumed(host, way) for way in ways])]

    def _host(self, load: FitLoad | None, row: int) -> Hardware:
        return (load and load.hosts.get(row)) or self.in_use[row]

    def _room(self, request: HardwareRequest, most: int) -> Ints:
        # Batches of about the same size share an answer.
        most = 1 << (most - 1).bit_length()
        return fitting.room(self.in_use.mapped(fitting.reduced), request, most, self.pack)

    @cached_property
    def _fits_at_first(self) -> Bools:
        return self._room(self.request, 1) > 0

    def fits(self, load: Load) -> Bools:
        if load is None:
            return self._fits_at_first
        fits = self._fits_at_first.copy()
        for row, host in load.hosts.items():
            fits[row] = not isinstance(self._step(host).given, Reason)
        return fits

    def verdicts(self, load: Load) -> Iterator[tuple[str, Bools]]:
        """A host is counted under ``devices`` if it lacks them wherever the guest's cells go."""
        fits = self.fits(load)
        if self.request.cells and self.request.devices:
            alone = HardwareRequest(devices=self.request.devices)
            has_devices = self._room(alone, 1) > 0
            for row, host in load.hosts.items() if load else ():
                has_devices[row] = fitting.copies(host, alone, 1)
            yield DEVICES, fits | has_devices
        yield self.cause, fits

    def fits_after(self, load: Load, row: int, taken: int) -> bool:
        return not isinstance(self._step(self._after(self._host(load, row), taken)).given, Reason)

    def _after(self, host: Hardware, count: int) -> Hardware:
        run = self._runs.setdefault(host, [host])
        while len(run) <= count:
            run.append(self._step(run[-1]).after)
        return run[count]

    def room_for(self, count: int) -> Ints:
        return self._room(self.request, count)

    def lack(self, load: Load, row: int) -> Reason:
        given = self._step(self._host(load, row)).given
        return given if isinstance(given, Reason) else self.complaint

    def distance(self, load: Load) -> Floats:
        """Measure the share that is missing, on the hosts that have the most free."""
        distance = np.ones(self.domains.size)
        states = self.in_use.mapped(fitting.reduced)
        spare = states.integers(_spare, self.request.cpu_policy != "shared", not self.request.cells)
        rejected = np.flatnonzero(~self.fits(load))
        rows = rejected[np.unique(states.codes[rejected], return_index=True)[1]]
        for row in rows[np.argsort(-spare[rows], kind="stable")[:_CANDIDATE_MISSES]].tolist():
            distance[states.codes == states.codes[row]] = _missing(self.lack(None, row))
        for row in load.hosts if load else ():
            distance[row] = _missing(self.lack(load, row))
        return distance

    def assign(self, load: Load, row: int) -> Assignment | None:
        given = self._step(self._host(load, row)).given
        return None if isinstance(given, Reason) else given

    def preferring(self, prefers: Preference) -> "Fit":
        return replace(self, prefers=prefers)

    def charged(self, load: Load, rows: Rows) -> FitLoad:
        hosts, overfilled = (dict(load.hosts), set(load.overfilled)) if load else ({}, set())
        for row in map(int, rows):
            given, hosts[row] = self._step(hosts.get(row) or self.in_use[row])
            if isinstance(given, Reason):
                overfilled.add(row)
        return FitLoad(hosts, frozenset(overfilled))

    def bulk_load(self, rows: Ints, counts: Ints) -> FitLoad:
        pairs = zip(rows.tolist(), counts.tolist(), strict=True)
        return FitLoad({row: self._after(self.in_use[row], count) for row, count in pairs})

    def holds(self, load: Load) -> bool:
        return not load.overfilled

    def rejected(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Bools:
        return np.isin(rows, list(load.overfilled))

    def agree(self, peers: Sequence["Fit"]) -> None:
        for peer in peers:
            peer._peers[:] = peers

    def relaxed(self, count: int) -> Sequence[Constraint]:
        """Limit the demand by its own room, and all the demands by the hosts' totals.

        Another demand's instances can change which cells and devices this one's are given, and so
        let more of them fit than would by themselves. Beside others, a looser count is used.
        """
        if len(self._peers) < 2:
            return super().relaxed(count)
        bounds = [self._room(one, count * times) // times for one, times in _parts(self.request)]
        own = np.minimum.reduce(bounds) * self._fits_at_first
        return (self._limit((self.key, self), own), *self._totals())

    def _totals(self) -> Iterator[Limit]:
        request = self.request
        amounts: dict[tuple[Any, ...], int] = {}
        if pinned := sum(cell.pinned_vcpus for cell in request.cells):
            amounts[_free_dedicated_cpus,] = pinned + request.isolate_emulator
        if (size_kb := request.page_size_kb or 0) > 0:
            amounts[_free_pages, size_kb] = (
                sum(c.memory_mb for c in request.cells) * 1024 // size_kb
            )
        for wanted in request.devices:
            whole = not (wanted.specs or wanted.slots)
            key = (_free_devices, wanted.type, whole)
            amounts[key] = amounts.get(key, 0) + wanted.count * (wanted.slots or 1)
        for key, amount in amounts.items():
            cause = DEVICES if key[0] is _free_devices else NUMA_TOPOLOGY
            room = self.in_use.integers(*key)
            yield Limit(cause, key, self.domains, self.complaint, room, max(amount, 1))


def _parts(request: HardwareRequest) -> Iterator[tuple[HardwareRequest, int]]:
    """Yield simple requests whose copies cannot get in each other's way, and how many of each.

    Wherever a guest fits, so many copies of each of these would fit too.
    """
    for cell in set(request.cells):
        one = HardwareRequest((cell,), request.cpu_policy, "prefer", request.page_size_kb)
        yield one, request.cells.count(cell)
    for wanted in request.devices:
        device: DeviceRequest = structs.replace(wanted, count=1, providers=())
        yield HardwareRequest(devices=(device,)), wanted.count


def _free_dedicated_cpus(host: Hardware) -> int:
    return sum(len(set(cell.dedicated_cpus).difference(cell.pinned_cpus)) for cell in host.cells)


def _free_pages(host: Hardware, size_kb: int) -> int:
    return sum(max(p.free, 0) for cell in host.cells for p in cell.pages if p.size_kb == size_kb)


def _free_devices(host: Hardware, kind: str | None, whole: bool) -> int:
    """Count the free slots of one type of device, or else those devices that are wholly free."""
    devices = (device for device in host.devices if device.is_a(kind))
    return sum(device.free == device.slots if whole else device.free for device in devices)


def _spare(host: Hardware, pins: bool, only_devices: bool) -> int:
    if only_devices:
        return fitting.free_slots(host)
    if pins:
        return _free_dedicated_cpus(host)
    return sum(cell.memory_mb - cell.used_memory_mb for cell in host.cells)


def _missing(lack: Reason) -> float:
    """Return how far a host is from fitting. One that cannot say is taken to be far."""
    if "free" not in lack.facts:
        return 1.0 if lack.kind in ("cell_count", "malformed_hardware") else 0.95
    return 0.9 * (1 - lack.facts["free"] / max(lack.facts["needed"], 1))
