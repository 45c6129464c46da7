"""Limits on how much a batch may put in each domain."""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from scheduler_service.model.domains import Rows
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Floats, Ints, exact_sum
from scheduler_service.rules.shapes.base import (
    Load,
    ModelledShape,
)
from scheduler_service.rules.shapes.solving import (
    Counts,
    Dimension,
    Program,
    Split,
    Use,
    by_domain,
)


@dataclass(frozen=True, eq=False)
class Limit(ModelledShape):
    """Each instance takes an ``amount``, and a domain's total must not exceed its ``room``.

    The load is the amount that the batch has taken in each domain.
    """

    room: Ints  # It is negative where a domain is overfull.
    amount: int = 1
    # What a lone moving instance already holds, by domain. There it needs only the rest.
    held: Mapping[int, int] = field(default_factory=dict)

    _proof_kind: ClassVar[str] = "over_limit"

    @property
    def is_local(self) -> bool:
        return self.domains.per_row

    def left(self, load: Load) -> Ints:
        return self.room if load is None else self.room - load

    def cost(self, domain: int) -> int:
        return max(self.amount - self.held.get(domain, 0), 0)

    @property
    def least_cost(self) -> int:
        return min(map(self.cost, self.held), default=self.amount)

    def fits(self, load: Load) -> Bools:
        left = self.left(load)
        roomy = left >= self.amount
        for domain in self.held:
            roomy[domain] = max(left[domain], 0) >= self.cost(domain)
        return self.domains.all(roomy)

    def charged(self, load: Load, rows: Rows) -> Ints:
        counts = self.domains.count(rows)
        added = counts * self.amount
        for domain in self.held:
            added[domain] = counts[domain] * self.cost(domain)
        return added if load is None else load + added

    def holds(self, load: Load) -> bool:
        return bool((load <= np.maximum(self.room, 0)).all())

    def rejected(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Bools:
        return self.domains.any(load > np.maximum(self.room, 0))[rows]

    def room_for(self, count: int) -> Ints:
        return self.domains.least(self.room) // self.amount

    def fits_after(self, load: Load, row: int, taken: int) -> bool:
        left = self.room[row] if load is None else self.room[row] - load[row]
        return left >= (taken + 1) * self.amount

    def bulk_load(self, rows: Ints, counts: Ints) -> Ints:
        return self.domains.count(rows, counts).astype(np.int64) * self.amount

    def saturation(self, seats: Ints, choose: Callable[[], int]) -> Ints:
        return self.room // self.amount

    def split(self, count: int) -> Split | None:
        return None if self.is_local else Split(self.domains)

    def quota(self, use: Use) -> Ints:
        return self.room_for(use.instances)

    def dimensions(self) -> Sequence[Dimension]:
        if not self.is_local:
            return ()
        return (Dimension(self.key, self.room, self.amount, self.amount - self.least_cost),)

    def disprove(self, uses: Sequence[tuple["Limit", Use]]) -> Reason | None:
        needed = sum(use.instances * limit.least_cost for limit, use in uses)
        usable = np.flatnonzero(functools.reduce(np.logical_or, (use.room > 0 for _, use in uses)))
        room = exact_sum(np.maximum(self.room[self.domains.count(usable) > 0], 0))
        if needed <= room:
            return None
        return Reason(self._proof_kind, {"cause": self.cause, "needed": needed, "room": room})

    def formulate(self, program: Program, uses: Sequence[tuple["Limit", Counts]]) -> None:
        terms: dict[int, list[tuple[int, Any]]] = defaultdict(list)
        for limit, counts in uses:
            for domain, variables in by_domain(limit.domains, [counts]).items():
                terms[domain] += [(limit.cost(domain), variable) for variable in variables]
        for domain, costs in terms.items():
            room = max(int(limit.room[domain]), 0)
            if sum(cost * program.most(variable) for cost, variable in costs) > room:
                opened = program.opened(domain) if self.is_local else 1
                taken = program.total(cost * variable for cost, variable in costs)
                program.require(taken <= room * opened)


@dataclass(frozen=True, eq=False)
class Capacity(Limit):
    """The limit on a resource class, whose name is the cause."""

    roomy: Bools | None = None  # The hosts that fit before the batch, if that is known already.

    # Nova finds a host full only when it claims, so it still weighs a host that the batch fills.
    is_weighed_when_full = True
    _proof_kind = "over_capacity"

    def fits(self, load: Load) -> Bools:
        return self.roomy if load is None and self.roomy is not None else super().fits(load)

    def distance(self, load: Load) -> Floats:
        return 1 - self.left(load) / self.amount

    def shortfall(self, load: Load, row: int) -> dict[str, int]:
        return {self.cause: max(self.cost(row) - int(self.left(load)[row]), 0)}

    def lack(self, load: Load, row: int) -> Reason:
        amount = self.shortfall(load, row)[self.cause]
        return Reason("short", {"resource": self.cause, "amount": amount})


@dataclass(frozen=True, eq=False)
class Headcount(Limit):
    """The limit on how many members of a group a domain may hold."""

    def weighed_load(self, load: Load, last_row: int | None) -> Load:
        """When Nova ranks a batch's alternates, it still weighs the last member's host."""
        return load if last_row is None else self.without(load, last_row)
