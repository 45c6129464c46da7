"""Reads a machine's NUMA cells from libvirt's capabilities."""

from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from scheduler_service.model import cpu_sets
from scheduler_service.model.hardware import Cpus


class HostCell(NamedTuple):
    id: int
    socket: int
    memory_mb: int
    cpus: Cpus
    cores: list[Cpus]
    huge_pages: dict[int, int]  # The number of pages, by their size in KiB.


def cells(capabilities: Element) -> list[HostCell]:
    """Return the cells that have CPUs. An offline CPU is listed without a socket."""
    return [
        _cell(cell, cpus)
        for cell in capabilities.iterfind("host/topology/cells/cell")
        if (cpus := cell.findall("cpus/cpu[@socket_id]"))
    ]


def _cell(cell: Element, cpus: list[Element]) -> HostCell:
    online = {int(cpu.attrib["id"]) for cpu in cpus}
    siblings = (cpu_sets.parse(cpu.get("siblings", "")) for cpu in cpus)
    cores = {tuple(cpu for cpu in core if cpu in online) for core in siblings}
    pages = sorted((int(p.attrib["size"]), int(p.text or 0)) for p in cell.iterfind("pages"))
    return HostCell(
        int(cell.attrib["id"]),
        int(cpus[0].attrib["socket_id"]),
        int(cell.findtext("memory", "0")) >> 10,
        tuple(sorted(online)),
        sorted(core for core in cores if len(core) > 1),
        {size: count for size, count in pages[1:] if count},  # The smallest are ordinary pages.
    )


def entry(cell: HostCell) -> dict[str, Any]:
    """Return a cell as a fleet file has it. libvirt lets any CPU be shared, or be pinned."""
    return {
        "id": cell.id,
        "socket": cell.socket,
        "memory_mb": cell.memory_mb,
        "shared_cpus": cpu_sets.text(cell.cpus),
        "dedicated_cpus": cpu_sets.text(cell.cpus),
        "cores": list(map(list, cell.cores)),
        "huge_pages": {str(size_kb): count for size_kb, count in cell.huge_pages.items()},
    }
