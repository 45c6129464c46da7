"""Helpers for migrations, which must be safe to repeat: MySQL cannot undo a schema change."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

BODY = sa.Text().with_variant(mysql.LONGTEXT(), "mysql")


def create(name: str, *columns: sa.schema.SchemaItem) -> sa.Table:
    """Create a table and its indexes, leaving alone those that an interrupted run has made."""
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
