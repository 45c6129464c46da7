"""Weighers that draw an instance to related ones, or push it away."""

from scheduler_service.model.request import Policy
from scheduler_service.model.values import fold
from scheduler_service.rules.filters.groups import headcount
from scheduler_service.rules.filters.tenants import racks_in_use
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


def hinted(hint: str, sign: int, scene: Scene) -> Measure | None:
    """The named instances' hosts count once, and so does each instance of the batch."""
    uuids = scene.part.hints.get(hint)
    if uuids is None:
        return None
    domains, own = scene.fleet.domains("host"), scene.own_keys
    rows = scene.situation.locate(uuid for uuid in uuids if fold(uuid) not in own)
    return Measure(sign * domains.any(domains.count(rows) > 0), domains, step=sign, subject=uuids)


def own_racks(scene: Scene) -> Measure:
    project = scene.part.project_id
    in_use = scene.fleet.domains("rack").any(scene.situation.once(racks_in_use, project))
    return Measure(in_use, scene.fleet.nodes, subject=project)
