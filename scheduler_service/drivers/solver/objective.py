"""The solver's objective: the sum of marginal scores, with each weigher's bounds fixed once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scheduler_service.drivers.solver.answer import feasible
from scheduler_service.model.decision import SolverStatus
from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Floats, Ints
from scheduler_service.rules.problem import Demand, Problem
from scheduler_service.rules.scores import Score, at


class Objective:
    """The *worth* of placing a demand's instances, which is the sum of their scores.

    ``rows`` lists the hosts that can take any, and ``room`` says how many each can take. Worth has
    a term for each instance on its host, and a term for each pair of instances that share a wider
    domain, such as a rack.
    """

    def __init__(self, demand: Demand) -> None:
        self.rows = np.flatnonzero(demand.room)
        self.room = demand.room[self.rows]
        self._count = demand.count
        self._weighers: list[tuple[Floats, Any, float, Any]] = []
        self.pairs: list[tuple[Domains, Floats]] = []  # For each domain, the worth of one pair.
        for score in demand.scores:
            self._add(score, demand.count, self.rows, self.room)

    def _add(self, score: Score, count: int, rows: Ints, room: Ints) -> None:
        measure, domains = score.measure, score.measure.domains
        if domains.per_row:
            step = at(measure.step, rows)
            reach = step * (room - 1)
        else:
            seats = np.minimum(domains.count(rows, room), count)
            step, reach = 0.0, domains.total(measure.step * (seats - 1))[rows]
        base = measure.base[rows].astype(np.float64)
        low = np.minimum(base, base + reach).min() if measure.floor is None else measure.floor
        high = np.maximum(base, base + reach).max()
        if high <= low:
            return
        scale = at(score.multiplier, rows) / (high - low)
        self._weighers.append((base, step, low, scale))
        if not domains.per_row:
            # Where aggregates give a domain's hosts different multipliers, a pair gets their mean.
            scales = domains.count(rows, np.broadcast_to(scale, len(rows)))
            self.pairs.append((domains, measure.step * scales / np.maximum(domains.count(rows), 1)))

    def marginal(self, hosts: Ints, already: int | Ints) -> Floats:
        """Return the worth of one more instance on these hosts, given as indexes into ``rows``."""
        worth = np.zeros(len(hosts))
        for base, step, low, scale in self._weighers:
            raw = base[hosts] + at(step, hosts) * already
            worth += (np.maximum(raw, low) - low) * at(scale, hosts)
        return worth

    def worth(self, rows: Sequence[int]) -> float:
        hosts = np.sort(np.searchsorted(self.rows, rows))
        total = self.marginal(hosts, rank_within(hosts)).sum()
        for domains, pair in self.pairs:
            counts = domains.count(rows)
            total += pair @ (counts * (counts - 1) / 2)
        return float(total)

    def ceiling(self) -> float:
        """Return a bound on the best worth, as if each instance had the best score possible."""
        best = np.zeros(len(self.rows))
        for base, step, low, scale in self._weighers:
            first, last = (
                np.maximum(raw, low) - low for raw in (base, base + step * (self.room - 1))
            )
            best += np.maximum(first * scale, last * scale)
        pairs = sum(
            pair.max(initial=0) * len(domains.table(self.rows)) for domains, pair in self.pairs
        )
        return float(self._count * best.max() + pairs * self._count * (self._count - 1) / 2)

    def diminishes(self) -> bool:
        """Return whether each further instance on a host is worth no more than the one before.

        Then the best batch is simply the best *slots*, a slot being one instance's place on a host.
        """
        return self._never_rises(1)

    def grows(self) -> bool:
        """Return whether each further instance on a host is worth no less than the one before.

        Then some best batch leaves at most one host part full.
        """
        return self._never_rises(-1)

    def _never_rises(self, sign: int) -> bool:
        steepest = np.zeros(len(self.rows))
        for base, step, low, scale in self._weighers:
            slope = np.broadcast_to(sign * step * scale, len(self.rows))
            # A score that levels off at its floor has a slope of zero too.
            flattens = np.minimum(base, base + step * (self.room - 1)) < low
            steepest += np.where(flattens, np.maximum(slope, 0), slope)
        return bool((steepest[self.room > 1] <= 0).all())


def rank_within(groups: Ints) -> Ints:
    """Number the items of each run of equal values from 0: ``[5, 5, 7]`` gives ``[0, 1, 0]``."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    return np.arange(len(groups)) - np.repeat(starts, np.diff(starts, append=len(groups)))


def status_of(problem: Problem, rows: Sequence[Sequence[int]]) -> SolverStatus:
    """Return the status of an answer that was not optimised, valuing each demand by itself."""
    objectives = [Objective(demand) for demand in problem.demands]
    worth = sum(each.worth(taken) for each, taken in zip(objectives, rows, strict=True))
    return feasible(worth, sum(each.ceiling() for each in objectives))
