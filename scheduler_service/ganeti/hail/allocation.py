"""Finds nodes for an instance: each node group is searched, and the best is chosen."""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec import structs

from scheduler_service.ganeti.hail.candidates import CandidateNodes
from scheduler_service.ganeti.hail.dedicated import DedicatedSearch
from scheduler_service.ganeti.hail.layout import Layout, placed
from scheduler_service.ganeti.hail.records import AllocPolicy, Instance
from scheduler_service.ganeti.hail.redundancy import Redundancy
from scheduler_service.ganeti.hail.search import ScoreSearch, Search, SearchResult

# Why a group was not searched.
Obstacle = Literal["network", "node count", "no nodes", "no pairs"]


class Options(NamedTuple):
    """The settings that hail's flags control."""

    strict: bool = True  # Apply the soft checks.
    keep_redundancy: bool = True  # Check global N+1.
    only_nodes: Collection[str] | None = None  # Put new instances only on these nodes.


class Allocation(NamedTuple):
    """The outcome for one new instance: each node group's result, and the group selected."""

    instance: Instance  # With its nodes, if it was placed.
    groups: dict[int, SearchResult | Obstacle]
    selected: int | None
    dedicated: bool


def allocate(
    layout: Layout, instance: Instance, node_count: int, named_group: int | None, options: Options
) -> Allocation:
    """Place the instance on ``node_count`` nodes, and add it to the layout if it fits.

    If ``named_group`` is given, only that group is searched, even if it is marked unallocable.
    """
    if named_group is None:
        groups, scope = sorted(set(layout.group.tolist())), np.ones(len(layout.rows), bool)
        allowed = _allocable(layout, groups)
    else:
        groups, scope, allowed = [named_group], layout.group == named_group, [named_group]
    candidates = CandidateNodes(layout, instance, scope)
    search: Search = (
        DedicatedSearch(candidates, options.strict)
        if layout.nodes.exclusive[np.isin(layout.group, allowed)].all()
        else _by_score(candidates, options)
    )
    allocation = _best_group(search, node_count, groups, allowed, options)
    if allocation.selected is not None:
        layout.add(allocation.instance)
    return allocation


def choose_group(
    layout: Layout, instance: Instance, targets: Collection[int], options: Options
) -> Allocation:
    """Return the best of the ``targets`` for a copy of an instance that is in another group."""
    groups = sorted(set(layout.group.tolist()).intersection(targets))
    candidates = CandidateNodes(layout, instance, np.ones(len(layout.rows), bool))
    search = _by_score(candidates, options, exists=instance)
    return _best_group(search, len(instance.nodes), groups, _allocable(layout, groups), options)


def allocate_secondary(layout: Layout, instance: Instance, options: Options) -> SearchResult:
    """Search an unmirrored instance's group for a secondary, as if the instance were drbd.

    As in Ganeti, a drained node is a candidate too, and only its score counts against it.
    """
    layout, mirrored = layout.copy(), structs.replace(instance, template="drbd")
    layout.remove(instance)
    candidates = CandidateNodes(layout, mirrored, np.ones(len(layout.rows), bool))
    group = layout.cluster.nodes[instance.primary].group
    rows = np.flatnonzero(layout.group == group)
    search = _by_score(candidates, options, exists=instance)
    return search.run(group, rows, mirrored=True, only=instance.primary)


def _allocable(layout: Layout, groups: Sequence[int]) -> list[int]:
    return [g for g in groups if layout.cluster.groups[g].alloc_policy != "unallocable"]


def _by_score(
    candidates: CandidateNodes, options: Options, exists: Instance | None = None
) -> Search:
    redundancy = Redundancy(candidates, exists) if options.keep_redundancy else None
    return ScoreSearch(candidates, options.strict, redundancy)


def _best_group(
    search: Search, node_count: int, groups: Sequence[int], allowed: Sequence[int], options: Options
) -> Allocation:
    """Search each of the ``groups``, and select the best of those that are ``allowed``."""
    layout, instance = search.candidates.layout, search.candidates.instance
    cluster = layout.cluster
    usable = layout.nodes.online
    if options.only_nodes is not None:
        usable = usable & np.array([n.name in options.only_nodes for n in cluster.nodes], bool)

    def searched(group: int) -> SearchResult | Obstacle:
        rows = np.flatnonzero(usable & (layout.group == group))
        if not instance.networks <= cluster.groups[group].networks:
            return "network"
        if node_count not in (1, 2):
            return "node count"
        if len(rows) < node_count:
            return "no nodes" if node_count == 1 else "no pairs"
        return search.run(group, rows, mirrored=node_count == 2)

    results = {group: searched(group) for group in groups}
    offers = {
        group: found.best
        for group in reversed(allowed)  # Ties go to the last.
        if isinstance(found := results[group], SearchResult) and found.best
    }
    ranks = get_args(AllocPolicy)
    selected = min(
        offers,
        key=lambda group: (ranks.index(cluster.groups[group].alloc_policy), offers[group].cost),
        default=None,
    )
    if selected is not None:
        instance = placed(instance, *offers[selected].nodes)
    return Allocation(instance, results, selected, isinstance(search, DedicatedSearch))
