"""Formats plans and checks of host losses as text."""

from collections.abc import Iterator, Mapping

from scheduler_service.cmd.display.tables import View, counts, table, text


def _lost(causes: Mapping[str, int]) -> str:
    return ", ".join(f"{number} to {cause}" for cause, number in causes.items())


def plan(report: View, to_claim: bool) -> Iterator[str]:
    moves, unplaced = report["moves"], report["unplaced"]
    size = counts({"moves": len(moves), "waves": moves[-1]["wave"]}) if moves else "No moves"
    before, after = (text(report[key]) for key in ("score_before", "score_after"))
    yield f"{size}. The score goes from {before} to {after}; lower is better."
    if moves:
        yield (
            "The destinations are claimed." if to_claim and not unplaced else "Nothing is claimed."
        )
        yield ""
        keys = ("wave", "instance_uuid", "role", "from", "to")
        rows = ([move[key] for key in keys] for move in moves)
        yield from table(["WAVE", "INSTANCE", "ROLE", "FROM", "TO"], rows)
    if unplaced:
        yield ""
        rows = ([entry["instance_uuid"], _lost(entry["causes"])] for entry in unplaced)
        yield from table(["CANNOT MOVE", "HOSTS LOST"], rows)


def losses(report: View, scope: str) -> Iterator[str]:
    if report["survives"]:
        yield f"The fleet can absorb the loss of any one {scope}."
        return
    yield f"The fleet cannot absorb the loss of {counts({f'{scope}s': len(report['failing'])})}."
    yield ""
    rows = (
        (loss["lost"], entry["instance_uuid"], _lost(entry["causes"]))
        for loss in report["failing"]
        for entry in loss["unplaced"]
    )
    yield from table([scope.upper(), "LEFT WITH NO HOST", "HOSTS LOST"], rows)
