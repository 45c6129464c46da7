"""The general case, as a mixed-integer program with a count for each demand and host."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pulp

from scheduler_service.drivers.solver.highs import TimedProgram
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Floats, Ints
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes import (
    ModelledShape,
)
from scheduler_service.rules.shapes.solving import Counts, by_domain


class Solution(NamedTuple):
    rows: list[list[int]]
    is_optimal: bool
    bound: float  # No solution has a higher objective than this.


class Model(TimedProgram):
    """The ``Program`` of a relaxed problem, to which each shape adds its own constraints.

    ``offers`` has, for each demand, the rows to consider and the most to put on each.
    """

    def __init__(
        self, problem: Problem, offers: Sequence[tuple[Ints, Ints]], deadline: Deadline
    ) -> None:
        super().__init__(deadline)
        self._problem = problem
        self.batch_size = problem.count
        self._worth: list[Any] = []
        self._opened: Counts = {}
        self._counts = [
            {
                row: self.variable(most)
                for row, most in zip(rows.tolist(), room.tolist(), strict=True)
            }
            for rows, room in offers
        ]

    def opened(self, row: int) -> Any:
        return self._opened.get(row, 1)

    def maximise(
        self, marginals: Sequence[Floats], pairs: Sequence[tuple[Domains, Floats]]
    ) -> None:
        """Set the weights objective. The problem must have only one demand."""
        [counts] = self._counts
        for count, each in zip(counts.values(), marginals, strict=True):
            self._add_worth(count, each)
        for domains, pair in pairs:
            for domain, variables in by_domain(domains, [counts]).items():
                most = min(self._problem.count, sum(map(self.most, variables)))
                self._add_worth(pulp.lpSum(variables), pair[domain] * np.arange(most))

    def _add_worth(self, count: Any, marginals: Floats) -> None:
        """Make ``count`` worth the sum of the first ``count`` of the ``marginals``."""
        changes = np.diff(marginals)
        if not changes.any():
            self._worth.append(float(marginals[0]) * count)
        elif (changes <= 0).all():  # The best slots come first, so they fill in order unaided.
            slots = [self.variable(1, whole=False) for _ in marginals]
            self.require(pulp.lpSum(slots) == count)
            self._worth += [w * slot for w, slot in zip(marginals.tolist(), slots, strict=True)]
        else:
            sizes = [self.variable(1) for _ in marginals]
            self.require(pulp.lpSum(sizes) <= 1)
            self.require(pulp.lpSum(n * size for n, size in enumerate(sizes, 1)) == count)
            totals = np.cumsum(marginals).tolist()
            self._worth += [w * size for w, size in zip(totals, sizes, strict=True)]

    def open_fewest(self, fewer_than: float) -> None:
        """Set the objective to use the fewest empty hosts, and fewer than ``fewer_than``."""
        for row, variables in by_domain(self._problem.fleet.nodes, self._counts).items():
            if self._problem.costly[row]:
                self._opened[row] = self.switch(variables)
        self._worth = [-1 * switch for switch in self._opened.values()]
        if self._opened and math.isfinite(fewer_than):
            self.require(pulp.lpSum(self._opened.values()) <= fewer_than - 1)

    def switch(self, variables: Sequence[Any]) -> Any:
        switch = self.variable(1)
        for count in variables:
            self.require(count <= count.upBound * switch)
        return switch

    def _add_rules(self) -> None:
        sharing: dict[Hashable, list[tuple[ModelledShape, Counts]]] = defaultdict(list)
        for demand, counts in zip(self._problem.demands, self._counts, strict=True):
            self.require(pulp.lpSum(counts.values()) == demand.count)
            for shape in demand.models:
                sharing[shape.key].append((shape, counts))
        for uses in sharing.values():
            uses[0][0].formulate(self, uses)

    def solve(self) -> Solution | None:
        """Return the best solution found, or ``None`` if it is proved that there is none."""
        self._add_rules()
        if (outcome := self.optimise(pulp.lpSum(self._worth))) is None:
            return None
        # HiGHS returns near-integers. The rounded answer is checked by the rules before any claim.
        rows = [
            [row for row, count in counts.items() for _ in range(round(count.varValue))]
            for counts in self._counts
        ]
        return Solution(rows, *outcome)
