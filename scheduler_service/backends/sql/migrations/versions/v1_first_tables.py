"""The first tables."""

import sqlalchemy as sa
from alembic import op

from scheduler_service.backends.sql.migrations.tools import BODY, create

revision = "1"
down_revision = None


def _create_history(name: str, *columns: sa.schema.SchemaItem) -> None:
    create(
        name,
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *columns,
    )


def upgrade() -> None:
    for kind in ("hosts", "aggregates", "instances"):
        create(
            kind,
            sa.Column("name", sa.String(768), primary_key=True),
            sa.Column("version", sa.BigInteger, nullable=False, index=True),
            sa.Column("body", BODY, nullable=False),
        )
    _create_history(
        "tombstones",
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("name", sa.String(768), nullable=False),
    )
    _create_history(
        "decisions",
        sa.Column("request_id", sa.String(255), nullable=False, index=True),
        sa.Column("body", BODY, nullable=False),
    )
    create(
        "receipts",
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
    )
    create(
        "heartbeats",
        sa.Column("name", sa.String(768), primary_key=True),
        sa.Column("seen_at", sa.Double, nullable=False, index=True),
    )
    fleet = create(
        "fleet",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("purged_through", sa.BigInteger, nullable=False),
    )
    if op.get_bind().execute(fleet.select()).first() is None:
        op.execute(fleet.insert().values(id=1, version=0, purged_through=0))
