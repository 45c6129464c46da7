"""The changes that a fleet file asks for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.edits import (
    new_aggregate,
    only_news,
)
from scheduler_service.model.host import (
    RACK_KEY,
    ZONE_KEY,
    Aggregate,
    host_of,
    metadata_values,
)
from scheduler_service.model.listing import (
    MAX_RACKS_PER_HOST,
    FleetListing,
    ListedInstance,
    claim_on,
    unnamed_node,
    updated_host,
)
from scheduler_service.model.membership import check_policies
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold

V = TypeVar("V")


def import_fleet(
    state: State, listing: FleetListing, now: float, claim_ttl: float, prune: bool
) -> Changes:
    """Add and update what is listed. With ``prune``, remove the rest."""
    listed, hosts = Changes(), []
    for entry in listing.hosts:
        host = updated_host(state, entry, entry.fields, now)
        if host.key in listed.hosts:
            raise InvalidRequest(f"host {host.host}, node {host.node} is listed twice")
        listed.hosts[host.key] = host
        hosts.append(host)
    first_nodes = _first_nodes([*listed.hosts, *(() if prune else state.hosts)])
    for entry, host in zip(listing.hosts, hosts, strict=True):
        for instance in entry.instances:
            expiry = now + claim_ttl if instance.pending else None
            _list_claim(listed, instance, claim_on(host, instance, first_nodes.get, expiry))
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
            if (unnamed := unnamed_node(state, entry.host)) and unnamed.key not in listed.hosts:
                raise InvalidRequest(
                    f"host {entry.host} is stored with no node name, and {entry.node} would be a "
                    "second node: list both, leave the name out, or give --prune"
                )
        for key, new in listed.instances.items():
            if new and (old := state.instances.get(key)):
                listed.instances[key] = _merged(old, new)
    _check_aggregates(state, listed, {a.name for a in listing.aggregates if "hosts" in a.fields})
    check_policies(state, listed)
    return only_news(state, listed)


def _first_nodes(keys: Iterable[str]) -> dict[str, str]:
    return {host_of(key): key for key in sorted(keys, reverse=True)}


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
