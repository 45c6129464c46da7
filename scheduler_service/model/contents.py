"""What each host contains: its own hardware, and what its claims have been assigned there."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from msgspec import Struct, structs

from scheduler_service.model.column import Column
from scheduler_service.model.hardware import Assignment, Hardware
from scheduler_service.model.values import Ints


class Contents(Struct, frozen=True, cache_hash=True, gc=False):
    hardware: Hardware | None = None  # Its figures leave out the assignments.
    assignments: tuple[Assignment, ...] = ()
    unassigned: int = 0  # The claims that ask for hardware, and were given none.


def with_hardware(
    column: Column[Contents], size: int, source: Ints | None, own: Mapping[int, Hardware | None]
) -> Column[Contents]:
    """Set the hardware of some rows, after laying out ``size`` rows as ``Column.updated`` does.

    The column stays empty, and so costs nothing, until some host has hardware.
    """
    if not len(column.codes):
        if not any(own.values()):
            return column
        column, source = _blank(size), None
    values = []
    for row, hardware in own.items():
        old = row if source is None else source[row]
        values.append(structs.replace(column[old] if old >= 0 else Contents(), hardware=hardware))
    return column.updated(source, np.array(list(own), np.int64), values)


def with_assignments(
    column: Column[Contents],
    row_of: Mapping[str, int],
    changes: Mapping[tuple[str, Assignment | None], int],
) -> Column[Contents]:
    """Add assignments to the nodes or, where the number is negative, take them away."""
    if not changes:
        return column
    by_row: dict[int, Counter[Any]] = defaultdict(Counter)
    for (node, assignment), number in changes.items():
        if number and node in row_of:
            by_row[row_of[node]][assignment] += number
    if not by_row:
        return column
    if not len(column.codes):
        column = _blank(len(row_of))
    values = []
    for row, added in by_row.items():
        old, unassigned = column[row], added.pop(None, 0)
        added.update(old.assignments)
        values.append(Contents(old.hardware, tuple(added.elements()), old.unassigned + unassigned))
    return column.updated(None, np.array(list(by_row), np.int64), values)


def _blank(size: int) -> Column[Contents]:
    return Column[Contents]().updated(np.full(size, -1), np.zeros(1, np.int64), [Contents()])
