"""Options that an aggregate's metadata can set for its own hosts."""

import math
from typing import Any

from scheduler_service.model.column import Column
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.host import Aggregate
from scheduler_service.model.values import Floats, Ints

_LARGEST = 1e12


def _least(aggregates: tuple[Aggregate, ...], key: str, default: float) -> float:
    """Return a host's lowest value. As in Nova, one that is not a number discards them all."""
    texts = [value for a in aggregates for name, value in a.metadata if name == key]
    try:
        values = [type(default)(text) for text in texts]
    except ValueError:
        return default
    if not values or any(isinstance(value, float) and math.isnan(value) for value in values):
        return default
    return max(-_LARGEST, min(*values, _LARGEST))


def maximum(fleet: Fleet, key: str, default: int) -> Ints:
    return fleet["aggregates"].integers(_least, key, default)


def multiplier(fleet: Fleet, stem: str, default: float) -> float | Floats | None:
    """Return each host's multiplier: one number if all have the default, or ``None`` for zero."""
    return fleet["aggregates"].derive(_multiplier, f"{stem}_weight_multiplier", float(default))


def _multiplier(aggregates: Column[Any], key: str, default: float) -> float | Floats | None:
    each = aggregates.numbers(_least, key, default)
    return (default or None) if (each == default).all() else each
