"""Adds a cloud's deletions to its history. Nova deletes an instance without telling a scheduler."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime

import sqlalchemy as sa

from scheduler_service.exceptions import Unavailable
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Release
from scheduler_service.nova import tables
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.wire import rows

Deletions = Mapping[float, list[str]]  # These are the uuids that were deleted at each time.


def read(cells: Cells, since: float) -> Deletions:
    """Return the deletions that the cells have recorded, whether or not they are archived."""
    cells.quick_refresh()
    for trouble in cells.troubles():
        raise Unavailable(f"the trace would lack deletions, because {trouble}")
    start = datetime.fromtimestamp(int(since), UTC).replace(tzinfo=None)
    found = defaultdict(list)
    for database in filter(None, (cell.database for cell in cells)):
        for table in tables.DELETED:
            recent = sa.select(table).where(table.c.deleted_at >= start).order_by(table.c.uuid)
            for uuid, deleted_at in database.rows(recent):
                found[rows.moment(deleted_at)].append(uuid)
    return found


def merged(events: Iterable[Event], deletions: Deletions) -> Iterator[Event]:
    """Yield the events, with a release at the time of each deletion."""
    times, gone = sorted(deletions, reverse=True), set()
    for event in events:
        while times and isinstance(event, Decision) and times[-1] <= event.decided_at:
            gone.update(uuids := deletions[times.pop()])
            yield Release(tuple(uuids))
        yield event
        # Nova keeps whole seconds, so a quick deletion may seem to precede its own placement.
        named = event.request.instance_uuids if isinstance(event, Decision) else ()
        if early := tuple(uuid for uuid in named if uuid in gone):
            yield Release(early)
    yield from (Release(tuple(deletions[time])) for time in reversed(times))
