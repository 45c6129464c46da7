"""Edits to the fleet. Each function reads the state, and returns the changes to make."""

import dataclasses
import uuid as uuids
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim, GroupKey, Instance
from scheduler_service.model.host import (
    DISABLED_TRAIT,
    RACK_KEY,
    ZONE_KEY,
    Aggregate,
    Host,
    host_of,
    metadata_values,
    node_key,
)
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold

MAX_RACKS_PER_HOST = 16
_OF_THE_WHOLE_HOST = ("enabled", "forced_down", "racks", "availability_zone", "cell_uuid")
_UUID_NAMESPACE = uuids.UUID("3f0b6c1e-52a7-4d0c-9a59-7c1de1f6a0b4")

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class ListedInstance:
    uuid: str
    claim: Claim  # Its node is not known until the host's entry has been matched to a record.
    pending: bool = False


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
    listed = Changes()
    for entry in listing.hosts:
        host = _updated_host(state, entry, entry.fields, now)
        if host.key in listed.hosts:
            raise InvalidRequest(f"host {host.host}, node {host.node} is listed twice")
        listed.hosts[host.key] = host
        for instance in entry.instances:
            _list_claim(listed, instance, host, now + claim_ttl)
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


def report_host(state: State, entry: HostEntry, complete: bool, now: float) -> Changes:
    """Record what a host says of itself, leaving alone what is an operator's to set."""
    fields = dict(entry.fields)
    aggregates = state.aggregates_of(entry.host)
    if _unnamed_node(state, entry.host):
        entry = dataclasses.replace(entry, node=None)  # It is that node, not a second one.
    known = _stored_node(state, entry) or next(iter(state.nodes_of(entry.host)), None)
    if known:
        fields.pop("enabled", None)
        fields.pop("forced_down", None)
    if (known and known.racks) or metadata_values(aggregates, RACK_KEY):
        fields.pop("racks", None)
    if (known and known.availability_zone) or metadata_values(aggregates, ZONE_KEY):
        fields.pop("availability_zone", None)
    host = _updated_host(state, entry, fields, now)

    changes = Changes(hosts={host.key: host})
    for listed in entry.instances:
        key = fold(listed.uuid)
        if listed.pending:
            raise InvalidRequest(f"instance {listed.uuid} is pending: a report lists what runs")
        if key in changes.instances:
            raise InvalidRequest(f"instance {listed.uuid} is listed twice")
        seen = structs.replace(listed.claim, node=host.key)
        changes.instances[key] = lifecycle.seen_running(state.instances.get(key), listed.uuid, seen)
    if complete:
        mark_unreported(state, host.key, changes)
    _check_groups(state, changes)
    return only_news(state, changes)


def mark_unreported(state: State, node: str, changes: Changes) -> None:
    """Add to the changes of a complete report a mark on each claim that it left out."""
    for instance in state.instances_on(node):
        held = instance.confirmed
        if held and held.node == node and instance.key not in changes.instances:
            unreported = structs.replace(held, unreported=True)
            changes.instances[instance.key] = structs.replace(instance, confirmed=unreported)


def set_enabled(state: State, names: Sequence[str], enabled: bool) -> Changes:
    changes = Changes()
    for host in (node for name in names for node in require_host(state, name)):
        traits = tuple(trait for trait in host.traits if trait != DISABLED_TRAIT or not enabled)
        changes.hosts[host.key] = structs.replace(host, enabled=enabled, traits=traits)
    return only_news(state, changes)


def remove_hosts(state: State, names: Sequence[str], force: bool) -> Changes:
    changes = Changes()
    for name in names:
        for host in require_host(state, name):
            changes.hosts[host.key] = None
            residents = state.instances_on(host.key)
            if residents and not force:
                raise InvalidRequest(
                    f"host {host.host} still holds claims ({len(residents)}): "
                    "release them first, or give --force"
                )
            for resident in residents:
                if current := changes.instances.get(resident.key, resident):
                    changes.instances[resident.key] = lifecycle.gone_from(current, name)
    gone = set(map(fold, names))
    for aggregate in state.aggregates.values():
        remaining = tuple(host for host in aggregate.hosts if fold(host) not in gone)
        changes.aggregates[aggregate.name] = structs.replace(aggregate, hosts=remaining)
    return only_news(state, changes)


def require_host(state: State, name: str) -> list[Host]:
    nodes = state.nodes_of(name)
    if not nodes:
        raise InvalidRequest(f"there is no host named {name}")
    return nodes


def new_aggregate(name: str) -> Aggregate:
    return Aggregate(name, _made_up_uuid(f"aggregate {name}"))


def _made_up_uuid(name: str) -> str:
    return str(uuids.uuid5(_UUID_NAMESPACE, name))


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
    node = Host(entry.host, name, _made_up_uuid(node_key(entry.host, name)))
    for sibling in state.nodes_of(entry.host)[:1]:
        node = structs.replace(node, **{key: getattr(sibling, key) for key in _OF_THE_WHOLE_HOST})
    return node


def _updated_host(state: State, entry: HostEntry, fields: Mapping[str, Any], now: float) -> Host:
    old = _stored_node(state, entry) or _new_node(state, entry)
    new = structs.replace(old, **fields)
    return structs.replace(new, failed_at=now) if new.failed_builds > old.failed_builds else new


def _list_claim(changes: Changes, listed: ListedInstance, host: Host, expiry: float) -> None:
    key = fold(listed.uuid)
    instance = changes.instances.get(key) or Instance(listed.uuid)
    end = "pending" if listed.pending else "confirmed"
    if earlier := getattr(instance, end):
        raise InvalidRequest(
            f"instance {listed.uuid} is listed twice, on {host_of(earlier.node)} and {host.host}"
        )
    expires_at = expiry if listed.pending else None
    claim = structs.replace(listed.claim, node=host.key, expires_at=expires_at)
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


def group_terms(state: State, group: GroupKey, leaving_out: Mapping[str, object]) -> str | None:
    """The policy and scope that a group's members were placed under, if it has any."""
    for key in state.member_keys(group):
        for claim in state.instances[key].claims:
            if claim.group and claim.group_key == group and key not in leaving_out:
                return claim.group.terms
    return None


def only_news(state: State, changes: Changes) -> Changes:
    def news(stored: Mapping[str, V], records: Mapping[str, V | None]) -> dict[str, V | None]:
        return {key: record for key, record in records.items() if record != stored.get(key)}

    return Changes(
        news(state.hosts, changes.hosts),
        news(state.aggregates, changes.aggregates),
        news(state.instances, changes.instances),
    )
