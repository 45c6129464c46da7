"""Places a new instance: each node group is searched, and the best is chosen."""

from collections.abc import Collection
from typing import Literal, NamedTuple, get_args

import numpy as np

from scheduler_service.ganeti.hail.candidates import CandidateNodes
from scheduler_service.ganeti.hail.dedicated import DedicatedSearch
from scheduler_service.ganeti.hail.layout import Layout, placed
from scheduler_service.ganeti.hail.records import AllocPolicy, Instance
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
    cluster = layout.cluster
    if named_group is None:
        groups, scope = sorted(set(layout.group.tolist())), np.ones(len(layout.rows), bool)
        allowed = [g for g in groups if cluster.groups[g].alloc_policy != "unallocable"]
    else:
        groups, scope, allowed = [named_group], layout.group == named_group, [named_group]
    dedicated = bool(layout.nodes.exclusive[np.isin(layout.group, allowed)].all())
    candidates = CandidateNodes(layout, instance, scope)
    search: Search = (
        DedicatedSearch(candidates, options.strict)
        if dedicated
        else ScoreSearch(candidates, options.strict, options.keep_redundancy)
    )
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
        layout.add(instance)
    return Allocation(instance, results, selected, dedicated)
