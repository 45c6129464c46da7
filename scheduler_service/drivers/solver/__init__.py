"""The solver driver: choose the hosts of the whole batch together."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from numpy.random import Generator

from scheduler_service.conf.settings import Settings
from scheduler_service.drivers import filter
from scheduler_service.drivers.base import Placed, Proposal, Search, Stuck, with_alternates
from scheduler_service.drivers.filling import Filling
from scheduler_service.drivers.solver import offers
from scheduler_service.model.decision import SolverStatus
from scheduler_service.rules.problem import Problem

_OPTIMAL = SolverStatus("optimal", 0.0)
_UNRANKED = SolverStatus("feasible", None)


def place(
    problem: Problem, settings: Settings, rng: Generator, proposal: Proposal | None = None
) -> Placed | Stuck | Search:
    settings = dataclasses.replace(settings, host_subset_size=1)
    if proposal and proposal.nodes and (rows := _still_valid(problem, proposal.nodes)):
        return _placed(problem, settings, rng, rows, proposal.solver)
    settled = proposal and (proposal.out_of_time or not proposal.nodes)
    if problem.count > 1 and not settled and offers.may_fit(problem):
        return partial(_search, problem)

    # For one instance the best host is the optimum. Otherwise this is the last resort, and
    # where it gets stuck is what explains a refusal.
    result = filter.place(problem, settings, rng)
    if isinstance(result, Placed):
        return dataclasses.replace(result, solver=_OPTIMAL if problem.count == 1 else _UNRANKED)
    return dataclasses.replace(result, timed_out=bool(proposal and proposal.out_of_time))


def _search(problem: Problem, seconds_left: Callable[[], float]) -> Proposal:
    from scheduler_service.drivers.solver import mip  # PuLP is slow to import.

    try:
        found = mip.solve(problem, offers.prune(problem, seconds_left), seconds_left)
    except TimeoutError:
        return Proposal(out_of_time=True)
    if found is None:
        return Proposal()
    rows, status = found
    nodes = [""] * problem.count
    for demand, taken in zip(problem.demands, rows, strict=True):
        for position, row in zip(demand.positions, taken, strict=True):
            nodes[position] = problem.fleet.keys[row]
    return Proposal(nodes, status if len(rows) == 1 else _UNRANKED, seconds_left() <= 0)


def _still_valid(problem: Problem, nodes: Sequence[str]) -> list[list[int]] | None:
    row_of = problem.fleet.row_of
    if not all(node in row_of for node in nodes):
        return None
    rows = [[row_of[nodes[position]] for position in d.positions] for d in problem.demands]
    return rows if problem.allows(rows) else None


def _placed(
    problem: Problem,
    settings: Settings,
    rng: Generator,
    rows: Sequence[Sequence[int]],
    status: SolverStatus | None,
) -> Placed:
    tally = problem.tally(rows)
    choices = with_alternates(
        problem,
        rows,
        settings,
        lambda demand, last: filter.BestFirst(settings, rng, Filling(demand, tally, last)),
    )
    first = Filling(problem.demands[0], {})
    finalists = filter.BestFirst(settings, rng, first).finalists(rows[0][0])
    return Placed(choices, first.causes, finalists, status)
