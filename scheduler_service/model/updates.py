"""News that a cloud announces unasked. Applying any of it twice changes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import structs

from scheduler_service.model import edits, lifecycle
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import ZONE_KEY, Aggregate, Host, metadata_values, node_key
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import DISK_GB, Metadata, Resources, fold


@dataclass(frozen=True)
class Sighting:
    uuid: str
    node: str | None
    claim: Claim  # Its size is only an estimate, and may be missing.


@dataclass(frozen=True)
class AggregateUpdate:
    """``None`` leaves a field as it is."""

    uuid: str | None
    name: str | None
    hosts: tuple[str, ...] | None
    metadata: Metadata | None


def instances_seen(
    state: State, host: str, sightings: Sequence[Sighting], complete: bool
) -> Changes:
    nodes = {node.key: node for node in edits.require_host(state, host)}
    changes = Changes()
    for sighting in sightings:
        known = state.instances.get(fold(sighting.uuid))
        seen = structs.replace(sighting.claim, node=_node(nodes, host, sighting, known))
        if known and _without_disk(known.claims[-1].resources) == _without_disk(seen.resources):
            # Only the request could tell whether the root disk is a volume.
            seen = structs.replace(seen, resources=())
        changes.instances[fold(sighting.uuid)] = lifecycle.seen_running(known, sighting.uuid, seen)
    for key in nodes if complete else ():
        edits.mark_unreported(state, key, changes)
    return edits.only_news(state, changes)


def _node(nodes: dict[str, Host], host: str, sighting: Sighting, known: Instance | None) -> str:
    """The node that was named, or the one of this host's that the instance is on, or any."""
    named = [node_key(host, sighting.node)] if sighting.node else []
    claimed = [claim.node for claim in known.claims] if known else []
    return next(key for key in [*named, *claimed, next(iter(nodes))] if key in nodes)


def _without_disk(resources: Resources) -> list[tuple[str, int]]:
    return [pair for pair in resources if pair[0] != DISK_GB]


def instance_gone(state: State, host: str, uuid: str) -> Changes:
    known = state.instances.get(fold(uuid))
    changes = Changes(instances={known.key: lifecycle.gone_from(known, host)} if known else {})
    return edits.only_news(state, changes)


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
    # A namesake with another uuid of the cloud's is a successor, which a late cast must not remove.
    if old and update.uuid and old.uuid not in (update.uuid, edits.new_aggregate(old.name).uuid):
        return Changes()
    return Changes(aggregates={old.name: None} if old else {})


def _stored(state: State, update: AggregateUpdate) -> Aggregate | None:
    same_uuid = (
        aggregate for aggregate in state.aggregates.values() if aggregate.uuid == update.uuid
    )
    return next(same_uuid, None) or state.aggregates.get(update.name or "")
