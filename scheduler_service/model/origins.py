"""Works out what a request does to its instances, so that the history can say."""

from collections.abc import Sequence

from scheduler_service.model.decision import Operation, Origin
from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Request
from scheduler_service.model.state import State
from scheduler_service.model.values import PCPU, VCPU, Resources, fold


def of(
    state: State, request: Request, findings: Sequence[Findings]
) -> tuple[Operation, tuple[Origin, ...]]:
    """Return the request's operation, and an origin for each of its instances that has a claim.

    A mixed batch is a resize if it resizes any instance, and else a move if it moves any.
    """
    origins, operations = [], set()
    for part in request.parts:
        for uuid in part.instance_uuids:
            if not (instance := state.instances.get(fold(uuid))):
                continue
            claim, host = instance.claims[0], None
            if instance.confirmed:
                host = state.hosts[claim.node].host
                operations.add("resize" if _differ(claim.resources, part.resources) else "move")
            origins.append(Origin(uuid, host, claim.name, claim.project_id))
    if request.is_rebuild:
        return "rebuild", tuple(origins)
    if not operations:
        return "create", tuple(origins)
    is_resize = "resize" in operations or any(each.is_resize for each in findings)
    return "resize" if is_resize else "move", tuple(origins)


def _differ(held: Resources, asked: Resources) -> bool:
    """Compare the classes that both have, since a claim may leave out a shared pool's disk."""
    before, after = _amounts(held), _amounts(asked)
    return any(before[name] != after[name] for name in before.keys() & after.keys())


def _amounts(resources: Resources) -> dict[str, int]:
    """A pinned guest holds PCPU on some hosts and VCPU on others, so the two count as one."""
    amounts = dict(resources)
    if PCPU in amounts:
        amounts[VCPU] = amounts.get(VCPU, 0) + amounts.pop(PCPU)
    return amounts
