"""Says how a move would change an instance's nearness to the other members of its groups."""

import numpy as np

from scheduler_service.model.group import GroupKey
from scheduler_service.model.values import Bools, Ints
from scheduler_service.planning.moves import PlanBuilder


def fellows(builder: PlanBuilder, key: str, group_key: GroupKey) -> Ints:
    """Count, for each host, the group's other members in its failure domain after the plan.

    Members of the instance's own partition are not counted, since they may share its domain.
    """
    state = builder.sandbox.state
    claims = {each: state.instances[each].claims[-1] for each in state.member_keys(group_key)}
    own = state.instances[key].claims[0].memberships[group_key]
    rows = [
        state.fleet.row_of[claim.node]
        for other, claim in claims.items()
        if other != key and not (own.partition and own == claim.memberships.get(group_key))
    ]
    domains = state.fleet.domains(own.scope)
    return domains.total(domains.count(rows))


def soft_costs(builder: PlanBuilder, key: str) -> list[Ints]:
    """Return, for each of an instance's soft groups, what a move to each host would cost it.

    The cost is how many more pairs of members would be together against their wish, or apart.
    """
    state, costs = builder.sandbox.state, []
    for group_key, group in state.instances[key].claims[0].memberships.items():
        if not group.is_hard:
            near = fellows(builder, key, group_key)
            change = near - near[state.fleet.row_of[builder.ends(key)[0]]]
            costs.append(-change if group.policy == "soft-affinity" else change)
    return costs


def harmless(builder: PlanBuilder, key: str) -> Bools:
    """Flag the hosts that an instance could move to without worsening any of its soft groups."""
    return np.logical_and.reduce([cost <= 0 for cost in soft_costs(builder, key)])


def kindest(costs: list[Ints], among: Bools) -> Bools:
    """Flag the hosts, ``among`` some, that harm soft groups least and then help them most."""
    for cost in (np.maximum(costs, 0).sum(axis=0), np.sum(costs, axis=0)):
        among = among & (cost == cost[among].min(initial=np.iinfo(np.int64).max))
    return among
