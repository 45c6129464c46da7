"""The shapes in which a filter answers. Every driver understands all of them.

A constraint describes the fleet before the batch. What the batch has added so far is its *load*,
which starts as ``None``. Constraints with equal keys, from different parts, share one load.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.domains import Domains, Rows
from scheduler_service.model.values import Bools, Ints

Load = NDArray[Any] | None


@dataclass(frozen=True, eq=False)
class Mask:
    """Allows some hosts, whatever the batch does."""

    cause: str
    allowed: Bools
    # What a rejected host lacks, as the rest of a sentence that starts with its name.
    complaint: str | Callable[[int], str]
    key = None

    def fits(self, load: Load) -> Bools:
        return self.allowed

    def lack(self, load: Load, row: int) -> str:
        return self.complaint if isinstance(self.complaint, str) else self.complaint(row)


@dataclass(frozen=True, eq=False)
class Shape:
    """A constraint on where the batch's instances go together."""

    cause: str
    key: Hashable
    domains: Domains
    complaint: str

    def fits(self, load: Load) -> Bools:
        """The hosts that can take one more instance."""
        raise NotImplementedError

    def charged(self, load: Load, rows: Rows) -> NDArray[Any]:
        """The load after one instance has gone to each of ``rows``."""
        raise NotImplementedError

    def holds(self, load: NDArray[Any]) -> bool:
        """Whether a finished batch with this load is allowed."""
        raise NotImplementedError

    def lack(self, load: Load, row: int) -> str:
        return self.complaint


@dataclass(frozen=True, eq=False)
class Limit(Shape):
    """What the batch puts in each domain must not exceed the room there."""

    room: Ints  # Negative where a domain is overfull.
    amount: int = 1
    # What a lone moving instance already holds, and where: it needs only the rest there.
    held: int = 0
    held_in: tuple[int, ...] = ()

    def left(self, load: Load) -> Ints:
        return self.room if load is None else self.room - load

    def cost(self, domain: int) -> int:
        return max(self.amount - self.held, 0) if domain in self.held_in else self.amount

    def fits(self, load: Load) -> Bools:
        left = self.left(load)
        roomy = left >= self.amount
        for domain in self.held_in:
            roomy[domain] = max(left[domain], 0) >= self.cost(domain)
        return self.domains.all(roomy)

    def charged(self, load: Load, rows: Rows) -> Ints:
        counts = self.domains.count(rows)
        added = counts * self.amount
        for domain in self.held_in:
            added[domain] = counts[domain] * self.cost(domain)
        return added if load is None else load + added

    def holds(self, load: Ints) -> bool:
        return bool((load <= np.maximum(self.room, 0)).all())


@dataclass(frozen=True, eq=False)
class Capacity(Limit):
    """The limit on a resource class, whose name is the cause.

    Nova finds a host full only when it claims, so a host that the batch fills is still weighed.
    """

    def shortfall(self, load: Load, row: int) -> int:
        return max(self.cost(row) - int(self.left(load)[row]), 0)

    def lack(self, load: Load, row: int) -> str:
        return f"is short of {self.shortfall(load, row)} {self.cause}"


@dataclass(frozen=True, eq=False)
class Headcount(Limit):
    """The limit on a group's members.

    When Nova ranks a batch's alternates, it still weighs the host of the last member placed.
    """


@dataclass(frozen=True, eq=False)
class Together(Shape):
    """One of the ``choices`` of domain must hold the whole batch.

    The load counts, for each domain, the instances that went elsewhere.
    """

    choices: Bools

    def remaining(self, load: Load) -> Bools:
        return self.choices if load is None else self.choices & (load == 0)

    def fits(self, load: Load) -> Bools:
        return self.domains.any(self.remaining(load))

    def charged(self, load: Load, rows: Rows) -> Ints:
        elsewhere = len(rows) - self.domains.count(rows)
        return elsewhere if load is None else load + elsewhere

    def holds(self, load: Ints) -> bool:
        return bool(self.remaining(load).any())


Constraint = Mask | Shape


def room_under(constraints: Sequence[Constraint], count: int) -> Ints:
    """How many of ``count`` instances each host could take, if no other host took any."""
    room = np.logical_and.reduce([constraint.fits(None) for constraint in constraints]) * count
    for limit in constraints if count > 1 else ():
        if isinstance(limit, Limit):
            room = np.minimum(room, limit.domains.least(limit.room) // limit.amount)
    return np.maximum(room, 0)
