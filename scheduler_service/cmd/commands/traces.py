"""Commands that record a workload, and try policies on it."""

import gc
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

from scheduler_service.cmd import fleet_sources, progress
from scheduler_service.cmd.display import replays as display
from scheduler_service.cmd.replay import Replay
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.conf import loading
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, fleet_file, trace


def trace_export(session: Session, arguments: Namespace) -> Result:
    lines = trace.encode(session.database.decisions.events(arguments.since))
    return Result(lines, lambda: map(json.dumps, lines))


def replay(session: Session, arguments: Namespace) -> Result:
    if not arguments.fleet:
        raise InvalidRequest("give the fleet to start from with --fleet; fleet export prints one")
    if arguments.plot:
        from scheduler_service.cmd import plot  # Slow to import.

        plot.check(Path(arguments.plot))
    first = " + ".join(session.conf.config_file) or "defaults"
    others = list(dict.fromkeys(arguments.compare))
    settings = [session.settings, *(loading.settings_from(loading.load([f])) for f in others)]
    replays = [Replay(each, arguments.seed) for each in settings]
    _run(replays, arguments)

    names = [first + " (first)" * (first in others), *others]
    if arguments.plot:
        plot.draw(dict(zip(names, replays, strict=True)), Path(arguments.plot))
    reports: list[dict[str, Any]] = [
        {"summary": each.summary(), "results": each.results} for each in replays
    ]
    document = dict(reports[0])
    if others:
        document["compared"] = [
            {"config": f, **r} for f, r in zip(others, reports[1:], strict=True)
        ]
    summaries = {name: report["summary"] for name, report in zip(names, reports, strict=True)}
    return Result(document, lambda: display.side_by_side(summaries))


def _run(replays: list[Replay], arguments: Namespace) -> None:
    with fleet_sources.reading(arguments.fleet) as document:
        listed = fleet_file.decode(document)
        for each in replays:
            each.manager.import_fleet(listed)
    with files.blaming(arguments.trace):
        content = files.content_of(arguments.trace, trace.MAX_FILE_BYTES)
        for each in replays:
            steps = trace.decode(content, each.manager.rulebook)
            gc.freeze()  # Otherwise every garbage collection would walk the whole trace.
            with progress.bar("lines") as show:
                each.run(steps, arguments.confirm, show)
