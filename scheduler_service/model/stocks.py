"""Inventories and their use, stored so that a resource class costs nothing where it is absent."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model.column import Column, relaid
from scheduler_service.model.host import Inventories, Inventory
from scheduler_service.model.values import MEMORY_MB, Bools, Floats, Ints, by_class, read_only

_RARE = 32  # A class is rare if fewer than one node in this many uses it.


class Stock(NamedTuple):
    """The inventories of one resource class, as arrays. A host that has none has zeros."""

    capacity: Ints
    total: Ints
    unreserved: Ints
    min_unit: Ints
    max_unit: Ints
    step_size: Ints
    allocation_ratio: Floats


class Used(NamedTuple):
    """How much of one class each node uses. For a rare class, only the ``rows`` in use are kept."""

    amounts: Ints
    rows: Ints | None = None

    @classmethod
    def of(cls, by_row: Ints) -> "Used":
        if np.count_nonzero(by_row[::_RARE]) * _RARE**2 > 2 * len(by_row):  # A sample is quicker.
            return cls(by_row)
        rows = (by_row != 0).nonzero()[0]
        if len(rows) * _RARE >= len(by_row):
            return cls(by_row)
        rows = rows if len(rows) else np.zeros(1, np.int64)  # ``at`` needs a row to look at.
        return cls(by_row[rows], rows)

    def by_row(self, length: int) -> Ints:
        if self.rows is None:
            return self.amounts
        amounts = np.zeros(length, np.int64)
        amounts[self.rows] = self.amounts
        return read_only(amounts)

    def at(self, rows: Any) -> Any:
        """Return the amount in one row, or the amounts in an array of rows."""
        if self.rows is None:
            return self.amounts[rows]
        nearest = self.rows[:-1].searchsorted(rows)
        return self.amounts[nearest] * (self.rows[nearest] == rows)

    def relaid(self, source: Ints, target: Ints) -> "Used | None":
        """``source`` has each new row's old one, or -1, and ``target`` has the reverse."""
        if self.rows is None:
            return Used.of(read_only(relaid(self.amounts, source, 0)))
        is_kept = (rows := target[self.rows]) >= 0
        return Used(self.amounts[is_kept], rows[is_kept]) if is_kept.any() else None


class Totals(NamedTuple):
    capacity: int
    used: int
    free: int


def _figures(its: Inventory) -> tuple[float, ...]:
    sizes = (its.capacity, its.total, its.total - its.reserved)
    return (*sizes, its.min_unit, its.max_unit, its.step_size, its.allocation_ratio)


_NO_INVENTORY = _figures(Inventory(total=0, max_unit=0))


class _Table(NamedTuple):
    """A line for each class in each of a column's distinct values, in the order of their codes."""

    numbers: Mapping[str, int] = {}  # Each class has a number.
    codes: Ints = np.empty(0, np.int64)
    classes: Ints = np.empty(0, np.int64)
    figures: Floats = np.empty((0, len(Stock._fields)))


def _extended(table: _Table, first_code: int, values: list[Inventories]) -> _Table:
    numbers = dict(table.numbers)
    lines = [
        (code, numbers.setdefault(name, len(numbers)), *_figures(its))
        for code, inventories in enumerate(values, first_code)
        for name, its in inventories
    ]
    new = np.array(lines, np.float64).reshape(-1, 2 + len(Stock._fields))
    return _Table(
        numbers,
        np.append(table.codes, new[:, 0].astype(np.int64)),
        np.append(table.classes, new[:, 1].astype(np.int64)),
        np.concatenate([table.figures, new[:, 2:]]),
    )


def stock_of(inventory: Column[Any], name: str) -> Stock:
    table = inventory.summary(_extended, _Table())
    lines = np.flatnonzero(table.classes == table.numbers.get(name, -1))
    by_code = np.tile(np.array(_NO_INVENTORY)[:, None], len(inventory.values))
    by_code[:, table.codes[lines]] = table.figures[lines].T
    whole = (each[inventory.codes] for each in by_code[:-1].astype(np.int64))
    return Stock._make(map(read_only, [*whole, by_code[-1][inventory.codes]]))


class Holders:
    """The nodes that have each class, and their capacities: a line for each inventory, by class."""

    def __init__(self, inventory: Column[Any]) -> None:
        table = inventory.summary(_extended, _Table())
        first = table.codes.searchsorted(inventory.codes)
        counts = table.codes.searchsorted(inventory.codes, "right") - first
        rows = np.repeat(np.arange(len(counts)), counts)
        lines = np.arange(len(rows)) + (first + counts - counts.cumsum())[rows]
        self.places = lines - first[rows]  # Each line's position in its node's inventories.
        order = table.classes[lines].argsort(kind="stable")
        self.rows, self.places, lines = rows[order], self.places[order], lines[order]
        self.capacity = table.figures[lines, 0].astype(np.int64)
        edges = table.classes[lines].searchsorted(np.arange(len(table.numbers) + 1)).tolist()
        spans = {name: slice(edges[n], edges[n + 1]) for name, n in table.numbers.items()}
        self.spans = {name: span for name, span in spans.items() if span.start < span.stop}
        self._latest: Ledger | None = None

    def ledger(self, usage: Mapping[str, Used], reserve: Ints) -> "Ledger":
        """Return the ledger of this usage. It is made again only if the usage has changed."""
        latest = self._latest
        if not (latest and latest.usage is usage and latest.reserve is reserve):
            latest = self._latest = Ledger(self, usage, reserve, latest)
        return latest


class Ledger:
    """What is used of each inventory. The lines are those of ``Holders``."""

    def __init__(
        self, holders: Holders, usage: Mapping[str, Used], reserve: Ints, earlier: "Ledger | None"
    ) -> None:
        """The classes whose use has not changed are copied from an ``earlier`` ledger."""
        rows, spans = self._rows, self._spans = holders.rows, holders.spans
        self._capacity, self._places = holders.capacity, holders.places
        self.usage, self.reserve = usage, reserve
        self._used: Ints = np.zeros(len(rows), np.int64)
        # A claim outlives its inventory, so a node may use a class that it no longer has.
        self._strays: dict[str, tuple[Ints, Ints]] = {}
        known: Mapping[str, Used] = {}
        if earlier and earlier.usage.keys() <= usage.keys():
            known, self._used, self._strays = (
                earlier.usage,
                earlier._used.copy(),
                {**earlier._strays},
            )
        for name, used in usage.items():
            if used is known.get(name):
                continue
            self._strays.pop(name, None)
            span = spans.get(name, slice(0))
            self._used[span] = listed = used.at(rows[span])
            if np.count_nonzero(listed) < np.count_nonzero(used.amounts):
                strays = np.setdiff1d(np.flatnonzero(used.by_row(len(reserve))), rows[span])
                self._strays[name] = strays, used.at(strays)
        self._totals: tuple[bytes | None, dict[str, Totals]] = (None, {})

    @cached_property
    def overfull(self) -> Bools:
        """Flag the nodes that use more of some class than they have."""
        flags = np.zeros(len(self.reserve), np.bool_)
        flags[self._rows[self._used > self._capacity]] = True
        for rows, _ in self._strays.values():
            flags[rows] = True
        return read_only(flags)

    @cached_property
    def by_node(self) -> Ints:
        """What each node uses of each of its inventories, in their order and padded with zeros."""
        used = np.zeros((len(self.reserve), self._places.max(initial=0) + 1), np.int64)
        used[self._rows, self._places] = self._used
        return read_only(used)

    @cached_property
    def _room(self) -> Ints:
        room, memory = self._capacity - self._used, self._spans.get(MEMORY_MB, slice(0))
        room[memory] -= self.reserve[self._rows[memory]]
        return room.clip(0)

    def lines(self, names: Sequence[str]) -> tuple[Ints, Ints, Ints, Ints]:
        """Return each line's class, as an index into ``names``, and its row, capacity and room."""
        index = {name: number for number, name in enumerate(names)}
        lengths = np.array([span.stop - span.start for span in self._spans.values()], np.int64)
        classes = np.array([index[name] for name in self._spans], np.int64).repeat(lengths)
        return classes, self._rows, self._capacity, self._room

    def totals(self, usable: Bools) -> dict[str, Totals]:
        """Return each class's totals. Only the room on ``usable`` nodes counts as free."""
        asked, totals = self._totals
        if asked != usable.tobytes():
            free = self._room * usable[self._rows]
            sums = map(Totals, *map(self._sums, (self._capacity, self._used, free)))
            totals = dict(by_class(dict(zip(self._spans, sums, strict=True))))
            for name in self._strays.keys() & totals.keys():
                used = totals[name].used + sum(self._strays[name][1].tolist())
                totals[name] = totals[name]._replace(used=used)
            self._totals = usable.tobytes(), totals
        return totals

    def _sums(self, values: Ints) -> list[int]:
        """Return the sum for each class, even if it is too large for 64 bits."""
        starts = np.array([span.start for span in self._spans.values()], np.int64)
        high, low = (np.add.reduceat(x, starts).tolist() for x in (values >> 32, values % 2**32))
        return [(upper << 32) + lower for upper, lower in zip(high, low, strict=True)]
