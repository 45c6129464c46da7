"""Counts *slots*, which are places for one more instance of a request, as instances leave hosts.

Only amounts of resources are counted here, so the rules may allow fewer.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from scheduler_service.model.claim import Instance
from scheduler_service.model.values import Ints
from scheduler_service.planning.moves import PlanBuilder

_MOST_TRIED = 500  # The most sets of sizes that are tried on one host.
_MOST_MOVES_BOUNDED = 2000


class Slots:
    """``amounts`` is what an instance needs, and ``rooms`` is what the hosts have of each.

    ``most`` is a number of slots that each host cannot exceed, whichever instances leave it.
    """

    def __init__(
        self, builder: PlanBuilder, most: Ints, amounts: Mapping[str, int], rooms: Sequence[Ints]
    ) -> None:
        self._builder, self.most, self.names = builder, most, list(amounts)
        self.amounts = np.array(list(amounts.values()), np.int64)[:, None]
        self._first_rooms = np.array(rooms, np.int64)
        self._offset = self._first_rooms - self._rooms_after(builder)
        self.before = self.count(self._first_rooms)

    def _rooms_after(self, builder: PlanBuilder) -> Ints:
        return np.array([builder.fleet_after.room(name) for name in self.names])

    def rooms(self, builder: PlanBuilder) -> Ints:
        """Return a line for each resource, of what the hosts have once the plan's moves end."""
        return self._offset + self._rooms_after(builder)

    def count(self, rooms: Ints) -> Ints:
        return (rooms // self.amounts).min(axis=0).clip(0, self.most)

    def freed_by(self, instance: Instance) -> tuple[int, ...]:
        resources = dict(instance.claims[0].resources)
        return tuple(resources.get(name, 0) for name in self.names)

    def fewest_to_leave(self, room: Ints, instances: Sequence[Instance]) -> list[Instance]:
        """Return few of a host's instances whose leaving would free one more slot, or else none.

        Of equally few, those that free the most slots are best, and then the smallest.
        """
        amounts = self.amounts[:, 0]
        short = amounts * (max((room // amounts).min(), 0) + 1) - room
        by_size: dict[tuple[int, ...], list[Instance]] = defaultdict(list)
        for instance in instances:
            by_size[self.freed_by(instance)].append(instance)
        sizes = np.array(list(by_size), np.int64).reshape(-1, len(amounts))
        left, chosen = np.array(list(map(len, by_size.values()))), list[int]()
        if (left @ sizes < short).any():
            return []
        while not (rest := _best_few(sizes, left, short, amounts)):
            # Too many must leave for every set to be tried, so take the most useful one.
            use = (np.minimum(sizes, short.clip(0)) / amounts).sum(axis=1)
            chosen.append(size := int(np.where(left > 0, use, -1).argmax()))
            left[size] -= 1
            short = short - sizes[size]
        members = list(by_size.values())
        return [members[size].pop() for size in (*chosen, *rest)]

    @cached_property
    def gains(self) -> dict[int, dict[int, int]]:
        """For each row, the most slots that some number of moves could add, where that rises."""
        state, row_of = self._builder.sandbox.state, self._builder.sandbox.state.fleet.row_of
        found = [
            (row, *self.freed_by(each))
            for each in filter(self._builder.is_free, state.instances.values())
            for node in each.claims[0].nodes
            if self.most[row := row_of[node]]
        ]
        rows, *sizes = np.array(sorted(found), np.int64).reshape(-1, len(self.names) + 1).T
        first = np.searchsorted(rows, rows)
        freed = []
        for own in sizes:  # As if the largest in each resource were the same instances.
            totals = np.cumsum(np.append(0, own[np.lexsort((-own, rows))]))
            freed.append(totals[1:] - totals[first])
        slots = (
            ((self._first_rooms[:, rows] + freed) // self.amounts)
            .min(axis=0)
            .clip(0, self.most[rows])
        )
        added, moves = (slots - self.before[rows]).clip(0), np.arange(len(rows)) - first + 1
        rises = added > np.where(moves == 1, 0, np.roll(added, 1))
        gains: dict[int, dict[int, int]] = defaultdict(dict)
        for row, count, gain in zip(
            *(a[rises].tolist() for a in (rows, moves, added)), strict=True
        ):
            gains[row][count] = gain
        return dict(gains)

    def most_after(self, moves: float) -> int:
        """Return a number of slots that no plan of so many moves can exceed."""
        if moves > _MOST_MOVES_BOUNDED:
            return int(self.before.sum()) + sum(max(own.values()) for own in self.gains.values())
        best = np.zeros(int(moves) + 1, np.int64)  # The most that each number of moves can add.
        for own in self.gains.values():
            without = best.copy()
            for count, gain in own.items():
                if count <= moves:
                    np.maximum(best[count:], without[:-count] + gain, out=best[count:])
        return int(self.before.sum() + best[-1])


def _best_few(sizes: Ints, available: Ints, short: Ints, amounts: Ints) -> list[int]:
    """Return the indexes of the fewest sizes that cover what is short, if a quick search can."""
    usable = np.flatnonzero(available).tolist()
    for count in range(1, available.sum() + 1):
        if count > 1 and math.comb(len(usable) + count - 1, count) > _MOST_TRIED:
            break
        sets = np.array(list(itertools.combinations_with_replacement(usable, count)))
        beyond = sizes[sets].sum(axis=1) - short
        is_real = ((sets[:, :, None] == usable).sum(axis=1) <= available[usable]).all(axis=1)
        if len(enough := np.flatnonzero(is_real & (beyond >= 0).all(axis=1))):
            surplus = beyond[enough] / amounts
            best = np.lexsort((surplus.sum(axis=1), -np.floor(surplus.min(axis=1))))[0]
            return sets[enough[best]].tolist()
    return []
