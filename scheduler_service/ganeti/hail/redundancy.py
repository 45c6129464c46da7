"""Global N+1: with the new instance placed, could any one node still be lost?

Ganeti acts out the loss of every node for every candidate. Here, failovers are settled by
arithmetic for all candidates at once. Other instances go wherever the score is best, so their moves
are acted out, but only for the nodes whose instances might possibly run out of room.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import structs

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.candidates import Candidates, Pairs, last_lowest
from scheduler_service.ganeti.hail.layout import RUNNING, Layout, heaviest_peer, placed
from scheduler_service.ganeti.hail.nodes import Nodes, with_primary
from scheduler_service.ganeti.hail.records import NO_NODE, Instance
from scheduler_service.model.values import Bools, Ints

_REMEMBERED = 256


class Redundancy:
    def __init__(self, candidates: Candidates) -> None:
        self._layout, self._new = candidates.layout, candidates.instance
        self._scope = candidates.scope
        self._fits = lru_cache(_REMEMBERED)(self._find_fits)
        self._depth = lru_cache(_REMEMBERED)(self._find_depth)
        self._doubtful: list[int] = []

        before, after = self._failovers_work(self._layout.nodes, candidates.hosting)
        hopeless = not before[self._scope].all()
        for row in np.flatnonzero(self._scope).tolist():
            if hopeless:
                break
            verdict = self._certain_fate(row)
            hopeless = verdict is False
            if verdict is None:
                self._doubtful.append(row)
        # The nodes that are sure to break redundancy as the new instance's primary.
        self.doomed: Bools = ~after | hopeless

    def doomed_pairs(self, pairs: Pairs) -> Any:
        doomed = np.broadcast_to(self.doomed[pairs.primaries, None], pairs.distinct.shape)
        if self._new.forthcoming:
            return doomed
        arriving = self._layout.peers(pairs.primaries, RUNNING) + self._new.running_memory
        reachable = np.array([self._layout.reachable(row) for row in pairs.primaries])
        fails_over = reachable & (arriving < self._layout.nodes.now.free_memory)
        return doomed | ~fails_over[:, pairs.secondaries]

    def holds(self, *nodes: int) -> bool:
        """For a candidate that is not doomed."""
        suspects = self._doubtful
        if len(nodes) == 1 and nodes[0] not in suspects:
            suspects = [*nodes, *suspects]  # The new instance needs a refuge too.
        if not suspects:
            return True
        layout = self._layout.copy()
        layout.add(placed(self._new, *nodes))
        for row in suspects:
            if not _absorbs_loss(layout.copy(), row, self._scope):
                # The next candidate is likely to fail on the same node.
                self._doubtful.sort(key=row.__ne__)
                return False
        return True

    def _failovers_work(self, *states: Nodes) -> list[Bools]:
        """For each node in each state, whether it can play its part in every failover."""
        layout, nodes = self._layout, self._layout.cluster.nodes
        sends, barred = np.zeros((2, len(nodes)), bool)
        for row, mirrored in enumerate(layout.secondaries):
            for instance in mirrored:
                source, target = nodes[instance.primary], nodes[row]
                sends[instance.primary] = True
                if not source.migration_tags <= target.accepted_tags or (
                    instance.spindles is None and (source.exclusive or target.exclusive)
                ):
                    barred[instance.primary] = True
        receives = np.array([bool(mirrored) for mirrored in layout.secondaries])
        needed = np.array([heaviest_peer(mirrored, RUNNING) for mirrored in layout.secondaries])

        def works(state: Nodes) -> Bools:
            no_disk = state.now.free_disk <= 0
            no_spindles = state.exclusive & (state.now.free_spindles < 0)
            cannot_send = barred | no_spindles | no_disk & state.online
            cannot_receive = no_spindles | no_disk | (state.now.free_memory <= needed)
            return ~(sends & cannot_send | receives & cannot_receive)

        return [works(state) for state in states]

    def _certain_fate(self, lost: int) -> bool | None:
        """Whether this node's instances find room, if that is the same for every candidate.

        Count an instance's places in units of the largest instance involved. Whatever is placed
        before it, anywhere, takes at most one of those.
        """
        leaving = _in_leaving_order(self._layout, lost)
        if all(instance.secondary != NO_NODE for instance in leaving):
            return True
        involved = [*leaving, self._new]
        depth = self._depth(
            max(instance.running_memory for instance in involved),
            max(instance.disk * instance.uses_disk for instance in involved),
        )
        node, certain = self._layout.cluster.nodes[lost], True
        # The new instance and its mirror come first.
        for earlier, instance in enumerate(leaving, start=2):
            if instance.secondary == NO_NODE:
                shape = structs.replace(instance, name="", primary=NO_NODE)
                fits = self._fits(shape, node.group)
                if _migrates(instance) and node.migration_tags:
                    fits = fits & self._layout.reachable(lost)
                places = depth @ fits - depth[lost] * fits[lost]
                if not places:
                    return False
                certain &= places > earlier
        return True if certain else None

    def _find_fits(self, instance: Instance, group: int) -> Bools:
        return _refuges(self._layout, instance, group)

    def _find_depth(self, memory: int, disk: int) -> Ints:
        """How many instances of this size each node can take, supposing that it can take one."""
        nodes = self._layout.nodes
        depth = (nodes.now.free_memory - 1) // max(memory, 1)
        if disk:
            depth = np.minimum(depth, (nodes.now.free_disk - 1) // disk)
        return np.where(nodes.exclusive, 1, np.maximum(depth, 1))


def _migrates(instance: Instance) -> bool:
    """Otherwise it is made afresh, and must suit the policy."""
    return instance.shared and instance.template != "blockdev"


def _in_leaving_order(layout: Layout, lost: int) -> list[Instance]:
    def turn(instance: Instance) -> tuple[int, int]:
        if instance.secondary != NO_NODE:
            return 0, 0
        return (1, 0) if _migrates(instance) else (2, -instance.memory)

    newest_first = layout.primaries[lost][::-1]
    return sorted(newest_first, key=turn)


def _refuges(layout: Layout, instance: Instance, group: int) -> Bools:
    """The nodes that pass the hard checks. As in Ganeti, a drained one will do."""
    hosting = with_primary(layout.nodes, instance)
    failures = checks.primary(layout.nodes, hosting, instance, clashes=0, strict=False)
    if not _migrates(instance):
        failures = checks.first(layout.policy_failures(instance, group), failures)
    return (failures == 0) & (layout.group == group)


def _absorbs_loss(layout: Layout, lost: int, scope: Bools) -> bool:
    group = layout.cluster.nodes[lost].group
    for instance in _in_leaving_order(layout, lost):
        if instance.secondary != NO_NODE:
            layout.remove(instance)
            layout.add(placed(instance, instance.secondary, lost))
            continue
        refuges, scored = _refuges(layout, instance, group) & (layout.rows != lost), scope
        if _migrates(instance):
            layout.remove(instance)
            refuges, scored = refuges & layout.reachable(lost), layout.group == group
        if not refuges.any():
            return False
        scores = Candidates(layout, instance, scored).single_scores()
        layout.add(placed(instance, last_lowest(np.where(refuges, scores, np.inf))))
    return True
