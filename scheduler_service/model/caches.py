"""Caches that are bounded in bytes. Requests supply their keys, so a count would bound nothing."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np
from msgspec import Struct, structs

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

MIB = 2**20
_ENTRY_BYTES = 100  # A dictionary spends about this much on each entry.


def size_of(*values: Any) -> int:
    """Estimate the bytes that plain data holds. A container that is shared counts only once."""
    size, seen, waiting = 0, set(), list(values)
    for value in waiting:
        if isinstance(value, str | int | float | None):
            size += sys.getsizeof(value)
        elif id(value) not in seen:
            seen.add(id(value))
            size += value.nbytes if isinstance(value, np.ndarray) else sys.getsizeof(value)
            if isinstance(value, tuple | list | frozenset | set):
                waiting += value
            elif isinstance(value, Struct):
                waiting += structs.astuple(value)
            elif isinstance(value, dict):
                waiting += (*value, *value.values())
    return size


class Cache(dict[Hashable, Any]):
    """A dictionary that empties itself when ``keep`` would take it past its budget of bytes.

    It does not track which entries were used last, so a hit costs only a dictionary lookup.
    """

    def __init__(self, budget: int = MIB) -> None:
        self.budget, self._size = budget, 0

    def keep(self, key: Hashable, value: T, size: int | None = None) -> T:
        """Store a value and return it. Give ``size`` where ``size_of`` would be slow or wrong."""
        size = _ENTRY_BYTES + (size_of(key, value) if size is None else size)
        if size <= self.budget:
            if self._size + size > self.budget:
                self.clear()
                self._size = 0
            self._size += size
            self[key] = value
        return value


def memoized(function: F) -> F:
    """Cache the results of a pure function whose arguments are positional and hashable."""
    cache = Cache()

    @functools.wraps(function)
    def recall(*args: Hashable) -> Any:
        try:
            return cache[args]
        except KeyError:
            pass
        return cache.keep(args, function(*args))

    return cast(F, recall)
