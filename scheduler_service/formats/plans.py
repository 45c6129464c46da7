"""Converts plans, capacity counts and checks of host losses to plain JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import quantities
from scheduler_service.formats.causes import OF_PLANS, listed
from scheduler_service.formats.schema import convert
from scheduler_service.model.claim import Claim
from scheduler_service.model.values import DISK_GB, MEMORY_MB, by_class
from scheduler_service.planning import words
from scheduler_service.planning.capacity import Headroom
from scheduler_service.planning.commands import COMMANDS
from scheduler_service.planning.losses import Loss
from scheduler_service.planning.options import PlanOptions
from scheduler_service.planning.plan import Move, Plan
from scheduler_service.planning.sandbox import Causes

# These causes are about the instance or the plan, and so rule out every host.
_OBSTACLES = {
    "immovable": "It is marked as not movable.",
    "moving": "Another move of it is under way. Confirm or revert that first.",
    "in_conflict": "Hosts' reports disagree about where it is. Wait for them to agree.",
    "max_parallel": "It must move with more instances than --max-parallel allows in a wave.",
    "max_per_host": "It must move with more instances than --max-per-host allows in a wave.",
    "max_moves": "Moving it would take more moves than --max-moves allows.",
    **{cause: OF_PLANS[cause].advice for cause in ("busy", "unconfirmed", "server_state")},
}


def decode_options(command: str, options: Mapping[str, Any] | PlanOptions) -> PlanOptions:
    if command not in COMMANDS:
        raise InvalidRequest(f"there is no plan named {command}: try {', '.join(COMMANDS)}")
    return convert(options, COMMANDS[command].options, command)


def plan(command: str, made: Plan) -> dict[str, Any]:
    copied = {
        MEMORY_MB: _total(made.moves, MEMORY_MB, ("live", "failover")),
        DISK_GB: _total(made.moves, DISK_GB, ("mirror",)),
    }
    document = {
        "command": command,
        "options": made.options,
        "summary": " ".join([*made.gains, *_effort(made, copied)]),
        "claimed": made.is_claimed,
        "copied": copied,
        **({"moves": made.moves} if made.rounds is None else {"rounds": made.rounds}),
        "unplaced": _unplaced(made.unplaced, made.stuck),
        "hosts": made.hosts,
        "closed": made.closed,
        "score_before": made.score_before,
        "score_after": made.score_after,
        **made.extras,
    }
    return msgspec.json.decode(msgspec.json.encode(document))


def _total(moves: Sequence[Move], resource_class: str, ways: Sequence[str]) -> int:
    return sum(move.resources.get(resource_class, 0) for move in moves if move.how in ways)


def _effort(made: Plan, copied: Mapping[str, int]) -> Iterator[str]:
    """Yield sentences on what the moves cost, and on what an operator might not expect of them."""
    moves = made.moves
    if moves:
        amounts = {"memory": copied[MEMORY_MB], "disk": copied[DISK_GB] * 1024}
        copies = [f"{words.size(amount)} of {kind}" for kind, amount in amounts.items() if amount]
        size = f"{words.counted(len(moves), 'move')} in {words.counted(moves[-1].wave, 'wave')}"
        yield f"It takes {size}{', and copies ' * bool(copies)}{words.joined(copies)}."
    else:
        yield "There are no moves."
    primaries = [move for move in moves if move.role == "primary"]
    for number, sentence in (
        (sum(move.pending for move in moves), "An earlier claim holds {0} of these moves."),
        (sum(m.from_zone != m.to_zone for m in primaries), "It takes {1} to another zone."),
        (sum(m.how in ("cold", "evacuate") for m in moves), "It cannot move {1} live."),
        (len(made.unplaced), "It finds no way to move {1}."),
    ):
        if number:
            yield sentence.format(number, words.counted(number, "instance"))
    if not all(move.pending for move in moves):
        yield ("The destinations are claimed." if made.is_claimed else "Nothing is claimed.")


def headroom(found: Headroom) -> dict[str, Any]:
    """Return how many more instances fit, and the causes that refuse the next one."""
    cut_short = {"cut_short": True} if found.is_cut_short else {}
    by = {} if found.by is None else {"by": dict(found.by)}
    return {"fits": found.fits, "causes": found.causes, **cut_short, **by}


def losses(failing: Sequence[Loss]) -> dict[str, Any]:
    """Return each host, rack or zone whose loss would leave instances unplaced, with the causes."""
    return {"survives": not failing, "failing": list(map(_loss, failing))}


def _loss(loss: Loss) -> dict[str, Any]:
    sizes = (Counter(dict(claim.resources)) for claim in loss.stuck.values())
    needed = dict(by_class(sum(sizes, Counter[str]())))
    size = f" ({words.counted(len(loss.hosts), 'host')})" * (list(loss.hosts) != [loss.name])
    share = f"{len(loss.unplaced):,} of its {loss.instances:,} instances"
    share = share if loss.instances > 1 else "its only instance"
    need = f" That is {quantities.sizes(by_class(needed))}." * bool(needed)
    return {
        "lost": loss.name,
        "summary": f"Losing {loss.name}{size} leaves {share} with no host.{need}",
        "hosts": list(loss.hosts),
        "resources": needed,
        "unplaced": _unplaced(loss.unplaced, loss.stuck),
    }


def _advice(causes: Causes) -> dict[str, str]:
    return next(({"advice": OF_PLANS[cause].advice} for cause in causes if cause in OF_PLANS), {})


def why_unplaced(causes: Causes) -> str:
    """Put an unplaced instance's causes into a sentence."""
    if obstacles := [_OBSTACLES[cause] for cause in causes if cause in _OBSTACLES]:
        return " ".join(obstacles)
    others = {cause: hosts for cause, hosts in causes.items() if cause != "ignore_hosts"}
    why = f"No other host fits: {listed(others)}." if others else "There is no other host."
    return " ".join([why, *_advice(causes).values()])


def _unplaced(causes: Mapping[str, Causes], claims: Mapping[str, Claim]) -> list[dict[str, Any]]:
    return [
        {
            "instance_uuid": uuid,
            "name": claims[uuid].name,
            "project_id": claims[uuid].project_id,
            "resources": dict(claims[uuid].resources),
            "causes": causes[uuid],
            **_advice(causes[uuid]),
        }
        for uuid in sorted(causes)
    ]
