"""The solver's objective: the sum of marginal scores, with each weigher's bounds fixed once."""

from typing import Any

import numpy as np

from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Floats, Ints
from scheduler_service.rules.problem import Demand
from scheduler_service.rules.scores import Score, at


class Objective:
    """The worth of placing a demand's instances on ``rows``, which have ``room`` for so many.

    It has a part for each host, and a part for each pair of instances that share a wider domain.
    """

    def __init__(self, demand: Demand, rows: Ints, room: Ints) -> None:
        self._size = len(rows)
        self._terms: list[tuple[Floats, Any, float, Any]] = []
        self.pairs: list[tuple[Domains, Floats]] = []  # For each domain, the worth of one pair.
        for score in demand.scores:
            self._add(score, demand.count, rows, room)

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
        self._terms.append((base, step, low, scale))
        if not domains.per_row:
            # Where aggregates give a domain's hosts different multipliers, a pair gets their mean.
            scales = domains.count(rows, np.broadcast_to(scale, len(rows)))
            self.pairs.append((domains, measure.step * scales / np.maximum(domains.count(rows), 1)))

    def marginal(self, hosts: Ints, already: int | Ints) -> Floats:
        """The worth of one more instance on these hosts, given as indexes into ``rows``."""
        worth = np.zeros(len(hosts))
        for base, step, low, scale in self._terms:
            raw = base[hosts] + at(step, hosts) * already
            worth += (np.maximum(raw, low) - low) * at(scale, hosts)
        return worth

    def diminishes(self, room: Ints) -> bool:
        """Whether no host gains worth as it fills, so that the best slots make the best batch."""
        slopes = np.zeros(self._size)
        for base, step, low, scale in self._terms:
            slope = np.broadcast_to(step * scale, self._size)
            flattens = np.minimum(base, base + step * (room - 1)) < low
            # A falling score that levels off at its floor can be overtaken by a rising one.
            slopes += np.where(flattens, np.maximum(slope, 0), slope)
        return bool((slopes[room > 1] <= 0).all())
