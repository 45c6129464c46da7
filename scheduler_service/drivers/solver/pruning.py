"""Cuts the fleet down to the hosts that some optimum is sure to lie among.

Hosts are of one *kind* if they lie in the same racks and zones, as far as any rule can tell. An
instance can move to an unused host of its kind without breaking a rule. So of each kind only the
best few hosts can matter: at most as many as there are instances to place.
"""

from collections.abc import Iterable

import numpy as np

from scheduler_service.drivers.solver.objective import Objective, rank_within
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.domains import Domains
from scheduler_service.model.values import Bools, Floats, Ints


def kinds_of(rows: Ints, partitions: Iterable[Domains]) -> Ints:
    """Return the kind of each row. Kinds are numbered from 0."""
    kinds = np.zeros(len(rows), np.int64)
    for domains in partitions:
        for ids in domains.table(rows):
            kinds = np.unique(kinds * domains.size + ids, return_inverse=True)[1]
    return kinds


def leaders(worth: Floats, kinds: Ints, quota: Ints) -> Bools:
    """Flag the best of each kind, up to that kind's quota. Ties go to the first."""
    flags = (np.bincount(kinds, minlength=len(quota)) <= quota)[kinds] & (quota[kinds] > 0)
    contenders = np.flatnonzero(~flags & (quota[kinds] > 0))
    if len(quota) == 1 and len(contenders):  # The usual case, in which most need no sorting.
        contenders = np.flatnonzero(worth >= np.partition(worth, -quota[0])[-quota[0]])
    order = contenders[np.lexsort((-worth[contenders], kinds[contenders]))]
    flags[order[rank_within(kinds[order]) < quota[kinds[order]]]] = True
    return flags


def best_slots(objective: Objective, kinds: Ints, quota: Ints) -> Ints:
    """Return how many slots of each host to keep, when each slot is worth no more than the last.

    A *slot* is one instance's place on a host. A host's later slots matter only if its earlier ones
    were kept, so each round looks at more slots of fewer hosts.
    """
    room = objective.room
    hosts, worth = np.empty(0, np.int64), np.empty(0)
    active, depth = np.arange(len(room)), 0
    while len(active):
        deeper = np.repeat(active, np.minimum(room[active] - depth, depth + 1))
        hosts = np.concatenate([hosts, deeper])
        worth = np.concatenate([worth, objective.marginal(deeper, depth + rank_within(deeper))])
        best = leaders(worth, kinds[hosts], quota)
        hosts, worth, depth = hosts[best], worth[best], 2 * depth + 1
        active = np.flatnonzero((np.bincount(hosts, minlength=len(room)) == depth) & (room > depth))
    return np.bincount(hosts, minlength=len(room))


def best_hosts(objective: Objective, kinds: Ints, quota: Ints, deadline: Deadline) -> Ints:
    """Return how many slots of each host to keep, however its worth changes as it fills.

    If a host takes ``k`` of a kind's ``n`` instances, at most ``n - k`` other hosts are in use. So
    one of the best ``n - k + 1`` hosts for ``k`` instances is free to take them instead.
    """
    room = objective.room
    in_use = quota.max()
    if objective.grows():  # Then all but one of a kind's hosts in use are full.
        in_use = 1 + np.searchsorted(np.cumsum(np.sort(room)), quota.max(), side="right")
    slots, worth = np.zeros(len(room), np.int64), np.zeros(len(room))
    for already in range(min(room.max(), quota.max())):
        deadline.check()
        active = np.flatnonzero(room > already)
        worth[active] += objective.marginal(active, already)
        best = leaders(worth[active], kinds[active], np.minimum(quota - already, in_use))
        slots[active[best]] = already + 1
    return slots
