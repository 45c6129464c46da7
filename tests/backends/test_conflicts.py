"""Transactions that the database refuses as deadlocks, as Galera does when two nodes write."""

from contextlib import closing

import pytest

from scheduler_service.backends import retries
from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.exceptions import Unavailable
from tests.backends.test_databases import sql
from tests.support.cloud import Cloud, host

pytestmark = pytest.mark.parametrize("empty_database", ["mariadb"], indirect=True)


def deadlock(database, table, times):
    """Make the next inserts into a table fail. No rollback undoes the count of a sequence."""
    with sql(database) as connection:
        connection.exec_driver_sql("CREATE SEQUENCE attempts NOCACHE")
        connection.exec_driver_sql(
            f"CREATE TRIGGER deadlock BEFORE INSERT ON scheduler_{table} FOR EACH ROW "
            f"IF NEXTVAL(attempts) <= {times} THEN SIGNAL SQLSTATE '40001' "
            "SET MYSQL_ERRNO = 1213, MESSAGE_TEXT = 'Deadlock found'; END IF"
        )


def test_a_selection_outlasts_a_run_of_deadlocks_and_claims_once(database, connect):
    cloud = Cloud([host("a", 4)], backend=connect())
    deadlock(database, "history", 8)
    assert cloud.place(["x"]) == ["a"]
    assert cloud.claims() == Cloud(backend=connect()).claims() == [("x", "a", "pending")]


def test_a_heartbeat_outlasts_a_run_of_deadlocks(database, connect):
    cloud = Cloud([host("a")], backend=connect())
    deadlock(database, "heartbeats", 8)
    cloud.call("heartbeat", host="a")
    assert Cloud(backend=connect()).manager.hosts()[0]["last_heartbeat"]


def test_endless_deadlocks_fail_the_call_and_claim_nothing(database, monkeypatch):
    monkeypatch.setattr(retries, "CONFLICT_SECONDS", 0.2)
    with closing(SqlBackend(database)) as backend:
        cloud = Cloud([host("a")], backend=backend)
        deadlock(database, "history", 10**9)
        with pytest.raises(Unavailable, match="Deadlock found"):
            cloud.place()
        assert cloud.claims() == []
