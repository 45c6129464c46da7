"""The rule that gives each mirrored instance a secondary. It always applies."""

import numpy as np

from scheduler_service.model.reason import Reason
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.shapes.pairing import SECONDARY, Pairing, Verdicts


def is_needed(batch: BatchContext) -> bool:
    """Return whether the batch makes or moves a mirrored instance. Then all parts are paired."""
    moving = (claim for key in batch.instance_keys for claim in batch.claims_of(key))
    return any(part.mirrored for part in batch.parts) or any(c.secondary for c in moving)


def pairing(context: RuleContext, able: Verdicts | None) -> Pairing:
    fleet = context.fleet
    if able is not None and not (hosts := fleet.domains("host")).per_row:
        # A secondary is named by its host, so only the first node of each can be one.
        able = [*able, (SECONDARY, np.diff(hosts.table(np.arange(len(fleet)))[0], prepend=-1) != 0)]
    complaint = Reason("no_secondary")
    return Pairing(
        SECONDARY,
        SECONDARY,
        fleet.nodes,
        complaint,
        fleet,
        context.part.resources,
        context.home,
        able,
    )
