"""Where all storage is exclusive, Ganeti packs instances instead of spreading them.

A candidate costs the instances that could no longer be placed, of each of the policy's minimum
sizes, largest disk first; and then the disk that it leaves free. Global N+1 plays no part.
"""

from typing import Any, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail.candidates import Pairs
from scheduler_service.ganeti.hail.nodes import Nodes, take
from scheduler_service.ganeti.hail.records import Spec
from scheduler_service.ganeti.hail.search import Findings, Search
from scheduler_service.model.values import Bools, Ints


class Loss(NamedTuple):
    allocations: list[int]
    free_disk: int


class DedicatedSearch(Search):
    def _rank_singles(self, findings: Findings, group: int, rows: Ints) -> None:
        costs = self._primary_costs(group, rows)
        loss, (best,) = _lowest(costs, np.ones(len(rows), bool))
        findings.offer(loss, rows[best])

    def _rank_pairs(self, findings: Findings, group: int, pairs: Pairs, valid: Bools) -> None:
        if valid.any():
            primary = self._primary_costs(group, pairs.primaries[:, None])
            secondary = self._costs(group, pairs.before, pairs.after)
            costs = [a + b for a, b in zip(primary, secondary, strict=True)]
            loss, (line, column) = _lowest(costs, valid)
            findings.offer(loss, pairs.primaries[line], pairs.secondaries[column])

    def _primary_costs(self, group: int, rows: Ints) -> list[Any]:
        before, after = self._candidates.layout.nodes, self._candidates.hosting
        return self._costs(group, take(before, rows), take(after, rows))

    def _costs(self, group: int, before: Nodes, after: Nodes) -> list[Any]:
        ranges = self._candidates.layout.cluster.groups[group].policy.ranges
        sizes = sorted((low for low, _ in ranges), key=lambda spec: -spec.disk)
        return [*(_room(before, size) - _room(after, size) for size in sizes), after.now.free_disk]


def _lowest(costs: list[Any], valid: Bools) -> tuple[Loss, Ints]:
    """The last valid candidate among those whose costs are lowest, taken in order."""
    lowest = []
    for cost in costs:
        lowest.append(int(np.broadcast_to(cost, valid.shape)[valid].min()))
        valid = valid & (cost == lowest[-1])
    return Loss(lowest[:-1], lowest[-1]), np.argwhere(valid)[-1]


def _room(nodes: Nodes, size: Spec) -> Any:
    """How many plain instances of this size would pass all the checks of a primary."""

    def within(spare: Any, each: int) -> Any:
        return spare // each if each else np.where(spare < 0, 0, np.iinfo(np.int32).max)

    kept_free = nodes.reserve * ~nodes.at_risk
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
