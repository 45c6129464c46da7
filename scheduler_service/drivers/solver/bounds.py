"""Simple sums that show at once that a batch cannot fit."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools
from scheduler_service.rules.constraints import Capacity, Limit, Shape, Together
from scheduler_service.rules.problem import Demand, Problem


def disproof(problem: Problem) -> Reason | None:
    users: dict[Hashable, list[tuple[Demand, Shape]]] = defaultdict(list)
    for demand in problem.demands:
        if reason := _lack_of_seats(demand):
            if len(problem.demands) == 1:
                return reason
            facts = {**reason.facts, "instance": demand.positions[0] + 1}
            return Reason(f"{reason.kind}_for_part", facts)
        for shape in demand.shapes:
            users[shape.key].append((demand, shape))
    for sharing in users.values():
        limits = [(demand, shape) for demand, shape in sharing if isinstance(shape, Limit)]
        if limits and (reason := _lack_of_room(limits)):
            return reason
    return None


def _lack_of_seats(demand: Demand) -> Reason | None:
    rows = np.flatnonzero(demand.room)
    if (seats := demand.room.sum()) < demand.count:
        return Reason("hosts_too_small", {"room": int(seats), "count": demand.count})
    for shape in demand.shapes:
        if isinstance(shape, Together):
            most = int(shape.domains.count(rows, demand.room[rows])[shape.choices].max(initial=0))
            if most < demand.count:
                return Reason(
                    "domains_too_small", {"cause": shape.cause, "room": most, "count": demand.count}
                )
    return None


def _lack_of_room(limits: list[tuple[Demand, Limit]]) -> Reason | None:
    needed = sum(demand.count * limit.least_cost for demand, limit in limits)
    limit = limits[0][1]
    usable: Bools = np.zeros(len(limits[0][0].room), np.bool_)
    for demand, _ in limits:
        usable |= demand.room > 0
    room = np.maximum(limit.room[limit.domains.count(np.flatnonzero(usable)) > 0], 0).sum()
    if needed <= room:
        return None
    kind = "over_capacity" if isinstance(limit, Capacity) else "over_limit"
    return Reason(kind, {"cause": limit.cause, "needed": int(needed), "room": int(room)})
