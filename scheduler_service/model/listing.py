"""Fleet files and host reports, turned into the changes that they ask for."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim, GroupKey, Instance
from scheduler_service.model.edits import (
    group_terms,
    made_up_uuid,
    mark_unreported,
    new_aggregate,
    only_news,
)
from scheduler_service.model.host import (
    RACK_KEY,
    ZONE_KEY,
    Aggregate,
    Host,
    Inventories,
    host_of,
    metadata_values,
    node_key,
)
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import by_class, fold

MAX_RACKS_PER_HOST = 16
_OF_THE_WHOLE_HOST = (
    "enabled",
    "disabled_reason",
    "forced_down",
    "racks",
    "availability_zone",
    "cell_uuid",
)

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class ListedInstance:
    uuid: str
    claim: Claim  # Its node is not known until the host's entry has been matched to a record.
    pending: bool = False
    secondary: str | None = None  # A host's name.


@dataclass(frozen=True)
class HostEntry:
    """What a file or a report says of one node. What it does not say stays as it is."""

    host: str
    node: str | None
    fields: Mapping[str, Any]
    instances: Sequence[ListedInstance] = ()


@dataclass(frozen=True)
class AggregateEntry:
    name: str
    fields: Mapping[str, Any]


@dataclass(frozen=True)
class FleetListing:
    hosts: Sequence[HostEntry]
    aggregates: Sequence[AggregateEntry] = field(default_factory=list)


def import_fleet(
    state: State, listing: FleetListing, now: float, claim_ttl: float, prune: bool
) -> Changes:
    """Add and update what is listed. With ``prune``, remove the rest."""
    listed, hosts = Changes(), []
    for entry in listing.hosts:
        host = _updated_host(state, entry, entry.fields, now)
        if host.key in listed.hosts:
            raise InvalidRequest(f"host {host.host}, node {host.node} is listed twice")
        listed.hosts[host.key] = host
        hosts.append(host)
    first_nodes = _first_nodes([*listed.hosts, *(() if prune else state.hosts)])
    for entry, host in zip(listing.hosts, hosts, strict=True):
        for instance in entry.instances:
            expiry = now + claim_ttl if instance.pending else None
            _list_claim(listed, instance, _claim_on(host, instance, first_nodes.get, expiry))
    for aggregate in listing.aggregates:
        if aggregate.name in listed.aggregates:
            raise InvalidRequest(f"aggregate {aggregate.name} is listed twice")
        known = state.aggregates.get(aggregate.name) or new_aggregate(aggregate.name)
        listed.aggregates[aggregate.name] = structs.replace(known, **aggregate.fields)

    if prune:
        if not listing.hosts:
            raise InvalidRequest("it lists no hosts, so pruning would remove the whole fleet")
        listed.hosts = dict.fromkeys(state.hosts) | listed.hosts
        listed.aggregates = dict.fromkeys(state.aggregates) | listed.aggregates
        listed.instances = dict.fromkeys(state.instances) | listed.instances
    else:
        for entry in listing.hosts:
            if (unnamed := _unnamed_node(state, entry.host)) and unnamed.key not in listed.hosts:
                raise InvalidRequest(
                    f"host {entry.host} is stored with no node name, and {entry.node} would be a "
                    "second node: list both, leave the name out, or give --prune"
                )
        for key, new in listed.instances.items():
            if new and (old := state.instances.get(key)):
                listed.instances[key] = _merged(old, new)
    _check_aggregates(state, listed, {a.name for a in listing.aggregates if "hosts" in a.fields})
    _check_groups(state, listed)
    return only_news(state, listed)


def report_host(
    state: State, entry: HostEntry, complete: bool, totals_only: bool, now: float
) -> Changes:
    """Record what a host says of itself, leaving alone what is an operator's to set."""
    fields = dict(entry.fields)
    aggregates = state.aggregates_of(entry.host)
    if _unnamed_node(state, entry.host):
        entry = dataclasses.replace(entry, node=None)  # It is that node, not a second one.
    known = _stored_node(state, entry) or next(iter(state.nodes_of(entry.host)), None)
    if known:
        fields.pop("enabled", None)
        fields.pop("disabled_reason", None)
        fields.pop("forced_down", None)
    if (known and known.racks) or metadata_values(aggregates, RACK_KEY):
        fields.pop("racks", None)
    if (known and known.availability_zone) or metadata_values(aggregates, ZONE_KEY):
        fields.pop("availability_zone", None)
    if totals_only and (stored := _stored_node(state, entry)):
        fields["inventory"] = _with_totals(stored, fields["inventory"])
    host = _updated_host(state, entry, fields, now)

    changes = Changes(hosts={host.key: host})
    for listed in entry.instances:
        key = fold(listed.uuid)
        if listed.pending:
            raise InvalidRequest(f"instance {listed.uuid} is pending: a report lists what runs")
        if key in changes.instances:
            raise InvalidRequest(f"instance {listed.uuid} is listed twice")
        seen = _claim_on(
            host, listed, lambda name: next((n.key for n in state.nodes_of(name)), None)
        )
        changes.instances[key] = lifecycle.seen_running(state.instances.get(key), listed.uuid, seen)
    if complete:
        mark_unreported(state, host.key, changes)
    _check_groups(state, changes)
    return only_news(state, changes)


def _with_totals(host: Host, reported: Inventories) -> Inventories:
    """A machine can count what it has, but knows nothing of ratios, reserves or other classes."""
    inventories = dict(host.inventory)
    for name, news in reported:
        old, total = inventories.get(name, news), news.total
        largest = total if old.max_unit == old.total else old.max_unit
        inventories[name] = structs.replace(
            old, total=total, max_unit=largest, reserved=min(old.reserved, total)
        )
    return by_class(inventories)


def _stored_node(state: State, entry: HostEntry) -> Host | None:
    if entry.node is None and len(nodes := state.nodes_of(entry.host)) == 1:
        return nodes[0]
    return state.hosts.get(node_key(entry.host, entry.node or entry.host))


def _unnamed_node(state: State, host: str) -> Host | None:
    """A host's only node, if that was never given a name of its own."""
    nodes = state.nodes_of(host)
    return nodes[0] if len(nodes) == 1 and nodes[0].key == node_key(host, host) else None


def _new_node(state: State, entry: HostEntry) -> Host:
    """It starts with what has been set for its host."""
    name = entry.node or entry.host
    node = Host(entry.host, name, made_up_uuid(node_key(entry.host, name)))
    for sibling in state.nodes_of(entry.host)[:1]:
        node = structs.replace(node, **{key: getattr(sibling, key) for key in _OF_THE_WHOLE_HOST})
    return node


def _updated_host(state: State, entry: HostEntry, fields: Mapping[str, Any], now: float) -> Host:
    old = _stored_node(state, entry) or _new_node(state, entry)
    new = structs.replace(old, **fields)
    return structs.replace(new, failed_at=now) if new.failed_builds > old.failed_builds else new


def _first_nodes(keys: Iterable[str]) -> dict[str, str]:
    return {host_of(key): key for key in sorted(keys, reverse=True)}


def _claim_on(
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


def _list_claim(changes: Changes, listed: ListedInstance, claim: Claim) -> None:
    key = fold(listed.uuid)
    instance = changes.instances.get(key) or Instance(listed.uuid)
    end = "pending" if listed.pending else "confirmed"
    if earlier := getattr(instance, end):
        hosts = f"{host_of(earlier.node)} and {host_of(claim.node)}"
        raise InvalidRequest(f"instance {listed.uuid} is listed twice, on {hosts}")
    changes.instances[key] = structs.replace(instance, **{end: claim})


def _merged(stored: Instance, listed: Instance) -> Instance:
    """A listed claim replaces the stored one that it describes. A move in hand carries on."""
    old, new = stored.confirmed, stored.pending
    if listed.confirmed and listed.pending:
        return Instance(
            stored.uuid, _in_place_of(old, listed.confirmed), _in_place_of(new, listed.pending)
        )
    claim = listed.claims[0]
    if listed.pending:
        confirmed_since = old and not new and _describes(claim, old)
        return stored if confirmed_since else Instance(stored.uuid, old, _in_place_of(new, claim))
    if new and (not old or (_describes(claim, new) and not _describes(claim, old))):
        return Instance(stored.uuid, _in_place_of(new, claim))
    return Instance(stored.uuid, _in_place_of(old, claim), new)


def _describes(listed: Claim, stored: Claim) -> bool:
    return listed.node == stored.node and listed.resources in ((), stored.resources)


def _in_place_of(stored: Claim | None, listed: Claim) -> Claim:
    if stored is None:
        return listed
    return structs.replace(
        listed,
        resources=listed.resources or stored.resources,
        project_id=listed.project_id or stored.project_id,
        group=listed.group or stored.group,
        requirements=listed.requirements.over(stored.requirements),
        call=stored.call if _describes(listed, stored) else None,
        secondary=lifecycle.secondary_after(stored, listed),
    )


def _after(stored: Mapping[str, V], changes: Mapping[str, V | None]) -> Iterable[V]:
    return (record for record in {**stored, **changes}.values() if record is not None)


def _check_aggregates(state: State, changes: Changes, relisted: set[str]) -> None:
    hosts = list(_after(state.hosts, changes.hosts))
    names = {fold(host.host) for host in hosts}
    memberships: dict[str, list[Aggregate]] = defaultdict(list)
    for aggregate in _after(state.aggregates, changes.aggregates):
        for name in aggregate.hosts:
            if fold(name) not in names and aggregate.name in relisted:
                raise InvalidRequest(f"aggregate {aggregate.name} names an unknown host, {name}")
            memberships[fold(name)].append(aggregate)
    for host in hosts:
        aggregates = tuple(memberships[fold(host.host)])
        zones = {host.availability_zone or "", *metadata_values(aggregates, ZONE_KEY)} - {""}
        if len(zones) > 1:
            raise InvalidRequest(f"host {host.host} is in two zones: {', '.join(sorted(zones))}")
        if len({*host.racks, *metadata_values(aggregates, RACK_KEY)}) > MAX_RACKS_PER_HOST:
            raise InvalidRequest(f"host {host.host} is in more than {MAX_RACKS_PER_HOST} racks")


def _check_groups(state: State, changes: Changes) -> None:
    """All the members of a group must give it the same policy and scope."""
    agreed: dict[GroupKey, str] = {}
    for instance in filter(None, changes.instances.values()):
        for claim in instance.claims:
            if not (claim.group and (group := claim.group_key)):
                continue
            if group not in agreed:
                agreed[group] = group_terms(state, group, changes.instances) or claim.group.terms
            if agreed[group] != claim.group.terms:
                raise InvalidRequest(
                    f"instance {instance.uuid}: group {claim.group.id} is {agreed[group]}, "
                    f"not {claim.group.terms}"
                )
