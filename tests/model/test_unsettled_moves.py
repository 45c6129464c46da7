"""Moves that overlap with late messages from an earlier move, or that nobody confirms."""

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.model.test_late_reports import TTL, conflicts, held, move, report
from tests.support.cloud import Cloud, guest, host, ram


@pytest.fixture
def cloud():
    return Cloud([host("a", 8, instances=[guest("x", 8)]), host("b", 8), host("c", 8)])


def begin(cloud, target, gib=8, **more):
    cloud.place(["x"], force_hosts=[target], resources=ram(gib), **more)


def revert(cloud):
    cloud.call("revert", instance_uuids=["x"])


def delete(cloud, name):
    cloud.call("delete_instance_info", host_name=name, instance_uuid="x")


def everyone_reports_nothing(cloud):
    for _ in range(3):
        for name in "abc":
            report(cloud, name, complete=True)
        cloud.now += TTL


def test_a_new_move_keeps_the_room_where_an_unconfirmed_one_arrived(cloud):
    begin(cloud, "b")
    report(cloud, "b", "x")
    begin(cloud, "c")
    report(cloud, "b", complete=True)  # This was made before it arrived.
    assert held(cloud) == {"a": 8, "b": 8, "c": 8}


def test_once_a_newer_move_is_confirmed_an_old_report_cannot_undo_it(cloud):
    begin(cloud, "b")
    report(cloud, "b", "x")
    move(cloud, "c")
    report(cloud, "c", complete=True)
    assert held(cloud)["c"] == 8


def test_a_late_deletion_from_a_reverted_move_spares_the_next_move_there(cloud):
    begin(cloud, "b")
    revert(cloud)
    begin(cloud, "b")
    delete(cloud, "b")
    assert held(cloud) == {"a": 8, "b": 8}
    cloud.call("confirm", instance_uuids=["x"])
    assert (held(cloud), conflicts(cloud)) == ({"b": 8}, [])


def test_a_late_copy_of_a_refused_request_cannot_replace_a_newer_claim(cloud):
    cloud.place(["y"], force_hosts=["b"], resources=ram(8))
    cloud.refusal(["x"], force_hosts=["b"], resources=ram(8), request_id="old")
    cloud.call("release", instance_uuids=["y"])
    begin(cloud, "c")
    with pytest.raises(InvalidRequest, match="newer claim"):
        begin(cloud, "b", request_id="old")
    assert held(cloud) == {"a": 8, "c": 8}


def test_a_late_copy_of_a_reverted_request_cannot_follow_a_newer_move(cloud):
    begin(cloud, "b", request_id="old")
    revert(cloud)
    move(cloud, "c")
    with pytest.raises(InvalidRequest, match="newer claim"):
        begin(cloud, "b", request_id="old")


def test_a_late_report_of_a_reverted_size_does_not_shrink_an_unconfirmed_move(cloud):
    begin(cloud, "b")
    report(cloud, "b", "x")
    cloud.now += TTL
    begin(cloud, "b", gib=2)
    revert(cloud)
    report(cloud, "b", guest("x", 2))
    assert held(cloud)["b"] == 8


def test_an_instance_deleted_before_its_move_began_leaves_no_claim(cloud):
    begin(cloud, "b")
    delete(cloud, "a")
    report(cloud, "b", complete=True)
    assert held(cloud) == {"b": 8}  # So far, it may as well have arrived.
    everyone_reports_nothing(cloud)
    assert held(cloud) == {}


def test_an_instance_deleted_after_an_unconfirmed_move_leaves_no_claim(cloud):
    begin(cloud, "b")
    report(cloud, "b", "x")
    cloud.now += TTL
    everyone_reports_nothing(cloud)
    assert held(cloud) == {}


def test_a_late_report_does_not_cancel_a_deletion_that_is_in_doubt(cloud):
    move(cloud, "b")
    move(cloud, "a")
    cloud.now += TTL - 1
    delete(cloud, "a")
    cloud.now += 2
    report(cloud, "a", "x")
    everyone_reports_nothing(cloud)
    assert held(cloud) == {}


def test_late_reports_of_an_instance_released_before_it_was_known_leave_no_claim(cloud):
    cloud.call("release", instance_uuids=["y"])
    for _ in range(2):
        report(cloud, "b", guest("y", 8))
    report(cloud, "b", complete=True)
    assert held(cloud) == {"a": 8}


def test_a_late_report_of_an_old_size_does_not_grow_a_moving_instance_for_good(cloud):
    move(cloud, "a", gib=2)
    begin(cloud, "b", gib=2)
    report(cloud, "a", guest("x", 8))
    revert(cloud)
    assert held(cloud) == {"a": 8}
    cloud.now += TTL
    assert held(cloud) == {"a": 2}


def test_an_old_dispute_does_not_make_a_reverted_move_count(cloud):
    move(cloud, "b")
    report(cloud, "a", "x")
    cloud.now += TTL - 1
    report(cloud, "a", "x")
    cloud.now += 2
    begin(cloud, "a")
    revert(cloud)
    report(cloud, "a", "x")
    assert held(cloud)["b"] == 8


def test_a_late_deletion_spares_a_return_from_an_unconfirmed_move(cloud):
    begin(cloud, "b")
    report(cloud, "b", "x")
    move(cloud, "a")
    delete(cloud, "a")
    assert held(cloud)["a"] == 8


def test_a_release_after_a_deletion_passes_over_only_the_old_hosts_reports(cloud):
    delete(cloud, "a")
    cloud.call("release", instance_uuids=["x"])
    report(cloud, "a", "x")
    assert held(cloud) == {}
    report(cloud, "b", "x")
    assert held(cloud) == {"b": 8}


def test_a_late_request_and_a_late_report_do_not_undo_a_release_for_good(cloud):
    cloud.call("release", instance_uuids=["x"])  # It had moved to b without the scheduler.
    begin(cloud, "b")
    report(cloud, "b", "x")
    everyone_reports_nothing(cloud)
    assert held(cloud) == {}


def test_a_doubted_instance_that_is_reported_during_a_move_keeps_its_room(cloud):
    cloud.call("release", instance_uuids=["x"])
    for _ in range(3):
        report(cloud, "a", "x")
    begin(cloud, "b")
    cloud.now += TTL - 1
    report(cloud, "a", "x")
    cloud.now += 2
    assert held(cloud) == {"a": 8}


def test_a_disputed_size_that_is_reported_during_a_move_keeps_its_room(cloud):
    move(cloud, "a", gib=2)
    report(cloud, "a", guest("x", 8))
    cloud.now += TTL / 2
    begin(cloud, "b", gib=2)
    cloud.now += TTL / 2 - 1
    report(cloud, "a", guest("x", 8))
    cloud.now += TTL / 2 + 2
    assert held(cloud)["a"] == 8


def test_a_late_report_of_the_old_size_does_not_shrink_an_unconfirmed_resize(cloud):
    move(cloud, "a", gib=2)
    begin(cloud, "a", gib=4)
    report(cloud, "a", guest("x", 4))
    begin(cloud, "b", gib=4)
    revert(cloud)
    report(cloud, "a", guest("x", 2))
    assert held(cloud) == {"a": 4}
