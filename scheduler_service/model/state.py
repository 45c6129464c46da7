"""Everything that is known about the fleet: its records, their indexes, and its columns."""

import copy
import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from msgspec import structs

from scheduler_service.model.census import Census
from scheduler_service.model.claim import NEVER, Instance
from scheduler_service.model.decision import Decision
from scheduler_service.model.fleet import NEVER_SEEN, Fleet, Node
from scheduler_service.model.gauges import Gauges
from scheduler_service.model.group import GroupKey
from scheduler_service.model.hints import named_by
from scheduler_service.model.host import (
    RACK_KEY,
    ZONE_KEY,
    Aggregate,
    Host,
    host_of,
    metadata_values,
)
from scheduler_service.model.roster import Roster
from scheduler_service.model.trail import Trail
from scheduler_service.model.usage import Usage
from scheduler_service.model.values import Metadata, fold, shared

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

LARGE_GROUP = 16  # A roster is kept for a group with at least this many members.
_LOADED_AT_ONCE = 20_000


@dataclass
class Changes:
    """Records to store, by key. A record that is None is removed."""

    hosts: dict[str, Host | None] = field(default_factory=dict)
    aggregates: dict[str, Aggregate | None] = field(default_factory=dict)
    instances: dict[str, Instance | None] = field(default_factory=dict)
    trails: dict[str, Trail | None] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)  # These are only stored.
    heartbeats: dict[str, float] = field(default_factory=dict)  # These are never stored.

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def update(self, later: "Changes") -> None:
        self.hosts.update(later.hosts)
        self.aggregates.update(later.aggregates)
        self.instances.update(later.instances)
        self.trails.update(later.trails)
        self.decisions += later.decisions
        self.heartbeats.update(later.heartbeats)


class State:
    """The state changes in place, so only the thread whose turn it is may touch it.

    ``fleet`` is the exception. It is replaced rather than changed, so any thread may keep it.
    """

    def __init__(self, default_zone: str) -> None:
        self.default_zone = default_zone
        self.fleet = Fleet()
        self.gauges: Gauges | None = Gauges(self.fleet)  # A copy is short-lived, and has none.
        self.hosts: dict[str, Host] = {}
        self.aggregates: dict[str, Aggregate] = {}
        self.instances: dict[str, Instance] = {}
        self.trails: dict[str, Trail] = {}
        self.in_doubt: dict[str, None] = {}  # The keys of the instances whose evidence conflicts.
        self.watchers: dict[int, Changes] = {}  # Each of these collects every later change.
        self.confirmed_claims = 0
        # Dicts serve as sets here: they are smaller, and they keep their order.
        self._on_node: dict[str, dict[str, None]] = defaultdict(dict)
        self._in_group: dict[GroupKey, dict[str, None]] = defaultdict(dict)
        self._naming: dict[str, dict[str, None]] = defaultdict(dict)
        self._rosters: dict[GroupKey, Roster] = {}
        self._census: Census | None = None
        self._aggregates_of: dict[str, dict[str, Aggregate]] = defaultdict(dict)
        # How many instances of each project, and of each image, are on each node.
        self.projects: dict[str | None, dict[str, int]] = defaultdict(dict)
        self.images: dict[Metadata, dict[str, int]] = defaultdict(dict)
        self._heartbeats: dict[str, float] = {}
        # These are heaps of expiry times and keys. Entries that no longer apply are skipped.
        self._expiries: list[tuple[float, str]] = []
        self._trail_expiries: list[tuple[float, str]] = []

    def copy(self) -> "State":
        """Return a state to plan on while this one goes on changing. The records are shared."""
        twin = copy.copy(self)
        for name, index in vars(self).items():
            if isinstance(index, defaultdict):
                setattr(twin, name, defaultdict(dict, {k: v.copy() for k, v in index.items()}))
            elif isinstance(index, dict | list | Census):
                setattr(twin, name, index.copy())
        twin.watchers, twin.gauges = {}, None
        return twin

    def nodes_of(self, host: str) -> list[Host]:
        return [self.hosts[self.fleet.keys[row]] for row in self.fleet.rows_of_host(host)]

    def aggregates_of(self, host: str) -> tuple[Aggregate, ...]:
        """Return the aggregates that a host is in, without their lists of hosts."""
        found = self._aggregates_of.get(fold(host), {})
        return tuple(found[name] for name in sorted(found))

    def instances_on(self, node: str) -> list[Instance]:
        """Return the instances that a node runs or mirrors."""
        return [self.instances[key] for key in self._on_node.get(node, ())]

    def group_keys(self) -> list[GroupKey]:
        return list(self._in_group)

    def member_keys(self, group: GroupKey) -> Mapping[str, None]:
        return self._in_group.get(group, {})

    def keys_that_name(self, key: str) -> Mapping[str, None]:
        """Return the keys of the other instances whose hard hints name this one."""
        return self._naming.get(key, {})

    def roster(self, group: GroupKey) -> Roster:
        """Return where a group's members are. A large group's roster is then kept up to date."""
        if group not in self._rosters:
            keys = self.member_keys(group)
            if len(keys) < LARGE_GROUP:
                return Roster(group, {}, keys)
            members = ((self.instances[key], 1) for key in keys)
            self._rosters[group] = Roster(group, {}, {}).after(self.fleet.row_of, members)
        return self._rosters[group]

    def census(self) -> Census:
        """Return the count of claims by size. It is kept up to date only once it is asked for."""
        if self._census is None:
            census = Census()
            for instance in self.instances.values():
                census.count(instance, 1)
            self._census = census
        return self._census

    def has_overdue(self, now: float) -> bool:
        """Return whether a pending claim or a trail may have expired."""
        return _is_due(self._expiries, now) or _is_due(self._trail_expiries, now)

    def take_overdue(self, now: float, most: float) -> list[Instance]:
        """Return instances whose pending claims have run out. Each is returned only once."""
        overdue: dict[str, Instance] = {}
        while len(overdue) < most and _is_due(self._expiries, now):
            expiry, key = heapq.heappop(self._expiries)
            instance = self.instances.get(key)
            if instance and instance.pending and instance.pending.expires_at == expiry:
                overdue[key] = instance
        return list(overdue.values())

    def take_expired_trails(self, now: float, most: float) -> list[str]:
        """Return the keys of trails that have expired. Each is returned only once."""
        expired: dict[str, None] = {}
        while len(expired) < most and _is_due(self._trail_expiries, now):
            expiry, key = heapq.heappop(self._trail_expiries)
            if (trail := self.trails.get(key)) and trail.expires_at == expiry:
                expired[key] = None
        return list(expired)

    def expiring_after(self, moment: float) -> list[Instance]:
        """The instances whose pending claims will lapse, but not until after this moment."""
        keys = {key for expiry, key in self._expiries if expiry > moment}
        found = filter(None, map(self.instances.get, keys))
        return [i for i in found if i.pending and moment < (i.pending.expires_at or 0) < NEVER]

    def hear(self, heartbeats: Mapping[str, float], horizon: float = -math.inf) -> None:
        """Keep each host's latest heartbeat, but prefer any to one dated after ``horizon``.

        With no horizon, the heartbeats that are given replace those that are known.
        """

        def is_news(known: float, moment: float) -> bool:
            return moment != known if known > horizon else known < moment <= horizon

        news = {
            name: moment
            for name, moment in heartbeats.items()
            if is_news(self._heartbeats.get(name, math.inf), moment)
            and self.fleet.rows_of_host(name)
        }
        if news:
            self._heartbeats.update(news)
            for watcher in list(self.watchers.values()):
                watcher.heartbeats.update(news)
            self.fleet = self.fleet.with_heartbeats(news)

    def heard_after(self, moment: float) -> list[str]:
        """The hosts whose last heartbeats are dated after this moment."""
        seen = self.fleet.last_seen
        rows = np.flatnonzero((seen > moment) & (seen != NEVER_SEEN))
        return [host_of(self.fleet.keys[row]) for row in rows.tolist()]

    def load(self, records: Changes) -> None:
        """Apply a whole fleet's records in portions, which takes less memory than all at once."""
        self.apply(replace(records, instances={}))
        instances = iter(records.instances.items())
        while some := dict(itertools.islice(instances, _LOADED_AT_ONCE)):
            self.apply(Changes(instances=some))

    def apply(self, changes: Changes) -> Changes:
        """Make the changes, and return the ones that undo them."""
        if not changes:
            return Changes()
        for watcher in list(self.watchers.values()):
            watcher.update(changes)
        undo = Changes(
            _swap(self.hosts, changes.hosts),
            _swap(self.aggregates, changes.aggregates),
            _swap(self.instances, changes.instances),
            _swap(self.trails, changes.trails),
        )
        for key, trail in changes.trails.items():
            if trail and trail.expires_at < NEVER:
                heapq.heappush(self._trail_expiries, (trail.expires_at, key))
        if changes.hosts or changes.aggregates:
            self._follow_hosts(changes, undo)
        if changes.instances:
            self._follow_instances(changes, undo)
        if changes.heartbeats:
            self.hear(changes.heartbeats)
        return undo

    def _follow_hosts(self, changes: Changes, undo: Changes) -> None:
        stale = set(changes.hosts)
        for name, aggregate in changes.aggregates.items():
            for host in self._follow_aggregate(name, undo.aggregates[name], aggregate):
                stale.update(self.fleet.keys[row] for row in self.fleet.rows_of_host(host))
        keys = self.fleet.keys
        self.fleet = self.fleet.with_nodes({key: self._node(key) for key in stale})
        if self.fleet.keys is not keys:  # The rows have new numbers.
            self._rosters.clear()
            self.gauges = self.gauges and Gauges(self.fleet)

        came_or_went = {
            host_of(key) for key, host in changes.hosts.items() if not (host and undo.hosts[key])
        }
        heard = {
            name: self._heartbeats.pop(name) for name in came_or_went & self._heartbeats.keys()
        }
        self.hear(heard)

    def _follow_aggregate(
        self, name: str, old: Aggregate | None, new: Aggregate | None
    ) -> set[str]:
        """Re-index an aggregate, and return the hosts for which that changed something."""
        before = set(map(fold, old.hosts)) if old else set()
        after = set(map(fold, new.hosts)) if new else set()
        for host in before - after:
            _discard(self._aggregates_of, host, name)
        affected = before - after
        if new:
            summary = structs.replace(new, hosts=())
            for host in after:
                if self._aggregates_of[host].get(name) != summary:
                    self._aggregates_of[host][name] = summary
                    affected.add(host)
        return affected

    def _node(self, key: str) -> Node | None:
        host = self.hosts.get(key)
        if host is None:
            return None
        aggregates = shared(self.aggregates_of(host.host))
        zone = host.availability_zone or min(
            metadata_values(aggregates, ZONE_KEY), default=self.default_zone
        )
        racks = tuple(sorted({*host.racks, *metadata_values(aggregates, RACK_KEY)}))
        return Node(host, aggregates, zone, racks)

    def _follow_instances(self, changes: Changes, undo: Changes) -> None:
        usage = Usage()
        for key, new in changes.instances.items():
            if old := undo.instances[key]:
                self._count(key, old, -1, usage)
            if new:
                self._count(key, new, 1, usage)
        entries = usage.entries(self.fleet.row_of)
        self.fleet = self.fleet.with_usage(usage, entries)
        if self.gauges:
            self.gauges.follow(entries)
        if self._rosters:
            self._follow_rosters(changes, undo)

    def _follow_rosters(self, changes: Changes, undo: Changes) -> None:
        by_group: dict[GroupKey, list[tuple[Instance, int]]] = defaultdict(list)
        for instances, number in ((undo.instances, -1), (changes.instances, 1)):
            for instance in filter(None, instances.values()):
                for group in {key for claim in instance.holdings for key in claim.memberships}:
                    if group in self._rosters:
                        by_group[group].append((instance, number))
        for group, members in by_group.items():
            roster = self._rosters.pop(group)
            if len(self.member_keys(group)) >= LARGE_GROUP:
                self._rosters[group] = roster.after(self.fleet.row_of, members)

    def _count(self, key: str, instance: Instance, number: int, usage: Usage) -> None:
        """Put an instance into every index or, if ``number`` is -1, take it out of them."""
        self.confirmed_claims += number * (instance.confirmed is not None)
        usage.count(instance, number)
        if self._census:
            self._census.count(instance, number)
        if number < 0:
            self.in_doubt.pop(key, None)
        elif instance.is_in_doubt:
            self.in_doubt[key] = None
        note = _include if number > 0 else _discard
        for claim in instance.holdings:
            for node in claim.nodes:
                note(self._on_node, node, key)
            for group in claim.groups:
                note(self._in_group, (claim.project_id, group.id), key)
            for named in named_by(claim.hints) - {key} if claim.hints else ():
                note(self._naming, named, key)
            _add(self.projects, claim.project_id, claim.node, number)
            if image := claim.requirements.image_properties:
                _add(self.images, image, claim.node, number)
            if number > 0 and claim.expires_at is not None and claim.expires_at < NEVER:
                heapq.heappush(self._expiries, (claim.expires_at, key))


def _is_due(expiries: list[tuple[float, str]], now: float) -> bool:
    first = expiries[:1]  # Another thread may be emptying the heap.
    return bool(first) and first[0][0] <= now


def _add(index: dict[K, dict[str, int]], bucket: K, key: str, number: int) -> None:
    counts = index[bucket]
    if total := counts.get(key, 0) + number:
        counts[key] = total
    else:
        _discard(index, bucket, key)


def _swap(records: dict[str, V], changes: Mapping[str, V | None]) -> dict[str, V | None]:
    previous = {}
    for key, record in changes.items():
        previous[key] = records.get(key)
        if record is None:
            records.pop(key, None)
        else:
            records[key] = record
    return previous


def _include(index: dict[K, dict[str, None]], bucket: K, key: str) -> None:
    index[bucket][key] = None


def _discard(index: dict[K, dict[str, Any]], bucket: K, key: str) -> None:
    members = index[bucket]
    members.pop(key, None)
    if not members:
        del index[bucket]
