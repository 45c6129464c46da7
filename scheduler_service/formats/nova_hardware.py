"""Reads Nova's descriptions of hardware: a compute node's two columns, and a spec's requests."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.schema import MAX_AMOUNT, Amount, Positive, Text, convert
from scheduler_service.model import hardware as model
from scheduler_service.model.hardware import Cpus, Hardware, HardwareRequest
from scheduler_service.model.values import shared

_DATA = "nova_object.data"
_NOT_TAGS = ("resource_class", "traits", "rp_uuids")  # These keys of a spec are for Placement.
_MOST_RATIO = 1e6

_Cpus = Annotated[frozenset[Amount], Meta(max_length=model.MAX_CPUS)]
_Count = Annotated[int, Meta(ge=-(2**40), le=2**40)]
_Tags = Annotated[dict[Text, Text | int | bool | None], Meta(max_length=64)]


class _Networks(Struct):
    physnets: Annotated[frozenset[Text], Meta(max_length=1000)] | None = None
    tunneled: bool | None = None


class _Pages(Struct):
    size_kb: Positive
    total: _Count
    used: _Count = 0
    reserved: _Count | None = None


class _Cell(Struct):
    id: Amount
    cpuset: _Cpus
    memory: Amount
    pcpuset: _Cpus | None = None
    pinned_cpus: _Cpus | None = None
    siblings: Annotated[list[_Cpus], Meta(max_length=model.MAX_CPUS)] | None = None
    cpu_usage: _Count = 0
    memory_usage: _Count = 0
    mempages: list[_Pages] | None = None
    socket: Amount | None = None
    network_metadata: _Networks | None = None


class _Topology(Struct):
    cells: Annotated[list[_Cell], Meta(max_length=model.MAX_CELLS)]


class _Pool(Struct):
    count: Amount
    vendor_id: Text | None = None
    product_id: Text | None = None
    numa_node: Annotated[int, Meta(ge=-1, le=MAX_AMOUNT)] | None = None
    tags: _Tags | None = None


class _GuestCell(Struct):
    memory: Amount
    cpuset: _Cpus = frozenset()
    pcpuset: _Cpus | None = None
    pagesize: Annotated[int, Meta(ge=model.ANY_PAGES, le=MAX_AMOUNT)] | None = None
    cpu_policy: model.CpuPolicy | None = None
    cpu_thread_policy: model.ThreadPolicy | None = None


class _GuestTopology(Struct):
    cells: Annotated[list[_GuestCell], Meta(max_length=model.MAX_CELLS)]
    emulator_threads_policy: Text | None = None


class _PciRequest(Struct):
    count: Positive
    spec: Annotated[list[_Tags], Meta(min_length=1, max_length=64)]
    numa_policy: model.NumaPolicy | None = None
    request_id: Text | None = None


class _PciRequests(Struct):
    requests: Annotated[list[_PciRequest], Meta(max_length=model.MAX_DEVICE_REQUESTS)] = field(
        default_factory=list
    )


def host_hardware(
    numa_topology: Any, pci_stats: Any, cpu_ratio: float = 1.0, ram_ratio: float = 1.0
) -> Hardware:
    """Read a compute node's columns, each of which is JSON text, a decoded object or None.

    This never raises an error. If a column is unreadable, the result's ``malformed`` says why.
    """
    try:
        if not (0 <= cpu_ratio <= _MOST_RATIO and 0 <= ram_ratio <= _MOST_RATIO):
            raise InvalidRequest(f"an allocation ratio is not between 0 and {_MOST_RATIO:.0f}")
        hardware = Hardware(_cells(numa_topology), _devices(pci_stats), cpu_ratio, ram_ratio)
    except InvalidRequest as error:
        return Hardware(malformed=str(error))
    limit = model.excess(hardware)
    return Hardware(malformed=f"the host has {limit}") if limit else hardware


def guest_request(
    numa_topology: Any, pci_requests: Any, network_metadata: Any = None
) -> HardwareRequest | None:
    """Read these three fields of a RequestSpec. Return None if they ask for no hardware."""
    devices = tuple(map(_device_request, _pci_requests(pci_requests)))
    if not (numa_topology or devices):
        return None
    request = HardwareRequest(devices=devices, nova_compute=True)
    topology = _read(numa_topology, _GuestTopology | None, "numa_topology")
    if topology and topology.cells:
        first = topology.cells[0]
        policy: model.CpuPolicy = first.cpu_policy or "shared"
        networks = _read(network_metadata, _Networks | None, "network_metadata") or _Networks()
        request = HardwareRequest(
            tuple(_guest_cell(cell, policy) for cell in topology.cells),
            policy,
            first.cpu_thread_policy or "prefer",
            first.pagesize or None,
            topology.emulator_threads_policy == "isolate",
            tuple(sorted(networks.physnets or ())),
            bool(networks.tunneled),
            devices,
            nova_compute=True,
        )
    if limit := model.excess(request):
        raise InvalidRequest(f"the guest has {limit}")
    return request if request.cells or devices else None


def request_ids(pci_requests: Any) -> tuple[str | None, ...]:
    """Return the id of each of a RequestSpec's ``pci_requests``, for ``with_providers``."""
    return tuple(each.request_id for each in _pci_requests(pci_requests))


def with_providers(
    request: HardwareRequest, ids: Sequence[str | None], mappings: Mapping[str, Sequence[str]]
) -> HardwareRequest:
    """Tie a request's devices to the providers in the ``mappings`` of an allocation candidate."""

    def providers(prefix: str | None) -> tuple[str, ...]:
        groups = [group for group in mappings if prefix and group.startswith(prefix)]
        return tuple(sorted(uuid for group in groups for uuid in mappings[group][:1]))

    pairs = zip(request.devices, ids, strict=True)
    devices = tuple(replace(wanted, providers=providers(prefix)) for wanted, prefix in pairs)
    return HardwareRequest(**{**msgspec.structs.asdict(request), "devices": devices})


def _plain(value: Any, place: str) -> Any:
    """Decode a value if it is text, and replace each versioned object in it by its fields."""
    try:
        if isinstance(value, str | bytes):
            value = msgspec.json.decode(value) if value else None
        return _unwrapped(value, place)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequest(f"{place}: the text is not valid JSON") from error


def _unwrapped(value: Any, place: str) -> Any:
    if isinstance(value, list | tuple) and value and isinstance(value[0], dict):
        return [_unwrapped(item, place) for item in value]
    if not isinstance(value, dict):
        return value
    if _DATA not in value:
        return {key: _unwrapped(item, place) for key, item in value.items()}
    if not (version := str(value.get("nova_object.version", "1.0"))).startswith("1."):
        raise InvalidRequest(f"{place}: unknown version {version[:16]} of an object; use 1.x")
    return _unwrapped(value[_DATA], place)


def _read(value: Any, kind: Any, place: str) -> Any:
    return convert(_plain(value, place), kind, place)


def _cpus(cpus: frozenset[int] | None) -> Cpus:
    return tuple(sorted(cpus or ()))


def _cells(column: Any) -> tuple[model.Cell, ...]:
    plain = _plain(column, "numa_topology")
    if not plain and isinstance(plain, dict | None):
        return ()
    if isinstance(plain, dict) and isinstance(plain.get("cells"), list):
        plain = {"cells": [_modernised(cell) for cell in plain["cells"]]}
    cells = tuple(map(_cell, convert(plain, _Topology, "numa_topology").cells))
    if len({cell.id for cell in cells}) < len(cells):
        raise InvalidRequest("numa_topology: two cells have the same id")
    return cells


def _modernised(cell: Any) -> Any:
    """Convert a cell from before Nova had objects, which gave ``cpus`` as text and ``mem``."""
    if not (isinstance(cell, dict) and isinstance(cell.get("mem"), dict)):
        return cell
    cpus = [cpu for cpu in str(cell.get("cpus", "")).split(",") if cpu]
    memory = {"memory": cell["mem"].get("total"), "memory_usage": cell["mem"].get("used", 0)}
    return {**cell, "cpuset": cpus, **memory}


def _cell(cell: _Cell) -> model.Cell:
    cores = tuple(_cpus(core) for core in cell.siblings or () if core)
    if sum(map(len, cores)) > len(set().union(*cores)):
        raise InvalidRequest(f"numa_topology: a CPU of cell {cell.id} is in two cores")
    pages = {each.size_kb: each for each in cell.mempages or ()}
    networks = cell.network_metadata or _Networks()
    return model.Cell(
        cell.id,
        cell.memory,
        shared(_cpus(cell.cpuset)),
        # Before cells had a pcpuset, any CPU could be pinned.
        shared(_cpus(cell.cpuset if cell.pcpuset is None else cell.pcpuset)),
        shared(cores),
        tuple(model.Pages(kb, p.total, p.used, p.reserved or 0) for kb, p in sorted(pages.items())),
        cell.socket,
        tuple(sorted(networks.physnets or ())),
        bool(networks.tunneled),
        _cpus(cell.pinned_cpus),
        cell.cpu_usage,
        cell.memory_usage,
    )


def _devices(column: Any) -> tuple[model.Device, ...]:
    plain = _plain(column, "pci_stats") or []
    if isinstance(plain, dict):
        plain = plain.get("objects", [plain])
    if isinstance(plain, list):
        plain = [_with_tags(pool) for pool in plain]
    pools = convert(plain, Annotated[list[_Pool], Meta(max_length=model.MAX_DEVICES)], "pci_stats")
    pools.sort(key=lambda pool: len(pool.tags or ()))  # Nova drains them in this order.
    devices = [_device(pool) for pool in pools]
    # A card and its virtual functions share an address, and the oldest pools have none.
    taken = {""}
    for n in sorted(range(len(devices)), key=lambda n: devices[n].type == "type-PF"):
        device = devices[n]
        names = device.address, f"{device.address}/{device.type}", f"{device.address}/{n}"
        name = next((name for name in names if name not in taken), None)
        devices[n] = replace(device, address=name if device.address and name else f"pool-{n}")
        taken.add(devices[n].address)
    return tuple(devices)


def _with_tags(pool: Any) -> Any:
    """Gather the tags of an old pool, which had them beside its other fields."""
    if not isinstance(pool, dict) or "tags" in pool:
        return pool
    tags = {key: value for key, value in pool.items() if key not in _Pool.__struct_fields__}
    return {**pool, "tags": {key: tag for key, tag in tags.items() if not isinstance(tag, dict)}}


def _device(pool: _Pool) -> model.Device:
    given = {"vendor_id": pool.vendor_id, "product_id": pool.product_id, **(pool.tags or {})}
    tags = {key: str(value) for key, value in given.items() if value is not None}
    address, provider = tags.pop("address", ""), tags.pop("rp_uuid", None)
    return model.Device(
        address,
        tags.get("dev_type", ""),
        cell=pool.numa_node,
        slots=pool.count,
        tags=shared(tuple(sorted(tags.items()))),
        provider=provider,
    )


def _guest_cell(cell: _GuestCell, policy: model.CpuPolicy) -> model.GuestCell:
    floating, pinned = len(cell.cpuset), len(cell.pcpuset or ())
    if policy == "dedicated":  # Before cells had a pcpuset, these CPUs were in the cpuset.
        return model.GuestCell(cell.memory, 0, pinned or floating)
    return model.GuestCell(cell.memory, floating, pinned if policy == "mixed" else 0)


def _pci_requests(value: Any) -> list[_PciRequest]:
    plain = _plain(value, "pci_requests")
    if isinstance(plain, list):
        plain = {"requests": plain}
    if plain is None or plain == {"requests": []}:
        return []
    return convert(plain, _PciRequests, "pci_requests").requests


def _device_request(wanted: _PciRequest) -> model.DeviceRequest:
    specs = tuple(
        tuple(
            (k, v if v is None else str(v)) for k, v in sorted(spec.items()) if k not in _NOT_TAGS
        )
        for spec in wanted.spec
    )
    return model.DeviceRequest(wanted.count, wanted.numa_policy or "legacy", specs=specs)
