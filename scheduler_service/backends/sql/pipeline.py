"""Runs the few statements that every call needs straight on the driver, in few round trips.

SQLAlchemy still writes their SQL, but only once. Its work on each execution would otherwise cost
more than the decision does.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

Row = Mapping[str, Any]

_MOST_HELD = 2**16  # Statements wait for the commit until they have this many characters.


class _Compiled:
    """A statement's SQL in one dialect, for rows that have these keys."""

    def __init__(self, dialect: sa.Dialect, statement: Any, keys: tuple[str, ...]) -> None:
        compiled = statement.compile(dialect=dialect, column_keys=keys)
        self.sql, self._order = str(compiled), compiled.positiontup
        self._constants = {k: v for k, v in compiled.params.items() if k not in keys}
        converters = {key: _converter(compiled.binds[key].type, dialect) for key in keys}
        self._converters = [(key, convert) for key, convert in converters.items() if convert]

    def parameters(self, row: Row) -> Any:
        values = {**self._constants, **row}
        for key, convert in self._converters:
            values[key] = convert(values[key])
        return values if self._order is None else tuple(map(values.__getitem__, self._order))


_compiled = functools.lru_cache(256)(_Compiled)


def _converter(kind: sa.types.TypeEngine[Any], dialect: sa.Dialect) -> Callable[[Any], Any] | None:
    """Return the function that prepares a value of this type for the driver, if it needs one."""
    if dialect.driver == "pymysql" and isinstance(kind, sa.Text):
        return _as_bytes
    return kind.dialect_impl(dialect).bind_processor(dialect)


def _as_bytes(text: str | None) -> str | bytes | None:
    """PyMySQL is slow to escape text that has many quotes, as JSON has, but not to write bytes."""
    # Bytes may be sent as hex, which would double the size of a long text.
    return text.encode() if text and len(text) < _MOST_HELD // 8 and text.isascii() else text


class Pipeline:
    """One transaction, as a context manager. Whatever it does not commit is rolled back.

    Its statements are remembered by identity, so make each once. If the connection ``joins``
    statements, small writes are held back and sent in one message with the commit. The server stops
    at the first that fails, so it never commits a part.
    """

    def __init__(self, connection: sa.Connection, joins: bool) -> None:
        self._connection, self._joins, self._dialect = connection, joins, connection.dialect
        self._driver: Any = connection.connection.dbapi_connection
        self.info = connection.info
        self._held: list[str] = []
        self._is_committed = False

    def __enter__(self) -> "Pipeline":
        self._cursor = self._driver.cursor()
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if self._is_committed and error is None:
            return
        connection, driver_error = self._connection, self._dialect.loaded_dbapi.Error
        if not isinstance(error, Exception | None):  # Ctrl-C may have left half a reply unread.
            connection.invalidate()
        if not connection.invalidated:
            # If the connection is dead, this is also how SQLAlchemy and its pool find out.
            try:
                (connection.get_transaction() or connection.begin()).rollback()
            except sa.exc.DBAPIError:
                connection.invalidate()
        if error and isinstance(error, driver_error):
            raise sa.exc.DBAPIError.instance(
                None, None, error, driver_error, connection_invalidated=connection.invalidated
            ) from None

    def connection(self) -> sa.Connection:
        """Return SQLAlchemy's connection, for any other statement of the same transaction."""
        self._send()
        return self._connection

    def run(self, statement: sa.Executable) -> Any:
        """Run a statement now, and return the driver's cursor."""
        self._send()
        compiled = _compiled(self._dialect, statement, ())
        self._cursor.execute(compiled.sql, compiled.parameters({}))
        return self._cursor

    def write(self, statement: sa.Executable, rows: Sequence[Row]) -> None:
        """Run a statement for each of these rows, which all have the same keys."""
        compiled = _compiled(self._dialect, statement, tuple(rows[0]))
        parameters = list(map(compiled.parameters, rows))
        if len(rows) > 1:
            self._send()
            self._cursor.executemany(compiled.sql, parameters)
        elif self._joins:
            self._hold(self._cursor.mogrify(compiled.sql, parameters[0]))
        else:
            self._cursor.execute(compiled.sql, parameters[0])

    def commit(self) -> None:
        if self._connection.in_transaction():
            self.connection().commit()
        elif self._joins:
            self._send("COMMIT")
        else:
            self._driver.commit()
        self._is_committed = True

    def read_and_end(self, query: sa.Executable) -> Any:
        """Return the one value that a query with no parameters finds, and end the transaction."""
        if self._joins:
            rows = self._send(_compiled(self._dialect, query, ()).sql, "COMMIT")
            self._is_committed = True
        else:
            rows = self.run(query).fetchall()
        return rows[0][0]

    def _hold(self, sql: str) -> None:
        if len(sql) + sum(map(len, self._held)) > _MOST_HELD:
            self._send()
        self._held.append(sql)

    def _send(self, *more: str) -> Any:
        """Send what is held and then ``more``. Return the rows that the first statement found."""
        statements = [*self._held, *more]
        if not statements:
            return ()
        self._held.clear()
        self._cursor.execute(";".join(statements))
        rows = self._cursor.fetchall()
        while self._cursor.nextset():  # This raises the error of any later statement.
            pass
        return rows
