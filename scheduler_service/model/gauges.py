"""Figures for each node that follow the claims, such as free memory, kept up to date row by row."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.journal import Entry
from scheduler_service.model.values import Bools, Ints, read_only

# Past these numbers nothing more is kept, and a request works out for itself what it needs.
_MOST_GAUGES, _MOST_MARKS = 24, 32
_ROWS_AN_ENTRY = 32  # Following one entry costs about as much as reading this many rows afresh.


class Gauge(NamedTuple):
    """A figure that starts from the hosts' records, and moves with what the claims hold.

    For example, free memory starts from the inventory, and falls by the ``MEMORY_MB`` in use.
    ``start`` and ``ceiling`` must return the very same array until its values may have changed.
    """

    start: Callable[[Fleet, str], NDArray[Any]]  # It is also given the first of ``counted``.
    counted: tuple[str, ...]  # These are resource classes, or the journal's two other counts.
    sign: int = -1
    dtype: Any = np.float64
    ceiling: Callable[[Fleet], Ints | None] | None = None

    def read(self, fleet: Fleet) -> NDArray[Any]:
        """Work the figure out afresh for every node."""
        start, ceiling = self.bounds(fleet)
        combine = np.add if self.sign > 0 else np.subtract
        values = combine(start, self.held(fleet), dtype=self.dtype)
        return values if ceiling is None else np.minimum(values, ceiling, out=values)

    def bounds(self, fleet: Fleet) -> tuple[NDArray[Any], Ints | None]:
        return self.start(fleet, self.counted[0]), self.ceiling(fleet) if self.ceiling else None

    def held(self, fleet: Fleet) -> Ints:
        first, *others = map(fleet.journal.held().of, self.counted)
        return sum(others, first)


class _Reading:
    """A gauge's values, and for each *mark* the flags of the nodes that have at least so much.

    Single items are read and written through memoryviews, which are several times faster at that.
    """

    def __init__(self, gauge: Gauge, fleet: Fleet) -> None:
        self._gauge, self._sign = gauge, gauge.sign
        self._array = np.empty(len(fleet), gauge.dtype)
        self.values, self._items = read_only(self._array.view()), self._array.data
        self._marks: list[int] = []
        self._flags: dict[int, Bools] = {}
        self.fill(fleet)

    def fill(self, fleet: Fleet) -> None:
        self._array[:] = self._gauge.read(fleet)
        for mark, flags in self._flags.items():
            np.greater_equal(self._array, mark, out=flags)
        start, ceiling = self._bounds = self._gauge.bounds(fleet)
        self._start: Any = start.data
        self._held: Any = self._gauge.held(fleet).copy().data
        self._ceiling: Any = None if ceiling is None else ceiling.data

    def is_of(self, fleet: Fleet) -> bool:
        start, ceiling = self._gauge.bounds(fleet)
        return start is self._bounds[0] and ceiling is self._bounds[1]

    def at_least(self, mark: int) -> Bools | None:
        if mark not in self._flags:
            if len(self._marks) >= _MOST_MARKS:
                return None
            insort(self._marks, mark)
            self._flags[mark] = self._array >= mark
        return read_only(self._flags[mark].view())

    def add(self, row: int, amount: int) -> None:
        self._held[row] = held = self._held[row] + amount
        value = self._start[row] + self._sign * held
        if self._ceiling is not None:
            value = min(value, self._ceiling[row])
        if marks := self._marks:
            was, now = bisect_right(marks, self._items[row]), bisect_right(marks, value)
            for mark in () if was == now else marks[min(was, now) : max(was, now)]:
                self._flags[mark][row] = now > was
        self._items[row] = value


class Gauges:
    """The gauges that have been read on one state, for as long as its rows keep their numbers.

    Each array that is handed out stays the same object, and changes in place as the state does.
    It is up to date after each ``catch_up``.
    """

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._readings: dict[Gauge, _Reading] = {}
        self._moved_by: dict[str, list[_Reading]] = defaultdict(list)
        self._is_behind = False

    def follow(self, entries: Sequence[Entry]) -> None:
        """Change the rows that these entries name, unless it is quicker to start again later."""
        self._is_behind |= len(entries) > 64 + len(self._fleet.keys) // _ROWS_AN_ENTRY
        for counted, row, amount in () if self._is_behind else entries:
            for reading in self._moved_by.get(counted, ()):
                reading.add(row, amount)

    def catch_up(self, fleet: Fleet) -> "Gauges":
        """Take in what ``follow`` does not: changes to the hosts, and changes too large for it."""
        if self._is_behind or fleet.columns is not self._fleet.columns:
            for reading in self._readings.values():
                if self._is_behind or not reading.is_of(fleet):
                    reading.fill(fleet)
        self._fleet, self._is_behind = fleet, False
        return self

    def read(self, gauge: Gauge) -> NDArray[Any] | None:
        """Return a gauge's values, or None if too many gauges are kept already."""
        if gauge not in self._readings:
            if len(self._readings) >= _MOST_GAUGES:
                return None
            self._readings[gauge] = _Reading(gauge, self._fleet)
            for counted in gauge.counted:
                self._moved_by[counted].append(self._readings[gauge])
        return self._readings[gauge].values

    def at_least(self, gauge: Gauge, mark: int) -> Bools | None:
        """Flag the nodes whose figure is at least ``mark``, or return None if that is not kept."""
        return None if self.read(gauge) is None else self._readings[gauge].at_least(mark)
