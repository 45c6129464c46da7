"""Commands on the whole fleet."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from typing import Any

from scheduler_service.cmd import display
from scheduler_service.cmd.result import Result, done
from scheduler_service.cmd.session import Session
from scheduler_service.formats import fleet_file, fleet_sources


def fleet_import(session: Session, arguments: Namespace) -> Result:
    manager = session.manager
    with fleet_sources.reading(arguments.file) as document:
        changes = manager.import_fleet(fleet_file.decode(document), arguments.prune)
    kinds = {kind: getattr(changes, kind) for kind in ("hosts", "aggregates", "instances")}
    removed = {kind: list(records.values()).count(None) for kind, records in kinds.items()}
    written = {kind: len(records) - removed[kind] for kind, records in kinds.items()}
    message = f"Added or changed {display.counts(written)}."
    if arguments.prune:
        message += f" Removed {display.counts(removed)}."
    return done(message, written=written, removed=removed)


def fleet_export(session: Session, arguments: Namespace) -> Result:
    fleet = session.manager.export_fleet()
    return Result(fleet, lambda: _entry_per_line(fleet))


def _entry_per_line(fleet: dict[str, Sequence[Any]]) -> Iterator[str]:
    """JSON that diff and grep can work with."""
    for opening, key, closing in (("{", "hosts", "],"), (" ", "aggregates", "]}")):
        yield f'{opening}"{key}": ['
        for number, entry in enumerate(fleet[key], 1):
            yield f"  {json.dumps(entry)}{',' * (number < len(fleet[key]))}"
        yield f" {closing}"
