"""The soft policies of server groups."""

from scheduler_service.model.request import Policy
from scheduler_service.rules.filters.groups import headcount
from scheduler_service.rules.scene import Scene
from scheduler_service.rules.scores import Measure


def fellow_members(policy: Policy, scene: Scene) -> Measure | None:
    group = scene.part.group
    if group is None or group.policy != policy:
        return None
    sign = 1 if policy == "soft-affinity" else -1
    domains = scene.fleet.domains(group.scope)
    nearby = domains.total(headcount(domains, scene.settled_members()))
    return Measure(sign * nearby, domains, step=sign, subject=scene.group_key)
