"""What ``fleet import --prune`` removes: only things of the kinds that the file lists."""

from collections.abc import Collection, Container

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import transitions
from scheduler_service.model.claim import Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.listing import FleetListing, ListedInstance, stored_node
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold


class Pruning:
    def __init__(self, state: State, listing: FleetListing, changes: Changes, force: bool) -> None:
        """Add the removals of hosts and aggregates to ``changes``, which has those listed."""
        if not listing.hosts:
            raise InvalidRequest("it lists no hosts, so pruning would remove the whole fleet")
        self._removed = {
            key: host.host for key, host in state.hosts.items() if key not in changes.hosts
        }
        _prune_aggregates(state, listing, changes, self._removed)
        changes.hosts |= dict.fromkeys(self._removed)
        complete = (stored_node(state, entry) for entry in listing.hosts if entry.lists_instances)
        self._pruned = {*self._removed, *(host.key for host in complete if host)}
        self._force = force

    def kept(
        self, stored: Instance, merged: Instance, listed: Collection[ListedInstance]
    ) -> Instance | None:
        """Return what is left of a stored instance, once it is merged with what the file lists."""
        kept, removed = _without_unlisted(merged, listed, self._pruned), self._removed
        if removed and not self._force:
            lost = [] if listed else [claim.node for claim in stored.holdings]
            lost += [claim.secondary for claim in kept.claims if claim.secondary] if kept else []
            if node := next(filter(removed.__contains__, lost), None):
                raise InvalidRequest(
                    f"pruning would remove host {removed[node]}, which still holds a "
                    f"claim of instance {stored.uuid}: list the host, move or release its "
                    "claims, or give --force"
                )
        return transitions.unmirrored(kept, removed) if kept and removed else kept


def _prune_aggregates(
    state: State, listing: FleetListing, changes: Changes, removed: Collection[str]
) -> None:
    gone = set(map(host_of, removed)) - set(map(host_of, changes.hosts))
    relisted = {entry.name for entry in listing.aggregates if "hosts" in entry.fields}
    for name, stored in state.aggregates.items():
        if listing.lists_aggregates and name not in changes.aggregates:
            changes.aggregates[name] = None
        elif name not in relisted:
            remaining = tuple(host for host in stored.hosts if fold(host) not in gone)
            aggregate = changes.aggregates.get(name) or stored
            changes.aggregates[name] = structs.replace(aggregate, hosts=remaining)


def _without_unlisted(
    instance: Instance, listed: Collection[ListedInstance], pruned: Container[str]
) -> Instance | None:
    """Drop the claims that an instance has on the ``pruned`` nodes, unless they are listed."""
    if len(listed) == len(instance.claims):
        return instance
    ends = {entry.pending for entry in listed}
    old, new = (
        claim if claim and (is_pending in ends or claim.node not in pruned) else None
        for claim, is_pending in ((instance.confirmed, False), (instance.pending, True))
    )
    disputed = tuple(claim for claim in instance.disputed if claim.node not in pruned)
    kept = transitions.remaining(instance, confirmed=old, pending=new, disputed=disputed)
    has_arrived = instance.confirmed and new and not (old or listed)  # Its move lost its source.
    return transitions.arrived(kept) if kept and has_arrived else kept
