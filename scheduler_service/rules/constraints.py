"""The shapes in which a filter answers. Every driver understands all of them.

A constraint describes the fleet before the batch. What the batch has added so far is its *load*,
which starts as ``None``. Constraints with equal keys, from different parts, share one load.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.domains import Domains, Rows
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Ints

Load = NDArray[Any] | None


@dataclass(frozen=True, eq=False)
class Mask:
    """Allows some hosts, whatever the batch does."""

    cause: str
    allowed: Bools
    # What a rejected host lacks, as the rest of a sentence that starts with its name.
    complaint: Reason | Callable[[int], Reason]
    # Whether it only narrows this request's search, and says nothing of what a host is fit for.
    steers: bool = False
    key = None

    def fits(self, load: Load) -> Bools:
        return self.allowed

    def verdicts(self, load: Load) -> Iterable[tuple[str, Bools]]:
        return ((self.cause, self.allowed),)

    def eligible(self) -> Bools:
        return self.allowed

    def lack(self, load: Load, row: int) -> Reason:
        return self.complaint(row) if callable(self.complaint) else self.complaint


@dataclass(frozen=True, eq=False)
class Shape:
    """A constraint on where the batch's instances go together."""

    cause: str
    key: Hashable
    domains: Domains
    complaint: Reason

    def fits(self, load: Load) -> Bools:
        """The hosts that can take one more instance."""
        raise NotImplementedError

    def verdicts(self, load: Load) -> Iterable[tuple[str, Bools]]:
        """The same, by cause."""
        return ((self.cause, self.fits(load)),)

    def charged(self, load: Load, rows: Rows) -> NDArray[Any]:
        """The load after one instance has gone to each of ``rows``."""
        raise NotImplementedError

    def holds(self, load: NDArray[Any]) -> bool:
        """Whether a finished batch with this load is allowed."""
        raise NotImplementedError

    def eligible(self) -> Bools:
        """The hosts that a finished batch might use."""
        return self.fits(None)

    def without(self, load: NDArray[Any], row: int) -> NDArray[Any]:
        """The load if one of the instances on ``row`` had not been placed."""
        return load - self.charged(None, [row])

    @property
    def is_local(self) -> bool:
        """Whether what goes on one host matters to no other."""
        return False

    def lack(self, load: Load, row: int) -> Reason:
        return self.complaint


@dataclass(frozen=True, eq=False)
class Limit(Shape):
    """What the batch puts in each domain must not exceed the room there."""

    room: Ints  # Negative where a domain is overfull.
    amount: int = 1
    # What a lone moving instance already holds, by domain: it needs only the rest there.
    held: Mapping[int, int] = field(default_factory=dict)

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

    def holds(self, load: Ints) -> bool:
        return bool((load <= np.maximum(self.room, 0)).all())


@dataclass(frozen=True, eq=False)
class Capacity(Limit):
    """The limit on a resource class, whose name is the cause.

    Nova finds a host full only when it claims, so a host that the batch fills is still weighed.
    """

    def shortfall(self, load: Load, row: int) -> int:
        return max(self.cost(row) - int(self.left(load)[row]), 0)

    def lack(self, load: Load, row: int) -> Reason:
        return Reason("short", {"resource": self.cause, "amount": self.shortfall(load, row)})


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


@dataclass(frozen=True, eq=False)
class _Counting(Shape):
    """A shape whose load is the number of the batch's instances in each domain."""

    def charged(self, load: Load, rows: Rows) -> Ints:
        return self.domains.count(rows) if load is None else load + self.domains.count(rows)


@dataclass(frozen=True, eq=False)
class AtMost(_Counting):
    """Beside the domains ``in_use`` already, the batch may take only ``spare`` more into use."""

    in_use: Bools
    spare: int

    def fits(self, load: Load) -> Bools:
        opened = np.zeros_like(self.in_use) if load is None else (load > 0) & ~self.in_use
        closed = (~(self.in_use | opened)).astype(np.int64)
        return self.domains.total(closed) <= self.spare - np.count_nonzero(opened)

    def holds(self, load: Ints) -> bool:
        return bool(np.count_nonzero((load > 0) & ~self.in_use) <= self.spare)


@dataclass(frozen=True, eq=False)
class Skew(_Counting):
    """No domain that the batch adds to may end more than ``max_skew`` above the emptiest.

    Only the ``counted`` domains can be the emptiest.
    """

    members: Ints
    counted: Bools
    max_skew: int

    def fits(self, load: Load) -> Bools:
        members = self.members if load is None else self.members + load
        if not self.counted.any():
            return self.eligible()
        least = members[self.counted].min()
        lowest = (self.counted & (members == least)).astype(np.int64)
        raises_least = self.domains.total(lowest) == lowest.sum()
        return self.domains.most(members) + 1 <= least + raises_least + self.max_skew

    def eligible(self) -> Bools:
        """A domain that is too far ahead now may not be, once the others have been added to."""
        return self.domains.any(np.ones_like(self.counted))

    def holds(self, load: Ints) -> bool:
        members = self.members + load
        least = members[self.counted].min(initial=members.max())
        return bool((members[load > 0] <= least + self.max_skew).all())


@dataclass(frozen=True, eq=False)
class Apart(Shape):
    """Instances with different labels, which are positive, never share a domain.

    The load is each domain's label: 0 while it has none, and -1 if it has been given two.
    """

    label: int

    def fits(self, load: Load) -> Bools:
        labels = np.zeros(self.domains.size, np.int64) if load is None else load
        return self.domains.all((labels == 0) | (labels == self.label))

    def charged(self, load: Load, rows: Rows) -> Ints:
        labels = np.zeros(self.domains.size, np.int64) if load is None else load
        claimed = np.where((labels == 0) | (labels == self.label), self.label, -1)
        return np.where(self.domains.count(rows) > 0, claimed, labels)

    def without(self, load: Ints, row: int) -> Ints:
        return load  # Others of its label may be there too.

    def holds(self, load: Ints) -> bool:
        return bool((load >= 0).all())


Constraint = Mask | Shape


def room_under(constraints: Sequence[Constraint], count: int) -> Ints:
    """How many of ``count`` instances each host could take, if no other host took any."""
    room = np.logical_and.reduce([constraint.eligible() for constraint in constraints]) * count
    for limit in constraints if count > 1 else ():
        if isinstance(limit, Limit):
            room = np.minimum(room, limit.domains.least(limit.room) // limit.amount)
    return np.maximum(room, 0)


def sift(verdicts: Iterable[tuple[str, Bools]]) -> tuple[Bools, dict[str, int]]:
    """The hosts that pass every verdict, and how many each cause was the first to remove."""
    allowed, causes = None, dict[str, int]()
    for cause, fits in verdicts:
        if allowed is None:
            allowed, left = np.ones_like(fits), len(fits)
        allowed &= fits
        before, left = left, int(np.count_nonzero(allowed))
        if left < before:
            causes[cause] = causes.get(cause, 0) + before - left
    assert allowed is not None  # Some rules are always on.
    return allowed, causes
