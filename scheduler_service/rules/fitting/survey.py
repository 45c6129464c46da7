"""Answers for a whole fleet: which hosts can fit a guest, and how many copies of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scheduler_service.model.caches import MIB, Cache, size_of
from scheduler_service.model.column import Column
from scheduler_service.model.hardware import Hardware, HardwareRequest
from scheduler_service.model.values import Ints, read_only
from scheduler_service.rules.fitting.screen import Screen
from scheduler_service.rules.fitting.search import copies
from scheduler_service.rules.fitting.table import Table

_FEW = 8  # Up to this many states are searched one by one, which is quicker than the arrays.
_CACHED_BYTES_PER_STATE = 1024
_BARE = Hardware()


class Survey:
    """Answers for a sequence of states that only grows. It works out each answer once.

    A state is a host's ``Hardware``, reduced or not, or None for a host that has none.
    """

    def __init__(self) -> None:
        self._table = Table()
        self._answers = Cache()

    def load(self, states: Sequence[Hardware | None]) -> Table:
        """Put the states into arrays. ``copies`` does this itself when it needs to."""
        table = self._table
        if len(states) - len(table) > _FEW:
            table = self._table = table.extended(states[len(table) :])
        return table

    def copies(
        self,
        states: Sequence[Hardware | None],
        request: HardwareRequest,
        most: int = 1,
        pack: bool = False,
    ) -> Ints:
        """Count the guests like this that fit on each state, up to ``most``."""
        key = request, most, pack
        counts: Ints = self._answers.get(key, np.empty(0, np.int64))
        if len(counts) >= len(states):
            return counts[: len(states)]
        known, states = len(counts), states[:]
        counts = np.concatenate([counts, np.zeros(len(states) - known, np.int64)])
        waiting = np.arange(len(states)) >= known
        if len(states) - known > _FEW:
            screen = Screen(self.load(states), request)
            counted = screen.copies() if most > 1 else np.ones(len(screen.possible), np.int64)
            settled = ~screen.possible | (~screen.unsure & (counted is not None))
            rows = np.flatnonzero(settled[: len(states)])
            waiting[rows] = False
            if counted is not None:
                counts[rows] = np.minimum(counted[rows], most) * screen.possible[rows]
        for row in np.flatnonzero(waiting).tolist():
            counts[row] = copies(states[row] or _BARE, request, most, pack)
        self._answers.budget = MIB + _CACHED_BYTES_PER_STATE * len(states)
        size = counts.nbytes + (0 if known else size_of(request))
        return self._answers.keep(key, read_only(counts), size)


def room(column: Column[Any], request: HardwareRequest, most: int, pack: bool = False) -> Ints:
    """For each row of a column of states, count the copies that fit, up to ``most``.

    A larger ``most`` takes longer, so ask for no more than the batch needs.
    """
    survey = column.summary(_kept, None) or Survey()
    return survey.copies(column.values, request, most, pack)[column.codes]


def _kept(survey: Survey | None, first: int, fresh: list[Any]) -> Survey | None:
    return survey or Survey()
