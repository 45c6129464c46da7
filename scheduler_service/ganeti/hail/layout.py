"""Tracks which instance is on which node, and keeps the nodes' columns in step."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import structs

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.nodes import Nodes, Use, put, take, with_primary, with_secondary
from scheduler_service.ganeti.hail.records import NO_NODE, Cluster, Instance
from scheduler_service.model.values import Bools, Ints

Amount = Callable[[Instance], int]
STANDBY: Amount = attrgetter("standby_memory")
RUNNING: Amount = attrgetter("running_memory")


def placed(instance: Instance, primary: int, secondary: int = NO_NODE) -> Instance:
    """Return a copy of the instance that has these nodes."""
    return structs.replace(instance, primary=int(primary), secondary=int(secondary))


def largest_peer_total(mirrored: Iterable[Instance], amount: Amount) -> int:
    """Add up ``amount`` over each primary's instances, and return the largest total."""
    totals: dict[int, int] = {}
    for instance in mirrored:
        totals[instance.primary] = totals.get(instance.primary, 0) + amount(instance)
    return max(totals.values(), default=0)


class Layout:
    """A cluster's instances on its nodes. It changes in place, so try things out on a ``copy``."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.rows = np.arange(len(cluster.nodes))
        self.group = np.array([node.group for node in cluster.nodes], np.int64)
        real = [instance for instance in cluster.instances if not instance.forthcoming]
        # These list each node's instances, oldest first, without the forthcoming ones.
        self.primaries = self._by_node(real, attrgetter("primary"))
        self.secondaries = self._by_node(real, attrgetter("secondary"))
        self.nodes = self._columns()

        self._located: dict[str, list[int]] = defaultdict(list)
        for row, node in enumerate(cluster.nodes):
            for location in node.locations:
                self._located[location].append(row)
        kinds: dict[frozenset[str], int] = {}
        codes = [kinds.setdefault(node.accepted_tags, len(kinds)) for node in cluster.nodes]
        self._accepted, self._accepted_codes = list(kinds), np.array(codes, np.int64)

        tagged = defaultdict(list)
        for instance in real:
            for tag in instance.exclusions:
                tagged[tag].append(instance)
        # The instances that have each exclusion tag.
        self.tagged = {tag: tuple(instances) for tag, instances in tagged.items()}
        for instance in cluster.instances:
            if instance.forthcoming:
                self.add(instance)

    def _by_node(self, instances: list[Instance], row_of: Amount) -> list[tuple[Instance, ...]]:
        found = defaultdict(list)
        for instance in instances:
            found[row_of(instance)].append(instance)
        return [tuple(found[row]) for row in range(len(self.rows))]

    def _columns(self) -> Nodes:
        def column(name: str, kind: type = np.int64) -> Any:
            return np.array([getattr(node, name) for node in self.cluster.nodes], kind)

        def total(held: list[tuple[Instance, ...]], amount: Amount) -> Ints:
            return np.array([sum(map(amount, instances)) for instances in held], np.int64)

        policies = [self.cluster.groups[node.group].policy for node in self.cluster.nodes]
        copies = [a + b for a, b in zip(self.primaries, self.secondaries, strict=True)]
        exclusive, reported = column("exclusive", bool), column("free_memory")
        running = total(self.primaries, RUNNING)
        stopped = total(self.primaries, attrgetter("memory")) - running
        reserve = np.array(
            [largest_peer_total(held, STANDBY) for held in self.secondaries], np.int64
        )

        def use(free_memory: Ints) -> Use:
            return Use(
                free_memory,
                column("free_disk"),
                column("free_spindles"),
                total(copies, lambda i: i.spindle_use * i.uses_disk) * ~exclusive,
                total(self.primaries, attrgetter("counted_vcpus")) + column("reserved_cpus"),
            )

        return Nodes(
            online=column("online", bool),
            memory=column("memory"),
            disk=column("disk"),
            cores=column("cores"),
            speed=column("speed", float),
            spindles=column("spindles"),
            exclusive=exclusive,
            spindle_limit=column("spindles") * np.array([p.spindle_ratio for p in policies]),
            vcpu_ratio=np.array([policy.vcpu_ratio for policy in policies]),
            now=use(np.minimum(reported, column("memory") - column("own_memory") - running)),
            planned=use(reported - stopped),
            primaries=np.array([len(held) for held in self.primaries], np.int64),
            copies=np.array([len(held) for held in copies], np.int64),
            reserve=reserve,
            fails_n1=reported < reserve,  # Ganeti tests with < here, but with <= after a change.
        )

    def copy(self) -> "Layout":
        twin = copy.copy(self)
        twin.nodes = take(self.nodes, self.rows)
        twin.primaries, twin.secondaries = self.primaries.copy(), self.secondaries.copy()
        twin.tagged = self.tagged.copy()
        return twin

    def add(self, instance: Instance) -> None:
        self._count(instance, 1, lambda held: (*held, instance))

    def remove(self, instance: Instance) -> None:
        self._count(instance, -1, lambda held: tuple(i for i in held if i is not instance))

    def _count(self, instance: Instance, count: int, changed: Callable[[Any], Any]) -> None:
        for tag in instance.exclusions:
            self.tagged[tag] = changed(self.tagged.get(tag, ()))
        row = instance.primary
        if not instance.forthcoming:
            self.primaries[row] = changed(self.primaries[row])
        put(self.nodes, row, with_primary(take(self.nodes, row), instance, count))
        if (row := instance.secondary) != NO_NODE:
            if not instance.forthcoming:
                self.secondaries[row] = changed(self.secondaries[row])
            reserve = largest_peer_total(self.secondaries[row], STANDBY)
            put(self.nodes, row, with_secondary(take(self.nodes, row), instance, reserve, count))

    def peers(self, primaries: Ints, amount: Amount) -> Ints:
        """Return a table of how much each of ``primaries`` (a row) mirrors on each node."""
        table = np.zeros((len(primaries), len(self.rows)), np.int64)
        for line, row in zip(table, primaries, strict=True):
            for instance in self.primaries[row]:
                if instance.secondary != NO_NODE:
                    line[instance.secondary] += amount(instance)
        return table

    def located(self, locations: Iterable[str]) -> Ints:
        """Return, for each node, how many of these location tags it has."""
        return self.tally([row for name in locations for row in self._located.get(name, ())])

    def tally(self, rows: Sequence[int]) -> Ints:
        """Return, for each node, how many times it appears in ``rows``."""
        return np.bincount(np.array(rows, np.int64), minlength=len(self.rows))

    def reachable(self, source: int) -> Bools:
        """Return, for each node, whether migration tags allow a move there from ``source``."""
        tags = self.cluster.nodes[source].migration_tags
        return np.array([tags <= accepted for accepted in self._accepted])[self._accepted_codes]

    def policy_failures(self, instance: Instance, group: int) -> Any:
        """Return, for each node, the ``Failure`` that this group's policy gives the instance."""
        rules = self.cluster.groups[group].policy
        verdicts = [checks.policy(instance, rules, exclusive) for exclusive in (False, True)]
        return np.array(verdicts, np.int8)[self.nodes.exclusive.astype(int)]

    def spread(self, tag: str, counted: Bools) -> Counter[str]:
        """Count the instances with this exclusion tag in each location, on the counted nodes."""
        return Counter(
            location
            for holder in self.tagged.get(tag, ())
            if counted[holder.primary] and not holder.forthcoming
            for location in self.cluster.nodes[holder.primary].locations
        )
