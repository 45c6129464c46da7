"""The changes that Nova's casts announce: instances on hosts, and aggregates."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from scheduler_service.model import edits, sightings
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.host import ZONE_KEY, Aggregate, Host, metadata_values, node_key
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import DISK_GB, Metadata, Resources, fold


@dataclass(frozen=True)
class Sighting:
    uuid: str
    node: str | None
    claim: Claim  # Its size is worked out from a flavor, and may be missing.


@dataclass(frozen=True)
class AggregateUpdate:
    """What a cast says of an aggregate. A field that is None stays as it is."""

    uuid: str | None
    name: str | None
    hosts: tuple[str, ...] | None
    metadata: Metadata | None


def instances_seen(
    claims: ClaimEdits, host: str, listed: Sequence[Sighting], complete: bool
) -> None:
    nodes = {node.key: node for node in edits.require_host(claims.state, host)}
    for sighting in listed:
        known = claims.instance(sighting.uuid)
        seen = structs.replace(sighting.claim, node=_node(nodes, host, sighting, known))
        held = known.claims[-1] if known else claims.trail(sighting.uuid).last_claim
        if (
            held
            and seen.resources
            and _without_disk(held.resources) == _without_disk(seen.resources)
        ):
            # Only the request could tell whether the root disk is a volume.
            seen = structs.replace(seen, resources=held.resources)
        sightings.seen_running(claims, sighting.uuid, seen)
    keys = {fold(sighting.uuid) for sighting in listed}
    for node in nodes if complete else ():
        sightings.left_out(claims, node, keys)


def _node(nodes: dict[str, Host], host: str, sighting: Sighting, known: Instance | None) -> str:
    """Return the node that was named, or else the host's node that has the instance, or any."""
    named = [node_key(host, sighting.node)] if sighting.node else []
    claimed = [claim.node for claim in known.holdings] if known else []
    return next(key for key in [*named, *claimed, next(iter(nodes))] if key in nodes)


def _without_disk(resources: Resources) -> list[tuple[str, int]]:
    return [pair for pair in resources if pair[0] != DISK_GB]


def instance_gone(claims: ClaimEdits, host: str, uuid: str) -> None:
    for node in claims.state.nodes_of(host)[:1]:
        sightings.deleted(claims, uuid, node.key)


def update_aggregates(state: State, updates: Sequence[AggregateUpdate]) -> Changes:
    """A host that is not in the fleet stays listed, so that it is a member once it reports."""
    changes = Changes()
    for update in updates:
        old = _stored(state, update)
        name = update.name or (old.name if old else update.uuid) or ""
        given = {key: value for key, value in vars(update).items() if value is not None}
        new = structs.replace(old or edits.new_aggregate(name), **given)
        if old:
            changes.aggregates.setdefault(old.name, None)  # It may have been renamed.
        changes.aggregates[name] = new
        if zones := metadata_values((new,), ZONE_KEY):
            for node in (node for host in new.hosts for node in state.nodes_of(host)):
                if node.availability_zone not in (None, *zones):
                    changes.hosts[node.key] = structs.replace(node, availability_zone=None)
    return edits.only_news(state, changes)


def delete_aggregate(state: State, update: AggregateUpdate) -> Changes:
    old = _stored(state, update)
    # A late cast must not remove a newer aggregate that has the same name but another uuid.
    if old and update.uuid and old.uuid not in (update.uuid, edits.new_aggregate(old.name).uuid):
        return Changes()
    return Changes(aggregates={old.name: None} if old else {})


def _stored(state: State, update: AggregateUpdate) -> Aggregate | None:
    same_uuid = (
        aggregate for aggregate in state.aggregates.values() if aggregate.uuid == update.uuid
    )
    return next(same_uuid, None) or state.aggregates.get(update.name or "")
