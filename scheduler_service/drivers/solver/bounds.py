"""Simple sums that show at once that a batch cannot fit."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from scheduler_service.model.values import Bools
from scheduler_service.rules.constraints import Capacity, Limit, Shape, Together
from scheduler_service.rules.problem import Demand, Problem


def disproof(problem: Problem) -> str | None:
    users: dict[Hashable, list[tuple[Demand, Shape]]] = defaultdict(list)
    for demand in problem.demands:
        if reason := _lack_of_seats(demand):
            whose = f" like instance {demand.positions[0] + 1}" * (len(problem.demands) > 1)
            return f"{reason} of the {demand.count} instances{whose}."
        for shape in demand.shapes:
            users[shape.key].append((demand, shape))
    for sharing in users.values():
        limits = [(demand, shape) for demand, shape in sharing if isinstance(shape, Limit)]
        if limits and (reason := _lack_of_room(limits)):
            return reason
    return None


def _lack_of_seats(demand: Demand) -> str | None:
    rows = np.flatnonzero(demand.room)
    if (seats := demand.room.sum()) < demand.count:
        return f"The allowed hosts have room for {seats}"
    for shape in demand.shapes:
        if isinstance(shape, Together):
            most = int(shape.domains.count(rows, demand.room[rows])[shape.choices].max(initial=0))
            if most < demand.count:
                return f"Under {shape.cause}, the roomiest place can hold {most}"
    return None


def _lack_of_room(limits: list[tuple[Demand, Limit]]) -> str | None:
    needed = sum(demand.count * limit.least_cost for demand, limit in limits)
    limit = limits[0][1]
    usable: Bools = np.zeros(len(limits[0][0].room), np.bool_)
    for demand, _ in limits:
        usable |= demand.room > 0
    room = np.maximum(limit.room[limit.domains.count(np.flatnonzero(usable)) > 0], 0).sum()
    if needed <= room:
        return None
    if isinstance(limit, Capacity):
        return f"The batch needs {needed} {limit.cause}, and the allowed hosts have {room} free."
    return f"Under {limit.cause}, there is room for {room} of {needed} instances."
