"""The solver driver: choose the hosts of the whole batch together."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from numpy.random import Generator

from scheduler_service.conf.settings import Settings
from scheduler_service.drivers import filter
from scheduler_service.drivers.base import Placed, Proposal, Search, Stuck, with_alternates
from scheduler_service.drivers.filling import Filling
from scheduler_service.drivers.solver import bounds, identical, mixed, objective
from scheduler_service.drivers.solver.answer import OPTIMAL, Answer
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.decision import SolverStatus
from scheduler_service.rules.problem import Problem

_EXHAUSTED = "The solver has proved that no choice of hosts fits the whole batch."


def place(
    problem: Problem, settings: Settings, rng: Generator, proposal: Proposal | None = None
) -> Placed | Stuck | Search:
    settings = dataclasses.replace(settings, host_subset_size=1)
    in_turn = partial(_in_turn, problem, settings, rng)
    if proposal:
        if rows := _still_valid(problem, proposal.nodes):
            return _placed(problem, settings, rng, rows, proposal.solver)
        if proposal.out_of_time:
            return in_turn(timed_out=True)
        if not proposal.nodes:
            return in_turn(proof=_EXHAUSTED)
    if problem.count == 1 and not problem.fewest_hosts:
        return in_turn()
    if proof := bounds.disproof(problem):
        return in_turn(proof=proof if problem.count > 1 else None)

    if len(problem.demands) > 1 or problem.fewest_hosts:
        if not problem.fewest_hosts and isinstance(first_try := in_turn(), Placed):
            return first_try  # A mixed batch is promised to fit, not to score best.
        return partial(_search, problem, partial(mixed.solve, problem, settings, rng.spawn(1)[0]))
    batch = identical.Batch(problem)
    if not batch.is_quick:
        return partial(_search, problem, batch.solve)
    answer = batch.solve(Deadline())
    if answer and problem.allows(answer.rows):
        return _placed(problem, settings, rng, answer.rows, answer.status)
    return in_turn(proof=_EXHAUSTED)


def _in_turn(
    problem: Problem,
    settings: Settings,
    rng: Generator,
    proof: str | None = None,
    timed_out: bool = False,
) -> Placed | Stuck:
    """The filter driver: exact for one instance, and the last resort for more.

    Where it gets stuck is also what explains a refusal, host by host.
    """
    result = filter.place(problem, settings, rng)
    if isinstance(result, Stuck):
        return dataclasses.replace(result, proof=proof, timed_out=timed_out)
    rows = [[result.choices[position][0] for position in d.positions] for d in problem.demands]
    if problem.fewest_hosts:
        return dataclasses.replace(result, solver=mixed.status_of(problem, rows))
    status = OPTIMAL if problem.count == 1 else objective.status_of(problem, rows)
    return dataclasses.replace(result, solver=status)


def _search(
    problem: Problem, solve: Callable[[Deadline], Answer | None], seconds_left: Callable[[], float]
) -> Proposal:
    deadline = Deadline(seconds_left)
    try:
        answer = solve(deadline)
    except TimeoutError:
        return Proposal(out_of_time=True)
    if answer is None:
        return Proposal()
    nodes = [""] * problem.count
    for demand, taken in zip(problem.demands, answer.rows, strict=True):
        for position, row in zip(demand.positions, taken, strict=True):
            nodes[position] = problem.fleet.keys[row]
    return Proposal(nodes, answer.status, deadline.passed)


def _still_valid(problem: Problem, nodes: Sequence[str]) -> list[list[int]] | None:
    row_of = problem.fleet.row_of
    if not (nodes and all(node in row_of for node in nodes)):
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
    ranked = partial(filter.BestFirst, settings, rng)
    choices = with_alternates(problem, rows, problem.tally(rows), settings, ranked)
    first = Filling(problem.demands[0], {})
    return Placed(choices, first.causes, ranked(first).finalists(rows[0][0]), status)
