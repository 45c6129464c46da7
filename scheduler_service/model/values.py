"""Small immutable values that the rest of the model is made of."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.caches import MIB, Cache, size_of

Bools = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

# Mappings are kept as pairs, so that they can be hashed and shared.
Resources = tuple[tuple[str, int], ...]
Metadata = tuple[tuple[str, str], ...]

VCPU = "VCPU"
PCPU = "PCPU"
MEMORY_MB = "MEMORY_MB"
DISK_GB = "DISK_GB"
YES = ("1", "t", "true", "on", "y", "yes")  # OpenStack reads these words as true.
_LEADING_CLASSES = {VCPU: 0, MEMORY_MB: 1, DISK_GB: 2}

T = TypeVar("T")
A = TypeVar("A", bound=NDArray[Any])


def by_class(values: Mapping[str, T]) -> tuple[tuple[str, T], ...]:
    """Return (resource class, value) pairs: VCPU, MEMORY_MB and DISK_GB, then the rest by name."""
    names = sorted(values, key=lambda name: (_LEADING_CLASSES.get(name, 3), name))
    return tuple((name, values[name]) for name in names)


def fold(name: str) -> str:
    """Return a host name or an instance uuid in lower case, the form in which they are compared."""
    folded = name.lower()
    return name if folded == name else folded  # Most names need no second copy.


class _Shared(Cache):
    def __missing__(self, value: Any) -> Any:
        return self.keep(value, value, size_of(value))


# This returns an equal value that is already in memory, if any. Hosts and claims repeat many.
shared = _Shared(4 * MIB).__getitem__


def exact_sum(values: Ints) -> int:
    """Return the sum, even if it is too large for 64 bits, where NumPy's own would wrap around."""
    return (int((values >> 32).sum()) << 32) + int((values & 0xFFFFFFFF).sum())


def read_only(array: A) -> A:
    array.flags.writeable = False
    return array
