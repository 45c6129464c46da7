"""The life of a claim."""

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import GIB, Cloud, guest, host, ram

APART = {"id": "web", "policy": "anti-affinity"}


@pytest.fixture
def cloud(driver):
    return Cloud(
        [host("a", 8, instances=[guest("old")]), host("b", 8), host("c", 8)], driver=driver
    )


def test_a_repeat_gets_the_same_answer_and_claims_nothing_more(cloud):
    first = cloud.ask(["x", "y"], request_id="req-1")
    claims = cloud.claims()
    assert all(cloud.ask(["x", "y"], request_id="req-1") == first for _ in range(5))
    assert cloud.claims() == claims
    cloud.call("confirm", instance_uuids=["x", "y"])
    assert cloud.ask(["x", "y"], request_id="req-1") == first
    assert [state for _, _, state in cloud.claims()] == ["confirmed"] * 3


def test_a_call_whose_claims_are_gone_is_decided_afresh(cloud):
    [chosen] = cloud.place(["x"], request_id="req-1")
    cloud.call("release", instance_uuids=["x"])
    cloud.manager.set_enabled([chosen], False)
    assert cloud.place(["x"], request_id="req-1") != [chosen]


def test_a_refusal_is_never_replayed(cloud):
    asked = {"request_id": "req-1", "resources": ram(8), "force_hosts": ["a"]}
    cloud.refusal(["x"], **asked)
    cloud.call("release", instance_uuids=["old"])
    assert cloud.place(["x"], **asked) == ["a"]


def test_taking_an_alternate_moves_the_pending_claim(cloud):
    [[_, alternate, _]] = cloud.ask(["x"], request_id="req-1", group=APART)
    assert cloud.place(["X"], request_id="req-1", group=APART, force_hosts=[alternate]) == [
        alternate
    ]
    assert cloud.claims() == [("X", alternate, "pending"), ("old", "a", "confirmed")]


def test_a_pending_instance_may_reuse_its_own_room_and_keeps_it_if_refused(cloud):
    cloud.place(["x"], force_hosts=["b"], resources=ram(6), group=APART)
    assert cloud.place(["x"], force_hosts=["b"], resources=ram(8), group=APART) == ["b"]
    cloud.refusal(["x"], resources=ram(9))
    assert cloud.used()["b"] == 8 * GIB


@pytest.mark.parametrize(
    ("ending", "survivor"), [("confirm", "b"), ("revert", "a"), ("lapse", "a")]
)
def test_a_move_holds_both_ends_until_it_is_settled(cloud, ending, survivor):
    cloud.place(["old"], force_hosts=["c"])
    cloud.place(["old"], force_hosts=["b"])
    assert cloud.claims() == [("old", "a", "confirmed"), ("old", "b", "pending")]
    assert cloud.used() == {"a": 4 * GIB, "b": 4 * GIB, "c": 0}
    if ending == "lapse":
        cloud.now += 1800
    else:
        cloud.call(ending, instance_uuids=["old"])
    assert cloud.claims() == [("old", survivor, "confirmed")]


def test_a_resize_in_place_holds_the_larger_of_each_resource(cloud):
    assert cloud.place(["old"], force_hosts=["a"], resources=ram(8)) == ["a"]
    cloud.place(["old"], force_hosts=["a"], resources={"VCPU": 9, "MEMORY_MB": GIB})
    assert (cloud.used("VCPU")["a"], cloud.used()["a"]) == (9, 4 * GIB)
    cloud.call("confirm", instance_uuids=["old"])
    assert (cloud.used("VCPU")["a"], cloud.used()["a"]) == (9, GIB)


def test_a_move_keeps_the_group_and_requirements_that_it_does_not_restate(driver):
    ssd = {"traits": ["CUSTOM_SSD"]}
    cloud = Cloud([host("a", **ssd), host("b", **ssd), host("c", **ssd), host("d")], driver=driver)
    fields = {"group": APART, "project_id": "p", "required_traits": ["CUSTOM_SSD"]}
    cloud.place(["x"], force_hosts=["a"], **fields)
    cloud.place(["y"], force_hosts=["b"], **fields)
    cloud.call("confirm", instance_uuids=["x", "y"])
    assert cloud.allowed(["x"]) == ["a", "c"]
    assert cloud.allowed(["x"], required_traits=[]) == ["a", "c", "d"]
    cloud.place(["x"], ignore_hosts=["a"])
    assert cloud.refusal(**fields).causes == {"traits": 1, "anti-affinity": 3}


def test_confirming_a_lapsed_claim_is_an_error_that_confirms_nothing(cloud):
    cloud.place(["late"])
    cloud.now += 1800
    cloud.place(["fresh"], force_hosts=["b"])
    with pytest.raises(InvalidRequest, match="instance late has no claim"):
        cloud.call("confirm", instance_uuids=["fresh", "late"])
    assert ("fresh", "b", "pending") in cloud.claims()


def test_settling_twice_changes_nothing(cloud):
    cloud.place(["x"], force_hosts=["b"])
    for method in ("confirm", "confirm", "revert"):
        cloud.call(method, instance_uuids=["x"])
    for _ in range(2):
        cloud.call("release", instance_uuids=["old"])
    assert cloud.claims() == [("x", "b", "confirmed")]


def test_a_good_build_confirms_a_first_placement_but_not_a_move(cloud):
    cloud.place(["x", "old"], force_hosts=["b"])
    for uuid in ("x", "old"):
        cloud.call("report_build", instance_uuid=uuid, succeeded=True)
    assert cloud.claims() == [
        ("old", "a", "confirmed"),
        ("old", "b", "pending"),
        ("x", "b", "confirmed"),
    ]


def test_an_import_that_gives_no_size_does_not_settle_a_resize(cloud):
    cloud.place(["old"], force_hosts=["a"], resources=ram(1))
    cloud.load({"hosts": [host("a", 8, instances=[{"uuid": "old"}])]})
    cloud.call("revert", instance_uuids=["old"])
    assert cloud.used()["a"] == 4 * GIB


def test_an_affinity_group_moves_together_but_not_with_a_newcomer(driver):
    group = {"id": "db", "policy": "affinity"}
    cloud = Cloud(
        [host("a", 8, instances=[guest(n, group=group) for n in "xy"]), host("b")], driver=driver
    )
    assert "affinity" in cloud.refusal(["x", "y", "new"], group=group, ignore_hosts=["a"]).causes
    assert cloud.place(["x", "y"], ignore_hosts=["a"]) == ["b", "b"]


class TestReports:
    def test_a_first_placement_is_confirmed_on_the_host_that_reports_it(self, cloud):
        cloud.place(["x"], force_hosts=["b"], group=APART)
        cloud.call("report_host", host=host("c", 8, instances=[{"uuid": "x"}]))
        assert cloud.used() == {"a": 4 * GIB, "b": 0, "c": 4 * GIB}
        assert ("x", "c", "confirmed") in cloud.claims()
        assert cloud.allowed(group=APART) == ["a", "b"]

    def test_a_report_does_not_settle_a_move(self, cloud):
        cloud.place(["old"], force_hosts=["b"])
        for name in "ab":
            cloud.call("report_host", host=host(name, 8, instances=[guest("old")]))
        assert cloud.claims() == [("old", "a", "confirmed"), ("old", "b", "pending")]

    def test_what_runs_is_recorded_even_if_it_overfills(self, cloud):
        cloud.call("report_host", host=host("a", 8, instances=[guest("huge", 20)]))
        assert cloud.used()["a"] == 24 * GIB
        assert cloud.allowed(["huge"], resources=ram(8)) == ["a", "b", "c"]

    def test_a_uuid_with_no_size_is_located_but_claims_nothing(self, cloud):
        cloud.call("report_host", host=host("b", 8, instances=[{"uuid": "ghost"}]))
        assert cloud.allowed(scheduler_hints={"same_host": "ghost"}, resources=ram(8)) == ["b"]

    def test_absence_releases_nothing_but_a_complete_report_marks_it(self, cloud):
        marks = []
        for instances, complete in (([], False), ([], True), ([{"uuid": "old"}], True)):
            cloud.call("report_host", host=host("a", 8, instances=instances), complete=complete)
            marks += [claim["unreported"] for claim in cloud.manager.claims()]
        assert marks == [False, True, False]

    def test_a_host_report_never_overwrites_what_an_operator_set(self):
        cloud = Cloud(
            [host("a", node="a.example", enabled=False, racks=["r1"], availability_zone="east")]
        )
        report = host(
            "A", 128, enabled=True, forced_down=True, racks=["r9"], availability_zone="west"
        )
        cloud.call("report_host", host=report)
        [view] = cloud.manager.hosts()
        assert (view["enabled"], view["up"]) == (False, True)
        assert (view["racks"], view["availability_zone"]) == (["r1"], "east")
        assert view["resources"]["MEMORY_MB"]["capacity"] == 128 * GIB

    def test_a_size_reported_during_a_move_is_held(self, cloud):
        cloud.place(["old"], force_hosts=["b"])
        for name, gib in (("a", 7), ("b", 6)):
            cloud.call("report_host", host=host(name, 8, instances=[guest("old", gib)]))
        assert cloud.used() == {"a": 7 * GIB, "b": 6 * GIB, "c": 0}

    def test_naming_a_hosts_only_node_does_not_make_a_second(self, cloud):
        cloud.call("report_host", host=host("a", 8, node="a.example"))
        assert [view["instances"] for view in cloud.manager.hosts("a")] == [1]
        with pytest.raises(InvalidRequest, match="would be a second node"):
            cloud.load({"hosts": [host("a", node="a.example")]})

    def test_a_new_node_of_a_disabled_host_is_disabled(self):
        cloud = Cloud([host("a", node="a1", enabled=False, racks=["r1"])])
        cloud.call("report_host", host=host("a", node="a2"))
        cloud.load({"hosts": [host("a", node="a3")]})
        cloud.call("report_host", host=host("new"))
        assert [view["racks"] for view in cloud.manager.hosts("a")] == [["r1"]] * 3
        assert cloud.allowed() == ["new"]
