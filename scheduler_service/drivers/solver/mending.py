"""Finishes a partial answer, one instance at a time, as the filter driver would."""

import dataclasses
from collections.abc import Sequence

from numpy.random import Generator

from scheduler_service.drivers.base import fill
from scheduler_service.drivers.filling import Filling
from scheduler_service.drivers.filter import BestFirst
from scheduler_service.drivers.solver.answer import Rows
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.settings import Settings
from scheduler_service.rules.problem import Demand, Problem, Tally


def completed(
    demands: Sequence[Demand], tally: Tally, settings: Settings, rng: Generator, deadline: Deadline
) -> Rows | None:
    """Hosts for these demands, on top of what ``tally`` has placed."""
    rows = []
    for demand in demands:
        filling = Filling(demand, tally)
        for _ in fill(filling, BestFirst(settings, rng, filling)):
            deadline.check()
        if len(filling.rows) < demand.count:
            return None
        rows.append(filling.rows)
        tally = demand.charged(tally, filling.rows)
    return rows


def mended(problem: Problem, settings: Settings, rng: Generator, rows: Rows) -> Rows | None:
    """An answer that rivals have spoilt: keep what still fits, and place the rest afresh."""
    tally: Tally = {}
    kept, displaced = [], {}
    for number, (demand, wanted) in enumerate(zip(problem.demands, rows, strict=True)):
        filling = Filling(demand, tally)
        for row in wanted:
            if filling.open[row]:
                filling.take(row)
        kept.append(filling.rows)
        tally = demand.charged(tally, filling.rows)
        if rest := demand.positions[len(filling.rows) :]:
            displaced[number] = dataclasses.replace(demand, positions=rest)
    found = completed(list(displaced.values()), tally, settings, rng, Deadline())
    for number, more in zip(displaced, found or (), strict=False):
        kept[number] += more
    return kept if problem.allows(kept) else None
