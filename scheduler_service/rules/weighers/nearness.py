"""Weighers that draw an instance to related ones, or push it away."""

from scheduler_service.model.group import Policy
from scheduler_service.model.values import fold
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters.groups import headcount
from scheduler_service.rules.filters.tenants import racks_in_use
from scheduler_service.rules.scores import Measure


def fellow_members(policy: Policy, context: RuleContext) -> list[Measure]:
    """Score nearness to the other members, for each of the part's groups that has this policy."""
    sign, measures = 1 if policy == "soft-affinity" else -1, []
    for group in context.part.groups:
        if group.policy == policy:
            domains = context.fleet.domains(group.scope)
            nearby = domains.total(headcount(domains, context.settled_members(group)))
            key = context.key_of(group)
            measures.append(Measure(sign * nearby, domains, step=sign, subject=key))
    return measures


def hinted(hint: str, sign: int, context: RuleContext) -> Measure | None:
    """Score nearness to the instances that a soft hint names.

    A host scores once if it has any of them, and once more for each instance of the batch on it.
    """
    uuids = context.part.hints.get(hint)
    if uuids is None:
        return None
    domains, own = context.fleet.domains("host"), context.own_keys
    rows = context.batch.locate(uuid for uuid in uuids if fold(uuid) not in own)
    return Measure(sign * domains.any(domains.count(rows) > 0), domains, step=sign, subject=uuids)


def own_racks(context: RuleContext) -> Measure:
    project = context.part.project_id
    in_use = context.fleet.domains("rack").any(context.batch.once(racks_in_use, project))
    return Measure(in_use, context.fleet.nodes, subject=project)
