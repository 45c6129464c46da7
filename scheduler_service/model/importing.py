"""The changes that a fleet file asks for."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import lifecycle, pruning
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits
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
from scheduler_service.model.twins import twins_of
from scheduler_service.model.values import fold

V = TypeVar("V")

_IDENTITY = ("call", "id", "made_at", "seen_at")  # A file cannot state these.


def import_fleet(
    state: State,
    listing: FleetListing,
    now: float,
    claim_ttl: float,
    prune: bool,
    force: bool = False,
) -> Changes:
    """Add and update what is listed. With ``prune``, remove the rest of each kind that is listed.

    ``force`` allows pruning a host that holds claims which the file does not account for.
    """
    listed, hosts = Changes(), []
    for entry in listing.hosts:
        host = updated_host(state, entry, entry.fields, now)
        if host.key in listed.hosts:
            raise InvalidRequest(f"host {host.host}, node {host.node} is listed twice")
        listed.hosts[host.key] = host
        hosts.append(host)
    first_nodes = _first_nodes([*listed.hosts, *(() if prune else state.hosts)])
    instances: dict[str, list[ListedInstance]] = defaultdict(list)
    for entry, host in zip(listing.hosts, hosts, strict=True):
        for instance in entry.instances:
            expiry = now + claim_ttl if instance.pending else None
            claim = claim_on(host, instance, first_nodes.get, expiry)
            _add_end(instances[fold(instance.uuid)], dataclasses.replace(instance, claim=claim))
    for key, ends in instances.items():
        listed.instances[key] = _merged(state.instances.get(key) or Instance(ends[0].uuid), ends)
    for aggregate in listing.aggregates:
        if aggregate.name in listed.aggregates:
            raise InvalidRequest(f"aggregate {aggregate.name} is listed twice")
        known = state.aggregates.get(aggregate.name) or new_aggregate(aggregate.name)
        listed.aggregates[aggregate.name] = structs.replace(known, **aggregate.fields)

    if prune:
        pruning.add_removals(state, listing, instances, listed, force)
    else:
        _check_names(state, listing, listed)
    _check_aggregates(state, listed, {a.name for a in listing.aggregates if "hosts" in a.fields})
    check_policies(state, listed)
    return _with_trails(ClaimEdits(state, now, claim_ttl), only_news(state, listed))


def _with_trails(edits: ClaimEdits, changes: Changes) -> Changes:
    """Remember where instances have left, and keep the room that a host's report disputes."""
    for key, new in changes.instances.items():
        if new and (old := edits.state.instances.get(key)):
            listed = {claim.node for claim in new.claims}
            disputed = tuple(
                claim
                for claim in old.disputed
                if claim.node not in listed and changes.hosts.get(claim.node, True)
            )
            changes.instances[key] = structs.replace(new, disputed=disputed)
            edits.put(key, new, "replaced")
    changes.trails = edits.changes.trails
    return only_news(edits.state, changes)


def _first_nodes(keys: Iterable[str]) -> dict[str, str]:
    return {host_of(key): key for key in sorted(keys, reverse=True)}


def _check_names(state: State, listing: FleetListing, listed: Changes) -> None:
    """Refuse to store a machine again under another name, unless the file lists both names."""
    names = set(map(host_of, listed.hosts))
    for entry in listing.hosts:
        if (unnamed := unnamed_node(state, entry.host)) and unnamed.key not in listed.hosts:
            raise InvalidRequest(
                f"host {entry.host} is stored with no node name, and {entry.node} would be a "
                "second node: list both, leave the name out, or give --prune"
            )
        for twin in twins_of(state.fleet, entry.host):
            if fold(twin) not in names:
                raise InvalidRequest(
                    f"host {entry.host} looks like another name for the stored host {twin}: "
                    f"call it {twin}, or list both if they are different machines"
                )


def _add_end(ends: list[ListedInstance], listed: ListedInstance) -> None:
    """An instance may be listed once as confirmed and once as pending. The confirmed is first."""
    for earlier in ends:
        if earlier.pending == listed.pending:
            hosts = f"{host_of(earlier.claim.node)} and {host_of(listed.claim.node)}"
            raise InvalidRequest(f"instance {listed.uuid} is listed twice, on {hosts}")
    ends.insert(listed.pending, listed)


def _merged(stored: Instance, ends: Sequence[ListedInstance]) -> Instance:
    """A listed claim replaces the stored one that it describes. A move in hand carries on."""
    old, new = stored.confirmed, stored.pending
    listed, claim = ends[0], ends[0].claim
    if len(ends) == 2:
        return Instance(
            stored.uuid, _in_place_of(old, listed, new), _in_place_of(new, ends[1], old)
        )
    if listed.pending:
        if old and not new and _describes(claim, old):
            return stored  # It has been confirmed since the file was written.
        return Instance(stored.uuid, old, _in_place_of(new, listed, old))
    if new and (not old or (_describes(claim, new) and not _describes(claim, old))):
        return Instance(stored.uuid, _in_place_of(new, listed))
    return Instance(stored.uuid, _in_place_of(old, listed), new)


def _describes(listed: Claim, stored: Claim) -> bool:
    return listed.node == stored.node and listed.resources in ((), stored.resources)


def _in_place_of(
    stored: Claim | None, entry: ListedInstance, other_end: Claim | None = None
) -> Claim:
    """Return the listed claim, with stored values for the keys that its entry leaves out.

    A new end of a move takes them from the ``other_end``.
    """
    listed, source = entry.claim, stored or other_end
    if source is None:
        return listed
    kept = {key: getattr(source, key) for key in entry.left_out}
    if stored and _describes(listed, stored):
        kept |= {name: getattr(stored, name) for name in _IDENTITY}
    if "secondary" in kept:
        kept["secondary"] = lifecycle.secondary_after(source, listed)
    return structs.replace(
        listed,
        resources=listed.resources or source.resources,
        requirements=listed.requirements.over(source.requirements),
        **kept,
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
