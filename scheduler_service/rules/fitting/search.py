"""Fits one guest on one host."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from math import inf

from msgspec import structs

from scheduler_service.model.hardware import (
    Assignment,
    Cell,
    Hardware,
    HardwareRequest,
    excess,
)
from scheduler_service.model.reason import Reason
from scheduler_service.rules.fitting import carry_over
from scheduler_service.rules.fitting.cells import assigned, backing, room_of, shortfall
from scheduler_service.rules.fitting.devices import Devices
from scheduler_service.rules.fitting.matching import matchings, unmatched
from scheduler_service.rules.fitting.steps import Steps, TooManyWays
from scheduler_service.rules.fitting.use import consumed, reduced

# The host cell of each guest cell, as a position in the order of search, and its page size.
_Layout = list[tuple[int, int | None]]


def fit(hardware: Hardware, request: HardwareRequest, pack: bool = False) -> Assignment | Reason:
    """Return what the guest would be given on this host, or what the host lacks.

    The kind of a reason starts with ``devices`` if the devices are what is lacking.
    """
    search = _Search(hardware, request, pack)
    layout = search.first()
    return layout if isinstance(layout, Reason) else next(search.assignments(layout))


def copies(hardware: Hardware, request: HardwareRequest, most: int, pack: bool = False) -> int:
    """Count the guests like this that fit one after another, up to ``most``."""
    for count in range(most):
        search = _Search(hardware, request, pack)
        if isinstance(layout := search.first(), Reason):
            return count
        if count + 1 < most:
            hardware = consumed(hardware, next(search.assignments(layout)))
    return most


def alternatives(
    hardware: Hardware, request: HardwareRequest, pack: bool = False
) -> Iterator[Assignment]:
    """Yield the distinct choices of cells and devices, starting with the one that ``fit`` makes.

    Choices that only swap identical cells or devices count as one. There is never a second choice
    if nova-compute will fit the guest, because the scheduler cannot tell it which to take.
    """
    search = _Search(hardware, request, pack)
    if isinstance(first := search.first(), Reason):
        return
    if request.nova_compute:
        yield next(search.assignments(first))
        return
    with suppress(TooManyWays):
        yield from search.assignments(first)
        for layout in search.distinct_layouts():
            if layout != first:
                yield from search.assignments(layout)


def has_uniform_pages(hardware: Hardware) -> bool:
    """Say whether all of the host's cells list the same page sizes."""
    return len({tuple(pages.size_kb for pages in cell.pages) for cell in hardware.cells}) < 2


class _Search:
    def __init__(self, hardware: Hardware, request: HardwareRequest, pack: bool) -> None:
        self._hardware, self._request, self._pack = hardware, request, pack
        self._steps = Steps()
        self._accepted: dict[frozenset[int], bool] = {}

    def first(self) -> _Layout | Reason:
        """Return the layout that the guest gets. The other methods need this to have found one."""
        hardware, request = self._hardware, self._request
        if hardware.malformed is not None:
            return Reason("malformed_hardware", {"problem": hardware.malformed})
        if limit := excess(request):
            return Reason("guest_too_large", {"limit": limit})
        if len(hardware.cells) < len(request.cells):
            return Reason("cell_count", {"has": len(hardware.cells), "needed": len(request.cells)})
        try:
            self._devices = Devices(hardware, request.devices, self._steps)
            if not self._devices.serves(()):
                return self._devices.shortfall()
            return self._first_layout() if request.cells else []
        except TooManyWays:
            return Reason("too_many_ways")

    def assignments(self, layout: _Layout) -> Iterator[Assignment]:
        self._steps.renew()  # Finding the layout may have used nearly all of them.
        cells = tuple(
            assigned(self._cells[position], self._request, guest, size_kb)
            for guest, (position, size_kb) in enumerate(layout)
        )
        for devices in self._devices.choices({cell.id for cell in cells}):
            yield Assignment(cells, devices)

    def distinct_layouts(self) -> Iterator[_Layout]:
        if not self._request.cells:
            return
        with_devices = {device.cell for device in self._hardware.devices}
        plain = reduced(Hardware(tuple(self._cells))).cells
        labels = [
            cell.id if cell.id in with_devices else structs.replace(cell, id=0) for cell in plain
        ]
        steps = Steps()
        for chosen in matchings(self._options, self._guests, labels):
            steps.take()
            if self._accepts(chosen):
                yield self._layout(chosen)

    def _first_layout(self) -> _Layout | Reason:
        self._order_cells()
        self._try_pairs()
        options = self._options
        if (guest := unmatched(options)) is not None:
            return self._nearest_miss(guest)
        for chosen in matchings(options, options, self._labels()):
            if self._accepts(chosen):
                layout = self._layout(chosen)
                return self._as_nova(layout) if self._carries_over() else layout
            self._steps.take()
        local = any(map(self._reaches_networks, self._accepted))
        return Reason("devices_far" if local else "networks_far")

    def _order_cells(self) -> None:
        hardware, request = self._hardware, self._request
        threads = request.thread_policy != "prefer"
        cells = [(cell, room_of(hardware, cell, threads)) for cell in hardware.cells]
        if len(cells) > len(request.cells):
            slots: Counter[int | None] = Counter()
            for device in hardware.devices:
                slots[device.cell] += -device.free if request.devices else device.free
            sign, pins = -1 if self._pack else 1, request.cpu_policy != "shared"
            cells.sort(
                key=lambda pair: (
                    slots.get(pair[0].id, 0),
                    sign * (-pair[1].dedicated_cpus if pins else pair[0].used_vcpus),
                    sign * (pair[0].used_memory_mb - pair[0].memory_mb),
                )
            )
        self._cells: list[Cell] = [cell for cell, _ in cells]
        self._rooms = [room for _, room in cells]
        # For each wanted network that is attached anywhere, the positions of its cells.
        attached = [[name in cell.physnets for cell in self._cells] for name in request.physnets]
        attached += [[cell.tunneled for cell in self._cells]] * request.tunneled
        self._networks = [{n for n, has in enumerate(row) if has} for row in attached if any(row)]

    def _try_pairs(self) -> None:
        """Try each distinct guest cell on each host cell."""
        request = self._request
        self._guests = guest_kinds(request)
        self._pairs = {
            guest: [self._pair(guest, n, request.page_size_kb) for n in range(len(self._cells))]
            for guest in set(self._guests)
        }
        options = {
            guest: sum(1 << n for n, (lack, _) in enumerate(pairs) if lack is None)
            for guest, pairs in self._pairs.items()
        }
        self._options = [options[guest] for guest in self._guests]

    def _pair(
        self, guest: int, position: int, size_kb: int | None
    ) -> tuple[Reason | None, int | None]:
        """Return what the host cell lacks, if anything, and the page size as far as it is known."""
        request, cell = self._request, self._cells[position]
        lack = shortfall(cell, self._rooms[position], request, guest)
        pins = request.cpu_policy != "shared"
        pages = backing(cell, request.cells[guest].memory_mb, size_kb, pins)
        return (lack or pages, size_kb) if isinstance(pages, Reason) else (lack, pages)

    def _layout(self, chosen: Sequence[int]) -> _Layout:
        return [
            (n, self._pairs[guest][n][1]) for guest, n in zip(self._guests, chosen, strict=True)
        ]

    def _nearest_miss(self, guest: int) -> Reason:
        lacks = [lack for lack, _ in self._pairs[self._guests[guest]] if lack]
        return max(
            lacks, key=lambda lack: lack.facts.get("free", -1) / (lack.facts.get("needed") or 1)
        )

    def _labels(self) -> Sequence[Hashable]:
        """Label alike the host cells that differ in nothing that decides whether a set will do."""
        if not (self._request.devices or self._networks):
            return range(len(self._cells))
        special, options = self._devices.cells(), set(self._options)
        by_socket = any(wanted.numa_policy == "socket" for wanted in self._request.devices)
        return [
            cell.id
            if cell.id in special
            else (
                cell.socket if by_socket else None,
                *[allowed >> n & 1 for allowed in options],
                *[n in network for network in self._networks],
            )
            for n, cell in enumerate(self._cells)
        ]

    def _accepts(self, chosen: Sequence[int]) -> bool:
        """Say whether the guest's networks and devices are near enough to these cells."""
        if (key := frozenset(chosen)) not in self._accepted:
            ids = {self._cells[n].id for n in key}
            self._accepted[key] = self._reaches_networks(key) and self._devices.serves(ids)
        return self._accepted[key]

    def _reaches_networks(self, chosen: frozenset[int]) -> bool:
        return all(network & chosen for network in self._networks)

    def _carries_over(self) -> bool:
        """Say whether Nova's search could differ, as it cannot if all tries at a cell agree."""
        if not self._request.nova_compute:
            return False
        if len(set(self._options)) > 1:
            return True
        if (asked := self._request.page_size_kb or 0) >= 0:
            return False
        sizes = {size_kb for pairs in self._pairs.values() for _, size_kb in pairs}
        return len(sizes - {asked}) > 1 or not has_uniform_pages(self._hardware)

    def _as_nova(self, afresh: _Layout) -> _Layout | Reason:
        """Return the layout that nova-compute will take, or ``afresh`` if that one has no room."""

        def attempt(guest: int, position: int, size_kb: int | None) -> carry_over.Outcome:
            request, cell = self._request, self._cells[position]
            lack, resolved = self._pair(guest, position, size_kb)
            # Nova pins a mixed cell, which renames it, before it looks at the ratios.
            renames = False
            if lack and request.cpu_policy == "mixed":
                unbounded = self._rooms[position]._replace(vcpus=inf, memory_mb=inf)
                pages = backing(cell, request.cells[guest].memory_mb, size_kb, pins=True)
                renames = not (
                    isinstance(pages, Reason) or shortfall(cell, unbounded, request, guest)
                )
            return carry_over.Outcome(lack is None, resolved, renames)

        sizes = [self._request.page_size_kb] * len(afresh)
        ids = [cell.id for cell in self._cells]
        if not (chosen := carry_over.walk(ids, sizes, attempt, self._accepts)):
            return Reason("nova_misses_fit")
        pairs = [self._pair(guest, n, sizes[guest]) for guest, n in enumerate(chosen)]
        if any(lack for lack, _ in pairs):
            return afresh
        return [(n, size_kb) for n, (_, size_kb) in zip(chosen, pairs, strict=True)]


def guest_kinds(request: HardwareRequest) -> list[int]:
    """For each guest cell, return the index of the first one that needs exactly the same."""
    first: dict[Hashable, int] = {}
    return [
        first.setdefault((cell, request.isolate_emulator and index == 0), index)
        for index, cell in enumerate(request.cells)
    ]
