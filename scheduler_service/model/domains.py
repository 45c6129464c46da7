"""Groups the fleet's rows into failure domains: nodes, hosts, racks or zones."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.column import Column
from scheduler_service.model.values import Bools, Ints

Rows = Sequence[int] | Ints


@dataclass(frozen=True, eq=False)
class Domains:
    """Says which failure domains each row is in. Every row is in one, or in several racks."""

    size: int
    # Column ``row`` lists that row's domains, padded by repeating the first.
    # ``None`` stands for the commonest case, in which each row is a domain of its own.
    ids: Ints | None = None

    @property
    def per_row(self) -> bool:
        return self.ids is None

    def of(self, row: int) -> list[int]:
        """Return the domains that a row is in."""
        return [row] if self.ids is None else sorted(set(self.ids[:, row].tolist()))

    def table(self, rows: Ints) -> Ints:
        """Return a column for each of these rows that lists its domains, padded as in ``ids``."""
        return rows[None] if self.ids is None else self.ids[:, rows]

    def count(self, rows: Rows, weights: NDArray[Any] | None = None) -> NDArray[Any]:
        """Count the ``rows`` in each domain, repeats included, or sum their ``weights``."""
        table = self.table(np.asarray(rows, np.int64))
        if len(table) == 1:
            return np.bincount(table[0], weights, self.size)
        real = _unpadded(table)
        if weights is not None:
            weights = np.broadcast_to(weights, table.shape)[real]
        return np.bincount(table[real], weights, self.size)

    def shared(self, first: Ints, second: Ints) -> Ints:
        """Count the domains that each pair of rows has in common. The two arrays are broadcast."""
        ours, theirs = self.table(first), self.table(second)
        return (((ours[:, None] == theirs[None]).any(axis=1)) & _unpadded(ours)).sum(axis=0)

    def any(self, flags: Bools) -> Bools:
        """Return for each row whether any of its domains is flagged."""
        return self._reduce(np.logical_or, flags)

    def all(self, flags: Bools) -> Bools:
        return self._reduce(np.logical_and, flags)

    def most(self, values: Ints) -> Ints:
        return self._reduce(np.maximum, values)

    def least(self, values: Ints) -> Ints:
        return self._reduce(np.minimum, values)

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return for each row the sum of its domains' values."""
        if self.ids is None:
            return values
        if len(self.ids) == 1:
            return values[self.ids[0]]
        return (values[self.ids] * _unpadded(self.ids)).sum(axis=0)

    def _reduce(self, operation: np.ufunc, values: NDArray[Any]) -> NDArray[Any]:
        if self.ids is None:
            return values
        return values[self.ids[0]] if len(self.ids) == 1 else operation.reduce(values[self.ids])


@functools.lru_cache(maxsize=4)
def per_row(size: int) -> Domains:
    """Return domains in which each row is alone."""
    return Domains(size)


def _unpadded(table: Ints) -> Bools:
    real = table != table[0]
    real[0] = True
    return real


def by_value(column: Column[Any]) -> Domains:
    """Return domains in which rows with equal values are together."""
    in_use, ids = np.unique(column.codes, return_inverse=True)
    return Domains(len(in_use), None if len(in_use) == len(ids) else ids[None])


def by_rack(racks: Column[tuple[str, ...]], hosts: Domains) -> Domains:
    """Return the racks as domains. A host may be in several, and one with none is its own rack."""
    in_use, codes = np.unique(racks.codes, return_inverse=True)
    numbers: dict[str, int] = {}
    lists = [
        [numbers.setdefault(rack, len(numbers)) for rack in racks.values[code]] or [-1]
        for code in in_use
    ]
    width = max(map(len, lists), default=1)
    padded = [ids + ids[:1] * (width - len(ids)) for ids in lists]
    ids = np.array(padded, np.int64).reshape(-1, width)[codes].T.copy()
    rackless = np.flatnonzero(ids[0] < 0)
    own_racks, own_ids = np.unique(hosts.table(rackless)[0], return_inverse=True)
    ids[:, rackless] = len(numbers) + own_ids
    return Domains(len(numbers) + len(own_racks), ids)
