"""Converts what a run did to plain JSON."""

from collections import Counter
from typing import Any

import msgspec

from scheduler_service.formats.plan_file import SavedPlan
from scheduler_service.planning import words
from scheduler_service.running.runner import Report


def document(plan: SavedPlan, report: Report) -> dict[str, Any]:
    moves = [
        msgspec.to_builtins(move) | {"round": number, "outcome": end.outcome, "error": end.detail}
        for number, move, end in report.moves
    ]
    left = [host for each in plan.rounds[report.rounds_done :] for host in each.hosts]
    return {
        "command": plan.command,
        "result": report.result,
        "message": " ".join([report.message, *_remarks(plan, report, left)]),
        "counts": dict(Counter(move["outcome"] for move in moves)),
        "hosts_left": left,
        "moves": moves,
    }


def _remarks(plan: SavedPlan, report: Report, left: list[str]) -> list[str]:
    remarks = []
    if report.result == "outdated" and plan.is_maintenance:
        remarks.append(f"These hosts are left: {' '.join(left)}")
    if report.result == "finished" and plan.skipped:
        remarks.append(f"It left out {words.hosts(plan.skipped)}.")
    if report.result == "finished" and plan.unplaced:
        remarks.append(f"It found no way to move {words.counted(len(plan.unplaced), 'instance')}.")
    if report.result == "finished" and not plan.is_maintenance and plan.rounds[0].hosts:
        closed = words.hosts(plan.rounds[0].hosts)
        remarks.append(f"It leaves {closed} disabled, for you to enable when the time comes.")
    return remarks
