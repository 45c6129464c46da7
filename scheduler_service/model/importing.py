"""The changes that a fleet file asks for."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import pinning, transitions
from scheduler_service.model.aggregate_edits import check_places
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.edits import (
    new_aggregate,
    only_news,
)
from scheduler_service.model.host import (
    Aggregate,
    Host,
    host_of,
)
from scheduler_service.model.listing import (
    FleetListing,
    HostEntry,
    ListedInstance,
    claim_on,
    unnamed_node,
    updated_host,
)
from scheduler_service.model.membership import check_policies
from scheduler_service.model.pruning import Pruning
from scheduler_service.model.state import Changes, State
from scheduler_service.model.twins import twins_of
from scheduler_service.model.values import fold

V = TypeVar("V")

_IDENTITY = ("call", "id", "made_at", "seen_at")  # A file cannot state these.


class Import:
    """The ``changes`` that add and update what a file lists.

    With ``prune``, they also remove the rest of each kind that is listed. ``force`` allows pruning
    a host that holds claims which the file does not account for.
    """

    def __init__(
        self,
        state: State,
        listing: FleetListing,
        now: float,
        claim_ttl: float,
        prune: bool,
        force: bool = False,
    ) -> None:
        self._state, self._now, self._claim_ttl = state, now, claim_ttl
        self._entries: dict[str, HostEntry] = {}
        self._ends: dict[str, list[ListedInstance]] = defaultdict(list)
        listed = Changes()
        for entry in listing.hosts:
            host = updated_host(state, entry, entry.fields, now)
            if "inventory" not in entry.fields and host.key not in state.hosts:
                raise InvalidRequest(f"host {host.host} has been removed from the fleet")
            if host.key in listed.hosts:
                raise InvalidRequest(f"host {host.host}, node {host.node} is listed twice")
            listed.hosts[host.key], self._entries[host.key] = host, entry
        first_nodes = _first_nodes([*listed.hosts, *(() if prune else state.hosts)])
        for host in filter(None, listed.hosts.values()):
            for instance in self._entries[host.key].instances:
                expiry = now + claim_ttl if instance.pending else None
                claim = claim_on(host, instance, first_nodes.get, expiry)
                _add_end(
                    self._ends[fold(instance.uuid)], dataclasses.replace(instance, claim=claim)
                )
        for aggregate in listing.aggregates:
            if aggregate.name in listed.aggregates:
                raise InvalidRequest(f"aggregate {aggregate.name} is listed twice")
            known = state.aggregates.get(aggregate.name) or new_aggregate(aggregate.name)
            listed.aggregates[aggregate.name] = structs.replace(known, **aggregate.fields)
        self._pruning = Pruning(state, listing, listed, force) if prune else None
        if not prune:
            _check_names(state, listing, listed)
        self.changes = only_news(state, listed)
        self._work_out_instances(state, {**self._ends, **(state.instances if prune else {})})
        _check_aggregates(
            state, listed, {a.name for a in listing.aggregates if "hosts" in a.fields}
        )

    def revised(self, state: State, since: Changes) -> Changes | None:
        """Return the changes for a later state, by redoing only the records changed ``since``.

        Return None if the fleet's outline has changed, as the whole import must then be redone.
        """
        outlines = (
            (_outline(s.hosts.get(key)) for s in (self._state, state)) for key in since.hosts
        )
        if since.aggregates or any(before != after for before, after in outlines):
            return None
        for key in since.hosts.keys() & self._entries.keys():
            entry = self._entries[key]
            self.changes.hosts[key] = updated_host(state, entry, entry.fields, self._now)
        self._work_out_instances(state, {**since.instances, **since.trails})
        return self.changes

    def _work_out_instances(self, state: State, keys: Collection[str]) -> None:
        changes, edits = self.changes, ClaimEdits(state, self._now, self._claim_ttl)
        for key in keys:
            stored, ends = state.instances.get(key), self._ends.get(key, ())
            if stored and stored.fitted():
                ends = [self._as_claimed(end, stored, state) for end in ends]
            new = _merged(stored or Instance(ends[0].uuid), ends) if ends else stored
            if stored and new and self._pruning:
                new = self._pruning.kept(stored, new, ends)
            if stored and new and (ends or new != stored):
                new = _with_doubts(stored, new, changes)
            if stored and new and new != stored:
                edits.put(key, new, "replaced")  # A late report from its old host must be known.
            changes.trails.pop(key, None)
            changes.instances[key] = new
            if new == stored:
                del changes.instances[key]
        changes.trails |= edits.changes.trails
        if keys:
            check_policies(state, changes)

    def _as_claimed(self, listed: ListedInstance, stored: Instance, state: State) -> ListedInstance:
        host = self.changes.hosts.get(listed.claim.node) or state.hosts[listed.claim.node]
        return dataclasses.replace(listed, claim=pinning.as_claimed(listed.claim, stored, host))


def _outline(host: Host | None) -> object:
    """Return what the checks of names and aggregates read of a host."""
    return host and (host.availability_zone, host.racks)


def _with_doubts(stored: Instance, new: Instance, changes: Changes) -> Instance:
    """Keep disputed room, and the mark of a move that has lapsed, unless the file settles them."""
    listed = {claim.node for claim in new.claims}
    kept = (c for c in stored.disputed if c.node not in listed and changes.hosts.get(c.node, True))
    has_stayed = not new.pending and listed == {claim.node for claim in stored.claims}
    lapsed_to = stored.lapsed_to if has_stayed else None
    return structs.replace(new, disputed=tuple(kept), lapsed_to=lapsed_to)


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
        kept["secondary"] = transitions.secondary_after(source, listed)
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
        check_places(host, tuple(memberships[fold(host.host)]))
