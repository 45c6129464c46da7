"""The ``fleet import`` and ``claim import`` commands."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from scheduler_service.cmd import fleet_sources
from scheduler_service.cmd.display import fleet as display
from scheduler_service.cmd.display.tables import counts
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import differences, idle, views
from scheduler_service.formats.quantities import counted
from scheduler_service.formats.sheets.records import Loaded
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.state import Changes

_KINDS = ("hosts", "aggregates", "instances")
_Entries = list[dict[str, Any]]


def fleet_import(session: Session, arguments: Namespace) -> Result:
    if arguments.force and not arguments.prune:
        raise InvalidRequest("--force applies only with --prune")
    manager, entries = session.manager, None
    with fleet_sources.reading(arguments.file) as loaded:
        if arguments.dry_run:
            state, changes = manager.try_import(loaded.listing, arguments.prune, arguments.force)
            entries = differences.described(state, changes)
        else:
            changes = manager.import_fleet(loaded.listing, arguments.prune, arguments.force)
    unread = idle.metadata(filter(None, changes.aggregates.values()), manager.rulebook, True)
    loaded.notes += [warning["message"] for warning in unread]
    written, removed = _counted(changes)
    verb = "Would remove" if arguments.dry_run else "Removed"
    summary = f"{counts(written)}." + f" {verb} {counts(removed)}." * arguments.prune
    return _result(loaded, changes, summary, entries)


def claim_import(session: Session, arguments: Namespace) -> Result:
    manager, entries = session.manager, None
    with fleet_sources.reading_instances(arguments.file, manager.own_fleet()) as loaded:
        if arguments.dry_run:
            state, changes = manager.try_import(loaded.listing, prune=False, force=False)
            entries = differences.described(state, changes)
            state.apply(changes)
        else:
            changes = manager.import_fleet(loaded.listing)
    loaded.notes += _overfull(session, state.fleet if arguments.dry_run else manager.own_fleet())
    listed = sum(len(entry.instances) for entry in loaded.listing.hosts)
    summary = (
        f"{len(changes.instances):,} of the file's {counted(listed, 'instance')}, "
        f"on {counted(len(loaded.listing.hosts), 'host')}."
    )
    return _result(loaded, changes, summary, entries)


def _overfull(session: Session, fleet: Fleet) -> Iterator[str]:
    """Exports give no allocation ratios, so a fleet that overcommits arrives overfull."""
    for warning in views.warnings(fleet, session.settings, session.manager.now()):
        if warning["kind"] == "overfull":
            yield (
                f"{warning['message']}. Their instances hold more than their inventories allow. "
                "If you overcommit, add a column such as VCPU ratio to the hosts, and import "
                "them again."
            )


def _counted(changes: Changes) -> tuple[dict[str, int], dict[str, int]]:
    """Return how many records of each kind are written, and how many are removed."""
    removed = {kind: list(getattr(changes, kind).values()).count(None) for kind in _KINDS}
    return {kind: len(getattr(changes, kind)) - removed[kind] for kind in _KINDS}, removed


def _result(loaded: Loaded, changes: Changes, summary: str, entries: _Entries | None) -> Result:
    """Return an import's result. Only a dry run has ``entries``."""
    written, removed = _counted(changes)
    report: dict[str, Any] = {"written": written, "removed": removed}
    report |= {"passed_over": loaded.passed_over, "notes": loaded.notes}
    report |= {} if entries is None else {"changes": entries}

    def lines() -> Iterator[str]:
        yield from loaded.remarks()
        verb = "Added or changed" if entries is None else "Would add or change"
        yield from display.changes(f"{verb} {summary}", entries or [])

    return Result(report, lines, is_edit=entries is None)
