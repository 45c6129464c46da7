"""The metrics that can be alerted on, and the alert rules and dashboard that use them."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from scheduler_service.daemon import gauges
from scheduler_service.daemon.calls import Calls
from scheduler_service.daemon.reports import Overview, Report
from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import request
from tests.support import faults, servers
from tests.support.cloud import GIB, VM, Cloud, guest, host, ram
from tests.support.deployment import Deployment

ROOT = Path(__file__).parents[2]
RULES = yaml.safe_load((ROOT / "etc/prometheus-rules.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "etc/grafana-dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
PAGE = (ROOT / "docs/monitoring.rst").read_text()
# tests/nova/test_outages.py sees these served by a daemon in a Nova cloud.
ONLY_IN_A_CLOUD = {"scheduler_placement_up", "scheduler_cells_down"}
HOSTS = [
    host("e1", 64, availability_zone="east", instances=[guest("x", 16)]),
    host("e2", 32, availability_zone="east"),
    host("e3", 512, availability_zone="east", forced_down=True),
    host("w1", 2, availability_zone="west", instances=[guest("y")]),
]


def series(families):
    return {
        (sample.name.removeprefix("scheduler_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def promtool(*arguments, text=None):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_zone_shows_the_room_on_its_own_usable_hosts():
    cloud = Cloud(HOSTS)
    found = series(gauges.of_occupancy(cloud.manager.occupancy()))
    keys = ("zone_capacity", "zone_free", "zone_largest_free")
    assert [found[key, "east", "MEMORY_MB"] / GIB for key in keys] == [96, 80, 48]
    assert [found[key, "west", "MEMORY_MB"] / GIB for key in keys] == [2, 0, 0]
    assert [found["zone_hosts", "east", state] for state in ("usable", "unusable")] == [2, 1]
    assert found["hosts_overfull",] == 1
    west = cloud.manager.status()["zones"]["west"]
    assert west["resources"]["VCPU"] == {"capacity": 64, "free": 63, "largest_free": 63}


def test_an_empty_fleet_has_no_zones():
    assert series(gauges.of_occupancy(Cloud().manager.occupancy())) == {("hosts_overfull",): 0}


def test_a_fleet_that_sends_no_heartbeats_is_not_warned_about_for_ever():
    assert Cloud([host("a"), host("b")]).manager.status()["warnings"] == []


def test_a_refusal_counts_once_under_its_deciding_cause_and_a_dry_run_not_at_all():
    manager = Cloud(HOSTS).manager
    calls = Calls(manager)

    def refuse(zone, dry_run=False):
        spec = {"resources": ram(8), "availability_zone": zone}
        asked = request.decode(spec, ["new"], manager.rulebook, dry_run)
        calls.select(f"req-{zone}-{dry_run}", asked, calls.sender("req"))
        return series(calls.metrics.families([calls.metrics.samples()]))

    refuse("west", dry_run=True)
    found = refuse("west")
    counted = {key[1:]: n for key, n in found.items() if key[0] == "requests_refused_total"}
    assert counted == {("MEMORY_MB", "west"): 1}
    assert found["refusals_total", "down"] == 2


def test_the_view_is_as_old_as_that_of_the_worker_that_is_furthest_behind():
    now = Overview([], {}).made_at
    reports = [Report(True, view_at=now), Report(True, view_at=now - 30), Report()]
    found = series(Overview(reports, {}).collect())
    assert found["view_age_seconds",] >= 30
    assert found["healthy",] == 0


def test_a_daemon_serves_every_metric_and_label_that_is_named(tmp_path, broker):
    queries = [rule["expr"] for rule in RULES] + PANEL_QUERIES
    queries += [variable["query"] for variable in DASHBOARD["templating"]["list"]]
    selectors = re.findall(r"(scheduler_\w+)(?:\{(.*?)\})?", " ".join(queries))
    named = {name for name, _ in selectors} - ONLY_IN_A_CLOUD
    port = faults.free_port()

    def scraped():
        families = text_string_to_metric_families(servers.fetch(port, "/metrics"))
        samples = {sample.name: sample for family in families for sample in family.samples}
        return samples if named <= samples.keys() and samples["scheduler_healthy"].value else None

    with Deployment(tmp_path, broker, f"sqlite:///{tmp_path}/db", HOSTS) as deployment:
        deployment.start(metrics_bind=f"127.0.0.1:{port}")
        with pytest.raises(NoValidHost) as raised:
            spec = {"resources": VM, "availability_zone": "west"}
            deployment.api.select_destinations(None, spec, ["new"])
        samples = servers.wait_until(scraped)
        promtool("check", "metrics", text=servers.fetch(port, "/metrics"))
    assert raised.value.deciding_cause == "MEMORY_MB"
    for name, matchers in selectors:
        labels = set(re.findall(r"(\w+)[=!]", matchers)) - {"job"}
        assert name in ONLY_IN_A_CLOUD or labels <= samples[name].labels.keys()
    stems = (re.sub(r"^scheduler_|_(bucket|count|sum)$", "", name) for name in samples)
    assert [stem for stem in stems if f"``{stem}``" not in PAGE] == []


def test_each_alert_fires_on_its_fault_and_is_documented():
    cases = Path(__file__).with_name("alerts.yaml")
    promtool("test", "rules", cases)
    for rule in RULES:
        assert f'alertname="{rule["alert"]}"' in cases.read_text()
        assert f"``{rule['alert']}`` ({rule['labels']['severity']})" in PAGE


def test_the_queries_of_the_dashboard_are_valid(tmp_path):
    queries = [re.sub(r"\$__\w+", "5m", query) for query in PANEL_QUERIES]
    rules = [{"record": f"panel_{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "all", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "rules")
