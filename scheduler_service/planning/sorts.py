"""Describes some hosts and their instances for the solver, from the answers of the rules."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np

from scheduler_service.model import hints
from scheduler_service.model.claim import Instance
from scheduler_service.model.group import Policy
from scheduler_service.model.values import Bools, Ints
from scheduler_service.planning import nearness
from scheduler_service.planning.mover import Mover
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.rules.problem import Demand
from scheduler_service.rules.shapes.solving import Dimension

# Beyond these sizes, the solver seldom beats a greedy answer in the time that it has.
MOST_ROWS = 400
_MOST_COUNTS = 12_000
_MOST_POSED = 1000

_ABOUT_NEIGHBOURS = frozenset({*get_args(Policy), *hints.SCOPES})
_NOT_FREED = ("io_ops", "providers")  # An instance that leaves does not simply give these back.


class Sort(NamedTuple):
    """Instances that the solver need not tell apart."""

    allowed: Bools  # The hosts that would take one now, if they had room.
    conceivable: Bools  # The hosts that might take one, wherever other instances went.
    takes: Mapping[Hashable, int]
    frees: Mapping[Hashable, int]
    members: dict[int, list[str]]  # The keys of those on each row.


class Scope(NamedTuple):
    """The part of the fleet that the solver may change."""

    rows: Sequence[int]
    sorts: Sequence[Sort]
    rooms: dict[Hashable, Ints]  # What each host has left of each dimension.
    is_whole: bool  # Whether it leaves out no move that a plan could make.


def dimensions(demand: Demand) -> list[Dimension]:
    """Return the amounts that an instance takes on its host for as long as it is there."""
    return [
        d for shape in demand.shapes if shape.cause not in _NOT_FREED for d in shape.dimensions()
    ]


def conceivable(demand: Demand) -> Bools:
    """Flag the hosts that are not ruled out for good, whichever instances move."""
    masks = (c for c in demand.constraints if not c.shapes and c.cause not in _ABOUT_NEIGHBOURS)
    return np.logical_and.reduce([np.ones(len(demand.room), bool), *(c.eligible() for c in masks)])


def scope_of(builder: PlanBuilder, rows: Sequence[int]) -> Scope:
    """Describe these rows, with as many of their instances as suits the solver.

    A mirrored instance is left where it is.
    """
    sandbox, mover = builder.sandbox, Mover(builder)
    fleet = sandbox.state.fleet
    alike: dict[Hashable, list[Instance]] = defaultdict(list)
    for row in rows:
        for each in sandbox.state.instances_on(fleet.keys[row]):
            if builder.is_free(each) and not each.claims[0].secondary:
                alike[mover.likeness(each)].append(each)
    rooms: dict[Hashable, Ints] = {}
    sorts: dict[Hashable, Sort] = {}
    for members in sorted(alike.values(), key=len, reverse=True)[:_MOST_POSED]:
        demand = mover.demand(members[0])
        sort = _sort_of(builder, members[0], demand)
        rooms |= {each.key: each.room for each in dimensions(demand)}
        identity = (sort.allowed.tobytes(), sort.conceivable.tobytes(), *sort.takes.items())
        sort = sorts.setdefault((*identity, *sort.frees.items()), sort)
        for each in members:
            sort.members.setdefault(fleet.row_of[each.claims[0].node], []).append(each.key)
    sizes = np.cumsum([sort.conceivable[rows].sum() + len(sort.members) for sort in sorts.values()])
    kept = list(sorts.values())[: np.count_nonzero(sizes <= _MOST_COUNTS)]
    is_whole = len(rows) == len(fleet) and len(kept) == len(sorts) and len(alike) <= _MOST_POSED
    is_modelled = not (fleet.standby.by_primary or sandbox.sees_residents)
    return Scope(rows, kept, rooms, is_whole and is_modelled)


def _sort_of(builder: PlanBuilder, instance: Instance, demand: Demand) -> Sort:
    takes = {each.key: each.amount for each in dimensions(demand)}
    others = (c.eligible() for c in demand.constraints if c.key not in takes)
    possible = conceivable(demand)
    allowed = np.logical_and.reduce([possible, *others]) & nearness.harmless(builder, instance.key)
    return Sort(allowed, possible, takes, {**takes, **dict(instance.claims[0].resources)}, {})
