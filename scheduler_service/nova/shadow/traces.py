"""Reads the traces that an operation on an instance leaves in Nova's databases."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from scheduler_service.nova import tables as t
from scheduler_service.nova.api_database import CELL0
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.tables import among
from scheduler_service.nova.wire import rows

_mappings, _instances, _migrations = t.SHADOW
_MAPPINGS = (
    sa.select(_mappings.c.instance_uuid, t.cell_mappings.c.uuid)
    .select_from(_mappings.outerjoin(t.cell_mappings, t.cell_mappings.c.id == _mappings.c.cell_id))
    .where(among(_mappings.c.instance_uuid))
)
_INSTANCES = _instances.select().where(among(_instances.c.uuid))
_MIGRATIONS = (
    _migrations.select().where(among(_migrations.c.instance_uuid)).order_by(_migrations.c.id)
)


@dataclass
class Trace:
    """What Nova's databases say of one instance."""

    awaits_cell: bool = False  # A new instance is given its cell once the scheduler has answered.
    is_in_cell0: bool = False  # The conductor puts a new instance there if it gets no host.
    row: Any = None  # This is its row in a cell, which outlives its deletion.
    migration: Any = None  # This is the row of its latest migration, if that is recent.
    # These are the failed nodes on which an evacuation has left a claim behind.
    abandoned: set[str] = field(default_factory=set)

    @property
    def node(self) -> str | None:
        return rows.key(self.row.host, self.row.node) if self.row else None

    @property
    def is_busy(self) -> bool:
        """Whether an operation is under way, which may be waiting for the scheduler."""
        return self.awaits_cell or bool(self.row and not self.row.deleted and self.row.task_state)


def read(cloud: Cloud, uuids: Collection[str], since: float) -> dict[str, Trace]:
    """Return each instance's trace. A migration is recent if it was created after ``since``."""
    traces = {uuid: Trace() for uuid in uuids}
    for uuid, cell_uuid in cloud.api.matching(_MAPPINGS, uuids):
        traces[uuid].awaits_cell, traces[uuid].is_in_cell0 = cell_uuid is None, cell_uuid == CELL0
    for database in (cell.database for cell in cloud.cells if cell.database and not cell.trouble):
        found = list(database.matching(_INSTANCES, uuids))
        for row in found:
            if not (traces[row.uuid].row and row.deleted):  # It may have changed cells.
                traces[row.uuid].row = row
        for move in database.matching(_MIGRATIONS, [row.uuid for row in found]):
            trace = traces[move.instance_uuid]
            if rows.moment(move.created_at) >= since:
                trace.migration = move
            if move.status == "done" and (
                source := rows.key(move.source_compute, move.source_node)
            ):
                trace.abandoned.add(source)
    return traces
