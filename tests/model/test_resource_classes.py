"""A fleet with a great many resource classes, of which each host has a few."""

import random
from collections import Counter

from tests.support import work
from tests.support.cloud import Cloud


def fleet_of(hosts, classes):
    def entry(number):
        names = [f"CUSTOM_C{(4 * number + n) % classes}" for n in range(4)]
        return {
            "host": f"h{number}",
            "inventory": {"VCPU": 8} | dict.fromkeys(names, 4),
            "instances": [{"uuid": f"i{number}", "resources": dict.fromkeys(names, 1)}],
        }

    return [entry(number) for number in range(hosts)]


def test_costs_follow_the_inventories_and_not_classes_times_hosts():
    hosts, classes = 1000, 2000
    cloud, dense = Cloud(), 8 * hosts * classes
    assert work.memory(lambda: cloud.load({"hosts": fleet_of(hosts, classes)}))[0] < dense / 2
    assert work.calls(cloud.manager.status) < 30 * classes
    assert work.calls(cloud.manager.status) < classes / 2  # Nothing has changed.
    assert work.calls(cloud.manager.hosts) < 60 * hosts
    cloud.place(resources={"CUSTOM_C7": 1})
    assert work.calls(lambda: cloud.place(resources={"CUSTOM_C8": 1})) < 3000


def test_the_status_is_the_sum_of_the_hosts_as_the_fleet_changes():
    rng, entries = random.Random(1), fleet_of(120, 150)
    cloud = Cloud(entries[:100])
    for newcomer in entries[100:]:
        cloud.load({"hosts": [newcomer]})
        cloud.manager.set_enabled([newcomer["host"]], rng.random() < 0.5)
        gone, shrunk = rng.sample(cloud.manager.hosts(), 2)
        cloud.manager.remove_hosts([gone["host"]], force=True)
        inventory = dict.fromkeys(shrunk["resources"], 2)
        cloud.load({"hosts": [{"host": shrunk["host"], "inventory": inventory}]})
        cloud.place(resources={"VCPU": 1})

        claimed = sum((Counter(c["resources"]) for c in cloud.manager.claims()), Counter())
        expected = {}
        for host in cloud.manager.hosts():
            for name, its in host["resources"].items():
                free = max(0, its["capacity"] - its["used"]) * host["enabled"]
                expected.setdefault(name, Counter()).update(its, free=free)
        totals = cloud.manager.status()["resources"]
        assert totals == {name: dict(sums) for name, sums in expected.items()}
        assert all(its["used"] == claimed[name] for name, its in totals.items())


def test_a_host_that_uses_a_class_which_it_has_lost_is_overfull():
    cloud = Cloud(fleet_of(100, 200))
    cloud.call("report_host", host={"host": "h3", "inventory": {"VCPU": 8}})
    status = cloud.manager.status()
    assert [w["hosts"] for w in status["warnings"] if w["kind"] == "overfull"] == [["h3"]]
    assert status["resources"]["CUSTOM_C12"] == {"capacity": 4, "used": 2, "free": 3}


def test_an_empty_fleet_has_no_classes():
    assert Cloud().manager.status()["resources"] == {}
