"""The ``fleet export``, ``fleet audit`` and ``group list`` commands."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from scheduler_service.cmd import exits
from scheduler_service.cmd.display import audit
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session


def fleet_audit(session: Session, arguments: Namespace) -> Result:
    report = session.manager.fleet_audit()
    status = exits.UNPLACED if report["findings"] else exits.DONE
    return Result(report, lambda: audit.findings(report), status)


def group_list(session: Session, arguments: Namespace) -> Result:
    groups = session.manager.groups()
    return Result({"groups": groups}, lambda: audit.groups(groups))


def fleet_export(session: Session, arguments: Namespace) -> Result:
    fleet = session.manager.export_fleet()
    return Result(fleet, lambda: _entry_per_line(fleet))


def _entry_per_line(fleet: dict[str, Sequence[Any]]) -> Iterator[str]:
    """Yield the fleet as JSON with one host or aggregate on each line, for diff and grep."""
    for opening, key, closing in (("{", "hosts", "],"), (" ", "aggregates", "]}")):
        yield f'{opening}"{key}": ['
        for number, entry in enumerate(fleet[key], 1):
            yield f"  {json.dumps(entry)}{',' * (number < len(fleet[key]))}"
        yield f" {closing}"
