"""Finishes a partial answer, one instance at a time, as the filter driver would."""

import dataclasses
from collections.abc import Sequence

from numpy.random import Generator

from scheduler_service.drivers.base import fill
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.filter import BestFirst
from scheduler_service.drivers.solver.answer import BatchRows
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.settings import Settings
from scheduler_service.rules.problem import Demand, Problem, Tally


def completed(
    demands: Sequence[Demand], tally: Tally, settings: Settings, rng: Generator, deadline: Deadline
) -> BatchRows | None:
    """Find hosts for these demands on top of the loads in ``tally``, or return ``None``."""
    rows = []
    for demand in demands:
        feasible = FeasibleHosts(demand, tally)
        for _ in fill(feasible, BestFirst(settings, rng, feasible)):
            deadline.check()
        if len(feasible.rows) < demand.count:
            return None
        rows.append(feasible.rows)
        tally = demand.charged(tally, feasible.rows)
    return rows


def repaired(
    problem: Problem, settings: Settings, rng: Generator, rows: BatchRows
) -> BatchRows | None:
    """Keep as much of an answer as fits, and place the rest afresh. Return ``None`` on failure.

    An answer needs this if other calls have taken its room, or if it was found for a relaxed
    problem and breaks one of the real rules.
    """
    tally: Tally = {}
    kept, displaced = [], {}
    for number, (demand, wanted) in enumerate(zip(problem.demands, rows, strict=True)):
        feasible = FeasibleHosts(demand, tally)
        for row in wanted:
            if feasible.open[row]:
                feasible.take(row)
        kept.append(feasible.rows)
        tally = demand.charged(tally, feasible.rows)
        if rest := demand.positions[len(feasible.rows) :]:
            displaced[number] = dataclasses.replace(demand, positions=rest)
    found = completed(list(displaced.values()), tally, settings, rng, Deadline())
    for number, more in zip(displaced, found or (), strict=False):
        kept[number] += more
    return kept if problem.allows(kept) else None
