"""Faults that operators of other schedulers met in production."""

from collections import Counter

import pytest

from scheduler_service.exceptions import InvalidConfiguration
from tests.support.cloud import Cloud, guest, host, ram

APART = {"id": "web", "policy": "anti-affinity"}


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_refusal_counts_its_causes_and_gives_the_shortfall(driver, dry_run):
    cloud = Cloud(
        [
            host("a", enabled=False, availability_zone="east"),
            host("b", 8, availability_zone="east", instances=[guest("old", 6)]),
            host("c", availability_zone="west"),
        ],
        driver=driver,
    )
    refusal = cloud.refusal(availability_zone="east", dry_run=dry_run)
    assert refusal.causes == {"disabled": 1, "availability_zone": 1, "MEMORY_MB": 1}
    assert "1 is disabled, 1 is in another zone and 1 lacks the memory" in str(refusal)
    assert "b is short of 2 GiB of memory" in str(refusal)
    assert cloud.explain()["nearest_miss"]["shortfall"] == {"MEMORY_MB": 2048}
    assert cloud.claims() == [("old", "b", "confirmed")]


def test_members_of_one_batch_see_each_other(driver):
    cloud = Cloud([host("a", 512), host("b", 8)], driver=driver)
    assert cloud.refusal(3, group=APART).causes == {"anti-affinity": 2}
    assert cloud.claims() == []
    assert sorted(cloud.place(2, group=APART)) == ["a", "b"]


def test_a_refused_batch_leaves_nothing_charged(driver):
    cloud = Cloud([host("a", 4), host("b", 4)], driver=driver)
    assert "after 2 of 3" in str(cloud.refusal(3))
    assert cloud.used() == {"a": 0, "b": 0}
    assert sorted(cloud.place(2)) == ["a", "b"]


def test_an_orphaned_claim_is_listed_released_or_lapses(driver, connect):
    cloud = Cloud([host("a", 4)], driver=driver, claim_ttl=600, backend=connect())
    cloud.place(["orphan"])
    assert cloud.claims() == [("orphan", "a", "pending")]
    cloud.call("release", instance_uuids=["orphan"])

    cloud.place(["second"])
    cloud.now += 599
    assert cloud.refusal().causes == {"MEMORY_MB": 1}
    cloud.now += 1
    assert cloud.place(["kept"]) == ["a"]

    cloud.call("confirm", instance_uuids=["kept"])
    cloud.now += 10**8
    assert cloud.claims() == [("kept", "a", "confirmed")]


def test_a_failed_build_is_held_against_a_host_only_for_a_while(weighing_driver):
    cloud = Cloud([host(name, 256) for name in "abc"], driver=weighing_driver)
    assert cloud.place(["doomed"]) == ["a"]
    cloud.call("report_build", instance_uuid="doomed", succeeded=False)
    cloud.call("release", instance_uuids=["doomed"])
    assert "a" not in cloud.place(10, dry_run=True)
    cloud.now += 86400
    assert Counter(cloud.place(30)) == {"a": 10, "b": 10, "c": 10}


def test_a_policy_is_enforced_although_its_filter_is_left_out(driver):
    cloud = Cloud([host("a", 512), host("b", 8)], driver=driver, enabled_filters=[])
    assert sorted(cloud.place(group=APART) + cloud.place(group=APART)) == ["a", "b"]
    assert cloud.refusal(group=APART).causes == {"anti-affinity": 2}


def test_a_misspelt_filter_stops_start_up(driver):
    with pytest.raises(InvalidConfiguration, match="SameHostFiltre; did you mean SameHostFilter"):
        Cloud(driver=driver, enabled_filters=["ComputeFilter", "SameHostFiltre"])


def test_a_domain_with_no_usable_host_does_not_hold_a_spread_back(driver):
    cloud = Cloud([host("a", 512), host("b"), host("c"), host("d", enabled=False)], driver=driver)
    placed = Counter(cloud.place(7, group={"id": "web", "policy": "spread"}))
    assert (sorted(placed), sorted(placed.values())) == (["a", "b", "c"], [2, 2, 3])


def test_a_shortage_is_reported_for_the_host_that_lacks_least(driver):
    cloud = Cloud([host("a", 2), host("b", 7), host("c", 5)], driver=driver)
    assert "b is short of 1 GiB of memory" in str(cloud.refusal(resources=ram(8)))
