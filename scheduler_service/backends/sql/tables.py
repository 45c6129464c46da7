"""Our tables. A record is JSON text, stamped with the version of the fleet that last wrote it."""

import sqlalchemy as sa
from sqlalchemy.dialects import mysql

metadata = sa.MetaData()

_BODY = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")
_NAME = sa.String(255)
_FOLDED_NAME = sa.String(510)  # In lower case, one character can become two.
_KEY_LENGTH = 768  # MySQL indexes no more.
_GROWN = "İ".lower()  # No other letter grows in lower case.
_SHRUNK = "\x01"  # No name holds a control character.


class _Key(sa.TypeDecorator[str]):
    """A record's key. A node's key holds two names, so it may have to be shortened to fit.

    SQLite ignores a column's length, and keeps every key as it is.
    """

    impl = sa.String(_KEY_LENGTH)
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and len(value) > _KEY_LENGTH and dialect.name != "sqlite":
            return value.replace(_GROWN, _SHRUNK)
        return value

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and value.replace(_SHRUNK, _GROWN)


def _table(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(f"scheduler_{name}", metadata, *columns)


def _records(name: str, *key: sa.schema.SchemaItem) -> sa.Table:
    return _table(
        name,
        *key,
        sa.Column("version", sa.BigInteger, nullable=False, index=True),
        sa.Column("body", _BODY, nullable=False),
    )


def _log(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    """The logs share one order: by the commit's version, and then by position in the commit."""
    return _table(
        name,
        sa.Column("version", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("position", sa.Integer, primary_key=True, autoincrement=False),
        *columns,
    )


# This table has a single row. Updating it takes the fleet's lock.
fleet = _table(
    "fleet",
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("version", sa.BigInteger, nullable=False),
    sa.Column("purged_through", sa.BigInteger, nullable=False),
)

# These are named after the fields of ``Changes``.
records = {
    kind: _records(kind, sa.Column("name", _Key, primary_key=True))
    for kind in ("hosts", "aggregates", "instances")
}

# Every other kind of record shares this table, so a new kind needs no new revision of the schema.
other_records = _records(
    "other_records",
    sa.Column("kind", sa.String(16), primary_key=True),
    sa.Column("name", _FOLDED_NAME, primary_key=True),
)

# A tombstone tells other processes that a record has been removed.
tombstones = _log(
    "tombstones",
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("name", _Key, nullable=False),
)

_SEARCHED = ("operation", "outcome", "cause", "project_id", "instance", "instance_name")

# An entry has a row for each instance that it concerns. Only its first, member 0, has the body.
# A long body goes on in rows of the kind "continued", whose members are -1, -2 and so on.
# A shadow run adds one row of the kind "comparison" for each call.
history = _log(
    "history",
    sa.Column("member", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("created_at", sa.Double, nullable=False, index=True),
    sa.Column("kind", sa.String(16), nullable=False),
    sa.Column("request_id", _NAME, index=True),
    sa.Column("operation", sa.String(32)),
    sa.Column("dry_run", sa.Boolean, nullable=False),
    sa.Column("outcome", sa.String(32)),
    sa.Column("cause", _NAME),
    sa.Column("project_id", _NAME),
    sa.Column("instance", _FOLDED_NAME),
    sa.Column("instance_name", _FOLDED_NAME),
    sa.Column("body", _BODY),
    *(sa.Index(f"ix_scheduler_history_{name}", name, "version") for name in _SEARCHED),
)

# A receipt shows that a message which reaches several workers has already taken effect.
receipts = _table(
    "receipts",
    sa.Column("name", _NAME, primary_key=True),
    sa.Column("created_at", sa.Double, nullable=False, index=True),
)

heartbeats = _table(
    "heartbeats",
    sa.Column("name", sa.String(768), primary_key=True),
    sa.Column("seen_at", sa.Double, nullable=False, index=True),
)
