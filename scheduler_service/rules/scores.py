"""The form in which a weigher answers."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.domains import Domains, Rows
from scheduler_service.model.values import Floats
from scheduler_service.rules.shapes import Load
from scheduler_service.rules.shapes.fit import Preference


@dataclass(frozen=True, eq=False)
class Measure:
    """Each host's raw value, which moves by ``step`` for each instance put in its domain."""

    base: NDArray[Any]
    domains: Domains
    step: float | Floats = 0.0  # One number, or one for each domain.
    floor: float | None = None  # Nova's ``minval``: lower values count as this, which scores 0.
    subject: Hashable = None  # Tells apart one weigher's measures of, say, two groups.
    prefers: Preference | None = None  # How the weigher would choose among cells and devices.

    def raw(self, load: Load) -> Floats:
        raw = self.base.astype(np.float64)
        return raw if load is None else raw + self.domains.total(load)

    def charged(self, load: Load, rows: Rows) -> Floats:
        added = np.multiply(self.domains.count(rows), self.step, dtype=np.float64)
        return added if load is None else load + added


@dataclass(frozen=True, eq=False)
class Score:
    """A measure, with the weight that the configuration gives it."""

    name: str
    measure: Measure
    multiplier: float | Floats  # One number, or one for each host.

    @property
    def key(self) -> Hashable:
        return (self.name, self.measure.subject)


def at(values: float | Floats, rows: Any) -> Any:
    """Return the values of these rows. A single number stands for every row."""
    return values[rows] if isinstance(values, np.ndarray) else values
