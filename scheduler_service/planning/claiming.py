"""Turns a finished plan into pending claims, if the fleet still allows it."""

from dataclasses import replace

from msgspec import structs

from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.state import State
from scheduler_service.model.values import fold
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.sandbox import Sandbox


def hold(edits: ClaimEdits, sandbox: Sandbox, plan: Plan, nonce: str) -> Plan | None:
    """Claim a plan's destinations, and return the plan as it was claimed.

    Return None if the rules no longer allow it. A plan that leaves any instance unplaced claims
    nothing. The ``sandbox`` must be up to date with the state that ``edits`` reads.
    """
    if plan.unplaced:
        return plan
    plan = _without_released(plan, edits.state)
    if not all(_is_unchanged(edits.instance(key), found) for key, found in plan.found.items()):
        return None
    pending = _checked_claims(sandbox, plan)
    for position, (uuid, claim) in enumerate((pending or {}).items()):
        stamped = structs.replace(claim, id=f"{nonce}-{position}", made_at=edits.now)
        lifecycle.claim(edits, uuid, stamped)
    return None if pending is None else plan


def _is_unchanged(now: Instance | None, found: Instance) -> bool:
    """A newly reported load is no reason to plan again."""
    if now and now.confirmed and found.confirmed:
        now = structs.replace(
            now, confirmed=structs.replace(now.confirmed, load=found.confirmed.load)
        )
    return now == found


def _without_released(plan: Plan, state: State) -> Plan:
    """No move of a plan that is to be claimed depends on another, so any can be left out."""
    found = {key: instance for key, instance in plan.found.items() if key in state.instances}
    steps = ({key: ends for key, ends in step.items() if key in found} for step in plan.steps)
    moves = [move for move in plan.moves if fold(move.instance_uuid) in state.instances]
    waves = {wave: number for number, wave in enumerate(sorted({m.wave for m in moves}), 1)}
    moves = [structs.replace(move, wave=waves[move.wave]) for move in moves]
    return replace(plan, moves=moves, found=found, steps=list(filter(None, steps)))


def _checked_claims(sandbox: Sandbox, plan: Plan) -> dict[str, Claim] | None:
    """Put each step to the rules again, and return the pending claims by uuid."""
    sandbox.put(plan.found)  # An earlier check may have left its moves in the sandbox.
    builder = PlanBuilder(sandbox, plan.options, close=plan.closed, scored=False)
    for step in plan.steps:
        if not builder.allows(step):
            return None
        builder.take(step, why="")
    moved = (sandbox.state.instances[key] for key in plan.found)
    return {instance.uuid: instance.pending for instance in moved if instance.pending}
