"""Cuts the fleet down to the hosts that some optimum is sure to lie among."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from scheduler_service.drivers.solver.objective import Objective
from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Floats, Ints
from scheduler_service.rules.constraints import Limit, room_under
from scheduler_service.rules.problem import Demand, Problem


@dataclass(frozen=True)
class Offer:
    """The hosts worth considering for one demand."""

    rows: Ints
    marginals: Sequence[Floats]  # For each, the worth of its first instance, its second...
    pairs: Sequence[tuple[Domains, Floats]] = ()


def _room(demand: Demand) -> tuple[Ints, Ints]:
    """The hosts that can take an instance, and how many each could take if it were alone."""
    room = room_under(demand.constraints, demand.count)
    rows = np.flatnonzero(room)
    return rows, room[rows]


def may_fit(problem: Problem) -> bool:
    return all(_room(demand)[1].sum() >= demand.count for demand in problem.demands)


def prune(problem: Problem, seconds_left: Callable[[], float]) -> list[Offer]:
    """Hosts are *alike* if they lie in the same racks and zones, as far as any rule can tell.

    An instance can move to an unused host that is alike without breaking a rule. So, of hosts
    that are alike, only the best few can matter: as many as there are instances to place.
    """
    wide: dict[int, Domains] = {}
    for demand in problem.demands:
        for shape in demand.shapes:
            if not (isinstance(shape, Limit) and shape.domains.per_row):
                wide[id(shape.domains)] = shape.domains
        for score in demand.scores:
            if not score.measure.domains.per_row:
                wide[id(score.measure.domains)] = score.measure.domains
    kinds = np.zeros(len(problem.fleet), np.int64)
    for domains in wide.values():
        for ids in domains.table(np.arange(len(kinds))):
            kinds = np.unique(kinds * domains.size + ids, return_inverse=True)[1]
    return [_offer(demand, kinds, problem.count, seconds_left) for demand in problem.demands]


def _offer(demand: Demand, kinds: Ints, batch: int, seconds_left: Callable[[], float]) -> Offer:
    rows, room = _room(demand)
    objective = Objective(demand, rows, room)
    kinds = kinds[rows]
    if batch > demand.count:  # Others compete for the room, so only fitting is certain.
        everyone = np.arange(len(rows))
        slots = room * _leaders(objective.marginal(everyone, 0), kinds, batch)
    elif objective.diminishes(room):
        slots = _best_slots(objective, room, kinds, batch, seconds_left)
    else:
        slots = _best_hosts(objective, room, kinds, batch, seconds_left)
    kept = np.flatnonzero(slots)
    ends = np.cumsum(slots[kept])
    already = np.arange(ends[-1]) - np.repeat(ends - slots[kept], slots[kept])
    marginals = objective.marginal(np.repeat(kept, slots[kept]), already)
    return Offer(rows[kept], np.split(marginals, ends[:-1]), objective.pairs)


def _leaders(worth: Floats, kinds: Ints, number: int) -> np.ndarray:
    """Flag the ``number`` best of each kind. Ties go to the first."""
    order = np.lexsort((-worth, kinds))
    place = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    flags = np.zeros(len(order), np.bool_)
    flags[order[place < number]] = True
    return flags


def _best_slots(
    objective: Objective, room: Ints, kinds: Ints, number: int, seconds_left: Callable[[], float]
) -> Ints:
    """With diminishing worth, a host's next slot matters only if its last one did."""
    hosts, worth = np.empty(0, np.int64), np.empty(0)
    active, already = np.arange(len(room)), 0
    while len(active):
        check_time(seconds_left)
        hosts = np.concatenate([hosts, active])
        worth = np.concatenate([worth, objective.marginal(active, already)])
        best = _leaders(worth, kinds[hosts], number)
        already += 1
        active = active[best[-len(active) :] & (room[active] > already)]
        hosts, worth = hosts[best], worth[best]
    return np.bincount(hosts, minlength=len(room))


def _best_hosts(
    objective: Objective, room: Ints, kinds: Ints, number: int, seconds_left: Callable[[], float]
) -> Ints:
    """A host that takes ``k`` leaves at most ``number - k`` others in use, so one more will do."""
    slots, worth = np.zeros(len(room), np.int64), np.zeros(len(room))
    for already in range(room.max()):
        check_time(seconds_left)
        active = np.flatnonzero(room > already)
        worth[active] += objective.marginal(active, already)
        slots[active[_leaders(worth[active], kinds[active], number - already)]] = already + 1
    return slots


def check_time(seconds_left: Callable[[], float]) -> None:
    if seconds_left() <= 0:
        raise TimeoutError
