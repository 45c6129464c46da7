"""The filter driver: each instance in turn gets the best-scoring host, as in Nova."""

from functools import partial

import numpy as np
from numpy.random import Generator

from scheduler_service.drivers.base import Finalists, Placed, Proposal, Stuck, place_in_turn
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.ranking import Ranking
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Bools
from scheduler_service.rules.problem import Problem

_FINALISTS = 5


class BestFirst:
    """Picks the best-scoring host, or draws among the best ``host_subset_size`` hosts."""

    def __init__(self, settings: Settings, rng: Generator, feasible: FeasibleHosts) -> None:
        self._settings = settings
        self._rng = rng
        self._ranking = Ranking(feasible)

    def pick(self) -> int | None:
        subset = self.runners_up(self._settings.host_subset_size)
        if len(subset) > 1:
            return subset[self._rng.integers(len(subset))]
        return subset[0] if subset else None

    def follow(self, row: int) -> None:
        self._ranking.follow(row)

    def runners_up(self, number: int, among: Bools | None = None) -> list[int]:
        best = self._ranking.best(number, among)
        if best and self._settings.shuffle_best_same_weighed_hosts:
            is_tied = self._ranking.totals == self._ranking.totals[best[0]]
            tied = np.flatnonzero(is_tied if among is None else is_tied & among)
            drawn = self._rng.choice(tied, min(number, len(tied)), replace=False).tolist()
            best[: len(drawn)] = drawn
        return best

    def finalists(self, choice: int) -> Finalists:
        return self._ranking.breakdowns([*self._ranking.best(_FINALISTS), choice])


def place(
    problem: Problem, settings: Settings, rng: Generator, proposal: Proposal | None = None
) -> Placed | Stuck:
    return place_in_turn(problem, settings, partial(BestFirst, settings, rng))
