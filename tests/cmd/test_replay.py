"""Traces: replaying them, and exporting them."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import trace
from tests.conftest import needing
from tests.support import nova, servers, topology
from tests.support.cloud import VM, Cloud, host, ram
from tests.support.deployment import Deployment
from tests.support.servers import write_config

ETC = Path(__file__).parents[2] / "etc"
FLEET, TRACE = ETC / "fleet.example.yaml", ETC / "trace.example.jsonl"
PACKING = ETC / "scheduler-service.packing.conf"


@pytest.fixture
def trace_of(tmp_path):
    def write(lines):
        (tmp_path / "trace.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
        return tmp_path / "trace.jsonl"

    return write


@pytest.fixture
def replay(as_json, file_of, trace_of, tmp_path):
    def run(hosts, lines, *flags, **groups):
        config = write_config(tmp_path / "replay.conf", **groups)
        fleet = file_of({"hosts": hosts})
        return as_json("replay", trace_of(lines), "--fleet", fleet, "--config-file", config, *flags)

    return run


def select(gib, *uuids, **more):
    return {"select": {"resources": ram(gib), "instance_uuids": list(uuids), **more}}


def hosts_of(report):
    return [[each["host"] for each in result.get("placements", ())] for result in report["results"]]


def test_the_summary_adds_up(replay, tmp_path):
    hosts = [host("a", 10), host("b", 10), host("c", 100, enabled=False)]
    lines = [
        select(8, "x"),
        select(6, "y"),
        select(8, "z"),
        {"release": ["X", "z"]},
        select(5, required_traits=["CUSTOM_RARE"]),
        select(5),
    ]
    report = replay(hosts, lines)
    assert hosts_of(report) == [["a"], ["b"], [], [], ["a"]]
    assert list(report["results"][2]) == [
        "request_id",
        "error",
        "message",
        "causes",
        "deciding_cause",
    ]
    summary = report["summary"]
    assert (summary["requests"], summary["placed"], summary["refused"]) == (5, 3, 2)
    assert summary["refused_by_cause"] == {"MEMORY_MB": 1, "traits": 1}
    assert (summary["first_refusal"]["line"], summary["first_refusal"]["placed_before"]) == (3, 2)
    assert (summary["hosts"], summary["hosts_in_use"]) == (2, 2)
    assert summary["resources"]["MEMORY_MB"] == {"capacity": 20480, "used": 11264}
    assert summary["stranded"] == {"VCPU": 63, "MEMORY_MB": 4096}  # On b.
    assert summary["balance"] == {"VCPU": 0, "MEMORY_MB": pytest.approx(0.05)}
    assert not (tmp_path / "data").exists()


def test_a_seed_repeats_a_run_and_another_changes_it(replay):
    hosts, lines = [host(f"h{n}") for n in range(20)], [select(1, num_instances=2)] * 10
    first, again, other = (
        replay(hosts, lines, "--seed", seed, scheduler={"driver": "chance"}) for seed in (1, 1, 2)
    )
    assert first == again
    assert hosts_of(first) != hosts_of(other)


def test_claims_stay_pending_unless_they_are_to_be_confirmed(replay):
    rules = {"enabled_filters": "IoOpsFilter", "max_io_ops_per_host": 2}
    options = {"filter_scheduler": rules, "scheduler": {"claim_ttl": 1}}
    assert replay([host("a")], [select(1)] * 5, **options)["summary"]["placed"] == 2
    assert replay([host("a")], [select(1)] * 5, "--confirm", **options)["summary"]["placed"] == 5


def test_a_compared_configuration_gives_what_it_would_alone(manage, as_json, tmp_path):
    command = ("replay", TRACE, "--fleet", FLEET)
    both = as_json(*command, "--compare", PACKING)
    [compared] = both.pop("compared")
    assert (compared.pop("overlay"), len(compared.pop("differences"))) == (False, 4)
    assert compared == {"config": str(PACKING), **as_json(*command, "--config-file", PACKING)}
    assert both == as_json(*command)
    assert "3 of 5    5 of 5" in manage(*command, "--compare", PACKING).out


def test_an_overlay_keeps_the_filters_in_force_and_a_whole_file_is_seen_to_drop_them(
    replay, manage, tmp_path
):
    other = write_config(tmp_path / "other.conf", filter_scheduler={"ram_weight_multiplier": -9})
    in_force = {
        "filter_scheduler": {"enabled_filters": "NumInstancesFilter", "max_instances_per_host": 2},
        "database": {"connection": "mysql+pymysql://me:hunter2@db/scheduler"},
    }
    flags = ("--overlay", other, "--compare", other)
    report = replay([host("a", 32), host("b")], [select(1)] * 3, *flags, **in_force)
    laid_over, whole = report["compared"]
    assert (hosts_of(laid_over), hosts_of(whole)) == ([["a"], ["a"], ["b"]], [["a"]] * 3)
    assert laid_over["differences"] == [
        {"option": "[filter_scheduler] ram_weight_multiplier", "first": 1, "value": -9}
    ]
    assert "[filter_scheduler] enabled_filters" in [each["option"] for each in whole["differences"]]
    config = ("--config-file", tmp_path / "replay.conf")
    text = manage("replay", TRACE, "--fleet", FLEET, *config, *flags).out
    assert "NumInstancesFilter" in text
    assert "hunter2" not in text + json.dumps(report)


@pytest.mark.parametrize(
    "hosts", [[], [host("a")], [host("a", racks=["$\\oops$", "<b>機</b>"]), host("b", racks=["2"])]]
)
def test_a_plot_takes_names_as_text(replay, tmp_path, hosts):
    replay(hosts, [select(40)] * 3, "--plot", tmp_path / "plot.svg", "--compare", PACKING)
    picture = (tmp_path / "plot.svg").read_text()
    assert "Requests refused so far" in picture
    assert ("Each zone" in picture) == bool(hosts)
    assert ("$\\oops$" in picture) == (len(hosts) == 2)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").rstrip().encode(),
        lambda text: (text + "\n  \n").encode(),
        lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=2).encode(),
    ],
)
def test_a_trace_gives_the_same_result_however_it_is_saved(as_json, tmp_path, saved):
    (tmp_path / "saved").write_bytes(saved(TRACE.read_text()))
    results = [as_json("replay", path, "--fleet", FLEET) for path in (TRACE, tmp_path / "saved")]
    assert results[0] == results[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Monday's workload", "line 3, column 1: not valid JSON"),
        ('{"select": {"resources": {"VCPU": 1}', "line 3, column 37: not valid JSON: it ends too"),
        (
            '{"Select": {}}',
            "line 3: expected an object with one key, select or release, and not Se",
        ),
        ('{"release": [], "release": []}', "line 3: the key release is given twice"),
        ('{"release": "x"}', "line 3: release: expected `array`"),
        ('{"select": 3}', "line 3: request: expected `object`"),
        ('{"select": {"resources": {"VCPU": -1}}}', "line 3: request.resources.VCPU"),
        (
            json.dumps(select(1, group={"id": "g", "policy": "spread"})),
            "line 3: group g is affinity",
        ),
    ],
)
def test_a_bad_line_is_named(manage, tmp_path, text, message):
    first = json.dumps(select(1, group={"id": "g", "policy": "affinity"}))
    (tmp_path / "t").write_text(f"{first}\n\n{text}\n")
    result = manage("replay", tmp_path / "t", "--fleet", FLEET)
    assert (result.status, result.out) == (2, "")
    assert f"{tmp_path}/t: {message}" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--fleet"),
        (["--fleet", FLEET, "--plot", "use.doc"], "must end in .png"),
        (["--fleet", FLEET, "--plot", "nowhere/use.png"], "no directory nowhere"),
        (["--fleet", FLEET, "--compare", "none.conf"], "none.conf: No such file"),
        (["--fleet", FLEET, "--overlay", "none.conf"], "none.conf: No such file"),
    ],
)
def test_bad_flags_are_refused_first(manage, flags, message):
    result = manage("replay", "no-such-trace", *flags)
    assert (result.status, message in result.err) == (2, True)


def test_a_public_trace_breaks_no_rule_and_the_check_detects_violations(replay, driver):
    with needing():
        hosts, requests = topology.hosts(6), topology.rows("requests-c2")[:500]
    fleet, lines = topology.fleet_file(hosts)["hosts"], list(topology.trace(requests))
    report = replay(fleet, lines, scheduler={"driver": driver})
    assert 0 < report["summary"]["refused"] < 500
    assert topology.violations(hosts, requests, report["results"]) == {}

    for line in lines:
        line["select"].pop("group", None)
    careless = replay(fleet, lines, scheduler={"driver": driver})["results"]
    assert topology.violations(hosts, requests, careless)["rule broken"]
    assert topology.violations(hosts, requests, [{"error": ""}] * 500)["refused with a host"]


def test_a_daemons_history_replays_to_the_same_hosts(broker, database, tmp_path, manage, file_of):
    hosts, given = [host(f"h{n}", 16 + 8 * (n % 3), racks=[f"r{n % 4}"]) for n in range(8)], {}
    with Deployment(tmp_path, broker, database, hosts) as deployment:
        deployment.start(workers=2)

        def work(caller):
            rng, held = random.Random(caller), []
            for number in range(25):
                uuids = [f"vm-{caller}-{number}-{n}" for n in range(rng.randint(1, 3))]
                request = {"resources": ram(rng.choice([1, 4, 8]))}
                if number % 5 == 0:
                    request["group"] = {"id": f"g{number}", "policy": "spread", "scope": "rack"}
                given[uuids[0]] = []
                with suppress(NoValidHost):
                    deployment.api.select_destinations(None, request, dry_run=True)
                    reply = deployment.api.select_destinations(None, request, uuids)
                    given[uuids[0]] = [choice["host"] for choice, *_ in reply]
                    held.append(uuids)
                if held and rng.random() < 0.6:
                    deployment.api.release(None, held.pop(rng.randrange(len(held))))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(work, range(8)))
    exported = manage("trace", "export", "--config-file", tmp_path / "scheduler.conf").out
    (tmp_path / "trace").write_text(exported)
    fleet = file_of({"hosts": hosts})
    report = json.loads(
        manage("replay", tmp_path / "trace", "--fleet", fleet, "--format", "json").out
    )
    selects = [
        line["select"] for line in map(json.loads, exported.splitlines()) if "select" in line
    ]
    assert hosts_of(report) == [given[request["instance_uuids"][0]] for request in selects]
    assert report["summary"]["placed"] == sum(map(bool, given.values())) > 50


def test_calls_that_share_a_transaction_are_exported_in_order(connect):
    """Even an instance that is released and placed again, of which the records show no sign."""
    cloud, gate = Cloud([host("a")], backend=connect()), threading.Event()
    queue = cloud.manager._hosts
    calls = [
        lambda: cloud.place(["x"]),
        lambda: cloud.manager.release(["x"]),
        lambda: cloud.place(["y"]),
        lambda: cloud.place(["x"]),
        lambda: cloud.manager.release(["y"]),
    ]
    with ThreadPoolExecutor(6) as pool:
        pool.submit(queue.read, lambda *_: gate.wait(8))
        servers.wait_until(lambda: queue._turns.is_busy)
        for number, call in enumerate(calls, 1):
            pool.submit(call)
            servers.wait_until(lambda number=number: len(queue._turns.waiting) == number)
        gate.set()
    order = [
        line.get("release") or ["+", *line["select"]["instance_uuids"]]
        for line in trace.encode(connect().decisions.events(0))
    ]
    assert order == [["+", "x"], ["x"], ["+", "y"], ["+", "x"], ["y"]]


def test_novas_requests_are_exported_as_plain_ones(connect, replay):
    hosts = [host("a"), host("b", 32), host("c", 16)]
    cloud, target = nova.NovaCloud(hosts, backend=connect()), nova.obj("Destination", host="c")
    replies = [
        cloud.select(["x"], requested_destination=target),
        cloud.select(["y", "z"], instance_group=nova.group("anti-affinity", ["y", "z"])),
        cloud.select(["w"], scheduler_hints={"own_hint": ["s3cret"]}),
    ]
    lines = list(trace.encode(connect().decisions.events(0)))
    assert hosts_of(replay(hosts, lines)) == [[s[0]["service_host"] for s in r] for r in replies]


def test_every_kind_of_request_survives_an_export(connect, replay):
    hosts = [host(name, racks=[name]) for name in "abc"]
    rules = ["JsonFilter", "DifferentHostFilter"]
    cloud = Cloud(hosts, backend=connect(), enabled_filters=rules)
    cloud.now -= 1000
    cloud.place(["old"])
    cloud.manager.release(["old"])
    cloud.now += 1000
    placed = [
        cloud.place(["q"], scheduler_hints={"query": ["=", "$host", "c"]}),
        cloud.place(["n"], extra_specs={"resources1:VCPU": "3"}, force_hosts=["b"]),
        cloud.place(["m"], mirrored=True, scheduler_hints={"different_host": "q"}),
        cloud.place(["p1", "p2"], parts=[{"resources": ram(1)}, {"resources": VM}]),
    ]
    lines = list(trace.encode(connect().decisions.events(cloud.now - 1)))
    report = replay(hosts, lines, filter_scheduler={"enabled_filters": ",".join(rules)})
    assert hosts_of(report) == placed
    assert report["summary"]["resources"]["VCPU"]["used"] == sum(cloud.used("VCPU").values())
