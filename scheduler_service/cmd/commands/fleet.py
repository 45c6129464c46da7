"""The ``fleet import``, ``fleet export``, ``fleet audit`` and ``group list`` commands."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from scheduler_service.cmd import exits, fleet_sources
from scheduler_service.cmd.display import audit
from scheduler_service.cmd.display import fleet as display
from scheduler_service.cmd.display.tables import counts
from scheduler_service.cmd.result import Result, done
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import differences, fleet_file


def fleet_import(session: Session, arguments: Namespace) -> Result:
    if arguments.force and not arguments.prune:
        raise InvalidRequest("--force applies only with --prune")
    manager = session.manager
    with fleet_sources.reading(arguments.file) as document:
        listed = fleet_file.decode(document)
        if arguments.dry_run:
            state, changes = manager.try_import(listed, arguments.prune, arguments.force)
        else:
            changes = manager.import_fleet(listed, arguments.prune, arguments.force)
    kinds = {kind: getattr(changes, kind) for kind in ("hosts", "aggregates", "instances")}
    removed = {kind: list(records.values()).count(None) for kind, records in kinds.items()}
    written = {kind: len(records) - removed[kind] for kind, records in kinds.items()}
    verbs = (
        ("Would add or change", "Would remove")
        if arguments.dry_run
        else ("Added or changed", "Removed")
    )
    message = f"{verbs[0]} {counts(written)}." + f" {verbs[1]} {counts(removed)}." * arguments.prune
    if not arguments.dry_run:
        return done(message, written=written, removed=removed)
    entries = differences.described(state, changes)
    report = {"written": written, "removed": removed, "changes": entries}
    return Result(report, lambda: display.changes(message, entries))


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
