"""Each rule, under each driver."""

from collections import Counter

import pytest

from scheduler_service.exceptions import InvalidRequest
from tests.support.cloud import Cloud, guest, host


@pytest.fixture
def cloud_of(driver):
    return lambda *hosts, **options: Cloud(hosts, driver=driver, max_attempts=99, **options)


@pytest.fixture
def racked(cloud_of):
    return cloud_of(
        host("one", racks=["r1"], instances=[guest("in-r1")]),
        host("one-too", racks=["r1"]),
        host("two", racks=["r2"], instances=[guest("in-r2")]),
        host("both", racks=["r1", "r2"], instances=[guest("in-both")]),
        host("bare", instances=[guest("in-none")]),
        host("bare-too"),
    )


@pytest.mark.parametrize(
    ("hints", "allowed"),
    [
        ({"same_host": "in-r1"}, "one"),
        ({"same_host": ["in-r1", "IN-NONE", "unknown"]}, "bare one"),
        ({"same_host": "unknown"}, ""),
        ({"different_host": ["in-r1", "in-both"]}, "bare bare-too one-too two"),
        ({"same_rack": "in-r1"}, "one one-too"),
        ({"same_rack": "in-both"}, "both one one-too two"),
        ({"same_rack": ["in-r1", "in-r2"]}, "both one one-too two"),
        ({"same_rack": "in-none"}, "bare"),
        ({"same_rack": "unknown"}, ""),
        ({"different_rack": "in-r1"}, "bare bare-too two"),
        ({"different_rack": "in-both"}, "bare bare-too"),
        ({"different_rack": "in-none"}, "bare-too both one one-too two"),
        ({"different_rack": "unknown"}, "bare bare-too both one one-too two"),
        ({"same_rack": "in-r1", "different_host": "in-r1"}, "one-too"),
        ({"same_rack": []}, "bare bare-too both one one-too two"),
    ],
)
def test_hints(racked, hints, allowed):
    assert racked.allowed(scheduler_hints=hints) == allowed.split()


def test_ignoring_a_host_does_not_hide_its_instances(racked):
    assert racked.allowed(scheduler_hints={"same_rack": "in-r1"}, ignore_hosts=["one"]) == [
        "one-too"
    ]


def test_a_hint_whose_filter_is_off_is_listed_as_ignored(cloud_of):
    cloud = cloud_of(host("a"), enabled_filters=["SameHostFilter"])
    assert cloud.place(scheduler_hints={"same_rack": "unknown"}) == ["a"]
    assert cloud.explain()["ignored_hints"] == ["same_rack"]


def test_forcing_skips_the_optional_filters_only(cloud_of):
    cloud = cloud_of(host("a", instances=[guest("old")]), host("b", forced_down=True), host("c", 1))
    assert cloud.place(force_hosts=["A"], scheduler_hints={"different_host": "old"}) == ["a"]
    assert cloud.explain()["ignored_hints"] == ["different_host"]
    assert cloud.refusal(force_hosts=["b"]).causes == {"force_hosts": 2, "down": 1}
    assert cloud.explain()["nearest_miss"]["lacks"] == {"down": "is down"}
    assert cloud.refusal(force_hosts=["c"]).causes == {"force_hosts": 2, "MEMORY_MB": 1}


def test_names_match_in_any_case(cloud_of):
    cloud = cloud_of(host("Big", node="Big.Example"), host("small"))
    assert cloud.allowed(ignore_hosts=["BIG"]) == ["small"]
    assert cloud.allowed(force_nodes=["big.EXAMPLE"]) == ["Big"]


@pytest.mark.parametrize(
    ("inventory", "amount", "fits"),
    [
        ({"total": 8, "reserved": 2, "allocation_ratio": 1.5}, 3, 3),
        ({"total": 8, "allocation_ratio": 4}, 9, 0),
        ({"total": 8, "allocation_ratio": 4, "max_unit": 16}, 9, 3),
        ({"total": 8, "min_unit": 2}, 1, 0),
        ({"total": 8, "step_size": 2}, 3, 0),
        ({"total": 8, "step_size": 2}, 4, 2),
    ],
)
def test_capacity(cloud_of, inventory, amount, fits):
    cloud = cloud_of({"host": "a", "inventory": {"CUSTOM_GPU": inventory}}, host("b"))
    asked = {"CUSTOM_GPU": amount}
    assert cloud.refusal(fits + 1, resources=asked).causes == {"CUSTOM_GPU": 2}
    if fits:
        assert cloud.place(fits, resources=asked) == ["a"] * fits


def test_traits(cloud_of):
    cloud = cloud_of(host("a", traits=["CUSTOM_SSD"]), host("b"))
    assert cloud.allowed(required_traits=["CUSTOM_SSD"]) == ["a"]
    assert cloud.allowed(forbidden_traits=["CUSTOM_SSD"]) == ["b"]
    assert "lacks trait HW_CPU_X86_AVX" in str(cloud.refusal(required_traits=["HW_CPU_X86_AVX"]))


def test_zones_and_racks_come_from_aggregates_too(cloud_of):
    metadata = {"availability_zone": "east", "rack": "r1, r2"}
    cloud = cloud_of(
        host("a", instances=[guest("old")]),
        host("b", racks=["r2"]),
        host("c"),
        aggregates=[{"name": "row", "hosts": ["A"], "metadata": metadata}],
    )
    assert cloud.allowed(availability_zone="east") == ["a"]
    assert cloud.allowed(availability_zone="nova") == ["b", "c"]
    assert cloud.refusal(availability_zone="nowhere").causes == {"availability_zone": 3}
    assert cloud.allowed(scheduler_hints={"same_rack": "old"}) == ["a", "b"]
    cloud.load({"aggregates": [{"name": "row", "hosts": ["c"]}]})
    assert cloud.allowed(availability_zone="east") == ["c"]


def test_a_host_is_up_until_its_heartbeats_stop(cloud_of):
    cloud = cloud_of(host("a"), host("silent"))
    cloud.call("heartbeat", host="A")
    cloud.now += 60
    assert cloud.allowed() == ["a", "silent"]
    cloud.now += 1
    assert cloud.allowed() == ["silent"]
    cloud.call("heartbeat", host="a")
    assert cloud.allowed() == ["a", "silent"]
    with pytest.raises(InvalidRequest, match="no host named stranger"):
        cloud.call("heartbeat", host="stranger")


def grid():
    """Two zones of two racks of two hosts. A host's name spells out where it is."""
    return [
        host(f"{zone}{rack}{number}", availability_zone=zone, racks=[f"{zone}{rack}"])
        for zone in "xy"
        for rack in "12"
        for number in "ab"
    ]


@pytest.mark.parametrize(
    ("scope", "letters", "domains"), [("host", 3, 8), ("rack", 2, 4), ("zone", 1, 2)]
)
class TestGroups:
    def test_anti_affinity(self, cloud_of, scope, letters, domains):
        cloud, group = cloud_of(*grid()), {"id": "g", "policy": "anti-affinity", "scope": scope}
        hosts = cloud.place(group=group) + cloud.place(domains - 1, group=group)
        assert len({name[:letters] for name in hosts}) == domains
        assert cloud.refusal(group=group).causes == {"anti-affinity": 8}
        assert cloud.place(group=group, project_id="another")

    def test_affinity(self, cloud_of, scope, letters, domains):
        cloud, group = cloud_of(*grid()), {"id": "g", "policy": "affinity", "scope": scope}
        hosts = cloud.place(3, group=group) + cloud.place(2, group=group)
        assert len({name[:letters] for name in hosts}) == 1

    def test_soft_anti_affinity(self, weighing_driver, scope, letters, domains):
        options = {"ram_weight_multiplier": -1, "soft_anti_affinity_weight_multiplier": 99}
        cloud = Cloud(grid(), driver=weighing_driver, **options)
        group = {"id": "g", "policy": "soft-anti-affinity", "scope": scope}
        hosts = cloud.place(group=group) + cloud.place(2 * domains - 1, group=group)
        assert list(Counter(name[:letters] for name in hosts).values()) == [2] * domains

    def test_soft_affinity_gives_way_when_full(self, weighing_driver, scope, letters, domains):
        cloud = Cloud(grid(), driver=weighing_driver, soft_affinity_weight_multiplier=999)
        group, room = {"id": "g", "policy": "soft-affinity", "scope": scope}, 16 * 8 // domains
        hosts = cloud.place(room, group=group) + cloud.place(group=group)
        assert sorted(Counter(name[:letters] for name in hosts).values()) == [1, room]


def test_the_nodes_of_a_host_are_one_host_to_a_group(cloud_of):
    cloud = cloud_of(host("a", node="a1"), host("a", node="a2"), host("b", 4))
    assert sorted(cloud.place(2, group={"id": "g", "policy": "anti-affinity"})) == ["a", "b"]


def test_a_group_cannot_change_its_policy(cloud_of):
    cloud = cloud_of(*grid())
    cloud.place(group={"id": "g", "policy": "anti-affinity"})
    with pytest.raises(
        InvalidRequest, match="group g is anti-affinity by host, not affinity by host"
    ):
        cloud.place(group={"id": "g", "policy": "affinity"})
    with pytest.raises(InvalidRequest, match="not anti-affinity by host with max_per_domain 3"):
        cloud.place(group={"id": "g", "policy": "anti-affinity", "max_per_domain": 3})
