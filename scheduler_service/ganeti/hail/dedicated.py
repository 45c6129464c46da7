"""Packs instances instead of spreading them, as Ganeti does where all storage is exclusive.

The policy's minimum specs are the standard sizes of instance. A candidate's cost is the number of
instances of each size that would no longer fit, compared from the largest disk down. A tie goes to
the candidate that leaves the least disk free. Global N+1 is not checked.
"""

from typing import Any, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail.candidates import CandidatePairs
from scheduler_service.ganeti.hail.nodes import Nodes, take
from scheduler_service.ganeti.hail.records import Spec
from scheduler_service.ganeti.hail.search import Search, SearchResult
from scheduler_service.model.values import Bools, Ints


class LostCapacity(NamedTuple):
    """A candidate's cost: how many fewer instances of each size fit, and the disk left free."""

    allocations: list[int]
    free_disk: int


class DedicatedSearch(Search):
    """Ranks candidates by their ``LostCapacity``."""

    def _rank_singles(self, result: SearchResult, group: int, rows: Ints) -> None:
        costs = self._primary_costs(group, rows)
        loss, (best,) = _lowest(costs, np.ones(len(rows), bool))
        result.offer(loss, rows[best])

    def _rank_pairs(
        self, result: SearchResult, group: int, pairs: CandidatePairs, valid: Bools
    ) -> None:
        if valid.any():
            primary = self._primary_costs(group, pairs.primaries[:, None])
            secondary = self._costs(group, pairs.before, pairs.after)
            costs = [a + b for a, b in zip(primary, secondary, strict=True)]
            loss, (line, column) = _lowest(costs, valid)
            result.offer(loss, pairs.primaries[line], pairs.secondaries[column])

    def _primary_costs(self, group: int, rows: Ints) -> list[Any]:
        before, after = self.candidates.layout.nodes, self.candidates.hosting
        return self._costs(group, take(before, rows), take(after, rows))

    def _costs(self, group: int, before: Nodes, after: Nodes) -> list[Any]:
        ranges = self.candidates.layout.cluster.groups[group].policy.ranges
        sizes = sorted((low for low, _ in ranges), key=lambda spec: -spec.disk)
        return [*(_room(before, size) - _room(after, size) for size in sizes), after.now.free_disk]


def _lowest(costs: list[Any], valid: Bools) -> tuple[LostCapacity, Ints]:
    """Return the lowest costs, compared in order, and the last valid candidate that has them."""
    lowest = []
    for cost in costs:
        lowest.append(int(np.broadcast_to(cost, valid.shape)[valid].min()))
        valid = valid & (cost == lowest[-1])
    return LostCapacity(lowest[:-1], lowest[-1]), np.argwhere(valid)[-1]


def _room(nodes: Nodes, size: Spec) -> Any:
    """Count, for each node, the plain instances of this size that it could take as a primary."""

    def within(spare: Any, each: int) -> Any:
        return spare // each if each else np.where(spare < 0, 0, np.iinfo(np.int32).max)

    kept_free = nodes.reserve * ~nodes.fails_n1
    room = within(nodes.now.free_memory - kept_free - 1, size.memory)
    for use in (nodes.now, nodes.planned):
        spare_spindles = np.floor(nodes.spindle_limit) - use.spindle_use
        for limit in (
            within(use.free_memory - 1, size.memory),
            within(use.free_disk - 1, size.disk),
            within(np.floor(nodes.cores * nodes.vcpu_ratio) - use.vcpus, size.vcpus),
            np.where(
                nodes.exclusive, within(use.free_spindles, 0), within(spare_spindles, size.spindles)
            ),
        ):
            room = np.minimum(room, limit)
    return np.maximum(room, 0)
