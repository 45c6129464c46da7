"""One guest cell on one host cell."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from scheduler_service.model.hardware import (
    ANY_PAGES,
    LARGE_PAGES,
    SMALL_PAGES,
    AssignedCell,
    Cell,
    Cpus,
    Hardware,
    HardwareRequest,
    Pages,
)
from scheduler_service.model.reason import Reason

PLENTY = 2**40  # This stands for no limit, and is small enough to add up in 64 bits.


class Room(NamedTuple):
    """What a cell has left, apart from pages. In a survey, each field is an array of all cells."""

    dedicated_cpus: Any
    shared_cpus: Any
    vcpus: Any
    memory_mb: Any  # This is under the host's ratio.
    paired_cpus: Any = 0  # The most CPUs that the thread policy "require" could pin.
    whole_cores: Any = 0  # The cores that the thread policy "isolate" could take.
    open_cores: Any = 0  # The cores that have any free thread.


def room_of(hardware: Hardware, cell: Cell, threads: bool = True) -> Room:
    """Measure a cell. Without ``threads``, the fields that only thread policies read are 0."""
    shared = len(cell.shared_cpus)
    plain = (
        len(set(cell.dedicated_cpus).difference(cell.pinned_cpus)),
        shared,
        int(min(shared * hardware.cpu_ratio, PLENTY)) - cell.used_vcpus,
        int(min(cell.memory_mb * hardware.ram_ratio, PLENTY)) - cell.used_memory_mb,
    )
    if not threads:
        return Room(*plain)
    widths = sorted(map(len, free_cores(cell)), reverse=True)
    paired = max((rank * width for rank, width in enumerate(widths, 1) if width > 1), default=0)
    widest = _widest(cell)
    can_isolate = widest == 1 or cell.shared_cpus == cell.dedicated_cpus
    return Room(*plain, paired, widths.count(widest) * can_isolate, len(widths))


def free_cores(cell: Cell) -> list[list[int]]:
    """List the free dedicated threads of each core that has any."""
    free = set(cell.dedicated_cpus).difference(cell.pinned_cpus)
    cores = [threads for core in cell.cores if (threads := [cpu for cpu in core if cpu in free])]
    return cores + [[cpu] for cpu in sorted(free.difference(*cores))]


def _widest(cell: Cell) -> int:
    return max(map(len, cell.cores), default=1) or 1


def demands(room: Room, request: HardwareRequest, index: int) -> Iterator[tuple[str, Any, int]]:
    """Yield what guest cell ``index`` needs apart from pages, as (kind, available, needed)."""
    guest = request.cells[index]
    if request.cpu_policy != "shared":
        pinned, emulator = guest.pinned_vcpus, request.isolate_emulator and index == 0
        yield "cell_dedicated_cpus", room.dedicated_cpus, pinned + emulator
        if not pinned and (emulator or request.thread_policy == "isolate"):
            yield "nothing_to_pin", 0, 1
        if request.thread_policy == "require":
            yield "cell_sibling_cpus", room.paired_cpus, max(pinned, 1)
        elif request.thread_policy == "isolate":
            yield "cell_whole_cores", room.whole_cores, pinned
            yield "cell_cores", room.open_cores, pinned + emulator
    if request.cpu_policy != "dedicated":
        yield "cell_shared_cpus", room.shared_cpus, guest.shared_vcpus
        yield "cell_vcpus", room.vcpus, guest.shared_vcpus
        yield "cell_memory", room.memory_mb, guest.memory_mb


def offered_pages(cell: Cell, size_kb: int | None) -> tuple[Pages, ...]:
    """Return the pages that may serve a request for this size, smallest first."""
    if size_kb is None or size_kb == SMALL_PAGES:
        return cell.pages[:1]
    if size_kb == LARGE_PAGES:
        return cell.pages[1:]
    return tuple(pages for pages in cell.pages if size_kb in (ANY_PAGES, pages.size_kb))


def unpaged_mb(cell: Cell, overcommits: bool) -> int:
    """Return the memory that a guest may take from a cell whose pages are not known."""
    return cell.memory_mb - (0 if overcommits else cell.used_memory_mb)


def backing(cell: Cell, memory_mb: int, size_kb: int | None, pins: bool) -> int | Reason | None:
    """Return the size of page that the guest cell gets, or None if it asked for none."""
    overcommits = size_kb is None and not pins
    if size_kb is None and not cell.pages:
        free = unpaged_mb(cell, overcommits)
        return None if free >= memory_mb else _short("cell_memory", cell, free, memory_mb)
    reason = None
    for pages in reversed(offered_pages(cell, size_kb)):
        free = pages.total if overcommits else pages.free
        needed, rest = divmod(memory_mb * 1024, pages.size_kb)
        if not rest and free >= needed:
            return size_kb and pages.size_kb
        if rest:
            reason = reason or Reason("page_multiple", {"mb": memory_mb, "size_kb": pages.size_kb})
        elif pages.total:
            reason = _short("cell_pages", cell, free, needed, size_kb=pages.size_kb)
    return reason or Reason("cell_page_size", {"cell": cell.id, "size_kb": size_kb or SMALL_PAGES})


def shortfall(cell: Cell, room: Room, request: HardwareRequest, index: int) -> Reason | None:
    """Say what the cell lacks for guest cell ``index``, apart from pages."""
    for kind, free, needed in demands(room, request, index):
        if free < needed:
            return _short(kind, cell, free, needed)
    return None


def _short(kind: str, cell: Cell, free: int, needed: int, **more: int) -> Reason:
    return Reason(kind, {"cell": cell.id, "free": max(free, 0), "needed": needed, **more})


def assigned(cell: Cell, request: HardwareRequest, index: int, size_kb: int | None) -> AssignedCell:
    """Choose the CPUs for a guest cell that is known to fit."""
    guest = request.cells[index]
    cpus = () if request.cpu_policy == "shared" else _pinning(cell, request, index)
    return AssignedCell(cell.id, guest.memory_mb, size_kb, guest.shared_vcpus, *cpus)


def _pinning(cell: Cell, request: HardwareRequest, index: int) -> tuple[Cpus, ...]:
    """Return the guest's CPUs, the emulator's, and those that are kept idle."""
    count, cores = request.cells[index].pinned_vcpus, free_cores(cell)
    emulators = int(request.isolate_emulator and index == 0)
    idle = []
    if request.thread_policy == "isolate":
        widest = _widest(cell)
        taken = [core for core in cores if len(core) == widest][:count]
        spare = [core for core in cores if core not in taken][:emulators]
        pinned, emulator = [core[0] for core in taken], [core[0] for core in spare]
        idle = [cpu for core in taken + spare for cpu in core[1:]]
    else:
        threads = [cpu for core in cores for cpu in core]
        pinned = threads[:count]
        for width in range(_widest(cell), 0, -1):
            even = [cpu for core in cores if len(core) >= width for cpu in core[:width]]
            if len(even) >= count:
                pinned = even[:count]
                break
        emulator = [cpu for cpu in threads if cpu not in pinned][:1] if emulators else []
    return tuple(sorted(pinned)), tuple(emulator), tuple(sorted(idle))
