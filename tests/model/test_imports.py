"""Imports and reports add no host twice, and lose nothing by surprise."""

import json
from contextlib import closing

import pytest

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import Cloud, guest, host
from tests.support.servers import write_config

TWINS = [
    ("a1", "a1.example.com"),
    ("a1.example.com", "a1"),
    ("A1.Example.com", "a1.example.COM."),
    ("a1.example.com.", "a1.example.com"),
    ("a1.", "A1.example.com"),
    ("a1.east", "a1.east.example"),
]
TERMS = {
    "project_id": "p",
    "group": {"id": "web", "policy": "anti-affinity"},
    "secondary": "b",
    "movable": False,
    "request": {"flavor_name": "small"},
}


@pytest.mark.parametrize(("stored", "other"), TWINS)
def test_a_host_gains_no_twin(stored, other):
    cloud = Cloud([host("a"), host(stored), host("a1-b"), host("a10")])
    with pytest.raises(InvalidRequest, match=f"stored host {stored}: report it as"):
        cloud.call("report_host", host=host(other))
    with pytest.raises(InvalidRequest, match=f"stored host {stored}: call it"):
        cloud.load({"hosts": [host(other)]})
    assert other not in cloud.used()


@pytest.mark.parametrize(("stored", "other"), TWINS)
def test_a_file_may_list_both_names_or_replace_one_with_the_other(stored, other):
    cloud = Cloud([host(stored)])
    cloud.load({"hosts": [host(other)]}, prune=True)
    cloud.load({"hosts": [host(stored), host(other)]})
    cloud.call("report_host", host=host(other))
    cloud.load({"hosts": [host(stored)]})
    assert set(cloud.used()) == {stored, other}


@pytest.mark.parametrize(
    "names",
    [("a1.east.example", "a1.west.example"), ("10.0.0.1", "10.0.0.2", "10"), ("a1", "a10.example")],
)
def test_hosts_whose_names_only_start_alike_are_not_twins(names):
    cloud = Cloud()
    for name in names:
        cloud.call("report_host", host=host(name))
    assert set(cloud.used()) == set(names)


def test_a_spreadsheet_prunes_only_hosts(manage, as_json, file_of, tmp_path):
    hosts = [host("a", instances=[guest("x")]), host("b", instances=[guest("y")]), host("c")]
    pool = {"name": "pool", "hosts": ["a", "b", "c"]}
    manage("fleet", "import", file_of({"hosts": hosts, "aggregates": [pool]}))
    (sheet := tmp_path / "hosts.csv").write_text("host,VCPU\na,64\n")
    before = as_json("fleet", "export")
    for flags in (["--prune"], ["--prune", "--dry-run"], ["--force"]):
        refusal = manage("fleet", "import", sheet, *flags)
        assert (refusal.status, "--force" in refusal.err) == (2, True)
    assert as_json("fleet", "export") == before

    removed = as_json("fleet", "import", sheet, "--prune", "--force")["removed"]
    assert removed == {"hosts": 2, "aggregates": 0, "instances": 1}
    after = as_json("fleet", "export")
    assert after["hosts"] == before["hosts"][:1]
    assert after["aggregates"][0]["hosts"] == ["a"]


def test_claims_are_pruned_only_from_hosts_that_list_their_instances():
    cloud = Cloud(
        [host("a", instances=[guest("x"), guest("y")]), host("b", instances=[guest("z")])]
    )
    cloud.place(["y"], force_hosts=["b"])
    cloud.place(["z"], force_hosts=["a"])
    cloud.load({"hosts": [host("a", instances=[]), host("b")]}, prune=True)
    assert cloud.claims() == [("y", "b", "confirmed"), ("z", "b", "confirmed")]


@pytest.fixture
def disputed():
    """``x`` has just moved to ``b``, and ``a`` still reports it."""
    cloud = Cloud([host("a", instances=[guest("x")]), host("b")])
    cloud.place(["x"], force_hosts=["b"])
    cloud.call("confirm", instance_uuids=["x"])
    cloud.call("report_host", host=host("a", instances=[guest("x")]))
    return cloud


@pytest.mark.parametrize("state", [None, "confirmed", "pending"])
def test_a_pruned_host_takes_its_disputed_claims_with_it(disputed, state):
    listed = {"instances": [guest("x", state=state)]} if state else {}
    disputed.load({"hosts": [host("b", **listed)]}, prune=True, force=True)
    assert disputed.claims() == [("x", "b", "confirmed")]
    assert "conflict" not in [each["kind"] for each in disputed.manager.status()["warnings"]]


def test_pruning_a_host_with_a_disputed_claim_needs_force(disputed):
    with pytest.raises(InvalidRequest, match="remove host a, which still holds a claim"):
        disputed.load({"hosts": [host("b")]}, prune=True)


def test_removing_a_host_with_a_disputed_claim_does_not_advise_a_release(disputed):
    with pytest.raises(InvalidRequest, match="wait until hosts' reports agree, or give --force"):
        disputed.manager.remove_hosts(["a"])


def test_an_export_warns_of_the_disputed_room_that_it_leaves_out(manage, tmp_path):
    url = f"sqlite:///{tmp_path}/fleet.sqlite"
    flags = ("--config-file", write_config(tmp_path / "a.conf", database={"connection": url}))
    with closing(SqlBackend(url)) as backend:
        cloud = Cloud([host("a"), host("b")], backend=backend, real_time=True)
        cloud.call("report_host", host=host("a", instances=[guest("x")]))
        assert manage(*flags, "fleet", "export").err == ""
        cloud.call("report_host", host=host("b", instances=[guest("x")]))
    done = manage(*flags, "fleet", "export")
    assert [len(each["instances"]) for each in json.loads(done.out)["hosts"]] == [1, 0]
    assert "leaves out the disputed claim of instance x" in done.err


def test_importing_an_export_does_not_hide_that_a_move_has_lapsed():
    cloud = Cloud([host("a", instances=[guest("x")]), host("b")])
    cloud.place(["x"], force_hosts=["b"])
    cloud.now += 1800
    cloud.load(cloud.export())
    with pytest.raises(InvalidRequest, match="to b has lapsed"):
        cloud.call("confirm", instance_uuids=["x"])
    cloud.load({"hosts": [host("b", instances=[guest("x")])]})
    cloud.call("confirm", instance_uuids=["x"])
    assert cloud.claims() == [("x", "b", "confirmed")]


def test_pruning_a_secondary_needs_force():
    cloud = Cloud([host("a", instances=[guest("x", secondary="b")]), host("b")])
    smaller = {"hosts": [host("a", instances=[guest("x")])]}
    with pytest.raises(
        InvalidRequest, match="remove host b, which still holds a claim of instance x"
    ):
        cloud.load(smaller, prune=True)
    cloud.load(smaller, prune=True, force=True)
    assert [claim["secondary"] for claim in cloud.manager.claims()] == [None]


@pytest.mark.parametrize("prune", [False, True])
def test_a_key_that_is_left_out_keeps_its_value(prune):
    set_up = host("a", racks=["r"], forced_down=True, instances=[guest("x", **TERMS)])
    cloud = Cloud([set_up, host("b")], [{"name": "g", "hosts": ["a"], "metadata": {"k": "v"}}])
    bare = [host("a", instances=[{"uuid": "x"}]), host("b")]
    assert not cloud.load({"hosts": bare, "aggregates": [{"name": "g"}]}, prune)


def test_a_new_end_of_a_move_keeps_the_terms_of_the_old_one():
    cloud = Cloud([host("a", instances=[guest("x", **TERMS)]), host("b")])
    cloud.load({"hosts": [host("c", instances=[{"uuid": "x", "state": "pending"}])]})
    old, _, new = (entry["instances"] for entry in cloud.export()["hosts"])
    assert new == [old[0] | {"state": "pending"}]


def test_a_key_that_is_given_replaces_its_value_even_with_null():
    cloud = Cloud([host("a", instances=[guest("x", **TERMS)]), host("b")])
    cleared = guest("x", project_id=None, group=None, secondary=None, movable=True)
    cloud.load({"hosts": [host("a", instances=[cleared])]})
    assert cloud.export()["hosts"][0]["instances"] == [
        guest("x", state="confirmed", movable=True, request=TERMS["request"])
    ]


def test_hosts_are_forced_down_and_brought_up_by_name_or_rack(manage, as_json, file_of):
    manage("fleet", "import", file_of({"hosts": [host("a"), host("b", racks=["r"]), host("c")]}))
    assert as_json("host", "down", "a", "--rack", "r") == {"down": ["a", "b"]}
    assert manage("host", "up", "b", "unknown").status == 2
    assert as_json("host", "up", "a") == {"up": ["a"]}
    assert [each["up"] for each in as_json("host", "list")["hosts"]] == [True, False, True]
