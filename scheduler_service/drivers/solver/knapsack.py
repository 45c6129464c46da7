"""Shares a number of instances among hosts or domains, by dynamic programming."""

from collections.abc import Iterator, Sequence

import numpy as np

from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.values import Floats

_FIRST_CORE = 32
_MOST_CELLS = 20_000_000  # The limit on the tables that are kept to trace the answer back.


class TooLarge(Exception):
    """The tables would not fit the memory allowed."""


def best_worths(tables: Sequence[Floats], most: int, deadline: Deadline) -> Floats:
    """Return the best worth of each number of instances, from 0 to ``most``.

    ``tables[i][k]`` is the worth of putting ``k`` instances on the host or domain ``i``.
    """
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
    """Return the best counts that add up to ``total``, using at most ``ration`` rationed tables.

    To save time, put a price on instances such that the counts nearly add up when each table takes
    its most profitable count. Only a table that would lose little by taking another count can
    differ in the optimum, so only that *core* of tables is solved exactly.
    """
    if any(rationed) or len(tables) <= _FIRST_CORE:
        return _exactly(tables, total, deadline, rationed or [False] * len(tables), ration)
    width = max(2, *map(len, tables))
    if len(tables) * width > _MOST_CELLS:
        raise TooLarge
    padded = np.full((len(tables), width), -np.inf)
    for row, table in zip(padded, tables, strict=True):
        row[: len(table)] = table
    profit = padded - _price(padded, total) * np.arange(padded.shape[1])
    everyone, preferred = np.arange(len(tables)), profit.argmax(axis=1)
    regret = profit.max(axis=1, keepdims=True) - profit
    least_regret = np.partition(regret, 1, axis=1)[:, 1]
    order, size = np.argsort(least_regret, kind="stable"), _FIRST_CORE
    while True:
        core, counts = np.sort(order[:size]), preferred.copy()
        rest = total - int(preferred.sum() - preferred[core].sum())
        shares = _exactly([tables[i] for i in core], rest, deadline, [False] * len(core), 0)
        if shares is not None:
            counts[core] = shares
            if regret[everyone, counts].sum() <= least_regret[order[size:]].min(initial=np.inf):
                return counts.tolist()
        elif size >= len(tables):
            return None
        size *= 4


def _price(padded: Floats, total: int) -> float:
    """Find by bisection the lowest price at which the tables take at most ``total`` in all."""
    finite = padded[np.isfinite(padded)]
    high = float(finite.max() - finite.min()) + 1
    low, counts = -high, np.arange(padded.shape[1])
    for _ in range(24):  # A rough price only makes the core larger.
        price = (low + high) / 2
        taken = (padded - price * counts).argmax(axis=1).sum()
        if taken == total:
            return price
        low, high = (price, high) if taken > total else (low, price)
    return high


def _exactly(
    tables: Sequence[Floats], total: int, deadline: Deadline, rationed: Sequence[bool], ration: int
) -> list[int] | None:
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
    """Yield, after each table, the best worth for each size of ration and each count."""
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
