"""Searching and purging a long history read about as many rows as they return."""

import itertools
import os

import sqlalchemy as sa

from scheduler_service.backends.sql import tables
from scheduler_service.model.history import Query
from tests.backends.test_databases import sql
from tests.support import work
from tests.support.cloud import Cloud, host

COUNT = int(os.environ.get("TEST_HISTORY_DECISIONS", "20000"))
REFUSED_MOVE = {"outcome": "refused", "cause": "VCPU", "operation": "move", "project_id": "p"}


def lengthen(database):
    """Repeat the one stored decision, once a second. Only the oldest fifth have refusals."""
    with sql(database) as connection:
        [row] = connection.execute(tables.history.select()).mappings()
        connection.execute(tables.history.delete())
        stamps = [{"version": n, "position": 0, "created_at": n} for n in range(1, COUNT + 1)]
        decisions = [
            {**row, **stamp, "instance": f"i{n}", "request_id": f"r{n}"}
            | ({"instance_name": f"n{n}"} | REFUSED_MOVE if n < COUNT / 5 and n % 2 else {})
            for n, stamp in enumerate(stamps)
        ]
        connection.execute(tables.history.insert(), decisions)
        gone = [stamp | {"position": 1, "kind": "instances", "name": "i"} for stamp in stamps]
        connection.execute(tables.tombstones.insert(), gone)
        connection.execute(tables.fleet.update().values(version=COUNT))
        if connection.dialect.name != "sqlite":  # A server does this by itself before long.
            word = "TABLE" if connection.dialect.name == "mysql" else ""
            connection.execute(sa.text(f"ANALYZE {word} scheduler_history, scheduler_tombstones"))


def test_the_rows_read_follow_what_is_returned(database, connect):
    Cloud([host("a")], backend=connect()).place()
    lengthen(database)
    history = connect().decisions

    def cost(expected, find):
        found = []
        rows = work.rows_read(lambda: found.extend(itertools.islice(find(), 20)))
        assert len(found) == expected
        return rows

    def search(expected, **query):
        return cost(expected, lambda: history.search(Query(**query)))

    costs = {
        "instance": search(1, instance="i7"),
        "request": cost(1, lambda: history.of_request("r7")),
        "newest": search(20),
        "refused": search(20, only_unplaced=True),
        "name": search(2, name="N7", bearers=("i8",)),
        "cause": search(20, cause="vcpu"),
        "operation": search(20, operation="move"),
        "project": search(20, project_id="p"),
        "real refusals": search(20, only_unplaced=True, dry_run=False),
        "since lately": search(5, since=COUNT - 4),
        "since long ago": search(20, since=5),
        "refused lately": search(0, only_unplaced=True, since=COUNT / 2),
        "trace": cost(10, lambda: history.events(COUNT - 4)),
        "idle purge": work.rows_read(lambda: history.purge(0, COUNT)),
        "purge": work.rows_read(lambda: history.purge(50, COUNT)),
    }
    print(costs)
    assert {name: rows for name, rows in costs.items() if not 0 < rows < 3000} == {}
    assert search(0, instance="i7") < 100
