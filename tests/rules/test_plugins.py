"""The manual's plug-in, built and installed as it says."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from scheduler_service.conf import loading, plugins
from scheduler_service.exceptions import InvalidConfiguration, RuleFailed
from tests.support.cloud import Cloud, guest, host

PAGE = (Path(__file__).parents[2] / "docs/plugins.rst").read_text()
MORE_RULES = """
def two_at_most(host, request): return 2
def broken(host, request): raise SystemExit(1)
def vague(host, request): return None
def hinted(host, request): return host.host in request.scheduler_hints["mine"]
"""
MORE_ENTRIES = """
entry-points."scheduler_service.filters".Two = "acme_rules:two_at_most"
entry-points."scheduler_service.filters".Hinted = "acme_rules:hinted"
entry-points."scheduler_service.filters".Broken = "acme_rules:broken"
entry-points."scheduler_service.filters".Vague = "acme_rules:vague"
entry-points."scheduler_service.filters".Absent = "no_such_module:rule"
entry-points."scheduler_service.weighers".Broken = "acme_rules:broken"
entry-points."scheduler_service.weighers".Vague = "acme_rules:vague"
"""


def listing(language):
    return textwrap.dedent(re.search(rf"code:: {language}\n((?:\n| {{4}}.*)+)", PAGE)[1])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("acme"), tmp_path_factory.mktemp("site")
    (source / "acme_rules.py").write_text(listing("python") + MORE_RULES)
    (source / "pyproject.toml").write_text(listing("toml") + MORE_ENTRIES)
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
