"""Keeps account of what guests hold in a host."""

from itertools import count

from msgspec.structs import replace

from scheduler_service.model.hardware import AssignedCell, Assignment, Cell, Hardware
from scheduler_service.rules.fitting.cells import offered_pages


def consumed(hardware: Hardware, *assignments: Assignment) -> Hardware:
    """Return the host with these assignments in use, whether or not it has room for them.

    A cell, a page size or a device that the host no longer has is passed over.
    """
    cells = {cell.id: cell for cell in hardware.cells}
    slots: dict[str, int] = {}
    for assignment in assignments:
        for held in assignment.cells:
            if held.id in cells:
                cells[held.id] = _with(cells[held.id], held)
        for share in assignment.devices:
            slots[share.address] = slots.get(share.address, 0) + share.slots
    devices = hardware.devices
    if slots:
        devices = tuple(
            replace(each, used=each.used + slots[each.address]) if each.address in slots else each
            for each in devices
        )
    return Hardware(
        tuple(cells.values()), devices, hardware.cpu_ratio, hardware.ram_ratio, hardware.malformed
    )


def _with(cell: Cell, held: AssignedCell) -> Cell:
    backed = offered_pages(cell, held.page_size_kb)
    return replace(
        cell,
        pages=tuple(
            replace(pages, used=pages.used + held.memory_mb * 1024 // pages.size_kb)
            if pages in backed
            else pages
            for pages in cell.pages
        ),
        pinned_cpus=tuple(sorted({*cell.pinned_cpus, *held.held_cpus})),
        used_vcpus=cell.used_vcpus + held.shared_vcpus,
        used_memory_mb=cell.used_memory_mb + held.memory_mb,
    )


def free_slots(hardware: Hardware) -> int:
    """Count the free slots of all devices. For Nova's pools, this is what PCIWeigher counts."""
    return sum(device.free for device in hardware.devices)


def reduced(hardware: Hardware) -> Hardware:
    """Return the host with its CPUs renumbered and its devices renamed, in a standard way.

    Hosts that differ only in those become equal, and so can share their answers. The same guests
    fit on the result as on the host, but an assignment on it names other CPUs and devices.
    """
    cells = tuple(map(_renumbered, hardware.cells))
    devices = tuple(replace(each, address=str(n)) for n, each in enumerate(hardware.devices))
    return Hardware(cells, devices, hardware.cpu_ratio, hardware.ram_ratio, hardware.malformed)


def _renumbered(cell: Cell) -> Cell:
    pinned = set(cell.pinned_cpus).intersection(cell.dedicated_cpus)
    cpus = [cpu for core in cell.cores for cpu in sorted(core, key=pinned.__contains__)]
    cpus += sorted({*cell.shared_cpus, *cell.dedicated_cpus}.difference(cpus))
    number = dict(zip(cpus, count())).__getitem__
    return replace(
        cell,
        shared_cpus=tuple(sorted(map(number, cell.shared_cpus))),
        dedicated_cpus=tuple(sorted(map(number, cell.dedicated_cpus))),
        cores=tuple(tuple(sorted(map(number, core))) for core in cell.cores),
        pinned_cpus=tuple(sorted(map(number, pinned))),
    )
