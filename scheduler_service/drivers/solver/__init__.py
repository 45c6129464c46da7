"""The solver driver: choose the hosts of the whole batch together."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

from numpy.random import Generator

from scheduler_service.drivers import filter
from scheduler_service.drivers.base import Placed, Proposal, Search, Stuck, with_alternates
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.solver import bounds, identical, mixed, objective, repair
from scheduler_service.drivers.solver.answer import OPTIMAL, Answer, BatchRows
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.decision import SolverStatus
from scheduler_service.model.reason import Reason
from scheduler_service.model.settings import Settings
from scheduler_service.rules.problem import Problem

_SEARCHING_SHARE = 0.95  # The rest of the time limit is for claiming and replying.
_EXHAUSTED = Reason("exhausted")


def place(
    problem: Problem, settings: Settings, rng: Generator, proposal: Proposal | None = None
) -> Placed | Stuck | Search:
    """Solve the relaxed problem, which has only shapes that the solver can model exactly.

    If the answer breaks one of the real rules, repair it. If that fails, place the instances one at
    a time. A proof that the relaxed problem has no answer holds for the real one too.
    """
    settings = dataclasses.replace(settings, host_subset_size=1)
    in_turn = partial(_in_turn, problem, settings, rng)
    if problem.count == 1 and not problem.fewest_hosts:
        return in_turn()
    relaxed = problem.relaxed()
    if proposal and proposal.nodes:
        rows = _rows(problem, proposal.nodes)
        if problem.allows(rows):
            return _placed(problem, settings, rng, rows, proposal.solver)
        # If the fleet changed during the search and there is time, it is better to search again.
        if proposal.out_of_time or (relaxed is not problem and relaxed.allows(rows)):
            return _repaired(problem, settings, rng, rows) or in_turn(
                timed_out=proposal.out_of_time and not relaxed.allows(rows)
            )
    elif proposal:
        return in_turn(timed_out=True) if proposal.out_of_time else in_turn(proof=_EXHAUSTED)
    if proof := bounds.disproof(relaxed):
        return in_turn(proof=proof if problem.count > 1 else None)

    if problem.fewest_hosts or len(problem.demands) > 1:
        if not problem.fewest_hosts and isinstance(first_try := in_turn(), Placed):
            return first_try  # A mixed batch is promised to fit, not to score best.
        [rng] = rng.spawn(1)  # The search runs beside other calls.
        return partial(
            _search, relaxed, settings, rng, partial(mixed.solve, relaxed, settings, rng)
        )
    batch = identical.IdenticalBatch(relaxed)
    if not batch.is_quick:
        return partial(_search, relaxed, settings, rng.spawn(1)[0], batch.solve)
    answer = batch.solve(Deadline())
    if answer is None:
        return in_turn(proof=_EXHAUSTED)
    if problem.allows(answer.rows):
        return _placed(problem, settings, rng, answer.rows, answer.status)
    if not relaxed.allows(answer.rows):
        raise RuntimeError("the solver's answer breaks a rule")
    return _repaired(problem, settings, rng, answer.rows) or in_turn()


def _repaired(
    problem: Problem, settings: Settings, rng: Generator, rows: BatchRows
) -> Placed | None:
    repaired = repair.repaired(problem, settings, rng, rows)
    if repaired is None:
        return None
    return _placed(problem, settings, rng, repaired, _status_of(problem, repaired))


def _in_turn(
    problem: Problem,
    settings: Settings,
    rng: Generator,
    proof: Reason | None = None,
    timed_out: bool = False,
) -> Placed | Stuck:
    """Use the filter driver, which is exact for one instance and the last resort for more.

    If it gets stuck, the point where it did so explains the refusal host by host.
    """
    result = filter.place(problem, settings, rng)
    if isinstance(result, Stuck):
        return dataclasses.replace(result, proof=proof, timed_out=timed_out)
    return dataclasses.replace(result, solver=_status_of(problem, result.rows(problem)))


def _status_of(problem: Problem, rows: BatchRows) -> SolverStatus:
    """Return the status of an answer that no search produced."""
    if problem.fewest_hosts:
        return mixed.status_of(problem, rows)
    return OPTIMAL if problem.count == 1 else objective.status_of(problem, rows)


def _search(
    problem: Problem,
    settings: Settings,
    rng: Generator,
    solve: Callable[[Deadline, BatchRows | None], Answer | None],
    seconds_left: Callable[[], float],
) -> Proposal:
    """Run ``solve`` within the time limit.

    The filter driver goes first, so that there is an answer to beat and to fall back on.
    """
    at_first = seconds_left()
    plain = filter.place(problem, settings, rng)
    rival = plain.rows(problem) if isinstance(plain, Placed) else None
    # Ranking alternates, repairing an answer or explaining a refusal can take as long again.
    kept_back = at_first - seconds_left()
    deadline = Deadline(lambda: seconds_left() - kept_back).share(_SEARCHING_SHARE)
    try:
        deadline.check()
        answer = solve(deadline, rival)
    except TimeoutError:
        if rival is None:
            return Proposal(out_of_time=True)
        answer = Answer(rival, _status_of(problem, rival))
    if answer is None:
        return Proposal()
    nodes = [""] * problem.count
    for demand, taken in zip(problem.demands, answer.rows, strict=True):
        for position, row in zip(demand.positions, taken, strict=True):
            nodes[position] = problem.fleet.keys[row]
    # A second search would need twice ``kept_back`` for its own first try and its reply.
    return Proposal(nodes, answer.status, deadline.seconds_left() < 2 * kept_back)


def _rows(problem: Problem, nodes: Sequence[str]) -> BatchRows:
    """Return, for each demand, the rows of those of its nodes that are still in the fleet."""
    row_of = problem.fleet.row_of
    return [[row_of[nodes[p]] for p in d.positions if nodes[p] in row_of] for d in problem.demands]


def _placed(
    problem: Problem,
    settings: Settings,
    rng: Generator,
    rows: BatchRows,
    status: SolverStatus | None,
) -> Placed:
    ranked = partial(filter.BestFirst, settings, rng)
    choices = with_alternates(problem, rows, problem.tally(rows), settings, ranked)
    first = FeasibleHosts(problem.demands[0], {})
    return Placed(choices, first.causes, ranked(first).finalists(rows[0][0]), status)
