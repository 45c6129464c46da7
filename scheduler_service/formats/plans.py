"""Converts plans, capacity counts and checks of host losses to plain JSON."""

from collections.abc import Mapping
from typing import Any

from scheduler_service.planning.capacity import Headroom
from scheduler_service.planning.moves import Plan
from scheduler_service.planning.sandbox import Causes

_MOVE_KEYS = ("instance_uuid", "role", "from", "to", "wave")


def plan(made: Plan) -> dict[str, Any]:
    return {
        "moves": [dict(zip(_MOVE_KEYS, move, strict=True)) for move in made.moves],
        "unplaced": _unplaced(made.unplaced),
        "score_before": made.score_before,
        "score_after": made.score_after,
    }


def headroom(found: Headroom) -> dict[str, Any]:
    """Return how many more instances fit, and the causes that refuse the next one."""
    cut_short = {"cut_short": True} if found.is_cut_short else {}
    by = {} if found.by is None else {"by": dict(found.by)}
    return {"fits": found.fits, "causes": found.causes, **cut_short, **by}


def losses(failing: Mapping[str, Mapping[str, Causes]]) -> dict[str, Any]:
    """Return each host or rack whose loss would leave instances unplaced, with the causes."""
    return {
        "survives": not failing,
        "failing": [{"lost": lost, "unplaced": _unplaced(left)} for lost, left in failing.items()],
    }


def _unplaced(causes: Mapping[str, Causes]) -> list[dict[str, Any]]:
    return [{"instance_uuid": uuid, "causes": causes[uuid]} for uuid in sorted(causes)]
