"""A database that a release wrote opens whole, and goes on working."""

from contextlib import closing, suppress

import pytest
import sqlalchemy as sa

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.exceptions import NoValidHost
from scheduler_service.model.history import Query
from scheduler_service.rpcapi import SchedulerAPI
from tests.compatibility import dumps
from tests.compatibility.recordings import losses, printed, read
from tests.compatibility.steps import Service, errors_as_sent, title

SMALL = {"VCPU": 1, "MEMORY_MB": 1024}


@pytest.fixture
def engine(request, empty_database):
    return request.node.callspec.params["empty_database"]


@pytest.fixture
def service(release, engine, empty_database, broker, manage, tmp_path):
    """Today's programs on the release's database, after ``db sync``."""
    dumps.restore((release / f"{engine}.sql").read_text(encoding="utf-8"), empty_database)
    service = Service(tmp_path, empty_database, broker, manage)
    service.configure(read(release, "history.json")["options"])
    output(service, "db sync")
    return service


def output(service, line):
    answer = service.command({"command": line.split()})
    assert answer["status"] == 0, line
    return answer["output"]


def claims_of(service, uuid):
    claims = [c for c in output(service, "claim list")["claims"] if c["instance_uuid"] == uuid]
    return {claim["state"]: (claim["host"], claim["resources"]) for claim in claims}


def test_all_that_the_release_printed_is_still_there_after_a_second_sync(service, release, engine):
    output(service, "db sync")
    assert output(service, "db purge") == {"decisions": 0, "tombstones": 0}
    lost = [
        loss
        for step in printed(release, engine)
        for loss in losses(step["answer"], service.run(step), (title(step),), wording=True)
    ]
    assert not lost, "\n".join(lost)


@pytest.mark.parametrize(("action", "kept"), [("confirm", "pending"), ("revert", "confirmed")])
def test_a_pending_move_or_resize_can_be_settled(service, action, kept):
    for uuid in ("mover", "grower", "planned"):
        before = claims_of(service, uuid)
        assert before["pending"] != before["confirmed"]
        output(service, f"claim {action} {uuid}")
        assert claims_of(service, uuid) == {"confirmed": before[kept]}


def test_the_daemon_carries_on_where_the_release_stopped(service, release):
    history = read(release, "history.json")
    with (
        service.running(history["options"]),
        closing(SchedulerAPI(service.broker, topic=service.topic)) as api,
    ):
        # A repeat gets its first answer, and neither claims nor decides anything.
        before = output(service, "claim list"), output(service, "decision list")
        with errors_as_sent():
            for step in history["steps"]:
                assert not list(losses(step["answer"], service.run(step))), title(step)
        assert (output(service, "claim list"), output(service, "decision list")) == before

        # The stored group has a member in each rack of its zone.
        request = {"resources": SMALL, "project_id": "shop", "availability_zone": "west"}
        web = {"id": "web", "policy": "anti-affinity", "scope": "rack"}
        with pytest.raises(NoValidHost) as refusal:
            api.select_destinations(None, request | {"group": web})
        assert "anti-affinity" in refusal.value.causes
        [[choice, *_]] = api.select_destinations(None, request, ["new"])
        assert claims_of(service, "new") == {"pending": (choice["host"], SMALL)}

        # A move keeps the stored zone and traits, which only one other host has.
        [hosts] = api.select_destinations(
            None, {"resources": SMALL, "ignore_hosts": ["c1"]}, ["old"]
        )
        assert [each["host"] for each in hosts] == ["c3"]


def test_a_migration_that_is_interrupted_can_be_run_again(release, engine, empty_database):
    dumps.restore((release / f"{engine}.sql").read_text(encoding="utf-8"), empty_database)
    changes = ("CREATE", "INSERT", "DROP", "UPDATE")
    allowed = seen = 0

    def interrupt(connection, cursor, statement, *_):
        nonlocal seen
        seen += statement.lstrip().startswith(changes)
        if seen > allowed:
            raise InterruptedError

    # Each run is cut short one change later than the last, until one gets to the end.
    sa.event.listen(sa.Engine, "after_cursor_execute", interrupt)
    try:
        with closing(SqlBackend(empty_database)) as backend:
            while True:
                with suppress(InterruptedError):
                    backend.sync()
                    break
                allowed, seen = allowed + 1, 0
            found = [d.request_id for d in backend.decisions.search(Query())]
    finally:
        sa.event.remove(sa.Engine, "after_cursor_execute", interrupt)
    [listed] = [
        step["answer"]["output"]["decisions"]
        for step in printed(release, engine)
        if step.get("command", [])[:2] == ["decision", "list"]
        and "--refused" not in step["command"]
    ]
    assert allowed >= 4
    assert found == [decision["request_id"] for decision in listed]
