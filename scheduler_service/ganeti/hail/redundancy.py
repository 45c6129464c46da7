"""Checks global N+1: with the new instance placed, could any one node still be lost?

Ganeti simulates the loss of every node for every candidate, which is slow. Here, the failovers of
mirrored instances are checked by arithmetic, for all candidates at once. Any other instance
restarts wherever the score is best, so its move must be simulated. That is done only for the nodes
whose instances might run out of room.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import structs

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.candidates import CandidateNodes, CandidatePairs, last_lowest
from scheduler_service.ganeti.hail.layout import RUNNING, Layout, largest_peer_total, placed
from scheduler_service.ganeti.hail.nodes import Nodes, with_primary
from scheduler_service.ganeti.hail.records import NO_NODE, Instance
from scheduler_service.model.values import Bools, Ints

_CACHE_SIZE = 256


class Redundancy:
    """Tells which candidates for one new instance keep global N+1.

    The "new" instance may be one that exists, and is to change its group or gain a secondary. It
    takes room on the candidates as usual. But if its candidate primary is lost, Ganeti moves it as
    it ``exists`` now, with its present nodes and template.
    """

    def __init__(self, candidates: CandidateNodes, exists: Instance | None = None) -> None:
        self._exists = exists
        self._layout, self._new = candidates.layout, candidates.instance
        self._scope = candidates.scope
        self._fits = lru_cache(_CACHE_SIZE)(self._find_fits)
        self._slots = lru_cache(_CACHE_SIZE)(self._count_slots)
        self._uncertain: list[int] = []  # The nodes whose loss must be simulated.

        before, after = self._failovers_work(self._layout.nodes, candidates.hosting)
        already_broken = not before[self._scope].all()
        for row in np.flatnonzero(self._scope).tolist():
            if already_broken:
                break
            verdict = self._known_to_survive(row)
            already_broken = verdict is False
            if verdict is None:
                self._uncertain.append(row)
        # The nodes that are sure to break redundancy as the new instance's primary.
        self.ruled_out: Bools = ~after | already_broken

    def ruled_out_pairs(self, pairs: CandidatePairs) -> Any:
        """Return, for each pair, whether it is sure to break global N+1."""
        ruled_out = np.broadcast_to(self.ruled_out[pairs.primaries, None], pairs.distinct.shape)
        if self._new.forthcoming or self._exists:
            return ruled_out
        arriving = self._layout.peers(pairs.primaries, RUNNING) + self._new.running_memory
        reachable = np.array([self._layout.reachable(row) for row in pairs.primaries])
        fails_over = reachable & (arriving < self._layout.nodes.now.free_memory)
        return ruled_out | ~fails_over[:, pairs.secondaries]

    def holds(self, *nodes: int) -> bool:
        """Return whether global N+1 holds with the instance on these nodes.

        The nodes must not be ruled out already, as the checks that rule them out are not repeated.
        """
        to_simulate = self._uncertain
        is_mirrored = len(self._exists.nodes if self._exists else nodes) == 2
        if not is_mirrored and nodes[0] not in to_simulate:
            to_simulate = [nodes[0], *to_simulate]  # The new instance must be able to restart too.
        if not to_simulate:
            return True
        layout = self._layout.copy()
        layout.add(placed(self._new, *nodes))
        if self._exists and not self._new.forthcoming:
            layout.primaries[nodes[0]] = (*layout.primaries[nodes[0]][:-1], self._exists)
        for row in to_simulate:
            if not _absorbs_loss(layout.copy(), row, self._scope):
                # The next candidate is likely to fail on the same node.
                self._uncertain.sort(key=row.__ne__)
                return False
        return True

    def _failovers_work(self, *states: Nodes) -> list[Bools]:
        """Return, for each state and node, whether all failovers to and from the node work."""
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
        needed = np.array(
            [largest_peer_total(mirrored, RUNNING) for mirrored in layout.secondaries]
        )

        def works(state: Nodes) -> Bools:
            no_disk = state.now.free_disk <= 0
            no_spindles = state.exclusive & (state.now.free_spindles < 0)
            cannot_send = barred | no_spindles | no_disk & state.online
            cannot_receive = no_spindles | no_disk | (state.now.free_memory <= needed)
            return ~(sends & cannot_send | receives & cannot_receive)

        return [works(state) for state in states]

    def _known_to_survive(self, lost: int) -> bool | None:
        """Return whether a lost node's instances can restart, or ``None`` if that is uncertain.

        Count the room for each instance in slots, each as large as the largest instance involved.
        Anything placed before it takes at most one slot. So it is sure to fit if there are more
        slots than earlier placements, wherever the new instance goes.
        """
        leaving = _in_leaving_order(self._layout, lost)
        if all(instance.secondary != NO_NODE for instance in leaving):
            return True
        involved = [*leaving, self._new]
        slots = self._slots(
            max(instance.running_memory for instance in involved),
            max(instance.disk * instance.uses_disk for instance in involved),
        )
        node, certain = self._layout.cluster.nodes[lost], True
        # Start at 2, as the new instance and its mirror may each take a slot first.
        for earlier, instance in enumerate(leaving, start=2):
            if instance.secondary == NO_NODE:
                shape = structs.replace(instance, name="", primary=NO_NODE)
                fits = self._fits(shape, node.group)
                if _migrates(instance) and node.migration_tags:
                    fits = fits & self._layout.reachable(lost)
                places = slots @ fits - slots[lost] * fits[lost]
                if not places:
                    return False
                certain &= places > earlier
        return True if certain else None

    def _find_fits(self, instance: Instance, group: int) -> Bools:
        return _restart_targets(self._layout, instance, group)

    def _count_slots(self, memory: int, disk: int) -> Ints:
        """Count the instances of this size that each node can take, assuming at least one."""
        nodes = self._layout.nodes
        slots = (nodes.now.free_memory - 1) // max(memory, 1)
        if disk:
            slots = np.minimum(slots, (nodes.now.free_disk - 1) // disk)
        return np.where(nodes.exclusive, 1, np.maximum(slots, 1))


def _migrates(instance: Instance) -> bool:
    """Return whether the instance migrates. If not, it is recreated and must suit the policy."""
    return instance.shared and instance.template != "blockdev"


def _in_leaving_order(layout: Layout, lost: int) -> list[Instance]:
    """Order a lost node's instances as Ganeti does: failovers, migrations, then the rest."""

    def turn(instance: Instance) -> tuple[int, int]:
        if instance.secondary != NO_NODE:
            return 0, 0
        return (1, 0) if _migrates(instance) else (2, -instance.memory)

    newest_first = layout.primaries[lost][::-1]
    return sorted(newest_first, key=turn)


def _restart_targets(layout: Layout, instance: Instance, group: int) -> Bools:
    """Return which of the group's nodes pass the hard checks. As in Ganeti, a drained one may."""
    hosting = with_primary(layout.nodes, instance)
    failures = checks.primary(layout.nodes, hosting, instance, clashes=0, strict=False)
    if not _migrates(instance):
        failures = checks.first(layout.policy_failures(instance, group), failures)
    return (failures == 0) & (layout.group == group)


def _absorbs_loss(layout: Layout, lost: int, scope: Bools) -> bool:
    """Simulate a node's loss, changing ``layout``. Return whether all its instances restart."""
    group = layout.cluster.nodes[lost].group
    for instance in _in_leaving_order(layout, lost):
        if instance.secondary != NO_NODE:
            layout.remove(instance)
            layout.add(placed(instance, instance.secondary, instance.primary))
            continue
        targets, scored = _restart_targets(layout, instance, group) & (layout.rows != lost), scope
        if _migrates(instance):
            layout.remove(instance)
            targets, scored = targets & layout.reachable(instance.primary), layout.group == group
        if not targets.any():
            return False
        scores = CandidateNodes(layout, instance, scored).single_scores()
        layout.add(placed(instance, last_lowest(np.where(targets, scores, np.inf))))
    return True
