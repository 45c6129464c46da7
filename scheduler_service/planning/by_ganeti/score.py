"""Computes Ganeti's cluster score. A lower score means a better balanced fleet.

The score is kept as running sums, so that every candidate change can be scored at once.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model.values import Bools

# Each component of the score has a value for each node. One that is left out counts as zero.
Components = Mapping[str, Any]

# The weight of each component's standard deviation over the online nodes.
_SPREADS = {
    "free_memory": 1.0,
    "free_disk": 1.0,
    "cpu": 1.0,
    "spindles": 1.0,
    "reserve": 1.0,
    "primaries": 3.0,
    "copies": 1.0,
}
# A component such as "cpu" may have a twin, "planned_cpu", that also counts stopped or forthcoming
# instances. The two then share the weight.
PLANNED = "planned_"
# The weight of each component's sum over all nodes.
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

    # These add to the deviations from the mean, and to their squares.
    moments: Mapping[str, tuple[Any, Any]]
    linear: Any


class ClusterScore:
    """The weighted standard deviations and sums of the components, added together."""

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
            # Round down slightly, or the square root would magnify the error of an even fleet.
            self._squares[name] = deviations @ deviations * (1 - 1e-14)
        self._linear = sum(
            _SUMS[name] * components[name].sum() for name in _SUMS if name in components
        )

    @property
    def value(self) -> float:
        return float(self.after())

    def shift(self, rows: Any, components: Components) -> Shift:
        """Return the shift for each of ``rows``, if that node alone took these values."""
        moments, linear, online = {}, 0.0, self._online[rows]
        is_all_online = online.all()
        for name, values in components.items():
            change = values - self._components[name][rows]
            if name in _SUMS:
                linear = linear + _SUMS[name] * change
            if name in self._weights:
                change = change if is_all_online else change * online
                moments[name] = (change, change * (2 * self._deviations[name][rows] + change))
        return Shift(moments, linear)

    def after(self, *shifts: Shift) -> Any:
        """Return the score after these shifts, which are of distinct nodes and are broadcast."""
        total = sum((shift.linear for shift in shifts), self._linear)
        for name, weight in self._weights.items():
            moments = [shift.moments[name] for shift in shifts if name in shift.moments]
            drift = sum(first for first, _ in moments) / self._nodes
            squares = sum((second for _, second in moments), self._squares[name])
            total = total + weight * np.sqrt(np.maximum(squares / self._nodes - drift**2, 0))
        return total
