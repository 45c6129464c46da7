"""The backend that keeps the fleet, its claims and the decisions in one database of our own."""

from scheduler_service.backends.base import Backend, ClaimsInFleet
from scheduler_service.backends.sql.comparisons import SqlComparisons
from scheduler_service.backends.sql.fleet import SqlFleet
from scheduler_service.backends.sql.history import SqlHistory
from scheduler_service.backends.sql.runs import SqlRuns
from scheduler_service.backends.sql.schema import OwnDatabase


class SqlBackend(Backend):
    comparisons: SqlComparisons

    def __init__(self, connection: str | None, option: str = "[database] connection") -> None:
        self._database = OwnDatabase(connection, option)
        fleet = SqlFleet(self._database)
        super().__init__(fleet, ClaimsInFleet(), SqlHistory(self._database), store=fleet)
        self.comparisons = SqlComparisons(self._database)
        self.runs = SqlRuns(self._database)
        self.resources.callback(self._database.close)

    def check(self) -> None:
        """Raise an error unless the database can be used. This makes no file."""
        self._database.check()

    def sync(self) -> str:
        """Bring the schema up to date, and return its revision."""
        return self._database.sync()
