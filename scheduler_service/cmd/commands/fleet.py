"""The ``fleet export``, ``fleet audit`` and ``group list`` commands."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from scheduler_service.cmd import exits, listing
from scheduler_service.cmd.display import audit
from scheduler_service.cmd.display import lists as list_display
from scheduler_service.cmd.result import Result, warned
from scheduler_service.cmd.session import Session
from scheduler_service.formats import lists


def fleet_audit(session: Session, arguments: Namespace) -> Result:
    report = session.manager.fleet_audit()
    status = exits.UNPLACED if report["findings"] else exits.DONE
    return Result(report, lambda: audit.findings(report), status)


def group_list(session: Session, arguments: Namespace) -> Result:
    found = lists.everything(session.manager.group_page, listing.query(lists.GroupQuery, arguments))
    return listing.result(arguments, "groups", found, list_display.groups(), ["id"])


def fleet_export(session: Session, arguments: Namespace) -> Result:
    fleet = session.manager.export_fleet()
    notes = warned(
        f"The export leaves out the disputed claim of instance {uuid}, so it shows that room as "
        "free. Export again once the hosts' reports agree."
        for uuid in session.manager.disputed()
    )
    return Result(fleet, lambda: _entry_per_line(fleet), notes=notes)


def _entry_per_line(fleet: dict[str, Sequence[Any]]) -> Iterator[str]:
    """Yield the fleet as JSON with one host or aggregate on each line, for diff and grep."""
    for opening, key, closing in (("{", "hosts", "],"), (" ", "aggregates", "]}")):
        yield f'{opening}"{key}": ['
        for number, entry in enumerate(fleet[key], 1):
            yield f"  {json.dumps(entry)}{',' * (number < len(fleet[key]))}"
        yield f" {closing}"
