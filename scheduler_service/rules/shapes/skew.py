"""The shape of a spread group."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.shapes.base import CountingShape, Load
from scheduler_service.rules.shapes.solving import Counts, Program, Split, Use, Window, by_domain

_QUICK_SKEW = 8  # Each step of skew costs the solver another sort.


@dataclass(frozen=True, eq=False)
class Skew(CountingShape):
    """No domain that the batch adds to may end more than ``max_skew`` members above the emptiest.

    Only the ``counted`` domains can be the emptiest.
    """

    members: Ints  # By domain, before the batch.
    counted: Bools
    max_skew: int

    def agree(self, peers: Sequence["Skew"]) -> None:
        """A domain counts for a whole group if it counts for any of the group's demands."""
        counted = functools.reduce(np.logical_or, (peer.counted for peer in peers))
        for peer in peers:
            peer.counted[:] = counted

    def fits(self, load: Load) -> Bools:
        members = self.members if load is None else self.members + load
        if not self.counted.any():
            return self.eligible()
        least = members[self.counted].min()
        lowest = (self.counted & (members == least)).astype(np.int64)
        raises_least = self.domains.total(lowest) == lowest.sum()
        return self.domains.most(members) + 1 <= least + raises_least + self.max_skew

    def eligible(self) -> Bools:
        """Flag every host, because a domain that is too far ahead now may be caught up with."""
        return self.domains.any(np.ones_like(self.counted))

    def holds(self, load: Load) -> bool:
        members = self.members + load
        least = members[self.counted].min(initial=members.max())
        return bool((members[load > 0] <= least + self.max_skew).all())

    def saturation(self, seats: Ints, choose: Callable[[], int]) -> Ints:
        return (self.members + seats)[self.counted].min() + self.max_skew - self.members

    def may_leave(self, home: int) -> Bools | bool:
        """Keep a member in an emptiest domain if its leaving would widen the skew too far."""
        emptiest = self.members[self.counted].min(initial=self.members.max())
        own = self.domains.count([home])
        drained = (own > 0) & self.counted & (self.members == emptiest)
        if drained.any() and self.members.max() > emptiest + self.max_skew:
            return self.domains.total(own) == own.sum()
        return True

    def split(self, count: int) -> Split:
        windows = partial(self._windows, count)
        return Split(self.domains, windows=windows, is_quick=self.max_skew <= _QUICK_SKEW)

    def quota(self, use: Use) -> Ints:
        return self._highest_floor(use.instances) + self.max_skew - self.domains.most(self.members)

    def _highest_floor(self, count: int) -> int:
        """Return a bound on how many members the emptiest domain can end with."""
        members = self.members[self.counted]
        # This is the most domains that one host is in.
        width = len(self.domains.table(np.empty(0, np.int64)))
        return int(min(members.min() + count, (members.sum() + width * count) // len(members)))

    def _windows(self, count: int, domains: Ints, sizes: Ints) -> Iterator[Window]:
        """Yield a window for each *floor*, which is a number of members in the emptiest domain."""
        members, stuck = self.members[domains], self.counted.copy()
        stuck[domains] = False  # The domains that remain have no host to add to.
        highest = self.members[stuck].min(initial=self._highest_floor(count))
        for floor in range(self.members[self.counted].min(), highest + 1):
            low = np.maximum(floor - members, 0)
            high = np.clip(floor + self.max_skew - members, 0, sizes)
            if (low <= high).all() and low.sum() <= count <= high.sum():
                yield low, high
            if (high == sizes).all():
                return  # A higher floor could only ask more.

    def formulate(self, program: Program, uses: Sequence[tuple["Skew", Counts]]) -> None:
        grouped = by_domain(self.domains, (counts for _, counts in uses))
        least = int(self.members[self.counted].min())
        rise = program.variable(program.batch_size)  # How much the emptiest domain gains.
        for domain in np.flatnonzero(self.counted).tolist():
            added = program.total(grouped.get(domain, []))
            program.require(added + int(self.members[domain]) - least >= rise)
        for domain, variables in grouped.items():
            excess = int(self.members[domain]) - least - self.max_skew
            # A domain that is too far ahead already is allowed, as long as it gets nothing.
            allowance = excess * program.switch(variables) if excess > 0 else excess
            program.require(program.total(variables) + allowance <= rise)
