"""Nova's arithmetic: normalise each weigher over the candidates, multiply, and add up."""

from collections.abc import Callable
from typing import Any

import numpy as np

from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.scores import Score, at
from scheduler_service.rules.shapes import Load

_FEW = 16  # Up to this many hosts, repeated argmax beats sorting.
_CLOSED_OR_OPEN = np.array([-np.inf, 0.0])


class _WeigherColumn:
    """One weigher's share of each host's score.

    Raw values are scaled to lie from 0 to 1 between the *bounds*, which are the lowest and the
    highest raw value among the hosts that are weighed.
    """

    def __init__(self, score: Score, load: Load) -> None:
        self.score = score
        # This is the measure's own array until a value must change.
        self.raw = score.measure.base if load is None else score.measure.raw(load)
        self.weights: Floats | None = None  # ``None`` while all the candidates are equal.
        self._floor = -np.inf if score.measure.floor is None else float(score.measure.floor)
        self._bounds = (0.0, 0.0)
        self.bound_rows: tuple[int, ...] = ()  # The bounds hold until one of these rows changes.

    def fit(self, extreme: Callable[[Floats, Any], int], again: bool = False) -> bool:
        """Find the bounds, and rescore every host if they moved. Return whether it rescored."""
        top = extreme(self.raw, np.ndarray.argmax)
        if self.score.measure.floor is None:
            bottom = extreme(self.raw, np.ndarray.argmin)
            self.bound_rows, low = (top, bottom), float(self.raw[bottom])
        else:
            self.bound_rows, low = (top,), self._floor
        high = max(float(self.raw[top]), low)
        if (low, high) == self._bounds and not again:
            return False
        self._bounds = (low, high)
        self.weights = None
        if high > low:
            self.weights = self.raw.astype(np.float64)
            if self._floor > -np.inf and self.raw[self.raw.argmin()] < self._floor:
                np.maximum(self.weights, self._floor, out=self.weights)
            if low:
                self.weights -= low
            self.weights /= high - low
            if isinstance(self.score.multiplier, np.ndarray) or self.score.multiplier != 1:
                self.weights *= self.score.multiplier
        return True

    def own_raw(self) -> None:
        if self.raw is self.score.measure.base:
            self.raw = self.score.measure.raw(None)

    def step(self, row: int) -> bool:
        """Count one more instance on a host. Return whether that may have moved the bounds."""
        step = at(self.score.measure.step, row)
        if not step:
            return False
        self.raw[row] = raw = self.raw[row] + step
        value, (low, high) = max(raw, self._floor), self._bounds
        if self.weights is not None:
            self.weights[row] = (value - low) / (high - low) * at(self.score.multiplier, row)
        return row in self.bound_rows or not low <= value <= high


class Ranking:
    """The scores of the open hosts. In a batch, only what an instance changed is rescored."""

    def __init__(self, feasible: FeasibleHosts) -> None:
        self._feasible = feasible
        self._columns = [
            _WeigherColumn(s, feasible.tally.get(s.key)) for s in feasible.demand.scores
        ]
        self._candidates: Ints | None = None
        self._leaders: list[int] = []  # The best hosts in order, as far as they have been found.
        for column in self._columns if np.count_nonzero(feasible.weighed) else ():
            column.fit(self._extreme)
        self._add_up()

    def _extreme(self, values: Floats, find: Any) -> int:
        """Return the row of the highest or the lowest value among the hosts that are weighed."""
        if self._feasible.demand.count == 1 and self._feasible.weighed[row := int(find(values))]:
            return row
        if self._candidates is None:
            # Search backwards. Tied hosts are taken in order, so the last stays a bound longest.
            self._candidates = self._feasible.weighed.nonzero()[0][::-1].copy()
        return int(self._candidates[find(values.take(self._candidates))])

    def _add_up(self) -> None:
        is_open = self._feasible.open
        if np.count_nonzero(is_open) == len(is_open):
            self.totals = np.zeros(len(is_open))
        else:
            self.totals = _CLOSED_OR_OPEN.take(is_open)
        for column in self._columns:
            if column.weights is not None:
                self.totals += column.weights

    def follow(self, row: int) -> None:
        """Update the scores after an instance has been placed on ``row``."""
        feasible, self._leaders = self._feasible, []
        narrowed = not (feasible.is_local and feasible.weighed[row])
        if narrowed:
            self._candidates = None
            if not feasible.weighed.any():
                self._add_up()
                return
        moved = not feasible.is_local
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
            self.totals[row] = total

    def best(self, number: int, among: Bools | None = None) -> list[int]:
        """Return the best open hosts, in order. Ties go to the host whose name comes first."""
        leaders = self._leaders if among is None else [row for row in self._leaders if among[row]]
        if len(leaders) >= number:
            return leaders[:number]
        totals = self.totals if among is None else np.where(among, self.totals, -np.inf)
        if number > _FEW:
            order = np.argsort(-totals, kind="stable")[:number]
            return order[totals[order] > -np.inf].tolist()
        found = {row: totals[row] for row in leaders}
        for row in leaders:
            totals[row] = -np.inf
        for _ in range(min(number, len(totals)) - len(leaders)):
            row = int(totals.argmax())
            if (total := totals[row]) == -np.inf:
                break
            found[row], totals[row] = total, -np.inf
        for row, total in found.items():
            totals[row] = total
        if among is None:
            self._leaders = list(found)
        return list(found)

    def shares(self) -> dict[str, Floats]:
        """Return each weigher's part of every score, leaving out any that rates all hosts alike."""
        return {each.score.name: each.weights for each in self._columns if each.weights is not None}

    def breakdown(self, row: int) -> dict[str, float]:
        scores: dict[str, float] = {}
        for column in self._columns:  # A weigher of groups has a column for each group.
            weight = 0.0 if column.weights is None else column.weights.item(row)
            scores[column.score.name] = scores.get(column.score.name, 0.0) + weight
        return scores
