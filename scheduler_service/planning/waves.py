"""Splits moves that are valid in any order into waves, each of which may run at once."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scheduler_service.model.host import host_of
from scheduler_service.planning.options import PlanOptions
from scheduler_service.planning.plan import Ends, Role


class Leg(NamedTuple):
    """One move of an instance, before it has a wave. The instance and the nodes are keys."""

    key: str
    role: Role
    source: str
    target: str
    is_failover: bool = False


def legs_by_phase(key: str, old: Ends, new: Ends) -> list[Leg | None]:
    """Return the move, or None, for each of the three phases that take ``old`` to ``new``.

    The primary moves in the middle phase, and the secondary may move before and after it. The room
    held at the old and new ends is enough for all three.
    """
    if old[1:] == new[1:]:
        return [None, Leg(key, "primary", old[0], new[0]) if old != new else None, None]
    if not (old[1:] and new[1:]):  # A caller's own move may add or drop the mirror.
        return legs_by_phase(key, old[:1], new[:1])
    if old[0] == new[0]:
        return [None, Leg(key, "secondary", old[1], new[1]), None]
    # Mirror to the new primary, fail over, and then replace the old primary as secondary.
    return [
        Leg(key, "secondary", old[1], new[0]) if old[1] != new[0] else None,
        Leg(key, "primary", old[0], new[0], is_failover=True),
        Leg(key, "secondary", old[0], new[1]) if old[0] != new[1] else None,
    ]


def count_legs(old: Ends, new: Ends) -> int:
    return len(list(filter(None, legs_by_phase("", old, new))))


def _traffic(legs: Iterable[Leg]) -> Counter[str]:
    """Count the moves into or out of each host."""
    return Counter(host for leg in legs for host in {host_of(leg.source), host_of(leg.target)})


def exceeded(legs: Sequence[Leg], options: PlanOptions) -> str | None:
    """Return the option, if any, that forbids a wave of these moves."""
    if len(legs) > (options.max_parallel or math.inf):
        return "max_parallel"
    if options.max_per_host and max(_traffic(legs).values(), default=0) > options.max_per_host:
        return "max_per_host"
    return None


def split(bundles: Iterable[Sequence[Leg]], options: PlanOptions) -> list[list[Leg]]:
    """Put each bundle of moves, whole, in the first wave that has room for it."""
    most, most_per_host = options.max_parallel or math.inf, options.max_per_host or math.inf
    waves: list[list[Leg]] = []
    unfilled: dict[int, Counter[str]] = {}  # The traffic of each wave that has room left.
    for legs in filter(None, bundles):
        added = _traffic(legs)
        roomy = (
            number
            for number, traffic in unfilled.items()
            if len(waves[number]) + len(legs) <= most
            and all(traffic[host] + count <= most_per_host for host, count in added.items())
        )
        if (number := next(roomy, len(waves))) == len(waves):
            waves.append([])
        waves[number] += legs
        unfilled.setdefault(number, Counter()).update(added)
        if len(waves[number]) >= most:
            del unfilled[number]
    return waves
