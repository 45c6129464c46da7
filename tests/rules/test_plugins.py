"""The manual's plug-in, built and installed as it says."""

import json
import random
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from scheduler_service.conf import loading, plugins
from scheduler_service.exceptions import InvalidConfiguration, RuleFailed
from tests.conftest import needing
from tests.support import lab, work
from tests.support.cloud import Cloud, guest, host

PAGE = (Path(__file__).parents[2] / "docs/plugins.rst").read_text()
MORE_RULES = """
def two_at_most(host, request): return 2
def broken(host, request): raise SystemExit(1)
def vague(host, request): return None
def hinted(host, request): return host.host in request.scheduler_hints["mine"]
asked = []
def young(host, request):
    asked.append(host.stats["age"])
    return int(host.stats["age"]) < request.resources["VCPU"]
young.reads = ["host.stats", "request.resources"]
def nosy(host, request):
    try: return bool(host.traits)
    except Exception: return True
nosy.reads = ["host.stats"]
def misspelt(host, request): return True
misspelt.reads = ["host.trait"]
def roomy(host, request):
    room = host.free["VCPU"] * 7 + host.free.get("CUSTOM_GPU", 0) / host.capacity["VCPU"]
    return room - host.num_instances * len(host.metadata.get("tier", ()))
def declared(host, request): return roomy(host, request)
declared.reads = ["host.free", "host.capacity", "host.num_instances", "host.metadata"]
seen = {}
def witness(host, request):
    seen[host.host] = (host, request)
    return True
def neighbours(host, request): return witness(host, request)
neighbours.reads = ["host.host", "host.instances"]
def undeclared(host, request): return not host.instances
def company(host, request):
    return -sum(each.project_id == request.project_id for each in host.instances.values())
company.reads = ["host.instances", "request.project_id"]
def apart(host, request): return not set(host.aggregates) & set(request.group.aggregates)
apart.reads = ["host.aggregates", "request.group"]
"""
IN_NOVA = """
import json, sys
from novalab import client
client.import_nova()
from nova import objects
from nova.scheduler.host_manager import HostState
source, hosts, exclusive, projects = json.load(sys.stdin)
exec(source)
def state(name, owners):
    state = HostState(name, name, None)
    state.aggregates = [objects.Aggregate(metadata={"exclusive": "true"})] * (name in exclusive)
    state.instances = {n: objects.Instance(project_id=each) for n, each in enumerate(owners)}
    return state
states, passes = [state(*each) for each in hosts.items()], ExclusiveHostFilter().host_passes
specs = [objects.RequestSpec(project_id=each) for each in projects]
print(json.dumps([[each.host for each in states if passes(each, spec)] for spec in specs]))
"""
MORE_ENTRIES = """
entry-points."scheduler_service.filters".Two = "acme_rules:two_at_most"
entry-points."scheduler_service.filters".Hinted = "acme_rules:hinted"
entry-points."scheduler_service.filters".Broken = "acme_rules:broken"
entry-points."scheduler_service.filters".Vague = "acme_rules:vague"
entry-points."scheduler_service.filters".Absent = "no_such_module:rule"
entry-points."scheduler_service.weighers".Broken = "acme_rules:broken"
entry-points."scheduler_service.weighers".Vague = "acme_rules:vague"
entry-points."scheduler_service.filters".Young = "acme_rules:young"
entry-points."scheduler_service.filters".Nosy = "acme_rules:nosy"
entry-points."scheduler_service.filters".Misspelt = "acme_rules:misspelt"
entry-points."scheduler_service.weighers".Roomy = "acme_rules:roomy"
entry-points."scheduler_service.weighers".Declared = "acme_rules:declared"
entry-points."scheduler_service.filters".Witness = "acme_rules:witness"
entry-points."scheduler_service.filters".Neighbours = "acme_rules:neighbours"
entry-points."scheduler_service.filters".Undeclared = "acme_rules:undeclared"
entry-points."scheduler_service.filters".Apart = "acme_rules:apart"
entry-points."scheduler_service.weighers".Company = "acme_rules:company"
"""


def listing(language, number=0):
    return textwrap.dedent(re.findall(rf"code:: {language}\n((?:\n| {{4}}.*)+)", PAGE)[number])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("acme"), tmp_path_factory.mktemp("site")
    (source / "acme_rules.py").write_text(listing("python") + listing("python", 2) + MORE_RULES)
    (source / "pyproject.toml").write_text(listing("toml") + listing("toml", 1) + MORE_ENTRIES)
    pip = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target"]
    subprocess.run([*pip, target, source], check=True, capture_output=True)
    return target


@pytest.fixture(autouse=True)
def _installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    plugins.installed.cache_clear()
    yield
    plugins.installed.cache_clear()


def with_gpus(name, gpus, **fields):
    return {"host": name, "inventory": {"VCPU": 64, "CUSTOM_GPU": gpus}, **fields}


def test_the_manuals_example(driver, tmp_path):
    (tmp_path / "acme.conf").write_text(listing("ini"))
    settings = loading.settings_from(loading.load([str(tmp_path / "acme.conf")]))
    cloud = Cloud(
        [with_gpus("a", 1), with_gpus("b", 4), with_gpus("old", 8, stats={"age": 7})],
        driver=driver,
        enabled_filters=list(settings.enabled_filters),
        weight_classes=list(settings.weight_classes),
    )
    assert cloud.allowed(resources={"VCPU": 4}) == ["a", "b", "old"]
    assert cloud.refusal(resources={"VCPU": 8}, ignore_hosts=["a", "b"]).causes["AgeFilter"] == 1
    assert cloud.place(resources={"VCPU": 8}) in ([["a"], ["b"]] if driver == "chance" else [["b"]])


def test_a_weigher_follows_the_batch(weighing_driver):
    cloud = Cloud(
        [with_gpus("a", 4), with_gpus("b", 6)],
        driver=weighing_driver,
        weight_classes=["GpuWeigher"],
    )
    assert sorted(cloud.place(4, resources={"CUSTOM_GPU": 1})) == ["a", "b", "b", "b"]


def test_a_plug_in_adds_to_the_built_in_filters(driver):
    cloud = Cloud(
        [host("a", instances=[guest("old")]), host("b"), host("c")],
        driver=driver,
        available_filters=["acme_rules.Two"],
        enabled_filters=["Two", "DifferentHostFilter"],
    )
    away = {"different_host": "old"}
    assert cloud.refusal(5, scheduler_hints=away).causes == {"different_host": 1, "Two": 2}
    assert sorted(cloud.place(4, scheduler_hints=away)) == ["b", "b", "c", "c"]


def test_a_plug_in_may_have_hints_of_its_own():
    cloud = Cloud([host("a"), host("b")], enabled_filters=["Hinted"])
    assert cloud.allowed(scheduler_hints={"mine": "b"}) == ["b"]
    assert cloud.explain()["ignored_hints"] == []


@pytest.mark.parametrize("option", ["enabled_filters", "weight_classes"])
@pytest.mark.parametrize(
    ("name", "message"), [("Broken", "Broken raised SystemExit"), ("Vague", "Vague must answer")]
)
def test_a_plug_in_that_raises_fails_only_that_request_and_by_name(option, name, message):
    cloud = Cloud([host("a")], **{option: [name]})
    with pytest.raises(RuleFailed, match=message):
        cloud.place()
    assert cloud.claims() == []


def test_a_plug_in_that_cannot_be_loaded_stops_start_up_only_if_it_is_named():
    with pytest.raises(InvalidConfiguration, match="the plug-in Absent cannot be loaded"):
        Cloud(enabled_filters=["Absent"])
    assert Cloud([host("a")]).place() == ["a"]


def test_a_plugin_that_declares_its_fields_is_asked_once_for_each_value():
    hosts = [host(f"h{n}", stats={"age": n % 3}) for n in range(2000)]
    cloud = Cloud(hosts, enabled_filters=["Young"])
    asked = sys.modules["acme_rules"].asked
    asked.clear()
    for project in "abc":
        assert int(cloud.place(project_id=project)[0][1:]) % 3 == 0
    assert sorted(asked) == ["0", "1", "2"]
    assert work.calls(cloud.place) < len(hosts)
    cloud.load({"hosts": [host("h0", stats={"age": 9})]})
    cloud.refusal(ignore_hosts=[f"h{n}" for n in range(3, 2000)])
    assert asked[3:] == ["9"]
    assert cloud.place(resources={"VCPU": 2}, ignore_hosts=[f"h{n}" for n in range(2, 2000)]) == [
        "h1"
    ]
    assert not cloud.manager.rulebook.asks_every_host
    assert Cloud(enabled_filters=["Young", "Two"]).manager.rulebook.asks_every_host


def test_declaring_the_fields_changes_no_answer():
    hosts = [with_gpus(f"g{n}", 4 + n % 2) for n in range(6)] + [host("a"), host("b")]
    tiers = [{"name": "t", "hosts": ["g1", "a"], "metadata": {"tier": "x, y"}}]
    clouds = [Cloud(hosts, tiers, weight_classes=[name]) for name in ("Roomy", "Declared")]
    rng = random.Random(0)
    for _ in range(15):
        count, size = (
            rng.randint(1, 2),
            {"VCPU": rng.randint(1, 4), "CUSTOM_GPU": rng.randint(0, 1)},
        )
        plain, declared = (cloud.ask(count, resources=size) for cloud in clouds)
        assert plain == declared


def test_a_wrong_declaration_is_named():
    with pytest.raises(RuleFailed, match=r"Nosy read host\.traits, which its attribute `reads`"):
        Cloud([host("a")], enabled_filters=["Nosy"]).place()
    with pytest.raises(InvalidConfiguration, match=r"Misspelt has reads = \['host\.trait'\]"):
        Cloud(enabled_filters=["Misspelt"])
    with pytest.raises(RuleFailed, match=r"Undeclared read host\.instances, which its attribute"):
        Cloud([host("a")], enabled_filters=["Undeclared"]).place()


def test_the_ported_filter_allows_the_hosts_that_the_original_does_in_nova():
    owners = {"a": [], "b": ["p"], "c": ["q"], "d": ["p", "q"], "shared": ["q"]}
    with needing():
        case = json.dumps([listing("python", 1), owners, list("abcd"), list("pqr")])
        in_nova = json.loads(lab.run("-c", IN_NOVA, text=case))
    cloud = Cloud(
        [
            host(name, instances=[guest(name + each, project_id=each) for each in projects])
            for name, projects in owners.items()
        ],
        [{"name": "private", "hosts": list("abcd"), "metadata": {"exclusive": "true"}}],
        available_filters=["acme.filters.ExclusiveHostFilter"],
        enabled_filters=["ExclusiveHostFilter"],
        max_attempts=9,
    )
    assert [cloud.allowed(project_id=each) for each in "pqr"] == in_nova
    assert in_nova == [["a", "b", "shared"], ["a", "c", "shared"], ["a", "shared"]]
    cloud.place(project_id="p", ignore_hosts=["b", "shared"])  # A pending claim counts at once.
    assert cloud.allowed(project_id="r") == ["shared"]
    assert cloud.manager.rulebook.looks_at_residents


def test_a_plug_in_sees_the_aggregates_the_instances_and_the_group():
    group = {"id": "web", "policy": "soft-affinity"}
    flavor = {"flavor_name": "m1", "extra_specs": {"x:y": "1"}}
    old = guest("Old", project_id="p", group=group, request=flavor)
    hosts = [host("a", instances=[old], hypervisor_type="QEMU"), host("b")]
    aggregates = [{"name": "row-1", "hosts": ["a"], "metadata": {"uses": "x, y"}}]
    Cloud(hosts, aggregates, enabled_filters=["Witness"]).place(
        ["new"], project_id="p", group=group
    )
    seen = sys.modules["acme_rules"].seen
    view, request = seen["a"]
    assert [(each.name, each.metadata) for each in view.aggregates] == [("row-1", {"uses": "x, y"})]
    assert (view.hypervisor_type, seen["b"][0].aggregates) == ("QEMU", ())
    assert (request.instance_uuids, request.group.id) == (("new",), "web")
    assert (request.group.members, request.group.hosts) == (("Old",), ("a",))

    Cloud(hosts, enabled_filters=["Neighbours"]).place()
    instance = seen["a"][0].instances["Old"]
    assert (instance.project_id, instance.group_id, instance.flavor_name) == ("p", "web", "m1")
    assert (instance.extra_specs, instance.resources["VCPU"]) == ({"x:y": "1"}, 1)
    assert seen["b"][0].instances == {}


def test_a_remembered_answer_follows_the_groups_members(driver):
    rows = [{"name": name, "hosts": [f"{name}1", f"{name}2"]} for name in "ab"]
    hosts = [host(name) for row in rows for name in row["hosts"]]
    cloud = Cloud(hosts, rows, driver=driver, enabled_filters=["Apart"])
    group = {"id": "db", "policy": "soft-affinity"}
    assert {cloud.place(group=group)[0][0] for _ in range(2)} == {"a", "b"}
    assert cloud.refusal(group=group).causes == {"Apart": 4}


def test_a_weigher_of_instances_follows_the_batch(weighing_driver):
    hosts = [host("a", instances=[guest(f"old{n}", project_id="p") for n in range(2)]), host("b")]
    cloud = Cloud(hosts, driver=weighing_driver, weight_classes=["Company"])
    assert sorted(cloud.place(4, project_id="p")) == ["a", "b", "b", "b"]
