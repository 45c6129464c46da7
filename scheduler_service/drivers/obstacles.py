"""Finds the cause that decided a refusal, and the host that came nearest to fitting.

A refusal counts each host under the first cause that rejects it, but the last of those causes need
not be the one that mattered. If the only hosts with GPUs are down, the rest are counted under
``PGPU``, and yet ``down`` decided it. So the causes are applied here in another order: what a host
is and has, then whether it is in service, and then how full it is.
"""

import functools

import numpy as np

from scheduler_service.model.decision import Obstacle
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.problem import Demand, Tally

_OUT_OF_SERVICE = ("disabled", "down")


class Obstacles:
    """The verdicts of all the rules on the next instance of a demand that no host can take."""

    def __init__(self, fleet: Fleet, demand: Demand, tally: Tally) -> None:
        self._fleet, self._needed = fleet, dict(demand.part.resources)
        self._loaded = [(rule, tally.get(rule.key)) for rule in demand.constraints]
        self._fits: dict[str, Bools] = {}
        masks: list[tuple[str, Bools]] = []  # These come before the first shape.
        rest: list[tuple[str, Bools]] = []
        for rule, load in self._loaded:
            for cause, fits in rule.verdicts(load):
                (rest if rest or rule.shapes else masks).append((cause, fits))
                self._fits[cause] = self._fits.get(cause, fits) & fits
        self._resources = [cause for cause in self._fits if self._needed.get(cause)]
        stocked = [(name, self._fits[name] | (self._largest(name) > 0)) for name in self._resources]
        first = sorted(masks + stocked, key=lambda step: step[0] in _OUT_OF_SERVICE)
        self._steps, self._first_fill = first + rest, len(first)

    def deciding(self) -> Obstacle:
        """Return the cause that leaves no host. Among resources, it is the one that most lack."""
        left = suitable = np.ones(len(self._fleet), np.bool_)
        for number, (cause, fits) in enumerate(self._steps):
            is_shortage = number >= self._first_fill and cause in self._resources
            if not (left & fits).any():
                break
            left = left & fits
            if not is_shortage:
                suitable = left
        if not is_shortage:
            return self._obstacle(cause, left)
        shortages = (self._obstacle(name, suitable) for name in self._resources)
        return max(shortages, key=lambda each: (each.rejected, each.is_too_large, _gap(each)))

    def nearest_row(self) -> int:
        """Return the host that passes the most steps, however full it is.

        Among equals, it lacks the least. If all of them are too small, it is one of the largest.
        """
        left = np.ones(len(self._fleet), np.bool_)
        for number, (cause, fits) in enumerate(self._steps):
            if number < self._first_fill or cause not in self._resources:
                if not (left & fits).any():
                    break
                left &= fits
        undersize, distance = np.zeros((2, len(left)))
        for name in self._resources:
            share = self._largest(name) / self._needed[name]
            undersize += ~self._fits[name] * np.maximum(1 - share, 0)
        for rule, load in self._loaded:
            distance += ~rule.fits(load) * rule.distance(load)
        if least := undersize[left].min():
            left &= undersize == least
        return int(np.where(left, distance + undersize, np.inf).argmin())

    def _largest(self, name: str) -> Ints:
        stock = self._fleet.stock(name)
        return np.minimum(stock.capacity, stock.max_unit)

    def _obstacle(self, cause: str, hosts: Bools) -> Obstacle:
        counts = (int(hosts.sum()), int((hosts & ~self._fits[cause]).sum()))
        if cause not in self._resources:
            return Obstacle(cause, *counts, sole_causes=self._sole_causes)
        largest = self._largest(cause)[hosts]
        taken = (load for rule, load in self._loaded if rule.key == cause and load is not None)
        free = np.minimum((self._fleet.room(cause) - next(taken, 0))[hosts], largest)
        sizes = (self._needed[cause], int(free.max(initial=0)), int(largest.max()))
        return Obstacle(cause, *counts, *sizes, self._sole_causes)

    @functools.cached_property
    def _sole_causes(self) -> dict[str, int]:
        has_one = sum(~fits for fits in self._fits.values()) == 1
        counts = {cause: np.count_nonzero(has_one & ~fits) for cause, fits in self._fits.items()}
        return {cause: int(count) for cause, count in counts.items() if count}


def _gap(shortage: Obstacle) -> float:
    return 1 - shortage.most_free / shortage.needed
