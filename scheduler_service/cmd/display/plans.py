"""Formats plans and checks of host losses as text."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from scheduler_service.cmd.display.tables import View, counts, table, text
from scheduler_service.planning import words

_BETWEEN_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z])")


def _lost(causes: Mapping[str, int]) -> str:
    return ", ".join(f"{number} to {cause}" for cause, number in causes.items())


def plan(report: View) -> Iterator[str]:
    yield from _BETWEEN_SENTENCES.split(text(report["summary"]))
    if report["moves"]:
        yield ""
        yield from moves(report["moves"])
    if report["unplaced"]:
        yield ""
        rows = [
            [entry["instance_uuid"], _lost(entry["causes"]), entry.get("advice", "")]
            for entry in report["unplaced"]
        ]
        advice = "WHAT TO DO" * any(row[-1] for row in rows)
        yield from table(["CANNOT MOVE", "HOSTS LOST", advice], rows)


def moves(listed: Sequence[View]) -> Iterator[str]:
    """Yield a table of moves, without the columns that none of them has a value in."""
    rows = list(map(_move, listed))
    heading = [title for title in rows[0] if any(row[title] for row in rows)]
    return table(heading, ([row[title] for title in heading] for row in rows))


def _move(move: View) -> dict[str, Any]:
    leaves_zone = move["from_zone"] != move["to_zone"]
    source, target = (
        move[end] + f" ({move[f'{end}_zone']})" * leaves_zone for end in ("from", "to")
    )
    return {
        "WAVE": move["wave"],
        "INSTANCE": move["instance_uuid"],
        "NAME": move["name"],
        "PROJECT": move["project_id"],
        "SIZE": words.resources(move["resources"]) or None,
        "FROM": source,
        "TO": target,
        "HOW": move["how"],
        "WHY": move["why"],
    }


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
