"""Stores the journal of the plans that are run, as one record that is replaced whole."""

import sqlalchemy as sa

from scheduler_service.backends.sql import tables
from scheduler_service.backends.sql.database import Database, retried
from scheduler_service.exceptions import SchedulerError

_table = tables.other_records
_KEY = {"kind": "runs", "name": "journal"}
_IS_OURS = sa.and_(*(_table.c[column] == value for column, value in _KEY.items()))
_NEVER_NEWS = -1  # A reader of the fleet asks only for records with a higher version.


class SqlRuns:
    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self) -> str:
        """Return the record's text, which is empty at first."""
        if (text := self._stored()) is not None:
            return text
        try:
            with self._database.connect() as connection:
                connection.execute(_table.insert().values(**_KEY, version=_NEVER_NEWS, body=""))
                connection.commit()
        except SchedulerError:
            if self._stored() is None:  # Otherwise, a rival has just added the row.
                raise
        return self._stored() or ""

    @retried
    def swap(self, old: str, new: str) -> bool:
        """Replace the text, unless another process has changed it. Return whether that was done."""
        with self._database.connect() as connection:
            # If a commit's answer was lost, the next attempt finds the new text there already.
            unchanged = _table.update().where(_IS_OURS, _table.c.body.in_([old, new]))
            matched = connection.execute(unchanged.values(body=new)).rowcount
            connection.commit()
        return bool(matched)

    @retried
    def _stored(self) -> str | None:
        with self._database.connect() as connection:
            return connection.scalar(sa.select(_table.c.body).where(_IS_OURS))
