"""Ganeti's cluster score, of which lower is better.

It is kept as running sums, so that every candidate change can be scored at once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model.values import Bools

# For each name, a value for each node. A term that is left out is zero.
Components = Mapping[str, Any]

# The weight of each term's standard deviation over the online nodes.
_SPREADS = {
    "free_memory": 1.0,
    "free_disk": 1.0,
    "cpu": 1.0,
    "spindles": 1.0,
    "reserve": 1.0,
    "primaries": 3.0,
    "copies": 1.0,
}
# Where a term has a twin that counts stopped or forthcoming instances too, they share its weight.
PLANNED = "planned_"
# The weight of each term's sum over all nodes.
_SUMS = {
    "reserve": 0.25,
    "at_risk": 1.0,
    "offline_copies": 4.0,
    "offline_primaries": 16.0,
    "exclusion": 2.0,
    "location": 1.0,
}


class Shift(NamedTuple):
    """What changing one node would add to the running sums. Each value may be an array."""

    moments: Mapping[str, tuple[Any, Any]]  # To the deviations from the mean, and their squares.
    linear: Any


class ClusterScore:
    def __init__(self, components: Components, online: Bools) -> None:
        self._components, self._online = components, online
        self._nodes = max(int(np.count_nonzero(online)), 1)
        self._weights = {name: weight for name, weight in _SPREADS.items() if name in components}
        for name in [name for name in self._weights if PLANNED + name in components]:
            self._weights[name] = self._weights[PLANNED + name] = self._weights[name] / 2
        self._deviations, self._squares = {}, {}
        for name in self._weights:
            deviations = (
                components[name] - components[name] @ online.astype(float) / self._nodes
            ) * online
            self._deviations[name] = deviations
            # A hair low, or a square root would magnify the rounding left by an even result.
            self._squares[name] = deviations @ deviations * (1 - 1e-14)
        self._linear = sum(
            _SUMS[name] * components[name].sum() for name in _SUMS if name in components
        )

    @property
    def value(self) -> float:
        return float(self.after())

    def shift(self, rows: Any, components: Components) -> Shift:
        """For each of ``rows``, were it alone to take these values."""
        moments, linear, online = {}, 0.0, self._online[rows]
        for name, values in components.items():
            change = values - self._components[name][rows]
            if name in _SUMS:
                linear = linear + _SUMS[name] * change
            if name in self._weights:
                change = change * online
                moments[name] = (change, change * (2 * self._deviations[name][rows] + change))
        return Shift(moments, linear)

    def after(self, *shifts: Shift) -> Any:
        """The score once shifts of distinct nodes have all been made. They are broadcast."""
        total = sum((shift.linear for shift in shifts), self._linear)
        for name, weight in self._weights.items():
            moments = [shift.moments[name] for shift in shifts if name in shift.moments]
            drift = sum(first for first, _ in moments) / self._nodes
            squares = sum((second for _, second in moments), self._squares[name])
            total = total + weight * np.sqrt(np.maximum(squares / self._nodes - drift**2, 0))
        return total
