"""Batches of unlike instances, and any batch that is to open the fewest hosts.

Local search finds good packings quickly, and a bound often proves one best. The MIP is exact where
it is small, and is the only way to meet the rules that span hosts if the filter driver cannot.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from numpy.random import Generator

from scheduler_service.drivers.solver import objective, pool, repair
from scheduler_service.drivers.solver.answer import OPTIMAL, Answer, BatchRows, feasible
from scheduler_service.drivers.solver.packer import Packer
from scheduler_service.drivers.solver.pool import Pool
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.decision import SolverStatus
from scheduler_service.model.reason import Reason
from scheduler_service.model.settings import Settings
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes import Mask

_SMALL_MODEL = 1500  # A MIP with more variables rarely beats local search in the time allowed.
_MOST_VARIABLES = 200_000


def solve(
    problem: Problem,
    settings: Settings,
    rng: Generator,
    deadline: Deadline,
    rival: BatchRows | None,
) -> Answer | None:
    """Return the best answer found in time, or ``None`` if it is proved that none exists.

    ``rival`` is an answer to beat. The *cost* of an answer is the number of empty hosts that it
    uses, under the objective ``fewest_hosts``, and is otherwise 0.
    """
    whole = pool.of(problem, deadline)
    search = _Search(problem, settings, rng)
    if rival:
        search.consider(rival)
    pieces = sorted(
        ((piece.least_cost(), piece) for piece in _pieces(problem, whole)),
        key=lambda entry: (entry[0], -entry[1].room.sum()),
    )
    bounds = [bound for bound, _ in pieces]
    for number, (bound, piece) in enumerate(pieces):
        if bound < search.cost and not deadline.passed:
            others_wait = any(later < search.cost for later in bounds[number + 1 : number + 2])
            bounds[number] = search.explore(
                piece, bound, deadline.share(0.5) if others_wait else deadline
            )
    least = min(bounds, default=math.inf)
    if search.rows is None:
        if least == math.inf:
            return None
        raise TimeoutError
    if not problem.fewest_hosts:
        return Answer(search.rows, objective.status_of(problem, search.rows))
    return Answer(search.rows, _status(search.cost, least))


def status_of(problem: Problem, rows: BatchRows) -> SolverStatus:
    """Return the status of an answer that no search produced."""
    return _status(_cost(problem, rows), 0)


def _cost(problem: Problem, rows: BatchRows) -> int:
    return int(np.count_nonzero(problem.costly[np.unique(np.concatenate(rows))]))


def _status(cost: float, least: float) -> SolverStatus:
    return OPTIMAL if cost <= least else feasible(cost, least)


def _pieces(problem: Problem, whole: Pool) -> Iterator[Pool]:
    """Divide the pool by domain if the whole batch must lie in one. Small pools solve faster."""
    keys = [{shape.key for shape in demand.shapes} for demand in problem.demands]
    for shape in problem.demands[0].models:
        split = shape.split(problem.demands[0].count)
        if split and split.one_of is not None and all(shape.key in each for each in keys):
            spanning = [
                [s for s in d.shapes if not s.is_local and s.key != shape.key]
                for d in problem.demands
            ]
            whole = dataclasses.replace(whole, bound_by_domains=np.array(list(map(bool, spanning))))
            table = shape.domains.table(whole.rows)
            for domain in np.intersect1d(table, np.flatnonzero(split.one_of)):
                yield whole.only((table == domain).any(axis=0))
            return
    yield whole


class _Search:
    """Holds the best answer so far. Every answer is checked by the rules before it is kept."""

    def __init__(self, problem: Problem, settings: Settings, rng: Generator) -> None:
        self._problem, self._settings, self._rng = problem, settings, rng
        self.rows: BatchRows | None = None
        self.cost = math.inf

    def consider(self, rows: BatchRows) -> None:
        cost = _cost(self._problem, rows)
        if cost < self.cost and self._problem.allows(rows):
            self.rows, self.cost = rows, cost

    def explore(self, piece: Pool, bound: float, deadline: Deadline) -> float:
        """Search a pool. Return a bound on the cost of any better answer that it may yet hold."""
        with suppress(TimeoutError):
            packer = self._packer(piece, deadline)
            self._pack(
                packer, piece, bound, deadline.share(0.25), steps=100 + 20 * self._problem.count
            )
            if self.cost <= bound:
                return bound
            with suppress(TimeoutError):
                bound = max(bound, self._by_mip(piece, packer is not None, deadline))
            if self.cost > bound:
                self._pack(packer, piece, bound, deadline)
        return bound

    def _packer(self, piece: Pool, deadline: Deadline) -> Packer | None:
        """Return a packer for this pool, or ``None`` if no starting point is found.

        A packer knows only local rules, so the filter driver first places the instances that are
        under rules that span hosts.
        """
        in_pool = Mask(
            "pool", self._problem.fleet.mask(piece.rows.tolist()), Reason("outside_pool")
        )
        demands = [
            dataclasses.replace(demand, constraints=[*demand.constraints, in_pool])
            for demand in itertools.compress(self._problem.demands, piece.bound_by_domains)
        ]
        rows = repair.completed(demands, {}, self._settings, self._rng, deadline)
        if rows is None:
            return None
        index = {row: number for number, row in enumerate(piece.rows.tolist())}
        anchors = np.full(self._problem.count, -1)
        anchors[piece.bound_by_domains.repeat(piece.counts)] = [
            index[row] for taken in rows for row in taken
        ]
        return Packer(piece, self._rng, anchors, deadline)

    def _pack(
        self,
        packer: Packer | None,
        piece: Pool,
        bound: float,
        deadline: Deadline,
        steps: float = math.inf,
    ) -> None:
        if packer:
            packer.run(bound, deadline, steps)
            if packer.best is not None:
                rows = np.split(piece.rows[packer.best], piece.counts.cumsum()[:-1])
                self.consider([each.tolist() for each in rows])

    def _by_mip(self, piece: Pool, has_rival: bool, deadline: Deadline) -> float:
        """Look for a better answer, and return a bound on its cost."""
        from scheduler_service.drivers.solver.mip import Model  # PuLP is slow to import.

        is_optional = self.rows is not None and not piece.bound_by_domains.any()
        most = _SMALL_MODEL if is_optional else _MOST_VARIABLES
        if self.rows and len(piece.counts) * (self.cost - 1) > most:
            return 0  # It would be too large even after pruning.
        piece = piece.undominated(int(min(self.cost - 1, self._problem.count)), deadline)
        if piece.least_cost() >= self.cost:
            return self.cost
        if np.count_nonzero(piece.room) > most:
            return 0
        offers = [(piece.rows[room > 0], room[room > 0]) for room in piece.room]
        share = 0.25 if is_optional else 0.7 if has_rival else 1
        model = Model(self._problem, offers, deadline.share(share))
        model.open_fewest(self.cost)
        solution = model.solve()
        if solution is None:
            return self.cost
        self.consider(solution.rows)
        return math.ceil(-solution.bound - 1e-6) if math.isfinite(solution.bound) else 0
