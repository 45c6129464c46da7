"""Every shape works with every driver and plan, and a new shape needs no change to them."""

import dataclasses
import inspect
import json
from collections import Counter

import numpy as np
import pytest

from scheduler_service.drivers import selection
from scheduler_service.model.reason import Reason
from scheduler_service.rules import adapter, catalogue, shapes
from scheduler_service.rules.rulebook import Rulebook
from tests.support.cloud import Cloud, guest, host, ram


def kinds(base=shapes.Constraint):
    """The product's constraints, apart from those that are only bases for others."""
    for kind in base.__subclasses__():
        is_base = inspect.isabstract(kind) and kind.__module__ in BASES
        if kind.__module__.startswith("scheduler_service.") and not is_base:
            yield kind
        yield from kinds(kind)


def group(policy, **more):
    return {"group": {"id": "g", "policy": policy, **more}}


BASES = (shapes.Shape.__module__, shapes.LocalShape.__module__)
# Three hosts, each a rack of its own, hold 4, 4 and 2 of the usual instance.
HOSTS = [host("a", 16), host("b", 16), host("c", 8)]
# For each shape: the options and the request that bring it in, how many instances fit one at a
# time, and the cause that stops the next.
SCENARIOS = {
    "Mask": ({}, {"ignore_hosts": ["a"]}, 6, "ignore_hosts"),
    "Capacity": ({}, {}, 10, "MEMORY_MB"),
    "Limit": (
        {"enabled_filters": ["NumInstancesFilter"], "max_instances_per_host": 1},
        {},
        3,
        "num_instances",
    ),
    "Headcount": ({}, group("anti-affinity"), 3, "anti-affinity"),
    "Together": ({}, group("affinity") | {"ignore_hosts": ["c"]}, 4, "affinity"),
    "Skew": ({}, group("spread", max_skew=1), 8, "spread"),
    "Apart": ({}, group("partition", partition="x"), 10, "MEMORY_MB"),
    "AtMost": (
        {"enabled_filters": ["TenantRackConstraint"], "max_racks_per_tenant": 1},
        {"project_id": "p", "ignore_hosts": ["c"]},
        4,
        "tenant_racks",
    ),
    "Pairing": ({}, {"mirrored": True, "ignore_hosts": ["c"]}, 4, "MEMORY_MB"),
    "Share": ({"enabled_filters": ["Two"]}, {}, 6, "Two"),
    "Fit": ({}, {"devices": [{"type": "GPU", "slots": 2}]}, 4, "devices"),
    "PartialCapacity": ({}, {"extra_specs": {"hw:cpu_policy": "dedicated"}}, 5, "PCPU"),
}
CELL = {"id": 0, "memory_mb": 16384, "shared_cpus": "0-7", "dedicated_cpus": "0-7"}
OWN_HOSTS = {
    "Fit": [
        host(name, devices=[{"address": address, "type": "GPU", "slots": 3} for address in "xy"])
        for name in "ab"
    ],
    "PartialCapacity": [
        host("a", inventory={"PCPU": 2, "MEMORY_MB": 16384}, numa=[CELL]),
        host("b", inventory={"VCPU": 3, "MEMORY_MB": 16384}, numa=[CELL]),
    ],
}


def two(host, request):
    return 2 - host.num_instances


def by_size(host, request):
    """Four small instances or two large ones, and any number of tiny ones."""
    return {1: True, 2: 4, 4: 2}[request.resources["MEMORY_MB"] // 1024]


@dataclasses.dataclass(frozen=True, eq=False)
class Bins(shapes.LocalShape):
    """Each host has two bins of 6 GiB, and an instance gets the first one that it fits in.

    The load is what each bin holds.
    """

    size: int

    assigns = "bin"

    def _bins(self, load):
        return np.zeros((self.domains.size, 2), np.int64) if load is None else load

    def fits(self, load):
        return (self._bins(load) + self.size <= 6).any(axis=1)

    def assign(self, load, row):
        return int((self._bins(load)[row] + self.size <= 6).argmax())

    def charged(self, load, rows):
        load = self._bins(load).copy()
        for row in rows:
            load[row, self.assign(load, row)] += self.size
        return load

    def holds(self, load):
        return bool((load <= 6).all())

    def room_for(self, count):
        return np.full(self.domains.size, 2 * (6 // self.size))


def bins(context):
    size = dict(context.part.resources)["MEMORY_MB"] // 1024
    yield Bins("bins", "bins", context.fleet.nodes, Reason("no_bin"), size)


@pytest.fixture(autouse=True)
def _more_rules(monkeypatch):
    monkeypatch.setitem(catalogue.FILTERS, "Two", adapter.Adapter("Two", lambda: two).as_filter())
    monkeypatch.setitem(
        catalogue.FILTERS, "BySize", adapter.Adapter("BySize", lambda: by_size).as_filter()
    )
    monkeypatch.setitem(catalogue.FILTERS, "Bins", catalogue.Filter(bins))


@pytest.fixture
def posed(monkeypatch):
    """The classes of the constraints that the rules have answered with."""
    seen, apply = set(), Rulebook.apply

    def watched(self, context):
        constraints, scores = apply(self, context)
        seen.update(map(type, constraints))
        return constraints, scores

    monkeypatch.setattr(Rulebook, "apply", watched)
    return seen


def parts(*counts_and_sizes):
    return [{"num_instances": count, "resources": ram(gib)} for count, gib in counts_and_sizes]


def fits(cloud, **request):
    return cloud.call("capacity", request={"resources": ram(4), **request})


@pytest.mark.parametrize("kind", dict.fromkeys(kinds()), ids=lambda kind: kind.__name__)
def test_each_shape_is_honoured_everywhere(kind, driver, posed):
    options, request, most, cause = SCENARIOS[kind.__name__]
    cloud = Cloud(OWN_HOSTS.get(kind.__name__, HOSTS), driver=driver, **options)

    assert len(cloud.place(most, dry_run=True, **request)) == most
    assert cause in cloud.refusal(most + 1, **request).causes
    assert cloud.explain()["nearest_miss"]["lacks"]
    headroom = fits(cloud, **request)
    assert (headroom["fits"], cause in headroom["causes"]) == (most, True)

    mixed = {"objective": "fewest_hosts", **request}
    assert len(cloud.place(most, dry_run=True, parts=parts((most - 1, 4), (1, 3)), **mixed)) == most
    cloud.refusal(most + 1, parts=parts((most, 4), (1, 3)), **mixed)
    assert kind in posed


def test_a_new_local_shape_needs_no_change_to_the_drivers(driver):
    cloud = Cloud([host("a"), host("b")], driver=driver, enabled_filters=["Bins"])
    assert fits(cloud) == {"fits": 4, "causes": {"bins": 2}}
    assert sorted(cloud.place(4, dry_run=True)) == ["a", "a", "b", "b"]
    assert "Nearest miss: a no bin" in str(cloud.refusal(5))
    # Either part would fit on one host by itself, so the solver's first answer needs repair.
    both = cloud.place(4, dry_run=True, parts=parts((2, 4), (2, 5)), objective="fewest_hosts")
    assert sorted(both) == ["a", "a", "b", "b"]
    assert cloud.refusal(5, parts=parts((3, 4), (2, 5))).causes == {"bins": 2}


def test_the_relaxed_problem_proves_a_refusal():
    cloud = Cloud([host("a"), host("b")], driver="solver", enabled_filters=["Bins"])
    assert "The allowed hosts have room for 4 of the 5 instances." in str(cloud.refusal(5))


@pytest.mark.parametrize("objective", ["weights", "fewest_hosts"])
def test_parts_share_a_plug_ins_limit(driver, objective):
    cloud = Cloud([host("a", 640), host("b")], driver=driver, enabled_filters=["Two"])
    cloud.refusal(5, parts=parts((2, 4), (2, 2), (1, 1)), objective=objective)
    placed = cloud.place(4, parts=parts((2, 4), (2, 2)), objective=objective)
    assert Counter(placed) == {"a": 2, "b": 2}


def test_a_plug_in_may_allow_each_part_a_different_number(driver):
    cloud = Cloud([host("a")], driver=driver, enabled_filters=["BySize"])
    assert cloud.refusal(4, parts=parts((3, 2), (1, 4))).causes == {"BySize": 1}
    assert cloud.place(12, parts=parts((2, 2), (1, 4), (9, 1))) == ["a"] * 12


def test_an_evacuation_keeps_a_plug_ins_limit(manage, file_of, tmp_path):
    guests = [guest(f"vm{number}") for number in range(5)]
    fleet = file_of({"hosts": [host("a", instances=guests), host("b")]}, "fleet.json")
    (conf := tmp_path / "two.conf").write_text("[filter_scheduler]\nenabled_filters = Two\n")
    result = manage("--config-file", conf, "--fleet", fleet, "evacuate", "a", "--format", "json")
    plan = json.loads(result.out)
    assert (len(plan["moves"]), len(plan["unplaced"])) == (2, 3)


def test_parts_share_a_plug_in_weighers_count(monkeypatch):
    emptiest = adapter.Adapter(
        "Emptiest", lambda: lambda host, request: -host.num_instances
    ).as_weigher()
    monkeypatch.setitem(catalogue.WEIGHERS, "Emptiest", emptiest)
    cloud = Cloud([host("a"), host("b")], weight_classes=["Emptiest"])
    assert cloud.place(2, parts=parts((1, 4), (1, 2))) == ["a", "b"]


def test_a_new_shape_can_assign_on_the_hosts_that_a_driver_chose(driver, monkeypatch):
    given, conclude = [], selection.conclude

    def watched(edits, call, problem, decision, choices, secondaries):
        given.extend(problem.assignments(choices))
        return conclude(edits, call, problem, decision, choices, secondaries)

    monkeypatch.setattr(selection, "conclude", watched)
    Cloud([host("a")], driver=driver, enabled_filters=["Bins"]).place(2)
    assert given == [[{"bin": 0}], [{"bin": 1}]]
