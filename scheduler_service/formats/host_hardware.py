"""Our own JSON for a host's NUMA cells and devices."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any

from msgspec import Meta, field

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import nova_hardware, schema
from scheduler_service.formats.schema import (
    Amount,
    CpuSet,
    Document,
    Flag,
    Name,
    Table,
    convert,
    present,
)
from scheduler_service.model import cpu_sets
from scheduler_service.model import hardware as model
from scheduler_service.model.hardware import (
    Cell,
    Cpus,
    Device,
    Hardware,
    Pages,
)
from scheduler_service.model.listing import HardwareEntry
from scheduler_service.model.values import shared
from scheduler_service.rules.guests import page_size_kb

HOST_KEYS = ("numa", "devices", "numa_topology", "pci_stats", "unreadable_hardware")

_SMALL_PAGE_KB = 4
_NOVAS_TYPES = ("type-PCI", "type-PF", "type-VF", "vdpa")

_Count = Annotated[int, Meta(ge=-(2**40), le=2**40)]
_Sizes = Annotated[dict[Any, _Count], Meta(max_length=model.MAX_PAGE_SIZES)]


class _UseDocument(Document):
    pinned_cpus: CpuSet = ""
    vcpus: _Count = 0
    memory_mb: _Count = 0
    pages: _Sizes = field(default_factory=dict)


class _CellDocument(Document):
    id: Amount
    memory_mb: Amount
    socket: Amount | None = None
    shared_cpus: CpuSet = ""
    dedicated_cpus: CpuSet = ""
    cores: Annotated[list[CpuSet], Meta(max_length=model.MAX_CPUS)] = field(default_factory=list)
    huge_pages: _Sizes = field(default_factory=dict)
    # The rest let an export hold all that Nova's form can.
    small_pages: _Sizes | None = None
    reserved_pages: _Sizes = field(default_factory=dict)
    physnets: schema.Names = field(default_factory=list)
    tunneled: Flag | None = None
    used: _UseDocument = field(default_factory=_UseDocument)


class _DeviceDocument(Document):
    address: Name
    type: schema.Text
    model: Name | int | None = None
    numa: Annotated[int, Meta(ge=-1, le=schema.MAX_AMOUNT)] | None = None
    slots: Amount = 1
    vendor_id: Name | int | None = None
    product_id: Name | int | None = None
    tags: Table = field(default_factory=dict)
    provider: Name | None = None


_Cells = Annotated[list[_CellDocument], Meta(max_length=model.MAX_CELLS)] | None
_Devices = Annotated[list[_DeviceDocument], Meta(max_length=model.MAX_DEVICES)] | None


def decode_host(given: Mapping[str, Any], place: str) -> HardwareEntry | None:
    """Read those of a host's keys that are in ``HOST_KEYS``. Return None if it has none."""
    if not given:
        return None
    for ours, novas in (("numa", "numa_topology"), ("devices", "pci_stats")):
        if given.get(ours) and given.get(novas):
            raise InvalidRequest(f"{place}: give {ours} or {novas}, and not both")
    cells = devices = None
    fault = convert(given.get("unreadable_hardware"), schema.Text | None, place)
    if "numa_topology" in given and not given.get("numa"):
        read = nova_hardware.host_hardware(given["numa_topology"], None)
        cells, fault = read.cells, fault or read.malformed
    elif "numa" in given:
        cells = _cells(convert(given["numa"], _Cells, f"{place}.numa") or (), f"{place}.numa")
    if "pci_stats" in given and not given.get("devices"):
        read = nova_hardware.host_hardware(None, given["pci_stats"])
        devices, fault = read.devices, fault or read.malformed
    elif "devices" in given:
        listed = convert(given["devices"], _Devices, f"{place}.devices") or ()
        devices = _devices(listed, cells, f"{place}.devices")
    if limit := model.excess(Hardware(cells or (), devices or ())):
        raise InvalidRequest(f"{place}: the host has {limit}")
    return HardwareEntry(cells, devices, fault)


def _cells(documents: Sequence[_CellDocument], place: str) -> tuple[Cell, ...]:
    cells = tuple(_cell(given, f"{place}[{index}]") for index, given in enumerate(documents))
    schema.refuse_twins([str(cell.id) for cell in cells], "cell", place)
    seen: set[int] = set()
    for cell in cells:
        own = {*cell.shared_cpus, *cell.dedicated_cpus}
        if twice := own & seen:
            raise InvalidRequest(f"{place}: CPU {min(twice)} is in two cells")
        seen |= own
    return shared(cells)


def _cell(given: _CellDocument, place: str) -> Cell:
    floating = schema.cpus(given.shared_cpus, f"{place}.shared_cpus")
    dedicated = schema.cpus(given.dedicated_cpus, f"{place}.dedicated_cpus")
    own = {*floating, *dedicated}
    if not (own or given.small_pages is not None):  # Nova lists cells that have only memory.
        raise InvalidRequest(f"{place}: give the cell some shared_cpus or dedicated_cpus")
    if floating != dedicated and (both := set(floating).intersection(dedicated)):
        raise InvalidRequest(f"{place}: CPU {min(both)} is both shared and dedicated")
    cores, threads = list[Cpus](), list[int]()
    for core in filter(None, (schema.cpus(each, f"{place}.cores") for each in given.cores)):
        cores.append(core)
        threads += core
        if len(threads) > model.MAX_CPUS:
            raise InvalidRequest(f"{place}.cores: they name more than {model.MAX_CPUS} CPUs")
    if given.small_pages is None and (foreign := set(threads) - own):
        raise InvalidRequest(f"{place}.cores: CPU {min(foreign)} is not one of this cell's CPUs")
    schema.refuse_twins(map(str, threads), "CPU", f"{place}.cores")
    return Cell(
        given.id,
        given.memory_mb,
        floating,
        dedicated,
        tuple(cores),
        _pages(given, place),
        given.socket,
        tuple(sorted(given.physnets)),
        bool(given.tunneled),
        schema.cpus(given.used.pinned_cpus, f"{place}.used.pinned_cpus"),
        given.used.vcpus,
        given.used.memory_mb,
    )


def _by_size(table: Mapping[Any, int], place: str) -> dict[int, int]:
    counts = {}
    for text, count in table.items():
        if not (size_kb := page_size_kb(str(text))):
            raise InvalidRequest(f"{place}: {str(text)[:40]} is not a page size, such as 2M or 1G")
        if size_kb in counts:
            raise InvalidRequest(f"{place}: the size {text} is listed twice")
        counts[size_kb] = count
    return counts


def _pages(given: _CellDocument, place: str) -> tuple[Pages, ...]:
    """The memory that is not in huge pages is in small ones."""
    totals = _by_size(given.huge_pages, f"{place}.huge_pages")
    if given.small_pages is not None:
        totals |= _by_size(given.small_pages, f"{place}.small_pages")
    elif any(size_kb <= _SMALL_PAGE_KB or count < 0 for size_kb, count in totals.items()):
        raise InvalidRequest(f"{place}.huge_pages: give sizes above 4K, and counts of 0 or more")
    elif (small := _small_pages(given.memory_mb, totals.items())) < 0:
        raise InvalidRequest(f"{place}.huge_pages: they add up to more than memory_mb")
    else:
        totals[_SMALL_PAGE_KB] = small
    used = _by_size(given.used.pages, f"{place}.used.pages")
    reserved = _by_size(given.reserved_pages, f"{place}.reserved_pages")
    return tuple(
        Pages(kb, total, used.get(kb, 0), reserved.get(kb, 0))
        for kb, total in sorted(totals.items())
    )


def _small_pages(memory_mb: int, huge: Iterable[tuple[int, int]]) -> int:
    return (memory_mb * 1024 - sum(size_kb * count for size_kb, count in huge)) // _SMALL_PAGE_KB


def _devices(
    documents: Sequence[_DeviceDocument], cells: Sequence[Cell] | None, place: str
) -> tuple[Device, ...]:
    schema.refuse_twins([given.address for given in documents], "device", place)
    devices = []
    for index, given in enumerate(documents):
        where, tags = f"{place}[{index}]", given.tags
        is_novas = given.type in (*_NOVAS_TYPES, "")  # A pool may be empty, or on a hidden cell.
        if cells and given.numa not in (None, -1, *(cell.id for cell in cells)) and not is_novas:
            raise InvalidRequest(f"{where}.numa: the host has no cell {given.numa}")
        if not (given.slots or is_novas):
            raise InvalidRequest(f"{where}.slots: a device has at least 1")
        ids = {"vendor_id": _pci_id(given.vendor_id), "product_id": _pci_id(given.product_id)}
        named = {"dev_type": _dev_type(given.type, given.slots), **ids}
        tags = {key: value for key, value in named.items() if value} | tags
        device = Device(
            given.address,
            given.type,
            None if given.model is None else str(given.model),
            None if given.numa == -1 and not is_novas else given.numa,  # Linux's word for none.
            given.slots,
            tags=schema.metadata(tags, f"{where}.tags"),
            provider=given.provider,
        )
        devices.append(device)
    return shared(tuple(devices))


def _pci_id(given: str | int | None) -> str:
    """Linux writes 0x10de for the id that an alias knows as 10de."""
    return str(given or "").removeprefix("0x")


def _dev_type(kind: str, slots: int) -> str:
    """Return the ``device_type`` by which an alias knows a device."""
    return kind if kind in (*_NOVAS_TYPES, "") else "type-VF" if slots > 1 else "type-PCI"


def encode_host(hardware: Hardware | None) -> dict[str, Any]:
    """Return the keys that describe a host's hardware in a fleet file."""
    if hardware is None:
        return {}
    return {
        "numa": list(map(_encode_cell, hardware.cells)),
        "devices": list(map(_encode_device, hardware.devices)),
        **present({"unreadable_hardware": hardware.malformed}),
    }


def _size(size_kb: int) -> str:
    units = ((2**20, "G"), (2**10, "M"), (1, "K"))
    return next(f"{size_kb // kb}{unit}" for kb, unit in units if size_kb % kb == 0)


def _encode_cell(cell: Cell) -> dict[str, Any]:
    small, huge = (
        [(p.size_kb, p.total) for p in part] for part in (cell.pages[:1], cell.pages[1:])
    )
    own = {*cell.shared_cpus, *cell.dedicated_cpus}
    is_usual = small == [(_SMALL_PAGE_KB, _small_pages(cell.memory_mb, huge))]
    is_usual &= bool(own) and all(own.issuperset(core) for core in cell.cores)
    used = {
        "pinned_cpus": cpu_sets.text(cell.pinned_cpus),
        "vcpus": cell.used_vcpus,
        "memory_mb": cell.used_memory_mb,
        "pages": present({_size(p.size_kb): p.used for p in cell.pages}),
    }
    optional = {
        "shared_cpus": cpu_sets.text(cell.shared_cpus),
        "dedicated_cpus": cpu_sets.text(cell.dedicated_cpus),
        "cores": list(map(list, cell.cores)),
        "huge_pages": {_size(size_kb): total for size_kb, total in huge},
        "reserved_pages": present({_size(p.size_kb): p.reserved for p in cell.pages}),
        "physnets": list(cell.physnets),
        "tunneled": cell.tunneled,
        "used": present(used),
    }
    return {
        "id": cell.id,
        **({} if cell.socket is None else {"socket": cell.socket}),
        "memory_mb": cell.memory_mb,
        **({} if is_usual else {"small_pages": {_size(kb): total for kb, total in small}}),
        **present(optional),
    }


def _encode_device(device: Device) -> dict[str, Any]:
    tags = dict(device.tags)
    if tags.get("dev_type") == _dev_type(device.type, device.slots):
        del tags["dev_type"]
    ids = {key: tags.pop(key, None) for key in ("vendor_id", "product_id")}
    return {
        "address": device.address,
        "type": device.type,
        **present({"model": device.model}),
        **({} if device.cell is None else {"numa": device.cell}),
        "slots": device.slots,
        **present({**ids, "tags": tags, "provider": device.provider}),
    }


def view(in_use: Hardware) -> dict[str, Any]:
    """Return what ``host show`` says of a host's cells and devices, and of their use."""
    cells = [
        {
            "id": cell.id,
            "socket": cell.socket,
            "memory_mb": {"capacity": cell.memory_mb, "used": cell.used_memory_mb},
            "shared_cpus": cpu_sets.text(cell.shared_cpus),
            "shared_vcpus": cell.used_vcpus,
            "dedicated_cpus": cpu_sets.text(cell.dedicated_cpus),
            "pinned_cpus": cpu_sets.text(cell.pinned_cpus),
            "huge_pages": {
                _size(p.size_kb): {"capacity": p.total - p.reserved, "used": p.used}
                for p in cell.pages[1:]
            },
        }
        for cell in in_use.cells
    ]
    devices = [
        {
            "address": device.address,
            "type": device.type,
            "model": device.model,
            "numa": device.cell,
            "slots": {"capacity": device.slots, "used": device.used},
        }
        for device in in_use.devices
    ]
    return present({"numa": cells, "devices": devices, "unreadable_hardware": in_use.malformed})
