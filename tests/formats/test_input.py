"""Requests and fleet files: what is accepted, and how the rest is refused."""

import json

import pytest
import yaml

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files
from tests.support.cloud import GIB, Cloud, guest, host

APART = {"id": "web", "policy": "anti-affinity"}


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"colour": "red"}, "request: unknown key `colour`"),
        ({"resources": {"VCPU": -1}}, "request.resources.VCPU: expected `int` >= 0"),
        ({"resources": {"VCPU": 1.5}}, "request.resources.VCPU: expected `int`, got `float`"),
        ({"resources": {"VCPU": True}}, "request.resources.VCPU: expected `int`, got `bool`"),
        ({"resources": {"VCPU": 10**30}}, "request.resources.VCPU: expected `int` <= 2147483647"),
        ({"resources": {"VCPU": 0}}, "request.resources: ask for more than 0"),
        ({"resources": {"RAM": 1}}, "unknown resource class RAM"),
        ({"resources": {"VCPU": 1, "vcpu": 2}}, "resource class VCPU is listed twice"),
        ({"num_instances": 0}, "request.num_instances: expected `int` >= 1"),
        ({"num_instances": 10001}, "more than max_instances_per_request, 10000"),
        ({"num_instances": 3, "instance_uuids": ["a"]}, "it is 3, but instance_uuids names 1"),
        ({"instance_uuids": ["a", "A"]}, "instance A is listed twice"),
        ({"instance_uuids": ["a\nb"]}, "request.instance_uuids[0]: text is empty, has a space"),
        ({"project_id": "\ud800"}, "request.project_id: text is empty"),
        ({"required_traits": ["SSD"]}, "unknown trait SSD"),
        ({"required_traits": ["CUSTOM_A"], "forbidden_traits": ["CUSTOM_A"]}, "both required and"),
        ({"ignore_hosts": "a"}, "request.ignore_hosts: expected `array | null`, got `str`"),
        ({"scheduler_hints": {"same_rak": "x"}}, "unknown hint `same_rak`"),
        ({"scheduler_hints": {"same_rack": [7]}}, "request.scheduler_hints.same_rack[0]: expected"),
        ({"group": {"id": "g"}}, "request.group: missing key `policy`"),
        (
            {"group": {"id": "g", "policy": "near"}},
            "request.group.policy: near is not one of",
        ),
        ({"group": {**APART, "max_skew": 2}}, "max_skew: it applies only to the policy spread"),
        ({"group": {"id": "g", "policy": "partition"}}, "request.group: missing key `partition`"),
        ({"parts": []}, "request.parts: expected `array` of length >= 1"),
        ({"parts": [{}] * 1001}, "request.parts: expected `array` of length <= 1000"),
        ({"parts": [{}, {"parts": [{}]}]}, "request.parts[1]: unknown key `parts`"),
        ({"parts": [{"resources": {"VCPU": -1}}]}, "request.parts[0].resources.VCPU"),
        ({"parts": [{}, {}], "instance_uuids": ["a"]}, "2 instances, but instance_uuids names 1"),
        (
            {"parts": [{"instance_uuids": ["a"]}, {}]},
            "name the instances of every part, or of none",
        ),
        ({"parts": [{"instance_uuids": ["a"]}] * 2}, "instance a is listed twice"),
        ({"parts": [{}, {}], "num_instances": 6000}, "12000 instances are more than"),
        ({"\x1b[2J": 1}, "unknown key `\\x1b[2J`"),
    ],
)
def test_a_bad_request_is_named(request_, message):
    cloud = Cloud([host("a")])
    with pytest.raises(InvalidRequest) as raised:
        cloud.place(None, **request_)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        (
            {
                "extra_specs": {
                    "resources1:VGPU": 1,
                    "resources2:VGPU": 1,
                    "group_policy": "isolate",
                }
            },
            "request_groups",
        ),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(driver, request_, name):
    cloud = Cloud([host("a"), host("b")], driver=driver)
    refusal = cloud.refusal(2, **request_)
    assert refusal.causes == {f"unsupported:{name}": 2}
    assert f"unsupported:{name}" in str(refusal)


def test_case_quotes_and_zeros_do_not_change_a_request():
    cloud = Cloud([host("a", traits=["custom_ssd"])])
    asked = {"vcpu": "2", "Memory_MB": 4096.0, "DISK_GB": 0}
    cloud.place(resources=asked, required_traits=["Custom_Ssd"], mirrored=False)
    assert cloud.manager.claims()[0]["resources"] == {"VCPU": 2, "MEMORY_MB": 4096}


@pytest.mark.parametrize(
    ("fleet", "message"),
    [
        ([], "fleet: expected `object`, got `array`"),
        ({"nodes": []}, "fleet: unknown key `nodes`"),
        ({"hosts": [{"host": "n"}]}, "hosts[0] (n): missing key `inventory`"),
        ({"hosts": [host("n"), host("m", rack="r")]}, "hosts[1] (m): unknown key `rack`"),
        ({"hosts": [host("n", -1)]}, "hosts[0] (n).inventory.MEMORY_MB: expected `int` >= 0"),
        (
            {"hosts": [{"host": "n", "inventory": {"VCPU": {"total": 1, "reserved": 2}}}]},
            "reserved is more",
        ),
        (
            {
                "hosts": [
                    {"host": "n", "inventory": {"VCPU": {"total": 1, "allocation_ratio": "nan"}}}
                ]
            },
            "inventory.VCPU.allocation_ratio",
        ),
        (
            {"hosts": [host("n", stats={"io_workload": -1})]},
            "stats.io_workload: expected `int` >= 0",
        ),
        ({"hosts": [host("n", cpu_info={"a": [[[[[[[[[1]]]]]]]]]})]}, "nested more than 8 deep"),
        ({"hosts": [host("n"), host("N")]}, "host N, node N is listed twice"),
        (
            {"hosts": [host(n, instances=[guest("x")]) for n in "nm"]},
            "x is listed twice, on n and m",
        ),
        ({"hosts": [host("n", instances=[guest("x", secondary="z")])]}, "an unknown host, z"),
        ({"hosts": [host("n", instances=[guest("x", secondary="N")])]}, "is its own host"),
        (
            {
                "hosts": [
                    host("n", instances=[guest("x", group={"id": "web", "policy": "affinity"})])
                ]
            },
            "group web is anti-affinity by host, not affinity by host",
        ),
        (
            {"hosts": [host("n")], "aggregates": [{"name": "g", "hosts": ["n", "z"]}]},
            "unknown host, z",
        ),
        ({"aggregates": [{"name": "g"}, {"name": "g"}]}, "aggregate g is listed twice"),
        (
            {
                "aggregates": [
                    {"name": z, "hosts": ["a"], "metadata": {"availability_zone": z}} for z in "xy"
                ]
            },
            "host a is in two zones: x, y",
        ),
    ],
)
def test_a_bad_fleet_is_named_and_changes_nothing(fleet, message):
    cloud = Cloud([host("a", instances=[guest("old", group=APART)])])
    before = cloud.export()
    with pytest.raises(InvalidRequest) as raised:
        cloud.load(fleet)
    assert message in str(raised.value)
    assert cloud.export() == before


def test_an_import_adds_and_updates_but_removes_only_when_asked():
    aggregates = [{"name": "g", "hosts": ["a", "b"]}]
    cloud = Cloud([host("a", enabled=False, instances=[guest("old")]), host("b")], aggregates)
    cloud.place(["old"])
    update = {"hosts": [host("a", 128, instances=[guest("old")]), host("c")]}
    cloud.load(update)
    assert cloud.allowed() == ["b", "c"]
    assert cloud.claims() == [("old", "a", "confirmed"), ("old", "b", "pending")]
    assert not cloud.load(update)
    with pytest.raises(InvalidRequest, match="would remove the whole fleet"):
        cloud.load({}, prune=True)
    cloud.load(update, prune=True)
    assert cloud.used() == {"a": 4 * GIB, "c": 0}
    assert [each["hosts"] for each in cloud.export()["aggregates"]] == [["a"]]
    cloud.load(update | {"aggregates": []}, prune=True)
    assert cloud.export()["aggregates"] == []


def test_an_export_keeps_every_field():
    moving = guest("x", project_id="p", group=APART, movable=False, state="confirmed")
    moving["request"] = {
        "availability_zone": "east",
        "required_traits": [],
        "extra_specs": {"k": "v"},
    }
    units = {"reserved": 1, "allocation_ratio": 2.5, "min_unit": 2, "max_unit": 6, "step_size": 2}
    entry = {
        "host": "A",
        "node": "a.example",
        "uuid": "u",
        "cell_uuid": "c",
        "racks": ["r"],
        "availability_zone": "east",
        "traits": ["CUSTOM_SSD"],
        "enabled": False,
        "forced_down": True,
        "inventory": {"VCPU": {"total": 8, **units}},
        "cpu_info": {"flags": ["aes"]},
        "stats": {"io_workload": 1, "failed_builds": 2, "cpu_arch": "arm"},
        "metrics": {"m": 0.5},
        "hypervisor_type": "QEMU",
        "hypervisor_version": 9,
        "host_ip": "192.0.2.1",
        "supported_instances": [["x86_64", "kvm", "hvm"]],
        "pci_devices_free": 3,
        "instances": [moving, {**moving, "state": "pending"}],
    }
    fleet = {
        "hosts": [entry],
        "aggregates": [{"name": "g", "uuid": "v", "hosts": ["A"], "metadata": {"k": "v"}}],
    }
    assert json.loads(json.dumps(Cloud(**fleet).export())) == fleet


def test_removing_a_host():
    cloud = Cloud(
        [host("a", instances=[guest("old")]), host("b")], [{"name": "g", "hosts": ["a", "b"]}]
    )
    cloud.call("heartbeat", host="a")
    cloud.place(["old"], force_hosts=["b"])
    with pytest.raises(InvalidRequest, match="host a still holds claims"):
        cloud.manager.remove_hosts(["a"])
    cloud.manager.remove_hosts(["A"], force=True)
    assert cloud.claims() == [("old", "b", "confirmed")]
    assert cloud.export()["aggregates"][0]["hosts"] == ["b"]
    cloud.now += 100
    cloud.load({"hosts": [host("a")]})
    assert cloud.allowed(resources={"MEMORY_MB": 64 * GIB}) == ["a"]


def read(path):
    with files.reading(str(path), files.MIB) as document:
        return document


DOCUMENT = {"hosts": [{"host": "größe", "inventory": {"VCPU": 1}}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["fleet.json", "fleet.yaml", "FLEET.YML"])
def test_files_as_editors_save_them(tmp_path, name, encoding):
    as_json = json.dumps(DOCUMENT, indent=1, ensure_ascii=False)
    text = as_json if name.endswith("json") else yaml.dump(DOCUMENT, allow_unicode=True)
    (tmp_path / name).write_text(f"\n{text}\n\n", encoding, newline="\r\n")
    assert read(tmp_path / name) == DOCUMENT


def test_yaml_keeps_what_only_looks_like_a_number_or_a_boolean(tmp_path):
    (tmp_path / "f.yaml").write_text(
        "hosts: [{host: a, racks: [010, 8, 1.10, 1:10], availability_zone: no, enabled: no,\n"
        "         inventory: {VCPU: {total: 8, allocation_ratio: 1.50}}, node: 2026-13-01}]"
    )
    [view] = Cloud(**read(tmp_path / "f.yaml")).manager.hosts()
    assert (view["racks"], view["availability_zone"]) == (["010", "1.10", "1:10", "8"], "no")
    assert (view["enabled"], view["resources"]["VCPU"]["capacity"]) == (False, 12)


_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "f.json",
            '{"hosts": [\n{"host": "a',
            "line 2, column 10: not valid JSON: it ends too soon",
        ),
        ("f.json", "", "it ends too soon"),
        ("f.json", '{"a": 1, "a": 2}', "the key a is given twice"),
        ("f.json", "[" * 100_000, "nested too deeply"),
        ("f.json", " " * (files.MIB + 1), "larger than the limit of 1 MiB"),
        ("f.json", '"caf\xe9"', "not UTF-8 text"),
        ("f.yaml", "a: 1\nb: [", "not valid YAML"),
        ("f.yaml", "a: 1\na: 2", "line 2: the key a is given twice"),
        ("f.yaml", "[" * 40 + "]" * 40, "nested more than 32 deep"),
        ("f.yaml", _BOMB, "more than 10000000 values"),
        ("f.yaml", "a: !!python/name:os.system", "not valid YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_text(content, "latin-1")
    with pytest.raises(InvalidRequest) as raised:
        read(tmp_path / name)
    assert str(raised.value).startswith(f"{tmp_path / name}: ")
    assert message in str(raised.value)


def test_a_keyword_may_be_in_any_letter_case():
    def fleet(state, policy, scope):
        listed = guest("x", state=state, group={"id": "g", "policy": policy, "scope": scope})
        return Cloud([host("a", instances=[listed])]).export()

    assert fleet("PENDING", "Anti-Affinity", "Rack") == fleet("pending", "anti-affinity", "rack")
    with pytest.raises(InvalidRequest, match="scope: row is not one of host, rack, zone"):
        fleet("pending", "affinity", "row")
