"""Where a group's members are, as arrays, so that a decision need not visit each of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from scheduler_service.model.claim import Instance
from scheduler_service.model.group import GroupKey
from scheduler_service.model.values import Ints, read_only

_NO_ROWS: Ints = read_only(np.empty(0, np.int64))


class Roster(NamedTuple):
    """A group's members. One is *plain* if it has a single claim, and that is not in doubt."""

    group: GroupKey
    plain: Mapping[str | None, Ints]  # A row for each plain member, sorted, by partition.
    others: Mapping[str, None]  # The keys of the members that must be looked at one by one.

    def after(self, row_of: Mapping[str, int], changes: Iterable[tuple[Instance, int]]) -> "Roster":
        """Return the roster after each member has been added (1) or taken away (-1)."""
        others = dict(self.others)
        moves: dict[str | None, Counter[int]] = defaultdict(Counter)
        for instance, number in changes:
            claim, *more = instance.holdings
            if more or instance.is_in_doubt or claim.node not in row_of:
                if number < 0:
                    others.pop(instance.key, None)
                else:
                    others[instance.key] = None
            elif membership := claim.memberships.get(self.group):
                moves[membership.partition][row_of[claim.node]] += number
        plain = dict(self.plain)
        for partition, counts in moves.items():
            if len(rows := _moved(plain.pop(partition, _NO_ROWS), counts)):
                plain[partition] = rows
        return Roster(self.group, plain, others)


def _moved(rows: Ints, counts: Counter[int]) -> Ints:
    if gone := sorted((-counts).elements()):
        repeats = np.arange(len(gone)) - np.searchsorted(gone, gone)
        rows = np.delete(rows, rows.searchsorted(gone) + repeats)
    if come := list(counts.elements()):
        rows = np.concatenate([rows, come])
        rows.sort(kind="stable")  # This kind is quick on rows that are nearly in order.
    return read_only(rows)
