"""The solver's view of its time limit. The clock itself is the caller's."""

import math
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    seconds_left: Callable[[], float] = lambda: math.inf

    @property
    def passed(self) -> bool:
        return self.seconds_left() <= 0

    def check(self) -> None:
        if self.passed:
            raise TimeoutError

    def share(self, fraction: float) -> "Deadline":
        """Return an earlier deadline, which allows this fraction of the time that is left."""
        kept = self.seconds_left() * (1 - fraction)
        return Deadline(lambda: self.seconds_left() - kept)
