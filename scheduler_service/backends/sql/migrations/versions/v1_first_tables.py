"""The first tables."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "1"
down_revision = None

_BODY = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")


def _create(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    # MySQL cannot roll DDL back, so a run that was cut short must be safe to repeat.
    table = sa.Table(
        f"scheduler_{name}",
        sa.MetaData(),
        *columns,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )
    table.create(op.get_bind(), checkfirst=True)
    for index in table.indexes:
        index.create(op.get_bind(), checkfirst=True)
    return table


def _create_history(name: str, *columns: sa.schema.SchemaItem) -> None:
    _create(
        name,
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *columns,
    )


def upgrade() -> None:
    for kind in ("hosts", "aggregates", "instances"):
        _create(
            kind,
            sa.Column("name", sa.String(768), primary_key=True),
            sa.Column("version", sa.BigInteger, nullable=False, index=True),
            sa.Column("body", _BODY, nullable=False),
        )
    _create_history(
        "tombstones",
        sa.Column("kind", sa.String(16), nullable=False),
        sa.Column("name", sa.String(768), nullable=False),
    )
    _create_history(
        "decisions",
        sa.Column("request_id", sa.String(255), nullable=False, index=True),
        sa.Column("body", _BODY, nullable=False),
    )
    _create(
        "receipts",
        sa.Column("name", sa.String(255), primary_key=True),
        sa.Column("created_at", sa.Double, nullable=False, index=True),
    )
    _create(
        "heartbeats",
        sa.Column("name", sa.String(768), primary_key=True),
        sa.Column("seen_at", sa.Double, nullable=False, index=True),
    )
    fleet = _create(
        "fleet",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("version", sa.BigInteger, nullable=False),
        sa.Column("purged_through", sa.BigInteger, nullable=False),
    )
    if op.get_bind().execute(fleet.select()).first() is None:
        op.execute(fleet.insert().values(id=1, version=0, purged_through=0))
