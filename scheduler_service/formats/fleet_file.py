"""Reads and writes fleet files, which list hosts, their instances and aggregates.

A host's report of itself has the same form as one entry of ``hosts``.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import UNSET, Meta, UnsetType, field

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import guest_hardware, host_hardware, request, schema
from scheduler_service.formats.files import MIB
from scheduler_service.formats.request import GroupDocument, GroupDocuments, RequirementsDocument
from scheduler_service.formats.schema import Amount, Document, Flag, Name, Positive, Table, convert
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.hardware import Assignment
from scheduler_service.model.host import Aggregate, Host, Inventories, Inventory, host_of
from scheduler_service.model.listing import (
    MAX_RACKS_PER_HOST,
    AggregateEntry,
    FleetListing,
    HostEntry,
    ListedInstance,
)
from scheduler_service.model.request import Requirements
from scheduler_service.model.values import by_class, fold, shared

MAX_FILE_BYTES = 1024 * MIB
MAX_HOSTS = 500_000

_Ratio = Annotated[float, Meta(gt=0, le=1e6)]
_Metric = Annotated[float, Meta(ge=-1e300, le=1e300)]
_Load = Annotated[float, Meta(ge=0, le=1e6)]
_State = Literal["confirmed", "pending"]
_KEPT_IF_LEFT_OUT = ("project_id", "groups", "secondary", "movable", "name", "load")
_COUNTERS = ("io_workload", "failed_builds")


class _InventoryDocument(Document):
    total: Amount
    reserved: Amount = 0
    allocation_ratio: _Ratio = 1.0
    min_unit: Positive = 1
    max_unit: Amount | None = None
    step_size: Positive = 1


class _PlacedUnderDocument(RequirementsDocument):
    scheduler_hints: Table | None = None


class _InstanceDocument(Document):
    uuid: Name
    name: schema.Text | int | UnsetType | None = UNSET
    load: _Load | UnsetType | None = UNSET
    resources: schema.ClassTable = field(default_factory=dict)
    project_id: Name | UnsetType | None = UNSET
    group: GroupDocument | UnsetType | None = UNSET
    groups: GroupDocuments | UnsetType | None = UNSET
    secondary: Name | UnsetType | None = UNSET
    state: Name = "confirmed"
    movable: Flag | UnsetType = UNSET
    request: _PlacedUnderDocument | None = None
    assignment: guest_hardware.AssignmentDocument | None = None


class HostDocument(Document):
    host: Name
    inventory: schema.ClassTable
    node: Name | None = None
    instances: Annotated[list[_InstanceDocument], Meta(max_length=schema.MAX_INSTANCES)] = field(
        default_factory=list
    )
    uuid: Name | UnsetType = UNSET
    cell_uuid: Name | UnsetType | None = UNSET
    availability_zone: Name | UnsetType | None = UNSET
    racks: Annotated[list[str | int], Meta(max_length=MAX_RACKS_PER_HOST)] | UnsetType = UNSET
    traits: schema.Names | UnsetType = UNSET
    enabled: Flag | UnsetType = UNSET
    forced_down: Flag | UnsetType = UNSET
    stats: Table | UnsetType = UNSET
    hypervisor_type: Name | UnsetType | None = UNSET
    hypervisor_version: Amount | UnsetType | None = UNSET
    host_ip: Name | UnsetType | None = UNSET
    supported_instances: (
        Annotated[tuple[tuple[Name, Name, Name], ...], Meta(max_length=1000)] | UnsetType
    ) = UNSET
    cpu_info: Table | UnsetType = UNSET
    metrics: Table | UnsetType = UNSET
    pci_devices_free: Amount | UnsetType = UNSET
    disabled_reason: schema.Text | UnsetType | None = UNSET
    numa: Any = UNSET
    devices: Any = UNSET
    numa_topology: Any = UNSET
    pci_stats: Any = UNSET
    unreadable_hardware: Any = UNSET


class _AggregateDocument(Document):
    name: Name
    uuid: Name | UnsetType = UNSET
    hosts: Annotated[tuple[Name, ...], Meta(max_length=MAX_HOSTS)] | UnsetType = UNSET
    metadata: schema.Labels | UnsetType = UNSET


class _FleetDocument(Document):
    hosts: Annotated[list[Any], Meta(max_length=MAX_HOSTS)] = field(default_factory=list)
    aggregates: Annotated[list[_AggregateDocument], Meta(max_length=MAX_HOSTS)] = field(
        default_factory=list
    )


class Amendments(dict[str, dict[str, Any]]):
    """A partial inventory: the classes and fields that it leaves out keep their stored values."""


def decode(document: Any) -> FleetListing:
    given = convert(document, _FleetDocument, "fleet")
    hosts = [decode_host(entry, f"hosts[{index}]") for index, entry in enumerate(given.hosts)]
    aggregates = []
    for aggregate in given.aggregates:
        fields = _given(aggregate, {"metadata": schema.metadata}, f"aggregate {aggregate.name}")
        aggregates.append(AggregateEntry(fields.pop("name"), fields))
    return FleetListing(hosts, aggregates, lists_aggregates="aggregates" in document)


def decode_host(document: Any, place: str = "host") -> HostEntry:
    """Check one entry of a fleet file's ``hosts``, or a host's report of itself."""
    if isinstance(document, dict) and isinstance(name := document.get("host"), str):
        place = f"{place} ({name[:255]})"
    fields = _given(convert(document, HostDocument, place), _HOST_READERS, place)
    if "stats" in fields:
        stats = dict(fields["stats"])
        for counter in stats.keys() & _COUNTERS:
            fields[counter] = convert(stats.pop(counter), Amount, f"{place}.stats.{counter}")
        fields["stats"] = tuple(stats.items())
    amends = document["inventory"] if isinstance(document["inventory"], Amendments) else None
    host, node, instances = fields.pop("host"), fields.pop("node"), fields.pop("instances")
    inside = host_hardware.decode_host(
        {k: fields.pop(k) for k in host_hardware.HOST_KEYS if k in fields}, place
    )
    return HostEntry(host, node, fields, instances, amends, "instances" in document, inside)


def decode_instance(document: Any, place: str = "instance") -> ListedInstance:
    return _instance(convert(document, _InstanceDocument, place), place)


def _given(
    document: Document, readers: Mapping[str, Callable[[Any, str], Any]], place: str
) -> dict[str, Any]:
    """Return the keys that the document sets, each converted by its reader if it has one."""
    return {
        key: readers[key](value, f"{place}.{key}") if key in readers else value
        for key, value in msgspec.structs.asdict(document).items()
        if value is not UNSET
    }


def _inventories(table: Mapping[str, Any], place: str) -> Inventories:
    named = schema.classes(table, place)
    return shared(by_class({name: _inventory(v, f"{place}.{name}") for name, v in named.items()}))


def _inventory(value: Any, place: str) -> Inventory:
    given = convert(value, Amount | _InventoryDocument, place)
    if isinstance(given, int):
        return Inventory(total=given, max_unit=given)
    if given.reserved > given.total:
        raise InvalidRequest(f"{place}: reserved is more than the total")
    if given.max_unit is None:
        given.max_unit = given.total
    if given.total and given.min_unit > given.max_unit:
        raise InvalidRequest(f"{place}: min_unit is more than max_unit")
    return Inventory(**msgspec.structs.asdict(given))


def _instances(documents: Iterable[_InstanceDocument], place: str) -> list[ListedInstance]:
    return [_instance(given, f"{place}[{index}]") for index, given in enumerate(documents)]


def _instance(given: _InstanceDocument, place: str) -> ListedInstance:
    hints = given.request.scheduler_hints if given.request else None
    if given.groups is UNSET and given.group is not UNSET:
        given.groups = None  # Either key replaces all of the stored groups.
    claim = Claim(
        node="",
        resources=schema.resources(given.resources, f"{place}.resources"),
        project_id=given.project_id or None,
        groups=request.decode_groups(given.group or None, given.groups or None, place),
        requirements=(
            request.decode_requirements(given.request, f"{place}.request").storable()
            if given.request
            else Requirements()
        ),
        name=None if given.name in (UNSET, None, "") else str(given.name),
        load=None if given.load is UNSET else given.load,
        movable=given.movable is UNSET or bool(given.movable),
        assignment=guest_hardware.decode_assignment(given.assignment, f"{place}.assignment"),
        hints=request.decode_kept_hints(hints, f"{place}.request.scheduler_hints") if hints else (),
    )
    state = schema.choice(given.state, _State, f"{place}.state")
    unset = tuple(key for key in _KEPT_IF_LEFT_OUT if getattr(given, key) is UNSET)
    left_out = shared((*unset, "hints") if hints is None else unset)
    return ListedInstance(given.uuid, claim, state == "pending", given.secondary or None, left_out)


def _racks(racks: Iterable[str | int], place: str) -> tuple[str, ...]:
    return tuple(sorted({schema.label(rack, f"{place}[{n}]") for n, rack in enumerate(racks)}))


def _cpu_info(table: Mapping[str, Any], place: str) -> str:
    schema.check_extent(table, place, max_depth=8, max_values=schema.MAX_ITEMS)
    try:
        return shared(json.dumps(table, allow_nan=False))
    except (TypeError, ValueError):
        raise InvalidRequest(f"{place}: it holds a value that JSON does not have") from None


def _metrics(table: Mapping[str, Any], place: str) -> tuple[tuple[str, float], ...]:
    return tuple((name, convert(table[name], _Metric, f"{place}.{name}")) for name in sorted(table))


_HOST_READERS: dict[str, Callable[[Any, str], Any]] = {
    "inventory": _inventories,
    "instances": _instances,
    "enabled": lambda flag, _: bool(flag),
    "forced_down": lambda flag, _: bool(flag),
    "racks": _racks,
    "traits": lambda names, place: shared(schema.traits(names, place)),
    "stats": schema.metadata,
    "cpu_info": _cpu_info,
    "metrics": _metrics,
}


def encode(
    hosts: Iterable[Host], aggregates: Iterable[Aggregate], instances: Iterable[Instance]
) -> dict[str, Any]:
    hosts = sorted(hosts, key=lambda host: host.key)
    names = {fold(host.host): host.host for host in hosts}
    residents: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for instance in sorted(instances, key=lambda instance: instance.key):
        for claim in instance.claims:
            residents[claim.node].append(encode_claim(instance.uuid, claim, names))
    return {
        "hosts": [encode_host(host) | {"instances": residents[host.key]} for host in hosts],
        "aggregates": [
            msgspec.structs.asdict(a)
            | {
                "hosts": [name for name in a.hosts if fold(name) in names],
                "metadata": dict(a.metadata),
            }
            for a in sorted(aggregates, key=lambda aggregate: aggregate.name)
        ],
    }


def encode_host(host: Host) -> dict[str, Any]:
    fields = msgspec.structs.asdict(host)
    del fields["failed_at"]
    fields |= host_hardware.encode_host(fields.pop("hardware"))
    if fields.pop("cell_disabled"):
        fields |= {"enabled": False, "disabled_reason": "its cell is disabled"}
    if not fields["disabled_reason"]:
        del fields["disabled_reason"]
    counters = {counter: fields.pop(counter) for counter in _COUNTERS}
    return fields | {
        "inventory": {name: msgspec.structs.asdict(stock) for name, stock in host.inventory},
        "stats": counters | dict(host.stats),
        "cpu_info": json.loads(host.cpu_info),
        "metrics": dict(host.metrics),
    }


def encode_claim(uuid: str, claim: Claim, names: Mapping[str, str]) -> dict[str, Any]:
    """Return a claim as a fleet file's instance. ``names`` maps host keys to host names."""
    optional = {
        "name": claim.name,
        "project_id": claim.project_id,
        **request.encode_groups(claim.groups),
        "secondary": claim.secondary and names[host_of(claim.secondary)],
        "request": request.encode_requirements(claim.requirements)
        | request.encode_hints(claim.hints),
    }
    return {
        "uuid": uuid,
        "resources": dict(claim.resources),
        "state": "confirmed" if claim.expires_at is None else "pending",
        "movable": claim.movable,
        **({} if claim.load is None else {"load": claim.load}),
        **{key: value for key, value in optional.items() if value},
        # An empty one keeps an import from assigning what the host's own figures already count.
        **guest_hardware.assignment_entry(
            claim.assignment or (Assignment() if claim.requirements.hardware else None)
        ),
    }
