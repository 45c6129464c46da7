"""Formats what a run is about to do, and what it did, as text."""

from collections import Counter
from collections.abc import Iterator

from scheduler_service.cmd.display.tables import View, table, text
from scheduler_service.formats.plan_file import SavedPlan
from scheduler_service.planning import words
from scheduler_service.running.journal import Progress

_WAYS = {
    "live": "Live migrations: {}.",
    "cold": "Cold migrations, which restart a running instance: {}.",
    "evacuate": "Restarts of instances whose host is down: {}. Make sure that it is powered off.",
    "failover": "Failovers to a mirror: {}.",
    "mirror": "Mirrors to build: {}.",
}


def intent(plan: SavedPlan, progress: Progress, has_program: bool) -> Iterator[str]:
    """Yield what the operator is asked to agree to."""
    rounds = plan.rounds[progress.rounds :]
    waves = [wave for each in rounds for wave in each.waves][progress.waves :]
    moves = [move for wave in waves for move in wave]
    size = f"{words.counted(len(moves), 'move')} in {words.counted(len(waves), 'wave')}"
    size = size if moves else "no moves"
    size += f" and {words.counted(len(rounds), 'round')}" * plan.is_maintenance
    left = " left" * (progress != Progress())
    yield f"The plan of {plan.command} that was made at {plan.made_at} has {size}{left}."
    for how, count in Counter(move.how for move in moves).items():
        yield _WAYS[how].format(f"{count:,}")
    hosts = words.hosts(rounds[0].hosts)
    if not plan.is_maintenance:
        yield from [f"It disables {hosts}."] * bool(rounds[0].hosts)
    elif progress.stage == "handed_over" and not (progress.job or has_program):
        yield f"It takes the work on {hosts} to be done, and ends that round."
    else:
        then = "runs your program on them" if has_program else "stops until you run it again"
        yield f"Each round disables and empties its hosts, and then {then}."


def run(report: View) -> Iterator[str]:
    """The progress has named each move, so only those that need attention are listed again."""
    if counts := report["counts"]:
        tally = (f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in counts.items())
        yield f"Moves: {', '.join(tally)}."
    if rows := [
        [
            move["name"] or move["instance_uuid"],
            move["from"],
            move["to"],
            move["outcome"],
            move["error"],
        ]
        for move in report["moves"]
        if move["outcome"] in ("failed", "under_way")
    ]:
        yield from ["", *table(["INSTANCE", "FROM", "TO", "OUTCOME", "WHY"], rows), ""]
    yield text(report["message"])
