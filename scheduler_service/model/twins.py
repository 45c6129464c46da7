"""Finds a host's *twins*: stored hosts whose names are longer or shorter forms of its name.

``a1``, ``a1.example.com`` and ``a1.example.com.`` most likely name one machine. Stored as two
hosts, it would offer its room twice.
"""

import bisect
from collections.abc import Iterator

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import fold


def twins_of(fleet: Fleet, name: str) -> Iterator[str]:
    """Yield the twins that adding this host would make. A host that is stored makes none."""
    if fleet.rows_of_host(name):
        return
    bare = fold(name).removesuffix(".")
    for row in _rows_of_other_forms(fleet, bare):
        stored = fleet["name"][row]
        other = fold(stored).removesuffix(".")
        if other == bare or not (_is_address(bare) or _is_address(other)):
            yield stored


def _rows_of_other_forms(fleet: Fleet, name: str) -> Iterator[int]:
    labels = name.split(".")
    for length in range(len(labels), 0, -1):
        shorter = ".".join(labels[:length])
        yield from fleet.rows_of_host(shorter)
        yield from fleet.rows_of_host(f"{shorter}.")
    # A slash sorts just after a dot, so these are the names that add a domain to this one.
    yield from range(*(bisect.bisect_left(fleet.keys, name + mark) for mark in "./"))


def _is_address(name: str) -> bool:
    """The dots of an IPv4 address do not part a host's name from its domain."""
    return "." in name and name.replace(".", "").isdigit()
