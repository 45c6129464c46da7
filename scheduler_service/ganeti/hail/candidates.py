"""Checks and scores every node, or pair of nodes, that could take one instance."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.layout import STANDBY, Layout
from scheduler_service.ganeti.hail.nodes import (
    Nodes,
    score_components,
    secondary_components,
    take,
    with_primary,
    with_secondary,
)
from scheduler_service.ganeti.hail.records import NO_NODE, Instance
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.planning.by_ganeti.score import ClusterScore, Shift

_PAIRS_AT_ONCE = 2**16  # This bounds memory, and suits the processor's cache.


def last_lowest(scores: Floats) -> int:
    """Return the index of the lowest score. A tie goes to the last, as in Ganeti."""
    return len(scores) - 1 - int(scores[::-1].argmin())


class CandidateNodes:
    """Every node, considered as the primary of one instance that the layout does not yet hold.

    A score is the cluster score after the placement, taken over the nodes in ``scope``. Lower is
    better.
    """

    def __init__(self, layout: Layout, instance: Instance, scope: Bools) -> None:
        self.layout, self.instance, self.scope = layout, instance, scope
        self.hosting = with_primary(layout.nodes, instance)
        self._counted = scope & layout.nodes.online
        self._clashes = layout.tally(
            [
                row
                for tag in instance.exclusions
                for row in {holder.primary for holder in layout.tagged.get(tag, ())}
            ]
        )

    def primary_failures(self, strict: bool) -> Any:
        """Return, for each node, the first check that it fails as the primary."""
        return checks.primary(self.layout.nodes, self.hosting, self.instance, self._clashes, strict)

    def single_scores(self) -> Floats:
        """Return, for each node, the score with that node as the instance's only one."""
        return self._score.after(self._shift(self.layout.rows))

    def pairs(self, primaries: Ints, secondaries: Ints) -> Iterator["CandidatePairs"]:
        """Yield every pair of a primary and a secondary, in blocks of a bounded size."""
        step = max(_PAIRS_AT_ONCE // max(len(secondaries), 1), 1)
        for start in range(0, len(primaries), step):
            yield CandidatePairs(self, primaries[start : start + step], secondaries)

    def pair_scores(self, pairs: "CandidatePairs") -> Floats:
        """Return, for each pair, the score with the instance on that pair."""
        shifted = dict(secondary_components(pairs.after))
        nodes = self.layout.cluster.nodes
        sites = [nodes[row].locations for row in pairs.primaries]
        if any(sites) and not self.instance.forthcoming:
            common = {site: self.layout.located(site)[pairs.secondaries] for site in set(sites)}
            counted = self._counted[pairs.primaries, None]  # An offline primary adds nothing.
            shifted["location"] = np.array([common[site] for site in sites]) * counted
        return self._score.after(
            self._shift(pairs.primaries[:, None]), self._score.shift(pairs.secondaries, shifted)
        )

    @cached_property
    def _score(self) -> ClusterScore:
        """The score before placing, without ``existing_tag_score``, which no candidate changes."""
        nothing = np.zeros(len(self.scope))
        scoped = {
            name: values * self.scope
            for name, values in score_components(self.layout.nodes).items()
        }
        return ClusterScore(scoped | {"exclusion": nothing, "location": nothing}, self._counted)

    def _shift(self, rows: Ints) -> Shift:
        return self._score.shift(
            rows, {name: v[rows] for name, v in self._primary_components.items()}
        )

    @cached_property
    def _primary_components(self) -> dict[str, Any]:
        layout, instance = self.layout, self.instance
        crowded = [
            name for tag in instance.exclusions for name in layout.spread(tag, self._counted)
        ]
        unmet = len(instance.desired_locations) - layout.located(instance.desired_locations)
        location = (unmet + layout.located(crowded)) * (not instance.forthcoming)
        return {
            **score_components(self.hosting),
            "exclusion": self._clashes * self._counted,
            "location": location * self._counted,
        }


class CandidatePairs:
    """A table of node pairs, with a row for each primary and a column for each secondary."""

    def __init__(self, candidates: CandidateNodes, primaries: Ints, secondaries: Ints) -> None:
        layout, self._instance = candidates.layout, candidates.instance
        self.primaries, self.secondaries = primaries, secondaries
        self.distinct = primaries[:, None] != secondaries
        self.before: Nodes = take(layout.nodes, secondaries)
        peers = layout.peers(primaries, STANDBY)[:, secondaries] + self._instance.standby_memory
        reserve = np.maximum(self.before.reserve, peers)
        self.after = with_secondary(self.before, self._instance, reserve)

    def secondary_failures(self, strict: bool, ignore_disk: bool = False) -> Any:
        failures = checks.secondary(self.before, self.after, self._instance, strict, ignore_disk)
        return np.broadcast_to(failures, self.distinct.shape)


def existing_tag_score(layout: Layout, scope: Bools) -> float:
    """Return what the tags of the instances that are already placed add to the score."""
    counted, nodes = scope & layout.nodes.online, layout.cluster.nodes
    exclusion = location = 0
    for tag, tagged in layout.tagged.items():
        rows = [holder.primary for holder in tagged if counted[holder.primary]]
        exclusion += len(rows) - len(set(rows))
        spread = layout.spread(tag, counted)
        location += spread.total() - len(spread)
    for row in np.flatnonzero(counted):
        site = nodes[row].locations
        for instance in layout.primaries[row]:
            location += len(instance.desired_locations - site)
            if instance.secondary != NO_NODE:
                location += len(site & nodes[instance.secondary].locations)
    return ClusterScore(
        {"exclusion": np.array(exclusion), "location": np.array(location)}, counted
    ).value
