"""The whole batch as a mixed-integer program: a count for each demand and host."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import highspy
import numpy as np
import pulp

from scheduler_service.drivers.solver.offers import Offer, check_time
from scheduler_service.model.decision import SolverStatus
from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Floats
from scheduler_service.rules.constraints import Limit, Shape, Together
from scheduler_service.rules.problem import Problem

Counts = dict[int, Any]  # A variable for each row.


def solve(
    problem: Problem, offers: Sequence[Offer], seconds_left: Callable[[], float]
) -> tuple[list[list[int]], SolverStatus] | None:
    """The rows of each demand, or ``None`` if the batch is proved not to fit."""
    model = _Model()
    counts = []
    shapes: dict[Hashable, list[tuple[Shape, Counts]]] = defaultdict(list)
    for demand, offer in zip(problem.demands, offers, strict=True):
        check_time(seconds_left)
        counts.append(model.add_demand(demand.count, offer))
        for shape in demand.shapes:
            shapes[shape.key].append((shape, counts[-1]))
    for users in shapes.values():
        check_time(seconds_left)
        model.add_shape(users)
    status = model.run(seconds_left)
    if status is None:
        return None
    # HiGHS returns near-integers. The caller checks the rounded answer against the rules.
    rows = [
        [row for row, count in variables.items() for _ in range(round(count.varValue))]
        for variables in counts
    ]
    return rows, status


class _Model:
    def __init__(self) -> None:
        self._lp = pulp.LpProblem("batch", pulp.LpMaximize)
        self._worth: list[Any] = []
        self._names = (f"v{number}" for number in itertools.count())

    def _variable(self, most: int, whole: bool = True) -> Any:
        return self._lp.add_variable(
            next(self._names), 0, most, "Integer" if whole else "Continuous"
        )

    def add_demand(self, count: int, offer: Offer) -> Counts:
        counts = {}
        # Best first, so that the first instance of the batch gets the best of the chosen hosts.
        for index in np.argsort([-marginals[0] for marginals in offer.marginals], kind="stable"):
            marginals = offer.marginals[index]
            counts[int(offer.rows[index])] = variable = self._variable(len(marginals))
            self._add_worth(variable, marginals)
        self._lp += pulp.lpSum(counts.values()) == count
        for domains, pair_worth in offer.pairs:
            for domain, variables in _by_domain(domains, counts).items():
                most = min(count, sum(int(variable.upBound) for variable in variables))
                self._add_worth(pulp.lpSum(variables), pair_worth[domain] * np.arange(most))
        return counts

    def _add_worth(self, count: Any, marginals: Floats) -> None:
        """Make ``count`` worth the sum of that many marginals."""
        changes = np.diff(marginals)
        if not changes.any():
            self._worth.append(float(marginals[0]) * count)
        elif (changes <= 0).all():  # The best slots come first, so they fill in order unaided.
            slots = [self._variable(1, whole=False) for _ in marginals]
            self._lp += pulp.lpSum(slots) == count
            self._worth += [w * slot for w, slot in zip(marginals.tolist(), slots, strict=True)]
        else:
            sizes = [self._variable(1) for _ in marginals]
            self._lp += pulp.lpSum(sizes) <= 1
            self._lp += pulp.lpSum(n * size for n, size in enumerate(sizes, 1)) == count
            totals = np.cumsum(marginals).tolist()
            self._worth += [w * size for w, size in zip(totals, sizes, strict=True)]

    def add_shape(self, users: Sequence[tuple[Any, Counts]]) -> None:
        shape = users[0][0]
        if isinstance(shape, Limit):
            self._add_limit(users)
        elif isinstance(shape, Together):
            self._add_together(shape, [counts for _, counts in users])
        else:
            raise TypeError(f"no formulation for {type(shape).__name__}")

    def _add_limit(self, users: Sequence[tuple[Limit, Counts]]) -> None:
        terms: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        for limit, counts in users:
            for domain, variables in _by_domain(limit.domains, counts).items():
                terms[domain] += [(limit.cost(domain), variable) for variable in variables]
        for domain, costs in terms.items():
            room = max(min(int(limit.room[domain]) for limit, _ in users), 0)
            if sum(cost * variable.upBound for cost, variable in costs) > room:
                self._lp += pulp.lpSum(cost * variable for cost, variable in costs) <= room

    def _add_together(self, shape: Together, users: Sequence[Counts]) -> None:
        chosen: dict[int, Any] = defaultdict(lambda: self._variable(1))
        for counts in users:
            for row, count in counts.items():
                choices = [chosen[d] for d in shape.domains.of(row) if shape.choices[d]]
                self._lp += count <= count.upBound * pulp.lpSum(choices)
        self._lp += pulp.lpSum(chosen.values()) == 1

    def run(self, seconds_left: Callable[[], float]) -> SolverStatus | None:
        self._lp += pulp.lpSum(self._worth)
        check_time(seconds_left)
        self._lp.solve(
            pulp.HiGHS(
                msg=False,
                timeLimit=seconds_left(),
                gapRel=0,
                gapAbs=1e-9,
                mip_heuristic_run_feasibility_jump=False,
            )
        )
        # PuLP 3 calls any answer optimal, even at the time limit. HiGHS itself knows better.
        highs = self._lp.solverModel
        status, info = highs.getModelStatus(), highs.getInfo()
        if status == highspy.HighsModelStatus.kOptimal:
            return SolverStatus("optimal", 0.0)
        if status == highspy.HighsModelStatus.kInfeasible:
            return None
        if status != highspy.HighsModelStatus.kTimeLimit:
            raise RuntimeError(f"HiGHS failed: {highs.modelStatusToString(status)}")
        if info.primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            raise TimeoutError
        return SolverStatus("feasible", info.mip_gap if np.isfinite(info.mip_gap) else None)


def _by_domain(domains: Domains, counts: Counts) -> dict[int, list[Any]]:
    grouped = defaultdict(list)
    for row, variable in counts.items():
        for domain in domains.of(row):
            grouped[domain].append(variable)
    return grouped
