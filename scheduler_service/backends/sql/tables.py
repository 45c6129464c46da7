"""Our tables. A record is JSON, with the version that last wrote it: no rule is written in SQL."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

metadata = sa.MetaData()

_BODY = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")


def _table(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(f"scheduler_{name}", metadata, *columns)


def _records(name: str) -> sa.Table:
    return _table(
        name,
        sa.Column("name", sa.String(768), primary_key=True),
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.Column("body", _BODY, nullable=False),
    )


def _history(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    return _table(
        name,
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("created_at", sa.Double, nullable=False),
        *columns,
    )


# Its single row is the lock.
fleet = _table(
    "fleet",
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("purged_through", sa.BigInteger, nullable=False),
)

# Keyed by the fields of ``Changes``.
records = {kind: _records(kind) for kind in ("hosts", "aggregates", "instances")}

tombstones = _history(
    "tombstones",
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("name", sa.String(768), nullable=False),
)

decisions = _history(
    "decisions",
    sa.Column("request_id", sa.String(255), nullable=False, index=True),
    sa.Column("body", _BODY, nullable=False),
)

# The messages that have taken effect, of those that reach more than one worker.
receipts = _table(
    "receipts",
    sa.Column("name", sa.String(255), primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False, index=True),
)

heartbeats = _table(
    "heartbeats",
    sa.Column("name", sa.String(768), primary_key=True),
    sa.Column("seen_at", sa.Double, nullable=False, index=True),
)
