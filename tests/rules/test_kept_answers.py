"""What is kept between decisions changes no answer, saves work, and stays small."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import Phase, given
from hypothesis import strategies as st
from msgspec import structs

from scheduler_service.drivers import selection
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import gauges
from scheduler_service.model import state as state_module
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.decision import Decision
from scheduler_service.model.findings import Findings
from scheduler_service.model.group import Group
from scheduler_service.model.host import FREE_DISK_STAT, Aggregate, Host, Inventory
from scheduler_service.model.request import NovaSpec, Part, Request, Requirements, Target
from scheduler_service.model.state import Changes, State
from scheduler_service.rules import catalogue, outlines
from scheduler_service.rules.adapter import Plugins
from scheduler_service.rules.problem import pose
from scheduler_service.rules.rulebook import Rulebook
from tests.support import work
from tests.support.cloud import settings
from tests.support.properties import examples
from tests.support.scenarios import HINTS, POLICIES

SIZE = (("VCPU", 1), ("MEMORY_MB", 1024))
NAMES = [f"h{number}" for number in range(7)]
NEEDS = [
    *[Requirements()] * 3,
    Requirements(availability_zone="east"),
    Requirements(required_traits=("CUSTOM_A",)),
    Requirements(extra_specs=(("capabilities:free_ram_mb", ">= 9000"),)),
    Requirements(extra_specs=(("tier", "gold"),)),
]
METADATA = [
    ("filter_tenant_id", "p"),
    ("ram_weight_multiplier", "-2"),
    ("tier", "gold"),
    ("availability_zone", "east"),
]


def node(name, gib=64, **fields):
    inventory = (("VCPU", Inventory(64, 64)), ("MEMORY_MB", Inventory(gib * 1024, gib * 1024)))
    return Host(name, name, name, (*inventory, ("DISK_GB", Inventory(60, 60))), **fields)


class Unkept(Rulebook):
    """Runs every rule on the real request, and leaves out no answer."""

    def _prepare(self, context, trial):
        self._outlines = outlines.Outlines()
        trial.answer = lambda rule: rule(context) if "multiplier" in rule.func.__name__ else None
        return super()._prepare(context, trial)


class History:
    """Random events on one state, with each decision made again on a state that has no past."""

    def __init__(self, rng, options, patch):
        self.rng, self.patch, self.settings = rng, patch, settings(**options)
        self.state, self.rulebook = State("nova"), Rulebook(self.settings, Plugins())
        self.now, self.count, self.heard, self.undo = 1000.0, 0, {}, Changes()
        self.groups = [
            Group(f"g{n}", rng.choice(POLICIES), rng.choice(["host", "rack"]), 3, 2) for n in (0, 1)
        ]
        self.outcomes = Counter()
        for _ in NAMES:
            self.edit_host()

    def apply(self, **changes):
        self.undo = self.state.apply(Changes(**changes))

    def sometimes(self, value, otherwise=None, odds=0.1):
        return value if self.rng.random() < odds else otherwise

    def part(self, movers):
        rng, self.count = self.rng, self.count + 1
        uuids = [f"vm{self.count}-{n}" for n in range(rng.choice([1, 1, 1, 2, 3]))]
        groups = tuple(
            structs.replace(g, partition=rng.choice("xy")) if g.policy == "partition" else g
            for g in self.groups
            if rng.random() < 0.4
        )
        if movers and rng.random() < 0.3:
            uuids[0] = movers.pop(rng.randrange(len(movers)))
        known = rng.choice([*self.state.instances, "unknown"])
        return Part(
            resources=(
                ("VCPU", 1),
                ("MEMORY_MB", rng.choice([512, 1024, 4096])),
                ("DISK_GB", rng.choice([1, 2, 9, 20])),
            ),
            mirrored=self.sometimes(True, odds=0.02),
            count=len(uuids),
            instance_uuids=tuple(uuids),
            project_id=rng.choice("pppq"),
            requirements=rng.choice(NEEDS),
            groups=groups,
            ignore_hosts=self.sometimes((rng.choice(NAMES),), ()),
            force_hosts=self.sometimes((rng.choice(NAMES),), ()),
            hints=self.sometimes({rng.choice(HINTS): (known,)}, {}),
            target=self.sometimes(Target(host=rng.choice(NAMES))),
        )

    def select(self):
        rng, movers = self.rng, list(self.state.instances)
        listed = tuple(rng.sample(movers, min(len(movers), 3)))
        keys = tuple(rng.sample(self.state.fleet.keys, 1))
        parts = tuple(self.part(movers) for _ in range(self.sometimes(2, 1)))
        novas = [NovaSpec(members=listed, tried=keys), NovaSpec(flavor_sizes=SIZE)]
        request = Request(parts, nova=self.sometimes(rng.choice(novas), odds=0.2))
        unusual = rng.choice(
            [
                Findings(rejecting_nodes=keys),
                Findings(offered={keys[0]: 2}),
                Findings(pooled_classes=frozenset(["DISK_GB"])),
                Findings(nodes_on_networks=keys),
            ]
        )
        findings = self.sometimes([unusual] * len(parts), (), odds=0.2)
        call = selection.Call(f"req-{self.count}", request)

        fresh = State("nova")
        fresh.apply(
            Changes(
                self.state.hosts, self.state.aggregates, self.state.instances, self.state.trails
            )
        )
        fresh.hear(self.heard)
        fresh.gauges = None
        self.patch.setattr(state_module, "LARGE_GROUP", np.inf)
        expected = self.decide(fresh, Unkept(self.settings, Plugins()), call, findings)
        self.patch.setattr(state_module, "LARGE_GROUP", 2)
        found = self.decide(self.state, self.rulebook, call, findings)
        assert repr(found) == repr(expected)
        if not isinstance(found, str):
            self.outcomes[found[0].outcome] += 1
            self.undo = self.state.apply(found[1])

    def decide(self, state, rulebook, call, findings):
        generator, proposal = np.random.default_rng(self.count), None
        try:
            while True:
                result, changes = selection.select(
                    state, call, rulebook, self.now, generator, proposal, findings
                )
                if isinstance(result, Decision):
                    return result, changes, generator.random()
                proposal = result(lambda: 0.0)  # How far a longer search gets is up to chance.
        except InvalidRequest as error:
            return str(error)

    def settle(self):
        """Confirm, dispute or release an instance."""
        if self.state.instances:
            key, instance = self.rng.choice(list(self.state.instances.items()))
            claim = structs.replace(instance.claims[-1], expires_at=None)
            stray = structs.replace(claim, node=self.rng.choice(self.state.fleet.keys))
            after = [*[Instance(key, claim)] * 4, Instance(key, claim, None, (stray,)), None]
            self.apply(instances={key: self.rng.choice(after)})

    def import_many(self):
        """Make a change that is too large for the gauges to follow row by row."""
        claims = [Claim(key, (("VCPU", n),)) for key in self.state.fleet.keys for n in range(1, 9)]
        guests = {f"many{n}": Instance(f"many{n}", claim) for n, claim in enumerate(claims)}
        self.apply(instances=guests)
        self.apply(instances=dict.fromkeys(list(guests)[1:]))

    def edit_host(self):
        rng = self.rng
        host = self.state.hosts.get((new := node(rng.choice(NAMES), 16)).key, new)
        field, values = rng.choice(
            [
                ("inventory", [node("", gib).inventory for gib in (8, 12, 32)]),
                ("traits", [(), ("CUSTOM_A",)]),
                ("racks", [("r1",), ("r2",), ("r1", "r2")]),
                ("availability_zone", ["east", "west"]),
                ("stats", [(), (("tier", "gold"),), (("tier", "tin"),)]),
                ("stats", [((FREE_DISK_STAT, free),) for free in ("10", "45")]),
                *[(name, [False, True]) for name in ("enabled", "forced_down")],
                *[(name, [0, 3]) for name in ("io_workload", "hypervisor_version")],
                ("failed_builds", [0, 1]),
            ]
        )
        host = structs.replace(host, failed_at=self.now, **{field: rng.choice(values)})
        self.apply(hosts={host.key: host})

    def remove_host(self):
        key = self.rng.choice(self.state.fleet.keys)
        if len(self.state.hosts) > 2:
            self.heard.pop(self.state.hosts[key].host, None)
            guests = dict.fromkeys(each.key for each in self.state.instances_on(key))
            self.apply(hosts={key: None}, instances=guests)

    def edit_aggregate(self):
        name, hosts = self.rng.choice("ab"), tuple(self.rng.sample(NAMES, 3))
        aggregate = Aggregate(name, name, hosts, (self.rng.choice(METADATA),))
        self.apply(aggregates={name: self.sometimes(aggregate, odds=0.8)})

    def beat(self):
        name = self.rng.choice(list(self.state.hosts.values())).host
        self.heard[name] = self.now + self.sometimes(90, 0, odds=0.3)
        self.state.hear({name: self.heard[name]})

    def wait(self):
        self.now += self.rng.choice([1, 20, 45, -30])
        lapsed = self.state.take_overdue(self.now, np.inf)
        self.apply(instances={i.key: i.confirmed and Instance(i.uuid, i.confirmed) for i in lapsed})

    def take_back(self):
        if not self.undo.hosts:
            self.undo = self.state.apply(self.undo)

    def try_on_a_copy(self):
        original, undo, self.state = self.state, self.undo, self.state.copy()
        for event in (self.edit_host, self.settle, self.select):
            event()
        self.state, self.undo = original, undo

    def run(self, length):
        events = [self.select] * 8 + [self.settle, self.edit_host, self.beat, self.wait] * 2
        events += [self.remove_host, self.edit_aggregate, self.take_back, self.try_on_a_copy]
        events.append(self.import_many)
        for event in self.rng.choices(events, k=length):
            event()


@pytest.mark.parametrize("driver", ["chance", "filter", "solver"])
def test_kept_and_fresh_decisions_agree_over_random_histories(driver, monkeypatch):
    outcomes = Counter()

    @examples(10, phases=[Phase.generate])  # A seed cannot be shrunk.
    @given(st.integers(0, 2**32), st.booleans())
    def agree(seed, every_rule):
        options = {"driver": driver, "claim_ttl": 100, "build_failure_ttl": 50}
        options["weigh_by"] = "share" if seed % 3 == 0 else "amount"
        monkeypatch.setattr(gauges, "_MOST_MARKS", 32 if seed % 2 else 2)
        monkeypatch.setattr(gauges, "_MOST_GAUGES", 24 if seed % 5 else 4)
        if every_rule:
            options |= {
                "enabled_filters": list(catalogue.FILTERS),
                "weight_classes": list(catalogue.WEIGHERS),
                "host_subset_size": 2,
                "max_racks_per_tenant": 5,
            }
        history = History(random.Random(seed), options, monkeypatch)
        history.run(120)
        outcomes.update(history.outcomes)

    agree()
    assert min(outcomes["placed"], outcomes["refused"]) > outcomes.total() / 10


class Bench:
    def __init__(self, hosts, groups=(), members=0):
        self.state, self.rulebook = State("nova"), Rulebook(settings(), Plugins())
        nodes = [node(f"h{number}", traits=("CUSTOM_A",) * (number % 2)) for number in range(hosts)]
        claims = [Claim(nodes[n % hosts].key, SIZE, "p", groups) for n in range(members)]
        instances = {f"m{n}": Instance(f"m{n}", claim) for n, claim in enumerate(claims)}
        self.state.apply(Changes(hosts={each.key: each for each in nodes}, instances=instances))

    def place(self, project="p", **fields):
        uuid = f"vm{len(self.state.instances)}"
        call = selection.Call(uuid, Request((Part(SIZE, 1, (uuid,), project, **fields),)))
        decision, changes = selection.select(
            self.state, call, self.rulebook, 0.0, np.random.default_rng(0)
        )
        assert decision.outcome == "placed"
        self.state.apply(changes)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_member_of_a_large_group_costs_no_more_than_one_of_a_small_group(policy):
    def calls(members):
        groups = (Group("g", policy, max_per_domain=100),)
        bench = Bench(200, groups, members)
        bench.place(groups=groups)
        return work.calls(lambda: bench.place(groups=groups))

    assert calls(5000) < 1.1 * calls(20)


def test_other_projects_heartbeats_and_reports_do_not_have_the_rules_prepared_again():
    bench = Bench(50)
    bench.place(requirements=Requirements(flavor_name="other"))
    first = work.calls(bench.place)
    again = work.calls(bench.place)
    assert again < 0.7 * first
    busy = node("h0", io_workload=2)
    bench.state.apply(Changes(hosts={busy.key: busy}, heartbeats={"h1": 0.0}))
    assert work.calls(lambda: bench.place("another")) < (again + first) / 2


def test_a_claim_copies_no_array_and_a_known_request_is_posed_without_any():
    bench = Bench(20_000)
    bench.place()
    request, node = Request((Part(SIZE, 1, ("new",), "p"),)), bench.state.fleet.keys[0]

    def claim_and_pose():
        bench.state.apply(Changes(instances={"a": Instance("a", Claim(node, SIZE))}))
        return pose(bench.state, request, bench.rulebook, 0.0, is_fleeting=True)

    assert work.memory(claim_and_pose)[1] < 20_000  # That is a byte for each host.


@pytest.mark.parametrize("length", [10, 10_000, 400_000])
def test_ever_new_requests_do_not_fill_the_memory(length, monkeypatch):
    monkeypatch.setattr(outlines, "MOST_BYTES", 2**16)
    bench = Bench(50)

    def kept_by_rulebook():
        for number in range(100):
            needs = Requirements(extra_specs=(("a:b", f"{number:0{length}}"),))
            pose(bench.state, Request((Part(SIZE, requirements=needs),)), bench.rulebook, 0.0)
        return bench.rulebook._outlines._generation.entries

    assert sum(len(repr(outline)) + 2**10 for outline in kept_by_rulebook()) < 2**16
