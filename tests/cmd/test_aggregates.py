"""The commands for aggregates, and the warnings about metadata and hints that have no effect."""

import pytest

from tests.support.cloud import Cloud, host, ram
from tests.support.servers import write_config


@pytest.fixture(autouse=True)
def _fleet(manage, file_of):
    manage("fleet", "import", file_of({"hosts": [host("a", availability_zone="east"), host("b")]}))


def test_an_aggregate_is_made_amended_and_removed(manage, as_json):
    def stored():
        return [(a["hosts"], a["metadata"]) for a in as_json("aggregate", "list")["aggregates"]]

    made = manage("aggregate", "set", "pool", "--add", "A", "b", "rack=r1", "x=1=2")
    assert made.out == "Created the aggregate pool, which now has 2 hosts and 2 keys.\n"
    assert stored() == [(["a", "b"], {"rack": "r1", "x": "1=2"})]
    assert as_json("host", "list", "--rack", "r1")["hosts"][1]["aggregates"] == ["pool"]
    for _ in range(2):
        assert manage("aggregate", "set", "pool", "x=", "y=a,b", "--remove", "a").status == 0
    manage("aggregate", "set", "pool", "--format", "json", "availability_zone=west")
    assert stored() == [(["b"], {"availability_zone": "west", "rack": "r1", "y": "a,b"})]
    assert as_json("select", "--ram", 1, "--zone", "west")["placements"][0]["host"] == "b"
    assert as_json("aggregate", "remove", "pool") == {"removed": "pool"}
    assert stored() == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("set p --add b c", "there is no host named c"),
        ("set p --remove c", "there is no host named c"),
        ("set p --add a --remove A", "both added and removed"),
        ("set p a", "a is not KEY=VALUE; to add a host, give --add"),
        ("set p =1", "is not KEY=VALUE"),
        ("set k=1", "give the aggregate's name before k=1"),
        ("set p k=1 k=2", "k is given twice"),
        ("set p --add a availability_zone=west", "host a is in two zones: east, west"),
        ("remove p", "there is no aggregate named p"),
    ],
)
def test_a_mistake_changes_nothing(manage, as_json, words, message):
    result = manage("aggregate", *words.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert as_json("aggregate", "list") == {"aggregates": []}


def test_hosts_kept_for_a_project_are_warned_of_until_the_filter_is_on(
    manage, as_json, file_of, tmp_path
):
    warning = (
        "The key filter_tenant_id on aggregate shop has no effect, because "
        "AggregateMultiTenancyIsolation is not in [filter_scheduler] enabled_filters."
    )
    words = ("aggregate", "set", "shop", "--add", "a", "b", "filter_tenant_id=shop")
    pools = file_of({"aggregates": [{"name": "shop", "metadata": {"filter_tenant_id": "x"}}]})
    assert warning in manage("fleet", "import", pools, "--dry-run").out
    assert warning in manage("fleet", "import", pools).out
    assert manage(*words).err == manage("aggregate", "list").err == f"Warning: {warning}\n"
    assert as_json(*words)["warnings"] == [warning]
    assert warning in manage("status").out
    assert manage("select", "--ram", 1, "--project", "other").status == 0

    options = {"enabled_filters": "AggregateMultiTenancyIsolation"}
    config = ("--config-file", write_config(tmp_path / "c.conf", filter_scheduler=options))
    assert manage(*config, *words).err == ""
    assert as_json(*config, "status")["warnings"] == []
    assert manage(*config, "select", "--ram", 1, "--project", "other").status == 3


@pytest.mark.parametrize(
    ("key", "value", "off", "on"),
    [
        ("filter_tenant_id2", "p", {}, {"limit_tenants_to_placement_aggregate": True}),
        ("instance_type", "m1", {}, {"enabled_filters": ["AggregateTypeAffinityFilter"]}),
        ("max_io_ops_per_host", "1", {}, {"enabled_filters": ["AggregateIoOpsFilter"]}),
        ("max_instances_per_host", "1", {}, {"enabled_filters": ["AggregateNumInstancesFilter"]}),
        ("trait:CUSTOM_X", "required", {}, {"enable_isolated_aggregate_filtering": True}),
        ("ram_weight_multiplier", "2", {"weight_classes": ["CPUWeigher"]}, {}),
        ("ram_weight_multiplier", "2", {"driver": "chance"}, {}),
        ("ssd", "true", {}, {"enabled_filters": ["AggregateInstanceExtraSpecsFilter"]}),
        ("os_distro", "x", {}, {"enabled_filters": ["AggregateImagePropertiesIsolation"]}),
    ],
)
def test_each_key_is_warned_of_only_while_its_rule_is_off(key, value, off, on):
    def warnings(options):
        cloud = Cloud([host("a")], [{"name": "p", "metadata": {key: value}}], **options)
        return [each["message"] for each in cloud.manager.idle_metadata(with_labels=True)]

    [warning] = warnings({"enabled_filters": [], **off})
    assert warning.startswith(f"The key {key} on aggregate p has no effect")
    assert warnings(on) == []


def test_the_status_does_not_warn_of_what_may_be_a_label():
    pool = {"name": "p", "metadata": {"owner": "ops", "rack": "r", "cpu_allocation_ratio": 2}}
    [warning] = Cloud([host("a")], [pool]).call("status")["warnings"]
    assert (warning["kind"], warning["aggregates"]) == ("idle_metadata", ["p"])
    assert "cpu_allocation_ratio" in warning["message"]


@pytest.mark.parametrize(
    ("more", "why"),
    [
        ({}, "JsonFilter is not in [filter_scheduler] enabled_filters"),
        ({"force_hosts": ["a"]}, "a forced host skips the filters"),
    ],
)
def test_a_hint_that_no_rule_read_is_warned_of(manage, as_json, file_of, more, why):
    asked = file_of({"resources": ram(1), "scheduler_hints": {"query": '["=", 1, 2]'}, **more})
    warning = f"The hint query had no effect, because {why}."
    assert manage("select", asked).err == f"Warning: {warning}\n"
    answer = as_json("select", asked)
    assert answer["warnings"] == [warning]
    assert warning in manage("explain", answer["request_id"]).out
