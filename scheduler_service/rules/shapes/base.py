"""The contract between constraints and the drivers and plans that use them.

A driver asks a constraint questions, and never asks what class it is. A new shape extends
``LocalShape`` if each host can be judged by itself, ``ModelledShape`` if the solver can be told the
rule exactly, and ``Shape`` otherwise. It also needs a scenario in ``tests/rules/test_shapes.py``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.domains import Domains, Rows
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.shapes.solving import Counts, Dimension, Program, Split, Use

# What a batch has placed so far, in a form that only its shape knows. It starts as ``None``.
Load = Any


@dataclass(frozen=True, eq=False)
class Constraint(ABC):
    """One rule's answer for one demand, which is a set of instances that all rules treat alike.

    A constraint describes the fleet before the batch, and does not change as instances are placed.
    What the batch has added so far is passed to it as a *load*. Constraints with equal keys, from
    different demands, share one load. Hosts are named by their *rows* in the fleet.
    """

    cause: str  # The name under which a refusal counts the hosts that this rejects.
    key: Hashable

    @property
    @abstractmethod
    def shapes(self) -> Sequence["Shape"]:
        """Whatever in this constraint depends on the load: itself, or nothing for a mask."""

    @property
    @abstractmethod
    def is_local(self) -> bool:
        """Whether what goes on one host matters to no other host."""

    @abstractmethod
    def fits(self, load: Load) -> Bools:
        """Flag the hosts that can take one more instance."""

    @abstractmethod
    def allows(self, load: Load, rows: Rows) -> bool:
        """Judge a finished batch that has this load, and gave this demand these rows."""

    @abstractmethod
    def lack(self, load: Load, row: int) -> Reason:
        """Say why a host that does not fit is rejected."""

    def rejected(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Bools:
        """Flag the instances on ``rows`` that are to blame if a finished batch is not allowed.

        ``assigned`` is what the constraint assigned to each. By default, all are to blame.
        """
        return np.full(len(rows), not self.allows(load, rows))

    @abstractmethod
    def relaxed(self, count: int) -> Sequence["Constraint"]:
        """Return the masks and modelled shapes that the solver is to use in place of this one.

        They must allow every batch that this allows, so that a proof that they cannot be met is a
        real proof. They may allow more, because the solver verifies and repairs its answer.
        ``count`` is the number of instances in the demand.
        """

    def verdicts(self, load: Load) -> Iterable[tuple[str, Bools]]:
        """Return what ``fits`` does, divided by cause."""
        return ((self.cause, self.fits(load)),)

    def is_idle(self) -> bool:
        """Return whether this rejects no host, whatever the batch does, and so can be left out."""
        return False

    def eligible(self) -> Bools:
        """Flag the hosts that a finished batch might use."""
        return self.fits(None)

    def suitability(self) -> Bools | None:
        """Flag the hosts that could run the instance if they were empty, if this rule can tell."""
        return None

    def distance(self, load: Load) -> NDArray[Any] | float:
        """Say how far each rejected host is from fitting, for the choice of a nearest miss."""
        return 1.0

    def shortfall(self, load: Load, row: int) -> dict[str, int]:
        """Return how much more of each resource class a rejected host would need."""
        return {}


@dataclass(frozen=True, eq=False)
class Shape(Constraint):
    """A constraint on where the instances of a batch go together.

    It divides the hosts into failure ``domains``, such as racks. In the commonest case, each host
    is a domain of its own.
    """

    domains: Domains
    complaint: Reason

    # The name of what the shape gives each instance beside its host, such as "secondary".
    assigns: ClassVar[str | None] = None
    # Whether a host that the batch fills under this shape still counts when scores are normalised.
    is_weighed_when_full: ClassVar[bool] = False

    @property
    def shapes(self) -> Sequence["Shape"]:
        return (self,)

    @property
    def is_local(self) -> bool:
        return False

    def allows(self, load: Load, rows: Rows) -> bool:
        return self.holds(load)

    def lack(self, load: Load, row: int) -> Reason:
        return self.complaint

    def agree(self, peers: Sequence[Any]) -> None:
        """Settle what all the shapes with this key must have in common, before any is used.

        It is called on the first of the ``peers``, and only in a batch of several demands.
        """

    # Placing one instance at a time.

    @abstractmethod
    def charged(self, load: Load, rows: Rows) -> Load:
        """Return the load after one instance has gone to each of ``rows``. Leave ``load`` alone."""

    @abstractmethod
    def holds(self, load: Load) -> bool:
        """Return whether a finished batch with this load is allowed."""

    def without(self, load: Load, row: int) -> Load:
        """Return the load as it would be if one of the instances on ``row`` had not been placed."""
        return load - self.charged(None, [row])

    def room_for(self, count: int) -> Ints | int:
        """Return how many of ``count`` instances each eligible host could take, at most.

        No other host is taken to get any. The answer may exceed ``count``.
        """
        return count

    def fits_after(self, load: Load, row: int, taken: int) -> bool:
        """Return whether a host can take one more, after ``taken`` instances on top of ``load``.

        Local shapes are asked this for each instance, and should override it to look at one row.
        """
        return bool(self.fits(self.charged(load, [row] * taken))[row])

    def weighed_load(self, load: Load, last_row: int | None) -> Load:
        """Return the load by which a local shape picks the hosts over which scores are normalised.

        ``last_row`` is the demand's last choice if its alternates are being ranked.
        """
        return None if self.is_weighed_when_full else load

    # Assigning. These are used only if ``assigns`` is set.

    def assign(self, load: Load, row: int) -> Any:
        """Return what the next instance would be given on ``row``, or ``None`` for nothing."""
        return None

    def preferring(self, prefers: Any) -> "Shape":
        """Return this shape with a weigher's way of choosing among what it could assign."""
        return self

    def charged_with(self, load: Load, row: int, assigned: Any) -> Load:
        """Return the load after one instance has gone to ``row`` with what ``assign`` gave it."""
        return self.charged(load, [row])

    def charged_with_all(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Load:
        """Do as ``charged_with`` for many instances at once. ``rejected`` then judges them."""
        return self.charged(load, rows)

    # Planning.

    def bulk_load(self, rows: Ints, counts: Ints) -> Load:
        """Return the load of so many instances on each row. There may be billions of them."""
        return self.charged(None, np.repeat(rows, counts))

    def saturation(self, seats: Ints, choose: Callable[[], int]) -> Ints | None:
        """Return the most instances that each domain gets when no more fit, if a sum can tell.

        ``seats`` is how many the hosts of each domain could take. A shape that allows only one
        domain calls ``choose`` to learn which one the driver would pick.
        """
        return None

    def dimensions(self) -> Sequence[Dimension]:
        """Return the amounts that a packing must fit on each host."""
        return ()

    def may_leave(self, home: int) -> Bools | bool:
        """Flag the hosts for which an instance may leave ``home`` without harm to those left."""
        return True


@dataclass(frozen=True, eq=False)
class ModelledShape(Shape):
    """A shape that the solver models exactly. The solver sees no other kind."""

    def relaxed(self, count: int) -> Sequence[Constraint]:
        return (self,)

    @abstractmethod
    def formulate(self, program: Program, uses: Sequence[tuple[Any, Counts]]) -> None:
        """Add the rule to a mixed-integer program.

        ``uses`` has each shape with this key, along with the variables of its demand.
        """

    @abstractmethod
    def split(self, count: int) -> Split | None:
        """Describe how ``count`` identical instances may be shared among the domains.

        Return ``None`` if ``room_for`` says all that there is to say.
        """

    def quota(self, use: Use) -> Ints | int:
        """Return, for each host, a bound on how many identical instances its domain can get."""
        return use.instances

    def disprove_alone(self, use: Use) -> Reason | None:
        """Show by a simple sum that one demand cannot fit, if that can be done."""
        return None

    def disprove(self, uses: Sequence[tuple[Any, Use]]) -> Reason | None:
        """Show by a simple sum that the demands with this key cannot all fit, if possible."""
        return None


@dataclass(frozen=True, eq=False)
class CountingShape(ModelledShape):
    """A shape whose load is the number of the batch's instances in each domain."""

    def charged(self, load: Load, rows: Rows) -> Ints:
        return self.domains.count(rows) if load is None else load + self.domains.count(rows)

    def bulk_load(self, rows: Ints, counts: Ints) -> Ints:
        return self.domains.count(rows, counts).clip(max=2**62).astype(np.int64)


def room_under(constraints: Sequence[Constraint], count: int) -> Ints:
    """Return how many of ``count`` instances each host could take, if no other host took any."""
    room = np.logical_and.reduce([constraint.eligible() for constraint in constraints]) * count
    for constraint in constraints if count > 1 else ():
        for shape in constraint.shapes:
            room = np.minimum(room, shape.room_for(count))
    return np.maximum(room, 0)


def sift(verdicts: Iterable[tuple[str, Bools]]) -> tuple[Bools, dict[str, int]]:
    """Flag the hosts that pass every verdict, and count the rest by their first failing cause."""
    allowed: Bools | None = None
    causes: dict[str, int] = {}
    for cause, fits in verdicts:
        if allowed is None:
            allowed, left = fits.copy(), len(fits)
        else:
            allowed &= fits
        before, left = left, int(np.count_nonzero(allowed))
        if left < before:
            causes[cause] = causes.get(cause, 0) + before - left
    assert allowed is not None  # Some rules are always on.
    return allowed, causes
