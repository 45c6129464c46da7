"""The limit on how many racks a project is spread over."""

from collections.abc import Iterator

import numpy as np

from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.shapes import AtMost, Constraint


def rack_limit(context: RuleContext) -> Iterator[Constraint]:
    project, most = context.part.project_id, context.settings.max_racks_per_tenant
    in_use = context.batch.once(racks_in_use, project)
    yield AtMost(
        cause="tenant_racks",
        key=("racks of", project),
        domains=context.fleet.domains("rack"),
        complaint=Reason("too_many_racks", {"most": most}),
        in_use=in_use,
        spare=max(most - int(np.count_nonzero(in_use)), 0),
    )


def racks_in_use(batch: BatchContext, project: str | None) -> Bools:
    """Flag the racks that a project uses.

    If the batch only moves instances, the places that they are leaving do not count.
    """
    fleet, state = batch.fleet, batch.state
    counts = fleet.spread(state.projects.get(project, {}))
    leaving = batch.once(BatchContext.only_moves)
    for instance in filter(None, map(state.instances.get, batch.instance_keys)):
        for claim in (instance.pending, instance.confirmed if leaving else None):
            if claim and claim.project_id == project:
                counts[fleet.row_of[claim.node]] -= 1
    return fleet.domains("rack").count(np.flatnonzero(counts)) > 0
