"""The SQL backend, on SQLite, MariaDB and PostgreSQL."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa
from alembic import autogenerate, config, migration, script

from scheduler_service.backends.sql import schema, tables
from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.exceptions import (
    InvalidConfiguration,
    InvalidRequest,
    NoValidHost,
    SchedulerError,
)
from tests.support.cloud import Cloud, guest, host

APART = {"id": "web", "policy": "anti-affinity"}


@contextmanager
def sql(url):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    with engine.begin() as connection:
        yield connection


def test_the_known_revisions_are_the_migrations():
    settings = config.Config()
    settings.set_main_option("script_location", schema.MIGRATIONS)
    found = [
        step.revision for step in script.ScriptDirectory.from_config(settings).walk_revisions()
    ]
    assert tuple(reversed(found)) == schema.REVISIONS


def test_the_migrations_make_the_tables_that_the_code_expects(database, connect):
    connect().sync()
    with sql(database) as connection:
        options = {"version_table": schema.VERSION_TABLE, "compare_type": False}
        context = migration.MigrationContext.configure(connection, opts=options)
        assert autogenerate.compare_metadata(context, tables.metadata) == []


def test_only_sqlite_is_set_up_unasked(empty_database):
    with closing(SqlBackend(empty_database)) as backend:
        if empty_database.startswith("sqlite"):
            assert Cloud([host("a")], backend=backend).place() == ["a"]
        else:
            with pytest.raises(
                InvalidConfiguration, match="has no schema: run scheduler-manage db sync"
            ):
                Cloud([host("a")], backend=backend)


def test_a_newer_schema_is_left_alone(database, connect):
    with sql(database) as connection:
        connection.exec_driver_sql(f"UPDATE {schema.VERSION_TABLE} SET version_num = '99'")
    for action in (connect().sync, Cloud(backend=connect()).place):
        with pytest.raises(InvalidConfiguration, match=r"newer schema \(revision 99\)"):
            action()


def test_novas_database_is_left_alone(empty_database):
    with sql(empty_database) as connection:
        connection.exec_driver_sql("CREATE TABLE compute_nodes (id INTEGER)")
    with (
        closing(SqlBackend(empty_database)) as backend,
        pytest.raises(InvalidConfiguration, match="Nova"),
    ):
        backend.sync()
    with sql(empty_database) as connection:
        assert sa.inspect(connection).get_table_names() == ["compute_nodes"]


def test_a_write_is_seen_by_the_next_request_on_any_process(connect):
    one = Cloud([host("a", 4), host("b", 4)], backend=connect())
    two = Cloud(backend=connect())
    assert one.place(["x"]) + two.place(["y"]) == ["a", "b"]
    one.refusal()
    two.call("release", instance_uuids=["x"])
    assert one.place(["z"]) == ["a"]
    one.manager.remove_hosts(["b"], force=True)
    one.load(
        {
            "hosts": [host("b", 8)],
            "aggregates": [{"name": "g", "hosts": ["b"], "metadata": {"rack": "r"}}],
        }
    )
    assert two.manager.hosts() == one.manager.hosts()
    assert two.export() == one.export() == Cloud(backend=connect()).export()


def test_another_process_answers_a_repeat_and_explains(connect):
    one = Cloud([host(name) for name in "abcde"], backend=connect(), driver="chance")
    two = Cloud(backend=connect(), driver="chance", seed=1)
    assert one.ask(["x", "y"], request_id="req-1") == two.ask(["x", "y"], request_id="req-1")
    assert two.explain() == one.explain()
    assert len(two.claims()) == 2


def test_heartbeats_reach_other_processes(connect):
    one = Cloud([host("a"), host("b")], backend=connect())
    two = Cloud(backend=connect())
    assert two.allowed() == ["a", "b"]
    one.call("heartbeat", host="a")
    one.now = two.now = one.now + 61
    assert two.allowed() == ["b"]
    one.call("heartbeat", host="a")
    one.call("heartbeat", host="b")
    one.now = two.now = one.now + 1
    one.manager.refresh()
    assert two.allowed() == ["a", "b"]
    assert all(view["last_heartbeat"] for view in two.manager.hosts())


def test_purging_keeps_claims_and_a_process_that_slept_through_it_catches_up(connect):
    one = Cloud([host("a", instances=[guest("old")])], backend=connect(), decision_ttl=10)
    sleeper = Cloud(backend=connect())
    assert len(sleeper.claims()) == 1
    one.place(["x"], request_id="req-1")
    one.call("release", instance_uuids=["old"])
    assert one.manager.purge() == {"decisions": 0, "tombstones": 0}
    one.now += 11
    assert one.manager.purge() == {"decisions": 1, "tombstones": 1}
    with pytest.raises(InvalidRequest, match="no decision is stored for request req-1"):
        one.explain()
    assert one.place(["x"], request_id="req-1") == ["a"]
    assert sleeper.claims() == [("x", "a", "pending")]


def test_sql_and_unicode_in_names_are_stored_unchanged(connect):
    names = ["'; DROP TABLE scheduler_hosts; --", "%s :name ?", "café", "cafe", "🖥", "İ" * 255]
    Cloud([host(name, node="n") for name in names], backend=connect()).place(
        names, project_id=names[0], request_id=names[1]
    )
    again = Cloud(backend=connect())
    assert sorted(again.used()) == sorted(uuid for uuid, _, _ in again.claims()) == sorted(names)


def test_a_commit_that_fails_leaves_no_trace(database, connect):
    cloud = Cloud([host("a", 4)], backend=connect())
    with sql(database) as connection:
        connection.exec_driver_sql("ALTER TABLE scheduler_history RENAME TO elsewhere")
    with pytest.raises(SchedulerError, match=r"the database .* failed"):
        cloud.place(["lost"])
    with sql(database) as connection:
        connection.exec_driver_sql("ALTER TABLE elsewhere RENAME TO scheduler_history")
    assert cloud.place(["kept"]) == ["a"]
    assert cloud.claims() == Cloud(backend=connect()).claims() == [("kept", "a", "pending")]


def test_rivals_neither_overbook_nor_break_a_group_nor_fail_each_other(connect, driver):
    Cloud([host(f"h{n}", 16) for n in range(6)], backend=connect())
    clouds = [Cloud(backend=connect(), driver=driver, seed=seed) for seed in range(3)]

    def attempt(number):
        group = {**APART, "policy": "affinity"} if number % 8 == 7 else APART
        try:
            return clouds[number % 3].place(2, group=group)
        except (NoValidHost, InvalidRequest) as error:
            return [type(error).__name__]

    members = attempt(0)
    with ThreadPoolExecutor(12) as pool:
        members += [name for names in pool.map(attempt, range(1, 16)) for name in names]
        rest = list(pool.map(lambda n: clouds[n % 3].place(2), range(9)))
    assert Counter(members) == {"NoValidHost": 11, "InvalidRequest": 2} | {
        f"h{n}": 1 for n in range(6)
    }
    assert len(rest) == 9
    assert set(clouds[0].used().values()) == {16 * 1024}
