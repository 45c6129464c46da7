"""Connections, and all that differs between SQLite, MariaDB or MySQL, and PostgreSQL."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import platformdirs
import sqlalchemy as sa
from sqlalchemy.dialects import mysql, postgresql, sqlite

from scheduler_service.backends.base import IDLE_SECONDS, Conflict, Interrupted
from scheduler_service.backends.retries import persist
from scheduler_service.backends.sql import tables
from scheduler_service.backends.sql.pipeline import Pipeline
from scheduler_service.exceptions import InvalidConfiguration, SchedulerError, Unavailable
from scheduler_service.model import sizes
from scheduler_service.model.settings import DatabaseTuning

P = ParamSpec("P")
R = TypeVar("R")

CHUNK = 1000  # One statement carries at most this many rows or keys.

_STATEMENT_BYTES = 8 * 2**20
_ROW_BYTES = 6000  # A row's names and numbers take no more than this.
_PACKET = "max_allowed_packet"
_PACKET_MARGIN = 1024  # This is for the words of the statement.
_CONNECT_SECONDS = 10
_LOCK_WAIT_SECONDS = 50
_SILENCE_SECONDS = 120  # A server that is silent for this long is taken to be dead.

_UNTUNED = DatabaseTuning()
_DEFAULT_DRIVERS = {"mysql": "mysql+pymysql", "postgresql": "postgresql+psycopg"}
_SYNONYMS = {"mariadb": "mysql", "postgres": "postgresql"}
# These are the codes for a deadlock (which is also how Galera reports a conflicting write), and for
# PostgreSQL's serialization failure.
_CONFLICT_CODES = (1213, "40P01", "40001")
_MULTI_STATEMENTS = 1 << 16  # With this flag, one message to MySQL may hold several statements.


class Database:
    """A pool of connections to one database, whose errors never show its password."""

    joins_statements = False  # Whether to send several in one message, if the driver is able.

    def __init__(
        self,
        connection: str | None,
        option: str,
        silence: int = _SILENCE_SECONDS,
        tuning: DatabaseTuning = _UNTUNED,
    ) -> None:
        """``option`` names the URL's source in errors, as the URL itself may hold a password."""
        url = _parse(connection, option, tuning.connection_parameters)
        self.kind = url.get_backend_name()
        self.path = Path(url.database or "") if self.kind == "sqlite" else None
        self.location = url.set(query={}).render_as_string(hide_password=True)
        self._joins = self.joins_statements and url.drivername == _DEFAULT_DRIVERS["mysql"]
        try:
            self._engine = _engine(
                _with_multi_statements(url) if self._joins else url, silence, tuning
            )
        except (ImportError, sa.exc.NoSuchModuleError):
            raise InvalidConfiguration(
                f"{option}: the driver for {url.drivername} is not installed; "
                f"install scheduler_service with its [{self.kind}] extra"
            ) from None
        except (sa.exc.ArgumentError, ValueError):
            raise InvalidConfiguration(f"{option}: not a valid URL") from None
        version = tables.fleet.c.version
        # MySQL has no UPDATE ... RETURNING, but LAST_INSERT_ID can carry the value.
        if self.kind == "mysql":
            self._raise = tables.fleet.update().values(version=sa.func.last_insert_id(version + 1))
        else:
            self._raise = tables.fleet.update().values(version=version + 1).returning(version)

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """Yield a connection. Roll back what is not committed, and translate driver errors."""
        try:
            with self._checked_out() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            raise self._translated(error) from None
        except sa.exc.TimeoutError:
            raise Unavailable(f"the database {self.location} is too busy") from None

    def _checked_out(self) -> sa.Connection:
        try:
            return self._engine.connect()
        except (TypeError, OSError) as error:  # The driver sees the URL's query only now.
            raise InvalidConfiguration(
                f"the database {self.location} has a bad parameter: {error}"
            ) from None

    def pipeline(self, connection: sa.Connection) -> Pipeline:
        return Pipeline(connection, self._joins)

    def _translated(self, error: sa.exc.DBAPIError) -> SchedulerError:
        arguments = error.orig.args if error.orig else ()
        reason = str(arguments[-1] if arguments else error.orig).strip().partition("\n")[0]
        message = f"the database {self.location} failed: {reason}"
        code = getattr(error.orig, "sqlstate", None) if self.kind == "postgresql" else None
        if (code or next(iter(arguments), 0)) in _CONFLICT_CODES:
            return Conflict(message)
        if error.connection_invalidated:
            return Interrupted(message)
        if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError):
            return Unavailable(message)
        return SchedulerError(message)

    @contextmanager
    def patient(self, connection: sa.Connection, seconds: int) -> Iterator[None]:
        """Let one transaction stay idle for ``seconds``.

        A connection whose limit was changed is discarded afterwards.
        """
        if seconds == IDLE_SECONDS or self.kind == "sqlite":
            yield
            return
        connection.exec_driver_sql(_idle_limit(connection.dialect, seconds))
        try:
            yield
        finally:
            connection.invalidate()

    def raise_version(self, pipeline: Pipeline) -> int:
        """Take the fleet's lock and learn the next version, in one round trip."""
        cursor = pipeline.run(self._raise)
        return cursor.lastrowid if self.kind == "mysql" else cursor.fetchall()[0][0]

    def upsert(self, table: sa.Table) -> sa.Insert:
        """Return an INSERT that updates the row instead if its primary key exists."""
        values = [column.name for column in table.columns if not column.primary_key]
        if self.kind == "mysql":
            insert = mysql.insert(table)
            return insert.on_duplicate_key_update({name: insert.inserted[name] for name in values})
        statement = sqlite.insert(table) if self.kind == "sqlite" else postgresql.insert(table)
        return statement.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={name: statement.excluded[name] for name in values},
        )

    def close(self) -> None:
        self._engine.dispose()


def retried(operation: Callable[P, R]) -> Callable[P, R]:
    """Run an operation again after a conflict, and once more if its connection was dead."""

    @functools.wraps(operation)
    def persistent(*args: P.args, **kwargs: P.kwargs) -> R:
        return persist(lambda _: operation(*args, **kwargs), attempts=2)

    return persistent


def chunks(items: Iterable[R]) -> Iterator[list[R]]:
    items = iter(items)
    while chunk := list(itertools.islice(items, CHUNK)):
        yield chunk


def write(pipeline: Pipeline, statement: sa.Insert, rows: Iterable[dict[str, Any]]) -> None:
    for chunk in _statements(rows, pipeline.info.get(_PACKET, math.inf)):
        pipeline.write(statement, chunk)


def _statements(rows: Iterable[dict[str, Any]], packet: float) -> Iterator[list[dict[str, Any]]]:
    """Split rows into statements that fit in the server's packet, or refuse one that cannot.

    MariaDB and MySQL hang up on a larger one. That would look like an outage, and fail every job.
    """
    most = packet - _PACKET_MARGIN
    chunk: list[dict[str, Any]] = []
    room = min(most, _STATEMENT_BYTES)
    for row in rows:
        body = row.get("body") or ""
        # At worst a character takes four bytes. The other columns are short.
        if (size := 4 * len(body) + _ROW_BYTES) > most:
            quoted = len(body.encode()) + sum(map(body.count, "\\\"'")) + _ROW_BYTES
            subject = f"for the database's max_allowed_packet, {row.get('name', 'a decision')}"
            sizes.check(quoted, int(most), f"{subject} is too large: it takes")
        if chunk and (size > room or len(chunk) == CHUNK):
            yield chunk
            chunk, room = [], min(most, _STATEMENT_BYTES)
        chunk.append(row)
        room -= size
    if chunk:
        yield chunk


def _parse(connection: str | None, option: str, parameters: str | None) -> sa.URL:
    if not connection:
        path = platformdirs.user_data_path("scheduler-service") / "scheduler.sqlite"
        return sa.URL.create("sqlite", database=str(path))
    try:
        url = sa.make_url(connection)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidConfiguration(f"{option}: not a valid URL") from None
    # Otherwise the rest of the password would be taken for a host or a path, and shown.
    if url.password and "@" in f"{url.host}{url.database}{url.query}":
        raise InvalidConfiguration(f"{option}: write %40 for an @ in the password")
    kind, plus, driver = url.drivername.partition("+")
    kind = _SYNONYMS.get(kind, kind)
    if kind not in ("sqlite", *_DEFAULT_DRIVERS):
        raise InvalidConfiguration(f"{option}: use sqlite, mysql or postgresql, not {kind}")
    if kind == "sqlite" and url.database in (None, "", ":memory:"):
        raise InvalidConfiguration(f"{option}: name a file, as in sqlite:////path")
    if kind == "sqlite":
        url = url.set(database=str(Path(url.database or "").expanduser().absolute()))
    url = url.update_query_string(parameters or "")
    url = url.difference_update_query(["plugin"])  # DevStack names a plugin that we lack.
    return url.set(drivername=f"{kind}+{driver}" if plus else _DEFAULT_DRIVERS.get(kind, kind))


def _with_multi_statements(url: sa.URL) -> sa.URL:
    flags = int(str(url.query.get("client_flag", 0))) | _MULTI_STATEMENTS
    return url.update_query_dict({"client_flag": str(flags)})


def _engine(url: sa.URL, silence: int, tuning: DatabaseTuning) -> sa.Engine:
    # A connection ends its own transaction, so the pool need not spend a round trip on that.
    common: dict[str, Any] = {"hide_parameters": True, "pool_reset_on_return": None}
    if url.get_backend_name() == "sqlite":
        arguments = {"timeout": _LOCK_WAIT_SECONDS, "isolation_level": "IMMEDIATE"}
        engine = sa.create_engine(url, connect_args=arguments, **common)
        sa.event.listen(engine, "do_connect", lambda *_: _make_directory(url))
        return engine
    query = {"connect_timeout": str(_CONNECT_SECONDS), **url.query}
    if url.get_backend_name() == "mysql":
        query = {"read_timeout": str(silence), **query, "charset": "utf8mb4"}
    else:
        query = {"keepalives_idle": "10", "tcp_user_timeout": str(silence * 1000), **query}
    engine = sa.create_engine(
        url.set(query=query),
        isolation_level="READ COMMITTED",
        pool_recycle=tuning.connection_recycle_time,
        pool_size=tuning.max_pool_size,
        max_overflow=tuning.max_overflow,
        pool_timeout=tuning.pool_timeout,
        **common,
    )
    # Listen on the pool, because any listener on the engine itself slows every statement.
    sa.event.listen(
        engine.pool, "connect", functools.partial(_set_up_session, engine.dialect, tuning)
    )
    return engine


def _set_up_session(
    dialect: sa.Dialect, tuning: DatabaseTuning, connection: Any, record: Any
) -> None:
    with closing(connection.cursor()) as cursor:
        cursor.execute(_idle_limit(dialect, IDLE_SECONDS))
        if dialect.name == "mysql":
            _wait_for_galera(cursor, tuning.mysql_wsrep_sync_wait or 0)
            cursor.execute(f"SELECT @@{_PACKET}")
            [record.info[_PACKET]] = cursor.fetchone()
    connection.commit()


def _wait_for_galera(cursor: Any, more_bits: int) -> None:
    """Make a Galera node apply what other nodes have committed, before it reads or updates.

    Otherwise a process could miss a commit, or see the fleet's version go back on another node.
    """
    cursor.execute("SHOW VARIABLES LIKE 'wsrep_on'")
    if any(value == "ON" for _, value in cursor.fetchall()):
        cursor.execute(f"SET SESSION wsrep_sync_wait = @@wsrep_sync_wait | {more_bits | 3}")


def _idle_limit(dialect: sa.Dialect, seconds: int) -> str:
    """Return SQL that limits idle transactions, so that a frozen process loses its lock."""
    if dialect.name == "postgresql":
        return f"SET idle_in_transaction_session_timeout = {seconds * 1000}"
    # MySQL has no limit for idle transactions, only one for idle connections.
    name = "idle_transaction_timeout" if getattr(dialect, "is_mariadb", False) else "wait_timeout"
    # The second limit is for a process that freezes halfway through sending a statement.
    return f"SET SESSION {name} = {seconds}, SESSION net_read_timeout = {seconds}"


def _make_directory(url: sa.URL) -> None:
    directory = Path(url.database or "").parent
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Unavailable(
            f"cannot make the database's directory {directory}: {error.strerror}"
        ) from None
