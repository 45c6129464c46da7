"""The chance driver: draw among the hosts with room, without replacement while any are left."""

from functools import partial

import numpy as np
from numpy.random import Generator

from scheduler_service.drivers.base import (
    Finalists,
    PickerFactory,
    Placed,
    Proposal,
    Stuck,
    place_in_turn,
)
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Bools
from scheduler_service.rules.problem import Problem


class _Draw:
    """Picks at random, and picks no host again until every open host has had a turn."""

    def __init__(self, rng: Generator, undrawn: Bools, feasible: FeasibleHosts) -> None:
        self._rng = rng
        self._undrawn = undrawn  # Shared by all the demands of the batch.
        self._feasible = feasible

    def pick(self) -> int | None:
        hat = np.flatnonzero(self._feasible.open & self._undrawn)
        if not len(hat):
            self._undrawn |= self._feasible.open
            hat = np.flatnonzero(self._feasible.open)
        if not len(hat):
            return None
        row = int(hat[self._rng.integers(len(hat))])
        self._undrawn[row] = False
        return row

    def follow(self, row: int) -> None:
        """Do nothing, because a draw depends only on which hosts are open."""

    def runners_up(self, number: int, among: Bools) -> list[int]:
        hat = np.flatnonzero(self._feasible.open & among)
        return self._rng.choice(hat, min(number, len(hat)), replace=False).tolist()

    def finalists(self, choice: int) -> Finalists:
        return {}


def drawing(problem: Problem, rng: Generator) -> PickerFactory:
    return partial(_Draw, rng, np.ones(len(problem.fleet), np.bool_))


def place(
    problem: Problem, settings: Settings, rng: Generator, proposal: Proposal | None = None
) -> Placed | Stuck:
    return place_in_turn(problem, settings, drawing(problem, rng))
