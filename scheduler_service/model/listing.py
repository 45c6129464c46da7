"""The entries of fleet files and host reports, and how they are matched to records."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.claim import Claim
from scheduler_service.model.edits import (
    made_up_uuid,
)
from scheduler_service.model.hardware import Cell, Device, Hardware
from scheduler_service.model.host import (
    Host,
    Inventories,
    node_key,
)
from scheduler_service.model.state import State
from scheduler_service.model.values import MEMORY_MB, VCPU, by_class, fold, shared

MAX_RACKS_PER_HOST = 16
_OF_THE_WHOLE_HOST = (
    "enabled",
    "disabled_reason",
    "forced_down",
    "racks",
    "availability_zone",
    "cell_uuid",
)


@dataclass(frozen=True, slots=True)
class ListedInstance:
    uuid: str
    claim: Claim  # Its node is not known until the host's entry has been matched to a record.
    pending: bool = False
    secondary: str | None = None  # This is a host's name, not a node's key.
    left_out: tuple[str, ...] = ()  # The fields of the claim that keep their stored values.


@dataclass(frozen=True)
class HardwareEntry:
    """What a file or a report says of a node's hardware. A part that is None stays as it is."""

    cells: tuple[Cell, ...] | None
    devices: tuple[Device, ...] | None
    malformed: str | None


@dataclass(frozen=True)
class HostEntry:
    """What a file or a report says of one node. What it does not say stays as it is."""

    host: str
    node: str | None
    fields: Mapping[str, Any]
    instances: Sequence[ListedInstance] = ()
    # If the inventory only amends the stored one, these are the fields given for each class.
    amends: Mapping[str, Collection[str]] | None = None
    lists_instances: bool = False  # An empty list says that there are none. No list says nothing.
    hardware: HardwareEntry | None = None


@dataclass(frozen=True)
class AggregateEntry:
    name: str
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class FleetListing:
    hosts: Sequence[HostEntry]
    aggregates: Sequence[AggregateEntry] = field(default_factory=list)
    lists_aggregates: bool = False


def stored_node(state: State, entry: HostEntry) -> Host | None:
    if entry.node is None and len(nodes := state.nodes_of(entry.host)) == 1:
        return nodes[0]
    return state.hosts.get(node_key(entry.host, entry.node or entry.host))


def unnamed_node(state: State, host: str) -> Host | None:
    """Return a host's only node, if that was never given a name of its own."""
    nodes = state.nodes_of(host)
    return nodes[0] if len(nodes) == 1 and nodes[0].key == node_key(host, host) else None


def _new_node(state: State, entry: HostEntry) -> Host:
    """Return a new node, with the settings that its host's other nodes have."""
    name = entry.node or entry.host
    node = Host(entry.host, name, made_up_uuid(node_key(entry.host, name)))
    for sibling in state.nodes_of(entry.host)[:1]:
        node = structs.replace(node, **{key: getattr(sibling, key) for key in _OF_THE_WHOLE_HOST})
    return node


def updated_host(state: State, entry: HostEntry, fields: Mapping[str, Any], now: float) -> Host:
    old = stored_node(state, entry) or _new_node(state, entry)
    new = structs.replace(old, **fields)
    if entry.amends is not None and old.inventory:
        new = structs.replace(new, inventory=_amended(old.inventory, new.inventory, entry.amends))
    if entry.hardware or old.hardware:
        new = structs.replace(new, hardware=_hardware(new, entry.hardware))
    return structs.replace(new, failed_at=now) if new.failed_builds > old.failed_builds else new


def _hardware(host: Host, entry: HardwareEntry | None) -> Hardware | None:
    """Return a host's hardware with the entry's changes, and with its inventory's ratios."""
    old, entry = host.hardware or Hardware(), entry or HardwareEntry(None, None, None)
    cells = old.cells if entry.cells is None else entry.cells
    devices = old.devices if entry.devices is None else entry.devices
    at_fault = entry.devices if (old.malformed or "").startswith("pci_stats") else entry.cells
    malformed = entry.malformed or (old.malformed if at_fault is None else None)
    if not (cells or devices or malformed):
        return None
    ratios = {name: stock.allocation_ratio for name, stock in host.inventory}
    return Hardware(cells, devices, ratios.get(VCPU, 1.0), ratios.get(MEMORY_MB, 1.0), malformed)


def _amended(
    stored: Inventories, listed: Inventories, stated: Mapping[str, Collection[str]]
) -> Inventories:
    inventories = dict(stored)
    for name, news in listed:
        old, total = inventories.get(name, news), news.total
        largest = total if old.max_unit == old.total else old.max_unit
        resized = structs.replace(old, max_unit=largest, reserved=min(old.reserved, total))
        inventories[name] = structs.replace(resized, **{f: getattr(news, f) for f in stated[name]})
    return shared(by_class(inventories))


def claim_on(
    host: Host,
    listed: ListedInstance,
    node_of: Callable[[str], str | None],
    expiry: float | None = None,
) -> Claim:
    secondary = None
    if name := listed.secondary:
        if fold(name) == fold(host.host):
            raise InvalidRequest(f"instance {listed.uuid}: its secondary is its own host, {name}")
        if not (secondary := node_of(fold(name))):
            raise InvalidRequest(
                f"instance {listed.uuid}: its secondary is an unknown host, {name}"
            )
    return structs.replace(listed.claim, node=host.key, expires_at=expiry, secondary=secondary)
