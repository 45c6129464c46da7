"""Simple sums that show at once that a batch cannot fit."""

from collections import defaultdict
from collections.abc import Hashable

from scheduler_service.model.reason import Reason
from scheduler_service.model.values import exact_sum
from scheduler_service.rules.problem import Demand, Problem
from scheduler_service.rules.shapes import ModelledShape
from scheduler_service.rules.shapes.solving import Use


def disproof(problem: Problem) -> Reason | None:
    """Return a proof that a relaxed problem has no answer, if a simple sum gives one."""
    sharing: dict[Hashable, list[tuple[ModelledShape, Use]]] = defaultdict(list)
    for demand in problem.demands:
        if reason := _disproof_alone(demand):
            if len(problem.demands) == 1:
                return reason
            facts = {**reason.facts, "instance": demand.positions[0] + 1}
            return Reason(f"{reason.kind}_for_part", facts)
        for shape in demand.models:
            sharing[shape.key].append((shape, demand.use))
    return next(filter(None, (uses[0][0].disprove(uses) for uses in sharing.values())), None)


def _disproof_alone(demand: Demand) -> Reason | None:
    if (room := exact_sum(demand.room)) < demand.count:
        return Reason("hosts_too_small", {"room": room, "count": demand.count})
    return next(filter(None, (shape.disprove_alone(demand.use) for shape in demand.models)), None)
