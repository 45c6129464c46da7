"""What each driver chooses, among the hosts that the rules allow."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scheduler_service.exceptions import SolverTimeout
from tests.support.cloud import VM, Cloud, guest, host, ram
from tests.support.properties import examples


def equal_hosts(names="abcde"):
    return [host(name) for name in names]


@pytest.mark.parametrize(
    ("max_attempts", "count", "alternates"), [(3, 1, 2), (1, 2, 0), (9, 3, 2), (3, 5, 0)]
)
def test_alternates_are_distinct_and_untaken(driver, max_attempts, count, alternates):
    cloud = Cloud(equal_hosts(), driver=driver, max_attempts=max_attempts)
    answer = cloud.ask(count)
    taken = {hosts[0] for hosts in answer}
    assert len(taken) == count
    for _, *others in answer:
        assert len(set(others) - taken) == len(others) == alternates
    assert len(cloud.claims()) == count


def test_alternates_share_the_cell_of_the_choice(driver):
    hosts = [host(name, cell_uuid=name[0]) for name in ("x1", "x2", "y1", "y2", "y3")]
    for choice, *alternates in Cloud(hosts, driver=driver).ask(2):
        assert {name[0] for name in alternates} <= {choice[0]}


def test_an_empty_fleet_is_said_to_be_empty(driver):
    assert "The fleet has no hosts" in str(Cloud(driver=driver).refusal(2))


def test_a_call_that_names_no_instances_claims_nothing(driver):
    cloud = Cloud(equal_hosts(), driver=driver)
    reply = cloud.call("select_destinations", spec_obj={"resources": VM, "num_instances": 2})
    assert [sorted(entry) for entry in reply] == [["host", "limits", "nodename"]] * 2
    assert cloud.claims() == []


def test_alternates_come_only_when_asked_for(driver):
    arguments = {"spec_obj": {"resources": VM}, "instance_uuids": ["x"], "return_objects": True}
    reply = Cloud([host("a", node="a.example"), host("b")], driver=driver).call(
        "select_destinations", **arguments
    )
    assert reply[0][0].pop("claim_id")
    assert reply in (
        [[{"host": "a", "nodename": "a.example", "instance_uuid": "x"}]],
        [[{"host": "b", "nodename": "b", "instance_uuid": "x"}]],
    )


class TestChance:
    @examples(20)
    @given(seed=st.integers(min_value=0))
    def test_every_host_is_drawn_before_any_is_drawn_again(self, seed):
        hosts = Cloud(equal_hosts(), driver="chance", seed=seed).place(12)
        assert sorted(hosts[:5]) == sorted(hosts[5:10]) == list("abcde")

    def test_the_draw_is_even_whatever_the_scores(self):
        cloud = Cloud([host("a", 4), host("b", 4000), host("c", 2)], driver="chance")
        drawn = Counter(cloud.place(dry_run=True)[0] for _ in range(400))
        assert drawn.keys() == {"a", "b"}
        assert 160 < drawn["a"] < 240


class TestFilter:
    def test_scores_follow_novas_arithmetic(self):
        cpus = {"total": 8, "allocation_ratio": 4}
        memory = {"total": 9216, "reserved": 1024, "allocation_ratio": 2}
        cloud = Cloud(
            [
                {"host": "a", "inventory": {"VCPU": cpus, "MEMORY_MB": memory, "DISK_GB": 100}},
                {
                    "host": "b",
                    "inventory": {"VCPU": 17, "MEMORY_MB": 20480, "DISK_GB": 25},
                    "stats": {"io_workload": 3},
                    "instances": [guest("building", state="pending")],
                },
            ],
            ram_weight_multiplier=3,
        )
        assert cloud.ask() == [["a", "b"]]
        a, b = cloud.explain()["finalists"]
        assert a["scores"] == {
            "RAMWeigher": 1.5,
            "CPUWeigher": 1,
            "DiskWeigher": 1,
            "IoOpsWeigher": 0,
        }
        assert b["scores"] == {
            "RAMWeigher": 3,
            "CPUWeigher": 0.5,
            "DiskWeigher": 0.25,
            "IoOpsWeigher": -1,
        }
        assert (a["score"], b["score"]) == (3.5, 2.75)

    def test_a_host_that_the_batch_has_filled_still_sets_the_scale(self):
        # While "a" counts, its free memory dwarfs the others', so that the CPUs of "c" decide.
        hosts = [
            {"host": "a", "inventory": {"VCPU": 10, "MEMORY_MB": 10**6, "CUSTOM_SLOT": 1}},
            {"host": "b", "inventory": {"VCPU": 9, "MEMORY_MB": 2000, "CUSTOM_SLOT": 1}},
            {"host": "c", "inventory": {"VCPU": 10, "MEMORY_MB": 1000, "CUSTOM_SLOT": 1}},
        ]
        cloud = Cloud(hosts, io_ops_weight_multiplier=0)
        slot = {"CUSTOM_SLOT": 1}
        assert cloud.place(2, resources=slot, dry_run=True) == ["a", "c"]
        assert cloud.place(resources=slot) + cloud.place(resources=slot) == ["a", "b"]

    def test_ties_go_by_name_whenever_a_host_was_added(self):
        cloud = Cloud([host("m"), host("Z")])
        cloud.load({"hosts": [host("b"), host("b-2")]})
        assert cloud.place(4) == ["b", "b-2", "m", "Z"]

    def test_shuffling_draws_among_exact_ties_only(self):
        cloud = Cloud([*equal_hosts("abc"), host("less", 63)], shuffle_best_same_weighed_hosts=True)
        assert {cloud.place(dry_run=True)[0] for _ in range(60)} == set("abc")

    def test_the_subset_draws_among_the_best(self):
        cloud = Cloud([host("a", 8), host("b", 16), host("c", 32)], host_subset_size=2)
        answers = {tuple(cloud.ask(dry_run=True)[0]) for _ in range(60)}
        assert answers == {("c", "b", "a"), ("b", "c", "a")}

    def test_only_the_listed_weighers_count(self):
        hosts = [host("a", 32, stats={"io_workload": 0}), host("b", 33, stats={"io_workload": 5})]
        assert Cloud(hosts).place() == ["a"]
        assert Cloud(hosts, weight_classes=["RAMWeigher"]).place() == ["b"]


def test_negative_multipliers_pack(weighing_driver):
    options = {"ram_weight_multiplier": -1, "weight_classes": ["RAMWeigher"]}
    cloud = Cloud([host("a", 32), host("b", 12), host("c", 16)], driver=weighing_driver, **options)
    assert cloud.place(3) == ["b"] * 3


def test_build_failures_last_until_a_success_when_there_is_no_ttl(weighing_driver):
    hosts = [host("a", 128, stats={"failed_builds": 2}), host("b")]
    cloud = Cloud(hosts, driver=weighing_driver, build_failure_ttl=0)
    cloud.now += 10**7
    assert cloud.place() == ["b"]
    cloud.place(["good"], force_hosts=["a"])
    cloud.call("report_build", instance_uuid="good", succeeded=True)
    assert cloud.place() == ["a"]


def test_reporting_the_same_failures_again_does_not_restart_their_clock():
    entry = host("a", 128, stats={"failed_builds": 1})
    cloud = Cloud([entry, host("b")])
    cloud.now += 3599
    cloud.call("report_host", host=entry)
    assert cloud.place(dry_run=True) == ["b"]
    cloud.now += 2
    assert cloud.place(dry_run=True) == ["a"]


class TestSolver:
    ONE_HOST = {"id": "g", "policy": "affinity"}  # noqa: RUF012

    def fleet(self):
        return [{"host": "a", "inventory": {"VCPU": 2, "MEMORY_MB": 10**6}}, host("b", 16)]

    def test_it_places_a_batch_that_one_at_a_time_cannot(self):
        options = {"weight_classes": ["RAMWeigher"]}
        assert Cloud(self.fleet(), **options).refusal(3, group=self.ONE_HOST)
        cloud = Cloud(self.fleet(), driver="solver", **options)
        assert cloud.place(3, group=self.ONE_HOST) == ["b"] * 3
        assert cloud.explain()["solver"] == {"status": "optimal", "gap": 0.0}

    def test_running_out_of_time_is_not_a_refusal(self):
        hosts = [host(f"h{n}", 16 + n % 7, racks=[f"r{n % 50}", f"s{n % 41}"]) for n in range(2000)]
        cloud = Cloud(hosts, driver="solver", pulp_solver_timeout_seconds=0.001)
        group = {"id": "g", "policy": "anti-affinity", "scope": "rack"}
        with pytest.raises(SolverTimeout, match="ran out of time"):
            cloud.place(42, group=group, resources=ram(1))
        assert cloud.claims() == []
        assert len(cloud.place(20, group=group)) == 20
        assert cloud.explain()["solver"]["status"] == "feasible"
