"""The constraint that does not depend on the batch."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from scheduler_service.model.domains import Rows
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.shapes.base import Constraint, Load, Shape


@dataclass(frozen=True, eq=False)
class Mask(Constraint):
    """Allows some hosts, whatever the batch does. It has no load, and so needs no key."""

    key: Hashable = field(default=None, init=False)
    allowed: Bools
    # Why a host is rejected. If that differs from host to host, it is a function of the row.
    complaint: Reason | Callable[[int], Reason]
    # Whether it only narrows this request's search, and says nothing of what a host could run.
    steers: bool = False

    shapes: ClassVar[Sequence[Shape]] = ()
    is_local: ClassVar[bool] = True

    def fits(self, load: Load) -> Bools:
        return self.allowed

    def verdicts(self, load: Load) -> Iterable[tuple[str, Bools]]:
        return ((self.cause, self.allowed),)

    def is_idle(self) -> bool:
        return bool(self.allowed.all())

    def eligible(self) -> Bools:
        return self.allowed

    def allows(self, load: Load, rows: Rows) -> bool:
        return bool(self.allowed[np.asarray(rows, np.int64)].all())

    def rejected(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Bools:
        return ~self.allowed[rows]

    def lack(self, load: Load, row: int) -> Reason:
        return self.complaint(row) if callable(self.complaint) else self.complaint

    def relaxed(self, count: int) -> Sequence[Constraint]:
        return (self,)

    def suitability(self) -> Bools | None:
        return None if self.steers else self.allowed
