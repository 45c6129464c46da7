"""Formats plans and checks of host losses as text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from scheduler_service.cmd.display.tables import View, table, text
from scheduler_service.formats import quantities
from scheduler_service.formats.plans import why_unplaced
from scheduler_service.model.values import Resources
from scheduler_service.planning import words

_BETWEEN_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z])")


def plan(report: View, size: Resources = ()) -> Iterator[str]:
    """``size`` is that of the instances which the plan makes room for, if it is such a plan."""
    if size:
        yield text(f"The request is for instances with {quantities.sizes(size)}.")
    yield from _BETWEEN_SENTENCES.split(text(report["summary"]))
    if report.get("moves"):
        yield ""
        yield from moves(report["moves"])
    for number, each in enumerate(report.get("rounds", ()), 1):
        yield ""
        yield text(f"Round {number} takes down {words.joined(each['hosts'])}.")
        if each["moves"]:
            yield from moves(each["moves"])
    if report.get("skipped"):
        yield ""
        yield from table(["LEFT OUT", "WHY"], ([e["host"], e["why"]] for e in report["skipped"]))
    if report["unplaced"]:
        yield ""
        yield from _filled_columns(list(map(_stuck, report["unplaced"])))
        if not report["options"]["cross_zones"]:
            yield from _on_zones(report["unplaced"])


def _on_zones(unplaced: Iterable[View]) -> Iterator[str]:
    if any("availability_zone" in entry["causes"] for entry in unplaced):
        yield ""
        yield "With --cross-zones, an instance may leave its zone unless it asked for that zone."


def moves(listed: Sequence[View]) -> Iterator[str]:
    return _filled_columns(list(map(_move, listed)))


def _filled_columns(rows: Sequence[View]) -> Iterator[str]:
    """Yield a table, without the columns that no row has a value in."""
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
        "FROM": source,
        "TO": target,
        "HOW": move["how"],
        **_described(move),
        "WHY": move["why"],
    }


def _stuck(entry: View) -> dict[str, Any]:
    why = why_unplaced(entry["causes"])
    return {"CANNOT MOVE": entry["instance_uuid"], **_described(entry), "WHY": why}


def _described(instance: View) -> dict[str, Any]:
    return {
        "NAME": instance["name"],
        "PROJECT": instance["project_id"],
        "SIZE": quantities.brief(instance["resources"]),
    }


def losses(report: View, scope: str, cross_zones: bool) -> Iterator[str]:
    if report["survives"]:
        yield f"The fleet can absorb the loss of any one {scope}."
        return
    failing = report["failing"]
    yield f"The fleet cannot absorb the loss of {words.counted(len(failing), scope)}."
    for loss in failing:
        yield ""
        yield text(loss["summary"])
        alike: dict[frozenset[str], list[View]] = defaultdict(list)
        for entry in loss["unplaced"]:
            alike[frozenset(entry["causes"])].append(entry)
        for first, *others in alike.values():
            more = f" and {len(others):,} more" * bool(others)
            name = first["name"] or first["instance_uuid"]
            yield text(f"  {name}{more}: {why_unplaced(first['causes'])}")
    if not cross_zones and scope != "zone":
        yield from _on_zones(entry for loss in failing for entry in loss["unplaced"])
