"""Nova's arithmetic: normalise each weigher over the candidates, multiply, and add up."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.scores import Score, at
from scheduler_service.rules.shapes import Load

_FEW = 16  # Up to this many hosts, repeated argmax beats sorting.
_STRETCH = 16384
_MINUS_INFINITY = np.float64(-np.inf).view(np.int64)  # These are its bits.


class _WeigherColumn:
    """One weigher's share of each host's score.

    Raw values are scaled to lie from 0 to 1 between the *bounds*, which are the lowest and the
    highest raw value among the hosts that are weighed.
    """

    def __init__(self, score: Score, load: Load) -> None:
        self.score, measure = score, score.measure
        # This is the measure's own array until a value must change.
        self.raw = measure.base if load is None else measure.raw(load)
        self.weights: Floats | None = None  # A batch keeps these between its instances.
        self._floor = -np.inf if measure.floor is None else float(measure.floor)
        self._low = self._high = 0.0
        self.varies = False  # Whether the weigher tells any of the candidates apart.
        self.bound_rows: tuple[int, ...] = ()  # The bounds hold until one of these rows changes.

    def fit(self, extreme: Callable[[Floats, Any], int], again: bool = False) -> bool:
        """Find the bounds. Return whether every host must be rescored, as when they have moved."""
        top = extreme(self.raw, np.ndarray.argmax)
        if self.score.measure.floor is None:
            bottom = extreme(self.raw, np.ndarray.argmin)
            self.bound_rows, low = (top, bottom), float(self.raw[bottom])
        else:
            self.bound_rows, low = (top,), self._floor
        high = max(float(self.raw[top]), low)
        if low == self._low and high == self._high and not again:
            return False
        self._low, self._high, self.varies, self.weights = low, high, high > low, None
        return True

    def scaled(self, rows: slice = slice(None)) -> Floats:
        """Return these hosts' shares, in a new array. The weigher must vary."""
        raw, multiplier = self.raw[rows], self.score.multiplier
        if self._floor > -np.inf and raw[raw.argmin()] < self._floor:
            raw = np.maximum(raw, self._floor)
        weights = (raw - self._low if self._low else raw) / (self._high - self._low)
        if isinstance(multiplier, np.ndarray):
            weights *= multiplier[rows]
        elif multiplier != 1:
            weights *= multiplier
        return weights

    def shares_of(self, rows: Sequence[int]) -> list[float]:
        """Return what ``scaled`` would for a few rows, without the cost of making arrays."""
        if not self.varies:
            return [0.0] * len(rows)
        values, multiplier = self.raw.take(rows).tolist(), self.score.multiplier
        floor, low, span = self._floor, self._low, self._high - self._low
        if min(values) < floor:
            values = [max(value, floor) for value in values]
        if isinstance(multiplier, np.ndarray):
            pairs = zip(values, multiplier.take(rows).tolist(), strict=True)
            return [(value - low) / span * own + 0.0 for value, own in pairs]
        return [(value - low) / span * multiplier + 0.0 for value in values]  # Never minus zero.

    def own_raw(self) -> None:
        if self.raw is self.score.measure.base:
            self.raw = self.score.measure.raw(None)

    def step(self, row: int) -> bool:
        """Count one more instance on a host. Return whether that may have moved the bounds."""
        step = at(self.score.measure.step, row)
        if not step:
            return False
        self.raw[row] = raw = self.raw[row] + step
        value, low, high = max(raw, self._floor), self._low, self._high
        if self.weights is not None:
            self.weights[row] = (value - low) / (high - low) * at(self.score.multiplier, row)
        return row in self.bound_rows or not low <= value <= high


class Ranking:
    """The scores of the open hosts. In a batch, only what an instance changed is rescored."""

    def __init__(self, feasible: FeasibleHosts) -> None:
        self._feasible, tally = feasible, feasible.tally
        self._is_lone = len(feasible.demand.positions) == 1
        self._columns = [
            _WeigherColumn(s, tally.get(s.key) if tally else None) for s in feasible.demand.scores
        ]
        self._candidates: Ints | None = None
        self._leaders: list[int] = []  # The best hosts in order, as far as they have been found.
        for column in self._columns if np.count_nonzero(feasible.weighed) else ():
            column.fit(self._extreme)
        self._add_up()

    def _extreme(self, values: Floats, find: Any) -> int:
        """Return the row of the highest or the lowest value among the hosts that are weighed."""
        if self._candidates is None:
            if self._is_lone and self._feasible.weighed[row := find(values)]:
                return int(row)
            # Search backwards. Tied hosts are taken in order, so the last stays a bound longest.
            self._candidates = self._feasible.weighed.nonzero()[0][::-1].copy()
        return int(self._candidates[find(values.take(self._candidates))])

    def _add_up(self) -> None:
        """Score every host. The closed ones are struck out only if one of them comes first."""
        varied = [column for column in self._columns if column.varies]
        self._sums, self._has_closed = np.zeros(len(self._feasible.open)), True
        if self._is_lone:  # No share need be kept, so work in stretches that fit in the cache.
            for start in range(0, len(self._sums), _STRETCH):
                sums = self._sums[rows := slice(start, start + _STRETCH)]
                for column in varied:
                    sums += column.scaled(rows)
            return
        for column in varied:
            if column.weights is None:
                column.weights = column.scaled()
            self._sums += column.weights

    @property
    def totals(self) -> Floats:
        """Each open host's score. The others have minus infinity."""
        if self._has_closed:
            self._has_closed = False
            # This is several times faster than ``where``, whose branches cannot be predicted.
            closed = (self._feasible.open.view(np.int8) - 1).astype(np.int64)
            closed &= _MINUS_INFINITY
            self._sums += closed.view(np.float64)
        return self._sums

    def follow(self, row: int) -> None:
        """Update the scores after an instance has been placed on ``row``."""
        feasible, self._leaders = self._feasible, []
        narrowed = not (feasible.is_local and feasible.weighed[row])
        if narrowed:
            self._candidates = None
            if not feasible.weighed.any():
                self._add_up()
                return
        moved = self._is_lone or not feasible.is_local
        for column in self._columns:
            measure = column.score.measure
            column.own_raw()
            if not measure.domains.per_row:
                column.raw += measure.domains.total(measure.charged(None, [row]))
                moved |= column.fit(self._extreme, again=True)
            elif (
                column.step(row)
                or not feasible.is_local
                or (narrowed and not all(feasible.weighed[r] for r in column.bound_rows))
            ):
                moved |= column.fit(self._extreme)
        if moved:
            self._add_up()
        else:
            total = 0.0 if feasible.open[row] else -np.inf
            for column in self._columns:
                if column.weights is not None:
                    total += column.weights[row]
            self._sums[row] = total

    def best(self, number: int, among: Bools | None = None) -> list[int]:
        """Return the best open hosts, in order. Ties go to the host whose name comes first."""
        leaders = self._leaders if among is None else [row for row in self._leaders if among[row]]
        if len(leaders) >= number:
            return leaders[:number]
        totals = self._sums if among is None else np.where(among, self.totals, -np.inf)
        if number > _FEW:
            totals = self.totals if among is None else totals
            order = np.argsort(-totals, kind="stable")[:number]
            return order[totals[order] > -np.inf].tolist()
        found, is_open = {}, self._feasible.open
        for row in leaders:
            found[row], totals[row] = totals[row], -np.inf
        while len(found) < min(number, len(totals)):
            row = int(totals.argmax())
            if (total := totals[row]) == -np.inf:
                break
            if is_open[row]:
                found[row], totals[row] = total, -np.inf
            else:
                totals = self.totals
        for row, total in found.items():
            totals[row] = total
        if among is None:
            self._leaders = list(found)
        return list(found)

    def shares(self) -> dict[str, Floats]:
        """Return each weigher's part of every score, leaving out any that rates all hosts alike."""
        return _by_name((each.score.name, each.scaled()) for each in self._columns if each.varies)

    def breakdowns(self, rows: Sequence[int]) -> dict[int, dict[str, float]]:
        """Return each weigher's part of these hosts' scores."""
        names = [column.score.name for column in self._columns]
        shares = [column.shares_of(rows) for column in self._columns]
        gather = dict if len(set(names)) == len(names) else _by_name
        return {
            row: gather(zip(names, own, strict=True))
            for row, *own in zip(rows, *shares, strict=True)
        }


def _by_name(shares: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Add up the shares of each weigher. One has a column for each of an instance's groups."""
    totals: dict[str, Any] = {}
    for name, share in shares:
        totals[name] = totals.get(name, 0.0) + share
    return totals
