"""The shape of affinity."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from scheduler_service.model.domains import Rows
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.shapes.base import (
    Load,
    ModelledShape,
)
from scheduler_service.rules.shapes.solving import (
    Counts,
    Program,
    Split,
    Use,
)


@dataclass(frozen=True, eq=False)
class Together(ModelledShape):
    """One domain, from among the ``choices``, must hold the whole batch.

    The load counts, for each domain, the instances that went elsewhere.
    """

    choices: Bools

    def _remaining(self, load: Load) -> Bools:
        return self.choices if load is None else self.choices & (load == 0)

    def fits(self, load: Load) -> Bools:
        return self.domains.any(self._remaining(load))

    def charged(self, load: Load, rows: Rows) -> Ints:
        elsewhere = len(rows) - self.domains.count(rows)
        return elsewhere if load is None else load + elsewhere

    def holds(self, load: Load) -> bool:
        return bool(self._remaining(load).any())

    def bulk_load(self, rows: Ints, counts: Ints) -> Ints:
        counts = counts.clip(max=2**31)  # One stray is already too many, and this keeps sums exact.
        return counts.sum() - self.domains.count(rows, counts).astype(np.int64)

    def saturation(self, seats: Ints, choose: Callable[[], int]) -> Ints:
        return seats * (np.arange(len(seats)) == choose())

    def split(self, count: int) -> Split:
        return Split(self.domains, one_of=self.choices)

    def quota(self, use: Use) -> Ints:
        return use.instances * self.domains.any(self.choices & (self._seats(use) >= use.instances))

    def disprove_alone(self, use: Use) -> Reason | None:
        most = int(self._seats(use)[self.choices].max(initial=0))
        if most >= use.instances:
            return None
        facts = {"cause": self.cause, "room": most, "count": use.instances}
        return Reason("domains_too_small", facts)

    def _seats(self, use: Use) -> Ints:
        rows = np.flatnonzero(use.room)
        return self.domains.count(rows, use.room[rows])

    def formulate(self, program: Program, uses: Sequence[tuple["Together", Counts]]) -> None:
        chosen: Counts = defaultdict(lambda: program.variable(1))
        for shape, counts in uses:
            for row, count in counts.items():
                choices = [chosen[d] for d in shape.domains.of(row) if shape.choices[d]]
                program.require(count <= program.most(count) * program.total(choices))
        program.require(program.total(chosen.values()) <= 1)
