"""The shape that limits how many domains are used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scheduler_service.model.values import Bools
from scheduler_service.rules.shapes.base import CountingShape, Load
from scheduler_service.rules.shapes.solving import Counts, Program, Split, by_domain


@dataclass(frozen=True, eq=False)
class AtMost(CountingShape):
    """Beside the domains that are ``in_use`` already, the batch may use only ``spare`` more."""

    in_use: Bools
    spare: int

    def fits(self, load: Load) -> Bools:
        opened = np.zeros_like(self.in_use) if load is None else (load > 0) & ~self.in_use
        closed = (~(self.in_use | opened)).astype(np.int64)
        return self.domains.total(closed) <= self.spare - np.count_nonzero(opened)

    def holds(self, load: Load) -> bool:
        return bool(np.count_nonzero((load > 0) & ~self.in_use) <= self.spare)

    def split(self, count: int) -> Split:
        if not self.spare:  # Then the hosts of other domains are not even eligible.
            return Split(self.domains)
        return Split(self.domains, rationed=~self.in_use, ration=self.spare, is_quick=False)

    def formulate(self, program: Program, uses: Sequence[tuple["AtMost", Counts]]) -> None:
        grouped = by_domain(self.domains, (counts for _, counts in uses))
        if new := [program.switch(each) for d, each in grouped.items() if not self.in_use[d]]:
            program.require(program.total(new) <= self.spare)
