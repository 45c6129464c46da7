"""Checks the schema's revision, and migrates it."""

import sqlalchemy as sa

from scheduler_service.backends.sql.database import Database
from scheduler_service.exceptions import InvalidConfiguration

# Kept here so that an ordinary start need not import Alembic. A test holds it to the migrations.
REVISIONS = ("1",)
VERSION_TABLE = "scheduler_schema"
MIGRATIONS = "scheduler_service.backends.sql:migrations"

_NOVA_TABLES = {"compute_nodes", "cell_mappings", "instance_groups", "resource_providers"}


def require_current(database: Database) -> None:
    """Only a new SQLite file is set up unasked."""
    with database.connect() as connection:
        names = sa.inspect(connection).get_table_names()
        revision = _revision(database, connection, names)
    if revision == REVISIONS[-1]:
        return
    if database.kind == "sqlite" and not names:
        sync(database)
        return
    problem = f"an older schema (revision {revision})" if revision else "no schema"
    raise InvalidConfiguration(
        f"the database {database.location} has {problem}: run scheduler-manage db sync"
    )


def sync(database: Database) -> str:
    """Bring the schema up to date, and return its revision."""
    from alembic import command, config

    with database.connect() as connection:
        _refuse_nova(database, connection)
        if database.kind == "sqlite":
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # Readers never wait.
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # Two first uses may come at once.
        _revision(database, connection, sa.inspect(connection).get_table_names())
        settings = config.Config(
            attributes={"connection": connection, "version_table": VERSION_TABLE}
        )
        settings.set_main_option("script_location", MIGRATIONS)
        command.upgrade(settings, "head")
        connection.commit()
    return REVISIONS[-1]


def _refuse_nova(database: Database, connection: sa.Connection) -> None:
    if theirs := _NOVA_TABLES.intersection(sa.inspect(connection).get_table_names()):
        raise InvalidConfiguration(
            f"the database {database.location} holds Nova's tables ({min(theirs)}): "
            "give the scheduler a database of its own"
        )


def _revision(database: Database, connection: sa.Connection, names: list[str]) -> str | None:
    if VERSION_TABLE not in names:
        return None
    revision = connection.scalar(sa.select(sa.table(VERSION_TABLE, sa.column("version_num"))))
    if revision is not None and revision not in REVISIONS:
        raise InvalidConfiguration(
            f"the database {database.location} has a newer schema (revision {revision}) than "
            f"this release knows ({REVISIONS[-1]}): upgrade scheduler_service"
        )
    return revision
