"""A caller's old call never touches a newer claim, and a long move can be kept alive."""

import pytest

from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.model.late_calls import Sender
from tests.support.cloud import VM, Cloud, guest, host

TTL = 1800
MOVING = [("x", "a", "confirmed"), ("x", "b", "pending")]


@pytest.fixture
def cloud():
    return Cloud([host("a", instances=[guest("x", project_id="p")]), host("b"), host("c")])


def select(cloud, uuid, target, request_id=None, **more):
    [[choice]] = cloud.call(
        "select_destinations",
        {"request_id": request_id},
        spec_obj={"resources": VM, "force_hosts": [target]},
        instance_uuids=[uuid],
        return_objects=True,
        **more,
    )
    return choice["claim_id"]


def test_confirming_a_lapsed_move_is_an_error_that_says_what_to_do(cloud):
    select(cloud, "x", "b")
    cloud.now += 10 * TTL
    for method in ("confirm", "renew"):
        with pytest.raises(
            InvalidRequest, match=r"move of instance x to b has lapsed.*force_hosts"
        ):
            cloud.call(method, instance_uuids=["x"])
    select(cloud, "x", "b")
    cloud.call("confirm", instance_uuids=["x"])
    assert cloud.claims() == [("x", "b", "confirmed")]


def test_a_renewed_move_does_not_lapse(cloud):
    select(cloud, "x", "b")
    for _ in range(3):
        cloud.now += TTL - 1
        cloud.call("renew", instance_uuids=["x"])
    assert cloud.claims() == MOVING


def test_a_claim_has_one_id_in_its_reply_its_repeat_and_its_listing(connect):
    cloud = Cloud([host("a")], backend=connect())
    claim_id = select(cloud, "x", "a", "req-1")
    assert select(cloud, "x", "a", "req-1") == cloud.manager.claims()[0]["claim_id"] == claim_id
    cloud.call("release", instance_uuids=["x"])
    assert select(cloud, "x", "a", "req-1") != claim_id
    assert select(cloud, "x", "a", dry_run=True) is None


@pytest.mark.parametrize("method", ["confirm", "revert", "report_build"])
def test_an_old_claims_id_changes_nothing(cloud, method):
    old, new = select(cloud, "x", "c"), select(cloud, "x", "b")

    def settle(claim_id):
        if method == "report_build":
            return cloud.call(method, instance_uuid="x", succeeded=False, claim_id=claim_id)
        return cloud.call(method, instance_uuids=["x"], claim_ids=[claim_id])

    before = cloud.export()
    with pytest.raises(InvalidRequest, match="is not the latest claim of instance x"):
        settle(old)
    assert cloud.export() == before
    settle(new)
    assert cloud.export() != before


def test_there_is_one_id_for_each_instance(cloud):
    with pytest.raises(InvalidRequest, match="there are 2, for 1 instances"):
        cloud.call("confirm", instance_uuids=["x"], claim_ids=["1", "2"])


@pytest.mark.parametrize("method", ["confirm", "revert"])
def test_a_second_copy_of_a_call_does_not_settle_the_next_move(cloud, method):
    cloud.call(method, {"request_id": "req-1"}, instance_uuids=["x"])
    select(cloud, "x", "b")
    cloud.call(method, {"request_id": "req-1"}, instance_uuids=["x"])
    assert cloud.claims() == MOVING


def test_a_caller_may_use_one_request_id_for_everything(cloud):
    for target in "bc":
        select(cloud, "x", target, "req-1")
        cloud.call("confirm", {"request_id": "req-1"}, instance_uuids=["x"])
    assert cloud.claims() == [("x", "c", "confirmed")]


def test_a_late_copy_of_a_selection_does_not_replace_a_newer_claim(cloud):
    select(cloud, "x", "c", "req-1")
    select(cloud, "x", "b", "req-2")
    with pytest.raises(InvalidRequest, match="has had a newer claim"):
        select(cloud, "x", "c", "req-1")
    assert cloud.claims() == MOVING


def test_a_call_that_waited_while_a_move_began_has_no_effect(cloud):
    old_call = Sender("req-1", received_at=cloud.now)
    cloud.now += 30
    select(cloud, "x", "b")
    with pytest.raises(Unavailable, match="while this call was waiting"):
        cloud.manager.confirm(["x"], sender=old_call)
    assert cloud.claims() == MOVING


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_instance_cannot_be_selected_under_another_project(cloud, dry_run):
    cloud.place(["y"], project_id="p")
    for uuid in "xy":
        with pytest.raises(InvalidRequest, match=f"instance {uuid} belongs to another project"):
            cloud.ask([uuid], project_id="other", dry_run=dry_run)
        cloud.place([uuid])
    assert {claim["project_id"] for claim in cloud.manager.claims()} == {"p"}


@pytest.mark.parametrize("method", ["release", "revert"])
def test_a_late_copy_of_a_batch_that_lost_a_member_leaves_the_others_alone(method):
    cloud = Cloud([host("a"), host("b"), host("c")])
    _, building_on = cloud.place(["x", "y"], request_id="req-1")
    cloud.call(method, instance_uuids=["x"])
    cloud.manager.set_enabled([building_on], False)
    with pytest.raises(InvalidRequest, match="claim of instance x has ended"):
        cloud.place(["x", "y"], request_id="req-1")
    assert cloud.claims() == [("y", building_on, "pending")]
