"""What support asks of the history: who asked for what, and what has happened to one instance."""

import logging
import re
from urllib.parse import parse_qsl

import pytest

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.lists import DecisionQuery
from tests.support.api import serving
from tests.support.cloud import Cloud, guest, host, ram
from tests.support.servers import write_config


def story(backend):
    """Boot vm-1, which is then named web, and moved. Refuse three more requests."""
    cloud = Cloud([host("a"), host("b", 32, instances=[guest("old", name="db")])], backend=backend)
    cloud.place(["vm-1", "vm-2"], request_id="boot", project_id="shop", force_hosts=["a"])
    cloud.call("confirm", instance_uuids=["vm-1", "vm-2"])
    cloud.load({"hosts": [host("a", instances=[guest("vm-1", name="Web", project_id="shop")])]})
    cloud.place(["vm-1"], request_id="moved", resources=ram(4), ignore_hosts=["a"])
    cloud.call("confirm", instance_uuids=["vm-1"])
    cloud.refusal(["vm-1"], request_id="stuck", resources=ram(4), ignore_hosts=["a", "b"])
    cloud.refusal(["vm-1"], request_id="grow", resources=ram(99))
    cloud.refusal(["new"], request_id="trial", resources=ram(99), project_id="lab", dry_run=True)
    return cloud


SEARCHES = {
    "instance_uuid=VM-1": "grow stuck moved boot",
    "name=web": "grow stuck moved boot",
    "name=web&operation=move": "stuck moved",
    "name=db": "",
    "project_id=shop": "grow stuck moved boot",
    "cause=memory_mb": "trial grow",
    "cause=MEMORY_MB&dry_run=false": "grow",
    "cause=ignore_hosts&outcome=refused&project_id=shop": "stuck",
    "operation=create": "trial boot",
    "operation=resize": "grow",
    "operation=move&outcome=placed": "moved",
    "dry_run=true": "trial",
}


def check_searches(cloud):
    with serving(cloud.manager) as client:
        for query, expected in SEARCHES.items():
            pages = client.pages(f"/v1/decisions?limit=3&{query}")
            found = [each["request_id"] for page in pages for each in page["decisions"]]
            assert found == expected.split(), query
    cloud.call("release", instance_uuids=["vm-1"])
    # Only the decisions that knew the name can still be found by it.
    assert len(cloud.manager.decision_page(DecisionQuery(name="WEB")).entries) == 3
    assert len(cloud.call("explain", instance_uuid="web")["history"]) == 4


def test_the_api_searches_a_database(connect):
    check_searches(story(connect()))


def test_the_api_searches_memory_alike():
    check_searches(story(MemoryBackend()))


@pytest.fixture
def run(manage, connect, database, tmp_path):
    story(connect())
    config = write_config(tmp_path / "c.conf", database={"connection": database})
    return lambda *words: manage("--config-file", config, *words).out


def cells(line):
    return re.split(" {2,}", line)


on_sqlite = pytest.mark.parametrize("empty_database", ["sqlite"], indirect=True)


@on_sqlite
def test_the_command_searches_as_the_api_does(run):
    for query, expected in SEARCHES.items():
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in parse_qsl(query)]
        listed = run("decision", "list", "--columns", "request", *flags)
        assert listed.splitlines()[1:] == expected.split(), query
    assert (
        run("decision", "list", "--refused", "--outcome", "placed") == "No decisions were found.\n"
    )


@on_sqlite
def test_the_list_shows_the_instance_project_size_and_operation_and_marks_dry_runs(run):
    assert [cells(line)[1:] for line in run("decision", "list").splitlines()] == [
        ["OPERATION", "OUTCOME", "RESULT", "NAME", "INSTANCE", "PROJECT", "SIZE", "REQUEST"],
        ["create", "refused (dry run)", "MEMORY_MB", "-", "new", "lab", "1 vCPU, 99 GiB", "trial"],
        ["resize", "refused", "MEMORY_MB", "Web", "vm-1", "shop", "1 vCPU, 99 GiB", "grow"],
        ["move", "refused", "ignore_hosts", "Web", "vm-1", "shop", "1 vCPU, 4 GiB", "stuck"],
        ["move", "placed", "a -> b", "Web", "vm-1", "shop", "1 vCPU, 4 GiB", "moved"],
        ["create", "placed", "a", "-", "vm-1 +1", "shop", "2 x 1 vCPU, 4 GiB", "boot"],
    ]
    assert re.search("Dry run: +yes", run("explain", "trial"))


@on_sqlite
def test_explaining_an_instance_shows_a_later_refused_migration(run):
    lines = run("explain", "--instance", "web").splitlines()
    assert lines[0] == "vm-1 is on b."
    assert [cells(line)[1:4] for line in lines[4:8]] == [
        ["create", "placed", "a"],
        ["move", "placed", "a -> b"],
        ["move", "refused", "ignore_hosts"],
        ["resize", "refused", "MEMORY_MB"],
    ]
    assert lines[9:11] == ["The decision that put it there:", "Placed 1 instance on b."]


def test_an_imported_instance_has_a_timeline_and_a_shared_name_is_refused():
    twins = [guest("x", name="db"), guest("y", name="DB"), guest("z", name="solo")]
    cloud = Cloud([host("a", instances=twins)])
    cloud.refusal(["z"], ignore_hosts=["a"])
    report = cloud.call("explain", instance_uuid="solo", host="a")
    assert (report["request_id"], report["history"][0]["operation"]) == (None, "move")
    assert "a has it" in report["why_not"]["message"]
    with pytest.raises(InvalidRequest, match="2 instances are named db, so give a uuid: x, y"):
        cloud.call("explain", instance_uuid="db")


def test_the_log_line_says_who_asked_for_what(caplog):
    with caplog.at_level(logging.INFO):
        cloud = story(MemoryBackend())
        with serving(cloud.manager) as client:
            client("POST", "/v1/placements", {"resources": ram(1), "num_instances": 22})
    boot, moved, _, _, trial, batch = (line for line in caplog.messages if "operation=" in line)
    assert "operation=create outcome=placed instance=vm-1,vm-2 project=shop" in boot
    assert moved == (
        "Placed 1 instance on b. operation=move outcome=placed instance=vm-1 name=Web "
        'project=shop from=a asked="1 instance with 1 vCPU and 4 GiB of memory"'
    )
    assert trial.startswith("Dry run: No valid host was found.")
    assert "outcome=refused cause=MEMORY_MB instance=new project=lab" in trial
    assert re.search(r" instance=([\w-]+,){20}\+2 ", batch)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("claim release y db", "db is an instance's name: give its uuid, which is x"),
        ("relocate DB", "DB is an instance's name: give its uuid, which is x"),
        ("claim confirm nothing", "instance nothing has no claim"),
        ("explain x", "if that is an instance, give it with --instance"),
    ],
)
def test_an_instance_that_is_given_in_the_wrong_way_is_pointed_out(manage, file_of, words, message):
    fleet = file_of({"hosts": [host("a", instances=[guest("x", name="db"), guest("y")])]})
    result = manage(*words.split(), "--fleet", fleet)
    assert result.status == 2
    assert message in result.err
