"""Shares a number of instances among hosts or domains, by dynamic programming."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.values import Floats

_MOST_CELLS = 20_000_000  # Of the tables that are kept for tracing the answer back.


class TooLarge(Exception):
    """The tables would not fit the memory allowed."""


def best_worths(tables: Sequence[Floats], most: int, deadline: Deadline) -> Floats:
    """The best worth of 0, 1, 2… instances. ``tables[i][k]`` is the worth of ``k`` on ``i``."""
    most = min(most, sum(len(table) - 1 for table in tables))
    for stage in _stages(tables, most, [False] * len(tables), 0, deadline):
        best = stage[0]
    return best


def share(
    tables: Sequence[Floats],
    total: int,
    deadline: Deadline,
    rationed: Sequence[bool] = (),
    ration: int = 0,
) -> list[int] | None:
    """The best counts that add up to ``total``, using at most ``ration`` of the ``rationed``."""
    rationed = rationed or [False] * len(tables)
    if (len(tables) + 1) * (ration + 1) * (total + 1) > _MOST_CELLS:
        raise TooLarge
    stages = list(_stages(tables, total, rationed, ration, deadline))
    if stages[-1][ration, total] == -np.inf:
        return None
    counts = []
    for table, costs, before in zip(tables[::-1], rationed[::-1], stages[-2::-1], strict=True):
        options = np.arange(min(len(table), total + 1) if ration >= costs else 1)
        worths = table[options] + before[ration - costs * (options > 0), total - options]
        counts.append(int(worths.argmax()))
        total, ration = total - counts[-1], ration - (costs and counts[-1] > 0)
    return counts[::-1]


def _stages(
    tables: Sequence[Floats], total: int, rationed: Sequence[bool], ration: int, deadline: Deadline
) -> Iterator[Floats]:
    """After each table: the best worth, by how much of the ration is allowed and by count."""
    best = np.full((ration + 1, total + 1), -np.inf)
    best[:, 0] = 0
    yield best
    for table, costs in zip(tables, rationed, strict=True):
        deadline.check()
        before, best = best, best + table[0]
        source, target = (before[:-1], best[1:]) if costs else (before, best)
        for count, worth in enumerate(table[1 : total + 1].tolist(), 1):
            np.maximum(target[:, count:], source[:, :-count] + worth, out=target[:, count:])
        yield best
