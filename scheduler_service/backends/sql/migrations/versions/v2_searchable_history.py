"""Moves the decisions into a history that can be searched, and adds a table for other records.

No body is rewritten. Each carries the number of its format, and old formats are still read.
"""

import json
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

from scheduler_service.backends.sql.database import chunks
from scheduler_service.backends.sql.migrations.tools import BODY, create

revision = "2"
down_revision = "1"

_SEARCHED = ("operation", "outcome", "cause", "project_id", "instance", "instance_name")
_PAGE = 500
_decisions = sa.table(
    "scheduler_decisions",
    *map(sa.column, ("version", "position", "created_at", "request_id", "body")),
)


def upgrade() -> None:
    create(
        "other_records",
        sa.Column("kind", sa.String(16), primary_key=True),
        sa.Column("name", sa.String(510), primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.Column("body", BODY, nullable=False),
    )
    history = create(
        "history",
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("member", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("request_id", sa.String(255), index=True),
        sa.Column("operation", sa.String(32)),
        sa.Column("dry_run", sa.Boolean, nullable=False),
        sa.Column("outcome", sa.String(32)),
        sa.Column("cause", sa.String(255)),
        sa.Column("project_id", sa.String(255)),
        sa.Column("instance", sa.String(510)),
        sa.Column("instance_name", sa.String(510)),
        sa.Column("body", BODY),
        *(sa.Index(f"ix_scheduler_history_{name}", name, "version") for name in _SEARCHED),
    )
    connection = op.get_bind()
    # The old table goes last. While it is there, whatever an interrupted run copied is redone.
    if sa.inspect(connection).has_table(_decisions.name):
        connection.execute(history.delete())
        for rows in chunks(row for old in _old_rows(connection) for row in _new_rows(old)):
            connection.execute(history.insert(), rows)
        op.drop_table(_decisions.name)


def _old_rows(connection: sa.Connection) -> Iterator[Any]:
    version = _decisions.c.version
    versions = connection.scalars(sa.select(version).distinct().order_by(version)).all()
    for first in range(0, len(versions), _PAGE):
        page = versions[first : first + _PAGE]
        yield from connection.execute(
            _decisions.select().where(version.between(page[0], page[-1]))
        ).all()


def _new_rows(old: Any) -> Iterator[dict[str, Any]]:
    decision = json.loads(old.body)
    request, outcome = decision["request"], decision["outcome"]
    parts = request["parts"]
    last_cause = next(reversed(decision["diagnosis"]["causes"]), "no_hosts")[:255]
    shared = {
        "version": old.version,
        "position": old.position,
        "created_at": old.created_at,
        "kind": "decision",
        "request_id": old.request_id,
        "operation": "rebuild" if parts[0].get("rebuild") else None,
        "dry_run": bool(request.get("dry_run") or not parts[0].get("instance_uuids")),
        "outcome": outcome,
        "cause": last_cause if outcome == "refused" else None,
    }
    members = dict.fromkeys(
        (part.get("project_id"), uuid and uuid.lower())
        for part in parts
        for uuid in part.get("instance_uuids") or [None]
    )
    for member, (project_id, instance) in enumerate(members):
        own = {"member": member, "project_id": project_id, "instance": instance}
        yield shared | own | {"body": None if member else old.body}
