"""Commands that record a workload, and try policies on it."""

import gc
import json
import time
from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from scheduler_service.cmd import fleet_sources, progress
from scheduler_service.cmd.display import replays as display
from scheduler_service.cmd.replay import Replay
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.conf import loading
from scheduler_service.conf.files import Configuration
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, trace


def trace_export(session: Session, arguments: Namespace) -> Result:
    events = session.database.decisions.events(arguments.since)
    if session.settings.backend == "nova":
        from scheduler_service.nova import cloud, deletions

        since = max(arguments.since, time.time() - session.settings.decision_ttl)
        with closing(cloud.Cloud(session.conf, session.settings)) as nova:
            events = deletions.merged(events, deletions.read(nova.cells, since))
    lines = trace.encode(events)
    return Result(lines, lambda: map(json.dumps, lines))


def replay(session: Session, arguments: Namespace) -> Result:
    if not arguments.fleet:
        raise InvalidRequest("give the fleet to start from with --fleet; fleet export prints one")
    if arguments.plot:
        from scheduler_service.cmd import plot  # Slow to import.

        plot.check(Path(arguments.plot))
    tried = [(path, True) for path in arguments.overlay] + [(p, False) for p in arguments.compare]
    others = {each: _configuration(session, *each) for each in tried}
    settings = [session.settings, *map(loading.settings_from, others.values())]
    replays = [Replay(each, arguments.seed) for each in settings]
    _run(replays, arguments)

    first = " + ".join(session.conf.config_file) or "defaults"
    names = [f"+ {path}" if is_overlay else path for path, is_overlay in others]
    names.insert(0, first + " (first)" * (first in names))
    if arguments.plot:
        plot.draw(dict(zip(names, replays, strict=True)), Path(arguments.plot))
    reports: list[dict[str, Any]] = [
        {"summary": each.summary(), "results": each.results} for each in replays
    ]
    for ((path, is_overlay), conf), report in zip(others.items(), reports[1:], strict=True):
        differences = loading.differences(session.conf, conf)
        report.update(config=path, overlay=is_overlay, differences=differences)
    document = reports[0] | ({"compared": reports[1:]} if others else {})
    return Result(document, lambda: display.side_by_side(dict(zip(names, reports, strict=True))))


def _configuration(session: Session, path: str, is_overlay: bool) -> Configuration:
    return loading.load(session.conf.sources, [path]) if is_overlay else loading.load([path])


def _run(replays: list[Replay], arguments: Namespace) -> None:
    with fleet_sources.reading(arguments.fleet) as loaded:
        for each in replays:
            each.manager.import_fleet(loaded.listing)
    fleet_sources.tell(loaded)
    with files.blaming(arguments.trace):
        content = files.content_of(arguments.trace, trace.MAX_FILE_BYTES)
        for each in replays:
            steps = trace.decode(content, each.manager.rulebook)
            gc.freeze()  # Otherwise every garbage collection would walk the whole trace.
            with progress.bar("lines") as show:
                each.run(steps, arguments.confirm, show)
