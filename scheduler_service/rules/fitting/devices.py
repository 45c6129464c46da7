"""Which devices a guest gets, once its cells are chosen."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import groupby

from scheduler_service.model.caches import memoized
from scheduler_service.model.hardware import (
    AssignedDevice,
    Device,
    DeviceRequest,
    Hardware,
    Spec,
    Tags,
)
from scheduler_service.model.reason import Reason
from scheduler_service.rules.fitting.steps import Steps

Taking = list[tuple[int, int]]  # The index of each device, and the slots taken from it.

_GUARDED = (("dev_type", "type-PF"), ("dev_type", "vdpa"))  # A spec must name these to get them.


def suits(device: Device, wanted: DeviceRequest) -> tuple[bool, bool]:
    """Say whether a device matches a request, and whether the request may also take it."""
    if wanted.specs:
        return _meets(device.tags, wanted.specs)
    matches = device.is_a(wanted.type) and (
        not wanted.models or any(_same(device.model, model) for model in wanted.models)
    )
    return matches, matches


@memoized
def _meets(tags: Tags, specs: tuple[Spec, ...]) -> tuple[bool, bool]:
    has = dict(tags)
    if not any(all(_same(has.get(key), value) for key, value in spec) for spec in specs):
        return False, False
    asked = [dict(spec) for spec in specs]
    unasked = any(tag in tags and not any(tag in spec for spec in specs) for tag in _GUARDED)
    if _same(has.get("remote_managed"), "true"):
        unasked |= not any(_same(spec.get("remote_managed"), "true") for spec in asked)
    migratable = {spec.get("live_migratable") for spec in asked}
    if migratable in ({"true"}, {"false"}):
        unasked |= has.get("live_migratable") not in migratable
    return True, not unasked


def _same(one: str | None, other: str | None) -> bool:
    return (one and one.lower()) == (other and other.lower())


class Devices:
    """One host's devices, as one guest's requests see them."""

    def __init__(self, hardware: Hardware, requests: Sequence[DeviceRequest], steps: Steps) -> None:
        self._hardware, self._requests, self._steps = hardware, requests, steps
        self._devices = hardware.devices
        self._free = [device.free for device in self._devices] if requests else []
        # For each request, the devices that match it, and whether it may take each.
        self._matching: list[dict[int, bool]] = []
        for wanted in requests:
            verdicts = ((i, suits(d, wanted)) for i, d in enumerate(self._devices) if self._free[i])
            self._matching.append({i: usable for i, (matches, usable) in verdicts if matches})

    def cells(self) -> set[int | None]:
        """Return the cells that have a device that matters to this guest."""
        return {self._devices[i].cell for matching in self._matching for i in matching}

    def choices(self, cells: Collection[int]) -> Iterator[tuple[AssignedDevice, ...]]:
        """Yield the distinct ways to serve a guest that is on these cells, or on none."""
        seen = set()
        for free in map(tuple, self._serve(0, self._free, cells)):
            if free in seen:  # Two requests have only swapped their devices.
                continue
            seen.add(free)
            changes = zip(self._devices, self._free, free, strict=False)
            yield tuple(
                AssignedDevice(d.address, was - now) for d, was, now in changes if was > now
            )

    def serves(self, cells: Collection[int]) -> bool:
        return next(self._serve(0, self._free, cells), None) is not None

    def shortfall(self) -> Reason:
        """Say why the requests cannot be met even without regard to cells."""
        for wanted, matching in zip(self._requests, self._matching, strict=True):
            usable = [i for i in matching if matching[i]]
            if wanted.specs:
                free = sum(self._free[i] for i in usable)
            else:
                free = sum(self._free[i] >= self._share(i, wanted) for i in usable)
            if free < wanted.count:
                facts = {"free": free, "needed": wanted.count, "slots": wanted.slots}
                return Reason("devices_short", {**facts, "like": _described(wanted)})
        return Reason("devices_together")

    def _serve(self, number: int, free: list[int], cells: Collection[int]) -> Iterator[list[int]]:
        if number == len(self._requests):
            yield free
            return
        wanted, matching = self._requests[number], self._matching[number]
        ways = self._drain if wanted.specs else self._pick
        for taking in ways(wanted, matching, free, cells):
            self._steps.take()
            left = free.copy()
            for i, slots in taking:
                left[i] -= slots
            yield from self._serve(number + 1, left, cells)

    def _reaches(self, wanted: DeviceRequest, cells: Collection[int]) -> list[Collection[object]]:
        """List the ever wider sets of cells that the request may take devices from."""
        if not cells:
            return [{device.cell for device in self._devices}]
        if wanted.numa_policy == "required":
            return [cells]
        if wanted.numa_policy == "socket":
            sockets = {cell.id: cell.socket for cell in self._hardware.cells}
            if None in sockets.values():
                return [cells]
            near = {sockets[cell] for cell in cells}
            return [cells, {cell for cell, socket in sockets.items() if socket in near}]
        anywhere = self._reaches(wanted, ()) if wanted.numa_policy == "preferred" else []
        return [cells, {*cells, None}, *anywhere]

    def _drain(
        self,
        wanted: DeviceRequest,
        matching: dict[int, bool],
        free: list[int],
        cells: Collection[int],
    ) -> Iterator[Taking]:
        """Yield the one way that Nova would take, if there is one. Nova never goes back."""
        devices, pools = self._devices, []
        for width, reach in enumerate(self._reaches(wanted, cells)):
            pools = [i for i in matching if devices[i].cell in reach]
            if width == 2:
                pools.sort(key=lambda i: devices[i].cell not in (*cells, None))
            if sum(free[i] for i in pools) >= wanted.count:
                break
        # Nova drops the kinds that were not asked for only now, so they can hide distant devices.
        pools = [i for i in pools if matching[i]]
        taking, left = [], wanted.count
        if wanted.providers:
            known = [device.provider for device in devices if device.provider]
            shares: Counter[str | None] = Counter(wanted.providers)
            taking = [(i, n) for i in pools if 0 < (n := shares[devices[i].provider]) <= free[i]]
            if len(known) == len(set(known)) and sum(free[i] for i, _ in taking) >= left:
                yield taking
            return
        for i in pools:
            taking.append((i, min(free[i], left)))
            left -= taking[-1][1]
        if not left:
            yield taking

    def _share(self, index: int, wanted: DeviceRequest) -> int:
        return wanted.slots or self._devices[index].slots

    def _pick(
        self,
        wanted: DeviceRequest,
        matching: dict[int, bool],
        free: list[int],
        cells: Collection[int],
    ) -> Iterator[Taking]:
        """Yield every distinct set of devices: the nearest first, and then the fullest."""
        reaches, ranks = self._reaches(wanted, cells), {}
        twins: dict[Hashable, int] = {}
        for i in matching:
            device = self._devices[i]
            width = next((n for n, reach in enumerate(reaches) if device.cell in reach), None)
            if width is not None and free[i] >= self._share(i, wanted):
                kind = (device.type, device.model, device.cell, device.slots, device.tags, free[i])
                ranks[i] = (width, free[i], twins.setdefault(kind, i))
        ranked = sorted(ranks, key=ranks.__getitem__)
        groups = [list(group) for _, group in groupby(ranked, ranks.get)]
        for chosen in _selections(groups, wanted.count):
            yield [(i, self._share(i, wanted)) for i in chosen]


def _selections(groups: list[list[int]], count: int) -> Iterator[list[int]]:
    """Yield the ways to choose ``count`` items, where a group's items are interchangeable."""
    waiting: list[tuple[int, list[int], int]] = [(0, [], sum(map(len, groups)))]
    while waiting:
        start, chosen, left = waiting.pop()
        if not (needed := count - len(chosen)):
            yield chosen
        elif left >= needed:
            group = groups[start]
            for taken in range(min(len(group), needed) + 1):
                waiting.append((start + 1, chosen + group[:taken], left - len(group)))


def _described(wanted: DeviceRequest) -> str:
    if wanted.specs:
        return " or ".join(",".join(f"{k}={v}" for k, v in spec) for spec in wanted.specs)
    return " ".join(filter(None, [wanted.type, " or ".join(wanted.models)]))
