"""The shape that keeps sets of instances in separate domains."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scheduler_service.model.domains import Rows
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.shapes.base import (
    Load,
    ModelledShape,
)
from scheduler_service.rules.shapes.solving import (
    Counts,
    Program,
    by_domain,
)


@dataclass(frozen=True, eq=False)
class Apart(ModelledShape):
    """Instances with different labels, which are positive numbers, never share a domain.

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

    def without(self, load: Load, row: int) -> Load:
        return load  # Other instances with the same label may be there too.

    def holds(self, load: Load) -> bool:
        return bool((load >= 0).all())

    def rejected(self, load: Load, rows: Ints, assigned: Sequence[Any]) -> Bools:
        return self.domains.any(load < 0)[rows]

    def bulk_load(self, rows: Ints, counts: Ints) -> Ints:
        return self.charged(None, rows)

    def split(self, count: int) -> None:
        return None  # Identical instances have the same label.

    def formulate(self, program: Program, uses: Sequence[tuple["Apart", Counts]]) -> None:
        by_label: dict[int, list[Counts]] = defaultdict(list)
        for shape, counts in uses:
            by_label[shape.label].append(counts)
        present: dict[int, list[list[Any]]] = defaultdict(list)
        for labelled in by_label.values():
            for domain, variables in by_domain(self.domains, labelled).items():
                present[domain].append(variables)
        for rivals in present.values():
            if len(rivals) > 1:
                program.require(program.total(map(program.switch, rivals)) <= 1)
