"""Checks that a database of our own has the schema that this release needs, and migrates it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from scheduler_service.backends import paths
from scheduler_service.backends.sql.database import Database
from scheduler_service.exceptions import InvalidConfiguration

# These are listed here so that an ordinary start need not import Alembic.
REVISIONS = ("1", "2")
VERSION_TABLE = "scheduler_schema"
MIGRATIONS = "scheduler_service.backends.sql:migrations"

_NOVA_TABLES = {"compute_nodes", "cell_mappings", "instance_groups", "resource_providers"}


class OwnDatabase(Database):
    """A database with our tables. Its schema is checked when it is first used."""

    joins_statements = True
    _is_checked = False

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        if not self._is_checked:
            self._require_current()
            self._is_checked = True
        with super().connect() as connection:
            yield connection

    def check(self) -> None:
        if self.path and not os.path.exists(self.path):  # It would be made at its first use.
            if not paths.can_write_in(self.path.parent):
                raise InvalidConfiguration(f"the database {self.location} cannot be created")
            return
        with self.connect():
            pass

    def sync(self) -> str:
        """Bring the schema up to date, and return its revision."""
        from alembic import command, config

        with super().connect() as connection:
            self._refuse_nova(connection)
            if self.kind == "sqlite":
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")  # Readers never wait.
                connection.exec_driver_sql("BEGIN IMMEDIATE")  # Two first uses may come at once.
            self._revision(connection, sa.inspect(connection).get_table_names())
            settings = config.Config(
                attributes={"connection": connection, "version_table": VERSION_TABLE}
            )
            settings.set_main_option("script_location", MIGRATIONS)
            command.upgrade(settings, "head")
            connection.commit()
        return REVISIONS[-1]

    def _require_current(self) -> None:
        """Only a new SQLite file is set up unasked, as an older daemon may be using an old one."""
        with super().connect() as connection:
            names = sa.inspect(connection).get_table_names()
            revision = self._revision(connection, names)
        if revision == REVISIONS[-1]:
            return
        if self.kind == "sqlite" and not names:
            self.sync()
            return
        problem = f"an older schema (revision {revision})" if revision else "no schema"
        raise InvalidConfiguration(
            f"the database {self.location} has {problem}: run scheduler-manage db sync"
        )

    def _refuse_nova(self, connection: sa.Connection) -> None:
        if theirs := _NOVA_TABLES.intersection(sa.inspect(connection).get_table_names()):
            raise InvalidConfiguration(
                f"the database {self.location} holds Nova's tables ({min(theirs)}): "
                "give the scheduler a database of its own"
            )

    def _revision(self, connection: sa.Connection, names: list[str]) -> str | None:
        if VERSION_TABLE not in names:
            return None
        revision = connection.scalar(sa.select(sa.table(VERSION_TABLE, sa.column("version_num"))))
        if revision is not None and revision not in REVISIONS:
            raise InvalidConfiguration(
                f"the database {self.location} has a newer schema (revision {revision}) than "
                f"this release knows ({REVISIONS[-1]}): upgrade scheduler_service"
            )
        return revision
