"""A host's NUMA cells and devices as *bins*, each of which has a few amounts free.

This is coarser than ``rules.fitting``, as it knows nothing of threads or of what must be near what.
It serves to compare many hosts and sizes at once, and never decides whether a guest fits.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from scheduler_service.model.caches import memoized
from scheduler_service.model.hardware import (
    LARGE_PAGES,
    Device,
    DeviceRequest,
    Hardware,
    HardwareRequest,
)
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.fitting.cells import room_of
from scheduler_service.rules.fitting.devices import suits

# A bin's amounts. WHOLE is 1 for a device that is wholly free.
AMOUNTS = VCPUS, PINNED_CPUS, MEMORY, HUGE_MEMORY, SLOTS, WHOLE = range(6)

_MOST_DEVICES = 64  # Of a host that has more, only the fullest are looked at.
_LARGEST_SMALL_PAGE_KB = 64

Kind = tuple[str, str, tuple[tuple[str, str], ...]]  # A device's type, model and tags.
Bins = tuple[tuple[tuple[int, ...], Kind], ...]  # The amounts and the kind of each bin.

_CELL: Kind = ("", "", ())


class Need(NamedTuple):
    """Part of a request: the same amounts, ``times`` over."""

    amounts: tuple[int, ...]
    times: int
    is_spread: bool = True  # Each time must be in a different bin.
    device: DeviceRequest | None = None


def bins_of(hardware: Hardware) -> Bins:
    """List a host's bins in a standard order, so that hosts with the same room are equal."""
    cells = []
    for cell in hardware.cells:
        room = room_of(hardware, cell, threads=False)
        huge_mb = sum(pages.free * pages.size_kb for pages in cell.pages[1:]) // 1024
        amounts = (room.vcpus, room.dedicated_cpus, room.memory_mb, huge_mb, 0, 0)
        cells.append((tuple(max(amount, 0) for amount in amounts), _CELL))
    devices = [
        ((0, 0, 0, 0, each.free, int(not each.used)), (each.type, each.model or "", each.tags))
        for each in hardware.devices
        if each.used < each.slots
    ]
    return (*sorted(cells), *sorted(devices)[:_MOST_DEVICES])


def capacity(hardware: Hardware | None, amount: int) -> int:
    """Return how much of one of the ``AMOUNTS`` a host has, in use or not."""
    cells, devices = (hardware.cells, hardware.devices) if hardware else ((), ())
    return (
        int(sum(len(cell.shared_cpus) for cell in cells) * (hardware.cpu_ratio if hardware else 0)),
        sum(len(cell.dedicated_cpus) for cell in cells),
        sum(cell.memory_mb for cell in cells),
        sum(p.total * p.size_kb for cell in cells for p in cell.pages[1:]) // 1024,
        sum(device.slots for device in devices),
        len(devices),
    )[amount]


@memoized
def needs_of(request: HardwareRequest | None) -> tuple[Need, ...]:
    return tuple(_needs(request)) if request else ()


def _needs(request: HardwareRequest) -> Iterator[Need]:
    size_kb = request.page_size_kb or 0
    is_huge = size_kb == LARGE_PAGES or size_kb > _LARGEST_SMALL_PAGE_KB
    for cell, times in Counter(request.cells).items():
        memory = cell.memory_mb
        yield Need((cell.shared_vcpus, cell.pinned_vcpus, memory, memory * is_huge, 0, 0), times)
    for wanted in request.devices:
        slots = 1 if wanted.specs else wanted.slots or 0
        like = DeviceRequest(type=wanted.type, models=wanted.models, specs=wanted.specs)
        yield Need((0, 0, 0, 0, slots, int(not slots)), wanted.count, not wanted.specs, like)


class BinTable:
    """The bins of a list of hosts, as arrays. Extending a table makes a new one."""

    def __init__(self) -> None:
        self.kinds = {_CELL: 0}
        self.lengths = np.zeros(0, np.int64)
        self._starts = np.zeros(0, np.int64)
        self._bins = np.zeros((len(AMOUNTS) + 1, 1))  # The first is empty, and serves as padding.

    def extended(self, hosts: Sequence[Bins]) -> "BinTable":
        new = BinTable()
        kinds = new.kinds = dict(self.kinds)
        rows = [(*free, kinds.setdefault(kind, len(kinds))) for h in hosts for free, kind in h]
        lengths = np.array(list(map(len, hosts)), np.int64)
        new.lengths = np.concatenate([self.lengths, lengths])
        starts = self._bins.shape[1] + lengths.cumsum() - lengths
        new._starts = np.concatenate([self._starts, starts])
        added = np.array(rows, np.float64).reshape(len(rows), len(self._bins))
        new._bins = np.concatenate([self._bins, added.T], axis=1)
        return new

    def take(self, hosts: Ints, needs: Sequence[Need]) -> tuple[Floats, Bools]:
        """Return what is free, by amount, bin and host, and what suits, by need, bin and host."""
        lengths = self.lengths[hosts]
        places = np.arange(max(lengths.max(), 1))[:, None]
        bins = self._bins.take((self._starts[hosts] + places) * (places < lengths), axis=1)
        codes, kinds = bins[-1].astype(np.int64), list(self.kinds)
        suitable = np.ones((len(needs), len(kinds)), np.bool_)
        for code in np.flatnonzero(np.bincount(codes.ravel())[1:]) + 1:
            kind, model, tags = kinds[code]
            device = Device("", kind, model or None, tags=tags)
            suitable[:, code] = [bool(n.device and suits(device, n.device)[1]) for n in needs]
        return bins[:-1], suitable.take(codes, axis=1)
