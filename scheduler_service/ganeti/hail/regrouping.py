"""Moves instances to other node groups."""

from collections.abc import Sequence

import numpy as np

from scheduler_service.ganeti.hail.allocation import Allocation, Options, choose_group
from scheduler_service.ganeti.hail.layout import Layout
from scheduler_service.ganeti.hail.moves import Moved, Unmoved, moved_within
from scheduler_service.ganeti.hail.records import Instance


def target_groups(layout: Layout, instances: Sequence[Instance], named: Sequence[int]) -> list[int]:
    """Return the named groups, or all if none is named, without those that are being left."""
    left = {layout.cluster.nodes[instance.primary].group for instance in instances}
    return [group for group in named or range(len(layout.cluster.groups)) if group not in left]


def change_group(
    layout: Layout, instances: Sequence[Instance], targets: Sequence[int], options: Options
) -> list[Moved | Unmoved | Allocation]:
    """Plan a move for each instance in turn, to the group that would be chosen for a new one.

    An instance that no group would take gets the ``Allocation`` that says why.
    """
    outcomes: list[Moved | Unmoved | Allocation] = []
    for instance in instances:
        allocation = choose_group(layout, instance, targets, options)
        if allocation.selected is None:
            outcomes.append(allocation)
            continue
        group = layout.group == allocation.selected
        rows = np.flatnonzero(group & layout.nodes.online)
        # Ganeti applies the soft checks to the move itself, whatever the flags say.
        layout, outcome = moved_within(layout, instance, group, rows, "all", strict=True)
        outcomes.append(outcome)
    return outcomes
