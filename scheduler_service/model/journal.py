"""What the claims hold on each node, with the latest changes kept as a journal.

A claim changes one row, so copying whole arrays for it would cost more than the decision did. The
entries are added to the arrays only when somebody asks for those, or when there are many.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler_service.model.stocks import Used
from scheduler_service.model.values import Ints, read_only

# These two are counted beside the resource classes, whose names are in upper case.
INSTANCES, PENDING = "instances", "pending"

Entry = tuple[str, int, int]  # What is counted, the node's row, and the amount to add there.

_MOST_ENTRIES = 1024


class Held(NamedTuple):
    usage: Mapping[str, Used] = {}  # By resource class.
    instances: Ints = np.empty(0, np.int64)
    pending: Ints = np.empty(0, np.int64)

    def of(self, counted: str) -> Ints:
        """Return, for each node, its use of a resource class, or its count of instances."""
        if counted in (INSTANCES, PENDING):
            return self.instances if counted == INSTANCES else self.pending
        used, length = self.usage.get(counted), len(self.instances)
        return np.zeros(length, np.int64) if used is None else used.by_row(length)

    def plus(self, entries: Sequence[Entry]) -> "Held":
        added: dict[str, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for counted, row, amount in entries:
            added[counted][row] += amount
        sums = {
            counted: plus(self.of(counted), by_row)
            for counted, by_row in added.items()
            if any(by_row.values())
        }
        counts = sums.pop(INSTANCES, self.instances), sums.pop(PENDING, self.pending)
        changed = {name: Used.of(by_row) for name, by_row in sums.items()}
        return Held({**self.usage, **changed} if changed else self.usage, *counts)


class Journal:
    """Its contents never change, so any thread may read it. ``plus`` returns a new one."""

    __slots__ = ("_contents",)

    def __init__(self, held: Held, entries: tuple[Entry, ...] = ()) -> None:
        self._contents = (held, entries)  # This is one pair, so that it is replaced at one stroke.

    def plus(self, entries: Sequence[Entry]) -> "Journal":
        held, earlier = self._contents
        if len(earlier) + len(entries) > _MOST_ENTRIES:
            return Journal(held.plus([*earlier, *entries]))
        return Journal(held, (*earlier, *entries))

    def held(self) -> Held:
        held, entries = self._contents
        if entries:
            held = held.plus(entries)
            self._contents = (held, ())
        return held


def plus(array: Ints, additions: Mapping[int, int]) -> Ints:
    if not any(additions.values()):
        return array
    result = array.copy()
    for row, addition in additions.items():
        result[row] += addition
    return read_only(result)
