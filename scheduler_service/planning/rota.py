"""Shares hosts out among the rounds of a maintenance, before any move is planned.

Each round gets a fair share of every zone, rack and kind of host, so that the hosts that stay up
have room. Two hosts that hold the ends of a mirror are *partners*, and get different rounds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet

import numpy as np

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.planning import shares

_SIZES_PER_DOUBLING = 3  # Hosts within about a quarter of each other count as one size.
_ROUNDING = 1e-9


def fewest_for_room(fleet: Fleet, rows: Ints, usable: Bools, pools: Ints) -> int:
    """Return how many rounds these rows need, if only the total room of each pool mattered."""
    capacity, used, fewest = shares.capacities(fleet) * usable, shares.amounts_used(fleet), 1
    for own, held in zip(capacity, used * usable, strict=True):
        free = np.bincount(pools, own - held)
        down = np.bincount(pools[rows], own[rows], len(free))
        rounds = np.ceil(down / np.maximum(free, 1) - _ROUNDING)
        fewest = max(
            fewest, int(np.minimum(rounds, np.bincount(pools[rows], None, len(free))).max())
        )
    return fewest


def rota(
    fleet: Fleet,
    hosts: Sequence[str],
    pools: Ints,
    partners: Mapping[str, AbstractSet[str]],
    count: int,
    max_down: int,
) -> list[list[str]]:
    """Return the hosts of ``count`` rounds, or of more if partners or ``max_down`` need more.

    Hosts with few instances go early, as those of the first round are sure to move twice.
    """
    count = max(count, math.ceil(len(hosts) / max_down))
    groupings = {host: dict(_groupings(fleet, host, pools)) for host in hosts}
    totals: Counter[Hashable] = Counter()
    for own in groupings.values():
        totals.update(own)

    def precedence(host: str) -> tuple[int, int]:
        return -_size_class(fleet, host), int(fleet.instances[fleet.rows_of_host(host)[0]])

    rounds: list[list[str]] = [[] for _ in range(count)]
    sizes = np.zeros(len(hosts) + count, np.int64)
    loads: dict[Hashable, Floats] = defaultdict(lambda: np.zeros(count))
    barred: dict[str, set[int]] = {host: set() for host in hosts}
    for host in _hardest_first(sorted(hosts, key=precedence), partners, barred):
        excess = np.where(sizes[: len(rounds) + 1] < max_down, 0.0, np.inf)
        excess[count:] += len(groupings[host]) + 1
        excess[list(barred[host])] = np.inf
        for grouping, weight in groupings[host].items():
            beyond = loads[grouping] + weight - totals[grouping] / count
            excess[:count] += (beyond / weight).clip(0, 1) * (not partners.get(host))
        if (number := int(excess.round(6).argmin())) == len(rounds):
            rounds.append([])
        rounds[number].append(host)
        sizes[number] += 1
        for grouping, weight in groupings[host].items() if number < count else ():
            loads[grouping][number] += weight
        for partner in partners.get(host, set()) & barred.keys():
            barred[partner].add(number)
    return list(filter(None, rounds))


def _hardest_first(
    hosts: Sequence[str], partners: Mapping[str, AbstractSet[str]], barred: Mapping[str, set[int]]
) -> Iterator[str]:
    """Yield next the host that its partners bar from the most rounds, as DSatur colouring does."""
    paired = [host for host in hosts if partners.get(host)]
    places = {host: place for place, host in enumerate(paired)}
    urgency = np.array([len(partners[host]) / len(partners) for host in paired])
    for _ in paired:
        host = paired[place := int(urgency.argmax())]
        urgency[place] = -np.inf
        yield host
        for partner in partners[host] & places.keys():
            if urgency[place := places[partner]] >= 0:
                urgency[place] = len(barred[partner]) + urgency[place] % 1
    yield from (host for host in hosts if host not in places)


def _size(fleet: Fleet, host: str) -> float:
    """Return a host's memory, or for a host without any its largest other capacity."""
    rows = fleet.rows_of_host(host)
    totals = (fleet.stock(name).capacity[rows.start : rows.stop].sum() for name in shares.CLASSES)
    return float(max(*totals, 1))


def _size_class(fleet: Fleet, host: str) -> int:
    return round(_SIZES_PER_DOUBLING * math.log2(_size(fleet, host)))


def _groupings(fleet: Fleet, host: str, pools: Ints) -> Iterator[tuple[Hashable, float]]:
    """Yield each set of hosts that this one is in, with how much it counts for there."""
    row = fleet.rows_of_host(host)[0]
    pool, size = pools.item(row), _size(fleet, host)
    yield ("pool", pool), size
    yield ("size", pool, _size_class(fleet, host)), 1
    yield ("kind", pool, fleet["aggregates"].codes[row], fleet["traits"].codes[row]), size
    for rack in fleet["racks"][row]:
        yield ("rack", rack), 1
