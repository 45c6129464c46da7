"""Reports and casts that come late, twice or out of order never free room that is in use."""

import pytest

from tests.support.cloud import GIB, Cloud, guest, host, ram

TTL = 1800
APART = {"id": "web", "policy": "anti-affinity"}


@pytest.fixture
def cloud():
    """Each host has room for one instance. ``x`` has long been on ``a``."""
    x = guest("x", 8, project_id="p", group=APART)
    return Cloud([host("a", 8, instances=[x]), host("b", 8), host("c", 8)], max_attempts=9)


def report(cloud, name, *instances, complete=False):
    listed = [{"uuid": each} if isinstance(each, str) else each for each in instances]
    cloud.call("report_host", host=host(name, 8, instances=listed), complete=complete)


def move(cloud, target, gib=8):
    cloud.place(["x"], force_hosts=[target], resources=ram(gib))
    cloud.call("confirm", instance_uuids=["x"])


def held(cloud):
    return {name: used // GIB for name, used in cloud.used().items() if used}


def conflicts(cloud):
    return [w["hosts"] for w in cloud.manager.status()["warnings"] if w["kind"] == "conflict"]


@pytest.fixture
def disputed(cloud):
    move(cloud, "b")
    report(cloud, "a", "x")
    return cloud


def test_a_late_report_from_a_moves_source_leaves_both_hosts_held(disputed):
    assert held(disputed) == {"a": 8, "b": 8}
    assert conflicts(disputed) == [["b", "a"]]
    assert [claim["disputed"] for claim in disputed.manager.claims()] == [True, False]
    assert disputed.allowed(resources={"VCPU": 1}, project_id="p", group=APART) == ["c"]


def test_the_instance_itself_may_use_its_disputed_room(disputed):
    move(disputed, "a")
    assert (held(disputed), conflicts(disputed)) == ({"a": 8}, [])


@pytest.mark.parametrize("evidence", ["complete report", "deletion", "silence"])
def test_later_evidence_from_the_source_ends_the_dispute(disputed, evidence):
    if evidence == "complete report":
        report(disputed, "a", complete=True)
    elif evidence == "deletion":
        disputed.call("delete_instance_info", host_name="a", instance_uuid="x")
    else:
        disputed.now += TTL
    assert (held(disputed), conflicts(disputed)) == ({"b": 8}, [])
    assert [(c["project_id"], c["group"]["id"]) for c in disputed.manager.claims()] == [
        ("p", "web")
    ]


def test_a_backlog_of_old_reports_from_both_ends_frees_nothing(disputed):
    for _ in range(10):
        report(disputed, "b", complete=True)
        report(disputed, "a", "x", complete=True)
    assert held(disputed) == {"a": 8, "b": 8}


def test_an_instance_that_really_went_back_is_believed_in_the_end(disputed):
    for _ in range(4):
        disputed.now += TTL / 3
        report(disputed, "a", "x")
    assert (held(disputed), conflicts(disputed)) == ({"a": 8}, [])


def test_an_instance_that_two_hosts_go_on_reporting_is_held_on_both(disputed):
    for _ in range(9):
        disputed.now += TTL / 3
        report(disputed, "a", "x")
        report(disputed, "b", "x")
    assert conflicts(disputed) == [["b", "a"]]


def test_a_settled_instance_that_moves_without_us_is_believed_at_once(cloud):
    report(cloud, "c", "x")
    assert held(cloud) == {"c": 8}
    report(cloud, "a", "x")
    assert held(cloud) == {"a": 8, "c": 8}


def test_a_new_arrival_that_moves_without_us_is_believed_when_its_host_agrees(cloud):
    move(cloud, "b")
    report(cloud, "c", "x")
    assert held(cloud) == {"b": 8, "c": 8}
    report(cloud, "b", complete=True)
    assert (held(cloud), conflicts(cloud)) == ({"c": 8}, [])


def test_a_late_report_of_a_failed_build_does_not_give_the_alternate_away(cloud):
    for name in "bc":
        cloud.place(["y"], force_hosts=[name], resources=ram(8))
    report(cloud, "b", "y")
    assert ("y", "c", "pending") in cloud.claims()
    report(cloud, "c", "y")
    report(cloud, "b", complete=True)
    assert cloud.claims() == [("x", "a", "confirmed"), ("y", "c", "confirmed")]


def test_an_early_report_of_a_failed_build_does_not_let_the_alternate_lapse(cloud):
    cloud.place(["y"], force_hosts=["b"], resources=ram(8))
    report(cloud, "b", "y")
    cloud.place(["y"], force_hosts=["c"], resources=ram(8))
    cloud.call("report_build", instance_uuid="y", succeeded=True)
    cloud.now += TTL
    assert held(cloud) == {"a": 8, "b": 8, "c": 8}
    report(cloud, "b", complete=True)
    assert cloud.claims() == [("x", "a", "confirmed"), ("y", "c", "confirmed")]


def test_the_sources_late_casts_leave_a_moved_claim_whole(cloud):
    move(cloud, "b")
    before = cloud.manager.claims()
    cloud.call("sync_instance_info", host_name="a", instance_uuids=["x"])
    cloud.call("delete_instance_info", host_name="a", instance_uuid="x")
    cloud.call("sync_instance_info", host_name="b", instance_uuids=["x"])
    assert cloud.manager.claims() == before


def test_a_deletion_from_an_earlier_stay_frees_nothing_until_a_report_agrees(cloud):
    move(cloud, "b")
    move(cloud, "a")
    cloud.call("delete_instance_info", host_name="a", instance_uuid="x")
    report(cloud, "a", complete=True)
    assert held(cloud) == {"a": 8}
    cloud.now += TTL
    report(cloud, "a", complete=True)
    assert held(cloud) == {}


def test_a_released_instance_stays_released_unless_its_host_goes_on_reporting_it(cloud):
    cloud.call("release", instance_uuids=["x"])
    for _ in range(2):
        report(cloud, "a", "x")
        assert cloud.claims() == []
    report(cloud, "a", "x")
    [claim] = cloud.manager.claims()
    assert (held(cloud), claim["project_id"], claim["group"]["id"]) == ({"a": 8}, "p", "web")
    report(cloud, "a", complete=True)
    assert cloud.claims() == []


def test_a_build_that_outlasts_its_claim_comes_back_at_its_size(cloud):
    cloud.place(["y"], force_hosts=["b"], resources=ram(6))
    cloud.now += TTL
    report(cloud, "b", "y")
    assert (held(cloud), conflicts(cloud)) == ({"a": 8, "b": 6}, [])


def test_a_late_report_of_an_old_size_never_shrinks_a_claim(cloud):
    move(cloud, "a", gib=2)
    report(cloud, "a", guest("x", 8))
    assert held(cloud) == {"a": 8}
    report(cloud, "a", guest("x", 2))
    assert held(cloud) == {"a": 2}
    move(cloud, "a", gib=6)
    report(cloud, "a", guest("x", 2))
    assert held(cloud) == {"a": 6}


def test_a_report_does_not_change_an_instances_project(cloud):
    cloud.place(["y"], project_id="p", force_hosts=["b"])
    report(cloud, "b", guest("y", project_id="other"))
    assert [claim["project_id"] for claim in cloud.manager.claims()] == ["p", "p"]


def test_a_dispute_and_a_release_are_known_to_every_process(connect):
    first = Cloud(
        [host("a", 8, instances=[guest("x"), guest("y")]), host("b", 8)], backend=connect()
    )
    move(first, "b", gib=4)
    first.call("release", instance_uuids=["y"])
    second = Cloud(backend=connect())
    report(second, "a", "x", "y")
    assert first.claims() == [("x", "a", "confirmed"), ("x", "b", "confirmed")]
    first.now += TTL
    first.manager.refresh()
    assert first.claims() == second.claims() == [("x", "b", "confirmed")]
