"""The general case, as a mixed-integer program: a count for each demand and host."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import highspy
import numpy as np
import pulp

from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Floats, Ints
from scheduler_service.rules.constraints import Apart, AtMost, Limit, Shape, Skew, Together
from scheduler_service.rules.problem import Problem

Counts = dict[int, Any]  # A variable for each row.
Users = Sequence[tuple[Any, Counts]]  # The shapes that share a key, with their demands' variables.


class Solution(NamedTuple):
    rows: list[list[int]]
    is_optimal: bool
    bound: float  # On the objective.


class _HiGHS(pulp.HiGHS):  # type: ignore[misc]
    """PuLP starts the clock before it has handed the model over. This starts it after."""

    def __init__(self, deadline: Deadline) -> None:
        # Feasibility jump costs a small model more than all the rest of its solve.
        super().__init__(msg=False, gapRel=0, gapAbs=1e-9, mip_heuristic_run_feasibility_jump=False)
        self._deadline = deadline
        self._left_before_loading = deadline.seconds_left()

    def callSolver(self, lp: Any) -> None:
        left = self._deadline.seconds_left()
        left -= (self._left_before_loading - left) / 2  # For reading the answer back.
        if left <= 0:
            raise TimeoutError
        lp.solverModel.setOptionValue("time_limit", float(left))
        super().callSolver(lp)


class Model:
    """``offers`` has, for each demand, the rows to consider and the most to put on each."""

    def __init__(
        self, problem: Problem, offers: Sequence[tuple[Ints, Ints]], deadline: Deadline
    ) -> None:
        self._problem = problem
        self._deadline = deadline
        self._left_before_building = deadline.seconds_left()
        self._lp = pulp.LpProblem("batch", pulp.LpMaximize)
        self._names = (f"v{number}" for number in itertools.count())
        self._worth: list[Any] = []
        self._opened: Counts = {}
        self._counts = [
            {
                row: self._variable(most)
                for row, most in zip(rows.tolist(), room.tolist(), strict=True)
            }
            for rows, room in offers
        ]

    def _variable(self, most: int, whole: bool = True) -> Any:
        self._deadline.check()
        return self._lp.add_variable(
            next(self._names), 0, most, "Integer" if whole else "Continuous"
        )

    def _require(self, constraint: Any) -> None:
        self._deadline.check()
        self._lp += constraint

    def maximise(
        self, marginals: Sequence[Floats], pairs: Sequence[tuple[Domains, Floats]]
    ) -> None:
        """The weights objective, of a lone demand."""
        [counts] = self._counts
        for count, each in zip(counts.values(), marginals, strict=True):
            self._add_worth(count, each)
        for domains, pair in pairs:
            for domain, variables in _by_domain(domains, [counts]).items():
                most = min(self._problem.count, _most(variables))
                self._add_worth(pulp.lpSum(variables), pair[domain] * np.arange(most))

    def _add_worth(self, count: Any, marginals: Floats) -> None:
        """Make ``count`` worth the sum of that many marginals."""
        changes = np.diff(marginals)
        if not changes.any():
            self._worth.append(float(marginals[0]) * count)
        elif (changes <= 0).all():  # The best slots come first, so they fill in order unaided.
            slots = [self._variable(1, whole=False) for _ in marginals]
            self._require(pulp.lpSum(slots) == count)
            self._worth += [w * slot for w, slot in zip(marginals.tolist(), slots, strict=True)]
        else:
            sizes = [self._variable(1) for _ in marginals]
            self._require(pulp.lpSum(sizes) <= 1)
            self._require(pulp.lpSum(n * size for n, size in enumerate(sizes, 1)) == count)
            totals = np.cumsum(marginals).tolist()
            self._worth += [w * size for w, size in zip(totals, sizes, strict=True)]

    def open_fewest(self, fewer_than: float) -> None:
        """The objective is minus the number of empty hosts used."""
        for row, variables in _by_domain(self._problem.fleet.nodes, self._counts).items():
            if self._problem.costly[row]:
                self._opened[row] = self._switch(variables)
        self._worth = [-1 * switch for switch in self._opened.values()]
        if self._opened and math.isfinite(fewer_than):
            self._require(pulp.lpSum(self._opened.values()) <= fewer_than - 1)

    def _switch(self, variables: Sequence[Any]) -> Any:
        """A binary that is 1 if any of these counts is more than 0."""
        switch = self._variable(1)
        for count in variables:
            self._require(count <= count.upBound * switch)
        return switch

    def _add_limit(self, users: Users) -> None:
        terms: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        for limit, counts in users:
            for domain, variables in _by_domain(limit.domains, [counts]).items():
                terms[domain] += [(limit.cost(domain), variable) for variable in variables]
        for domain, costs in terms.items():
            room = max(int(limit.room[domain]), 0)
            if sum(cost * variable.upBound for cost, variable in costs) > room:
                opened = self._opened.get(domain, 1) if limit.is_local else 1
                self._require(
                    pulp.lpSum(cost * variable for cost, variable in costs) <= room * opened
                )

    def _add_together(self, users: Users) -> None:
        chosen: Counts = defaultdict(lambda: self._variable(1))
        for shape, counts in users:
            for row, count in counts.items():
                choices = [chosen[d] for d in shape.domains.of(row) if shape.choices[d]]
                self._require(count <= count.upBound * pulp.lpSum(choices))
        self._require(pulp.lpSum(chosen.values()) <= 1)

    def _add_at_most(self, users: Users) -> None:
        shape = users[0][0]
        grouped = _by_domain(shape.domains, [counts for _, counts in users])
        new = [self._switch(variables) for d, variables in grouped.items() if not shape.in_use[d]]
        if new:
            self._require(pulp.lpSum(new) <= shape.spare)

    def _add_skew(self, users: Users) -> None:
        shape = users[0][0]
        grouped = _by_domain(shape.domains, [counts for _, counts in users])
        least = int(shape.members[shape.counted].min())
        rise = self._variable(self._problem.count)  # Of the emptiest domain's count.
        for domain in np.flatnonzero(shape.counted).tolist():
            added = pulp.lpSum(grouped.get(domain, []))
            self._require(added + int(shape.members[domain]) - least >= rise)
        for domain, variables in grouped.items():
            excess = int(shape.members[domain]) - least - shape.max_skew
            # A domain that is too far ahead already is let be, as long as it gets nothing.
            allowance = excess * self._switch(variables) if excess > 0 else excess
            self._require(pulp.lpSum(variables) + allowance <= rise)

    def _add_apart(self, users: Users) -> None:
        by_label: dict[int, list[Counts]] = defaultdict(list)
        for shape, counts in users:
            by_label[shape.label].append(counts)
        present: dict[int, list[list[Any]]] = defaultdict(list)
        for labelled in by_label.values():
            for domain, variables in _by_domain(shape.domains, labelled).items():
                present[domain].append(variables)
        for rivals in present.values():
            if len(rivals) > 1:
                self._require(pulp.lpSum(map(self._switch, rivals)) <= 1)

    def _add_rules(self) -> None:
        sharing: dict[Hashable, list[tuple[Shape, Counts]]] = defaultdict(list)
        for demand, counts in zip(self._problem.demands, self._counts, strict=True):
            self._require(pulp.lpSum(counts.values()) == demand.count)
            for shape in demand.shapes:
                sharing[shape.key].append((shape, counts))
        formulations = {
            Limit: self._add_limit,
            Together: self._add_together,
            AtMost: self._add_at_most,
            Skew: self._add_skew,
            Apart: self._add_apart,
        }
        for users in sharing.values():
            [add] = [add for kind, add in formulations.items() if isinstance(users[0][0], kind)]
            add(users)

    def solve(self) -> Solution | None:
        """``None`` if the model is proved to have no solution."""
        self._add_rules()
        self._lp += pulp.lpSum(self._worth)
        # Handing the model over cannot be interrupted, and takes about as long as building it.
        if 2 * self._deadline.seconds_left() < self._left_before_building:
            raise TimeoutError
        self._lp.solve(_HiGHS(self._deadline))

        # PuLP 3 calls any answer optimal, even at the time limit. HiGHS itself knows better.
        highs = self._lp.solverModel
        status, info = highs.getModelStatus(), highs.getInfo()
        if status == highspy.HighsModelStatus.kInfeasible:
            return None
        is_optimal = status == highspy.HighsModelStatus.kOptimal
        if not is_optimal and status != highspy.HighsModelStatus.kTimeLimit:
            raise RuntimeError(f"HiGHS failed: {highs.modelStatusToString(status)}")
        if info.primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            raise TimeoutError
        # HiGHS returns near-integers. The rounded answer is checked by the rules before any claim.
        rows = [
            [row for row, count in counts.items() for _ in range(round(count.varValue))]
            for counts in self._counts
        ]
        minimises = highs.getObjectiveSense()[1] == highspy.ObjSense.kMinimize
        return Solution(rows, is_optimal, info.mip_dual_bound * (-1 if minimises else 1))


def _most(variables: Sequence[Any]) -> int:
    return sum(int(variable.upBound) for variable in variables)


def _by_domain(domains: Domains, demands: Sequence[Counts]) -> dict[int, list[Any]]:
    grouped = defaultdict(list)
    for counts in demands:
        for row, variable in counts.items():
            for domain in domains.of(row):
                grouped[domain].append(variable)
    return dict(grouped)
