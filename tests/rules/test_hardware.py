"""Cells, CPUs and devices are asked for, assigned and held, through the whole life of a claim."""

import json
from pathlib import Path

import pytest

from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest
from scheduler_service.formats import differences, fleet_file
from tests.support.cloud import Cloud, host

ETC = Path(__file__).parents[2] / "etc"
PINNED = {"hw:cpu_policy": "dedicated"}
GPU = [{"type": "GPU"}]


def machine(name, first_cpu=0, **fields):
    """Two cells, each with four dedicated CPUs, two shared ones, four huge pages and a GPU."""
    cells = [
        {
            "id": n,
            "memory_mb": 16384,
            "dedicated_cpus": f"{first_cpu + 4 * n}-{first_cpu + 4 * n + 3}",
            "shared_cpus": [100 + 2 * n, 101 + 2 * n],
            "huge_pages": {"1G": 4},
        }
        for n in (0, 1)
    ]
    gpus = [{"address": f"gpu{n}", "type": "GPU", "numa": n, "vendor_id": "10de"} for n in (0, 1)]
    inventory = {"VCPU": 4, "PCPU": 8, "MEMORY_MB": 32768}
    return {"host": name, "inventory": inventory, "numa": cells, "devices": gpus, **fields}


def size(cpus, gib=2):
    return {"VCPU": cpus, "MEMORY_MB": gib * 1024}


def pinned(cpus, **more):
    return {"resources": size(cpus), "extra_specs": PINNED, **more}


def resident(uuid, cpus, on=None, **more):
    entry = {"uuid": uuid, "resources": size(cpus), "request": {"extra_specs": PINNED}, **more}
    if on:
        entry["assignment"] = {"cells": [{"id": 0, "memory_mb": 2048, "pinned_cpus": on}]}
    return entry


def pins(cloud):
    return [
        (claim["instance_uuid"], claim["host"], cell["pinned_cpus"])
        for claim in cloud.manager.claims()
        for cell in claim.get("assignment", {}).get("cells", ())
    ]


def warnings(cloud):
    return {each["kind"]: each.get("hosts") for each in cloud.manager.status()["warnings"]}


def report(cloud, entry):
    cloud.manager.report_host(fleet_file.decode_host(entry))


def test_each_choice_names_its_cpus_pages_and_devices(driver):
    cloud = Cloud([machine("a"), machine("b")], driver=driver)
    spec = pinned(2, devices=GPU) | {"extra_specs": PINNED | {"hw:mem_page_size": "1GB"}}
    [choices] = cloud.call(
        "select_destinations",
        spec_obj=spec,
        instance_uuids=["vm"],
        return_objects=True,
        return_alternates=True,
    )
    expected = {
        "cells": [{"id": 0, "memory_mb": 2048, "page_size_kb": 2**20, "pinned_cpus": "0-1"}],
        "devices": [{"address": "gpu0", "slots": 1}],
    }
    assert [choice["assignment"] for choice in choices] == [expected] * 2
    [claim] = cloud.manager.claims()
    assert (claim["assignment"], claim["resources"]) == (expected, {"PCPU": 2, "MEMORY_MB": 2048})


def test_a_refusal_says_what_the_nearest_host_lacks(driver):
    cloud = Cloud([host("bare"), machine("a"), machine("b")], driver=driver)
    cloud.place(2, force_hosts=["a"], **pinned(3))
    cloud.place(2, force_hosts=["b"], **pinned(2))
    refusal = cloud.refusal(**pinned(4))
    assert refusal.causes == {"PCPU": 1, "numa_topology": 2}
    assert "b cannot fit the guest: cell 0 has 2 free dedicated CPUs, and needs 4" in str(refusal)
    too_many = cloud.refusal(**pinned(1, devices=[{"type": "GPU", "count": 3}]))
    assert too_many.causes == {"devices": 3}


@pytest.mark.parametrize(
    ("specs", "message"),
    [
        ({"hw:numa_nodes": 3}, "do not divide evenly into 3 cells"),
        ({"hw:numa_nodes": "two"}, "hw:numa_nodes: two is not a whole number"),
        ({"hw:numa_nodes": 65}, "more than 64 NUMA cells"),
        ({"hw:numa_nodes": 2, "hw:numa_cpus.0": "0-1"}, "hw:numa_mem.0 is missing"),
        ({"hw:mem_page_size": "huge"}, "huge is not small, large, any, or a size"),
        ({"hw:mem_page_size": "16GB"}, "not a whole number of pages"),
        ({"hw:cpu_policy": "mixed"}, "needs hw:cpu_dedicated_mask"),
        ({"hw:cpu_policy": "mixed", "hw:cpu_dedicated_mask": "2-9"}, "CPUs are 0 to 3, and not 9"),
        ({**PINNED, "hw:cpu_thread_policy": "often"}, "often is not one of prefer"),
        ({"pci_passthrough:alias": "nic:1"}, "defines no alias named nic"),
    ],
)
def test_an_impossible_request_is_an_error(specs, message):
    with pytest.raises(InvalidRequest, match=message):
        Cloud([machine("a")]).place(resources=size(4), extra_specs=specs)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"dedicated_cpus": "3-1"}, r"numa\[0\].dedicated_cpus: `3-1` is not a CPU or a range"),
        ({"dedicated_cpus": "0-4"}, "CPU 4 is in two cells"),
        ({"shared_cpus": 0}, "CPU 0 is both shared and dedicated"),
        ({"shared_cpus": "", "dedicated_cpus": []}, "give the cell some"),
        ({"cores": [[0, 50]]}, "CPU 50 is not one of this cell's"),
        ({"huge_pages": {"1G": 17}}, "more than memory_mb"),
        ({"huge_pages": {"big": 1}}, "big is not a page size"),
        ({"id": 1}, "cell 1 is listed twice"),
        ({"id": 7}, "the host has no cell 0"),
    ],
)
def test_a_wrong_cell_is_an_error(cell, message):
    entry = machine("a")
    entry["numa"][0] |= cell
    with pytest.raises(InvalidRequest, match=message):
        Cloud([entry])


def test_a_malformed_topology_takes_out_only_its_own_host():
    cloud = Cloud([host("a", numa_topology="{not json"), machine("b")], max_attempts=9)
    assert cloud.allowed(extra_specs={"hw:numa_nodes": 1}) == ["b"]
    assert cloud.allowed() == ["a", "b"]
    assert warnings(cloud)["unreadable_hardware"] == ["a"]
    assert Cloud(cloud.export()["hosts"]).export() == cloud.export()
    report(cloud, host("a", numa_topology=None))
    assert "unreadable_hardware" not in warnings(cloud)


def test_an_alias_names_devices():
    alias = json.dumps({"name": "card", "vendor_id": "10DE", "device_type": "type-PCI"})
    cloud = Cloud([host("bare"), machine("a")], alias=[alias])
    assert cloud.place(extra_specs={"pci_passthrough:alias": "card:2"}) == ["a"]
    assert cloud.refusal(devices=GPU).causes == {"devices": 2}
    with pytest.raises(InvalidConfiguration, match="not a JSON object with a name"):
        Cloud(alias=["card"])


def test_a_devices_type_and_model_match_in_any_letter_case():
    cloud = Cloud([machine("a", devices=[{"address": "0", "type": "GPU", "model": "A100"}])])
    assert cloud.place(resources=size(1), devices=[{"type": "gpu", "models": ["a100"]}]) == ["a"]


def test_an_alias_matches_an_id_as_linux_writes_it():
    alias = json.dumps({"name": "card", "vendor_id": "10de", "product_id": "1572"})
    card = {"address": "gpu0", "type": "GPU", "vendor_id": "0x10de", "product_id": 1572}
    cloud = Cloud([host("a", devices=[card])], alias=[alias])
    assert cloud.place(extra_specs={"pci_passthrough:alias": "card:1"}) == ["a"]


@pytest.mark.parametrize(("pack", "second"), [(False, "4"), (True, "1")])
def test_cells_are_spread_or_packed(pack, second):
    cloud = Cloud([machine("a")], packing_host_numa_cells_allocation_strategy=pack)
    cloud.place(["x", "y"], **pinned(1))
    assert pins(cloud) == [("x", "a", "0"), ("y", "a", second)]


def test_the_pci_weigher_rises_as_a_batch_takes_devices():
    many = [{"address": f"gpu{n}", "type": "GPU"} for n in range(4)]
    hosts = [host("a", devices=many), host("b", 65, devices=many)]
    cloud = Cloud(hosts, weight_classes=["PCIWeigher", "RAMWeigher"])
    assert cloud.place(3, devices=GPU) == ["b"] * 3
    assert cloud.place() == ["b"]


def test_only_a_host_without_pcpu_is_claimed_for_vcpu(driver):
    old = machine("old", inventory={"VCPU": 8, "MEMORY_MB": 32768})
    new = machine("new", inventory={"VCPU": 64, "PCPU": 2, "MEMORY_MB": 32768})
    cloud = Cloud([old, new], driver=driver)
    assert sorted(cloud.place(5, **pinned(2))) == ["new"] + ["old"] * 4
    assert cloud.used("VCPU") == {"new": 0, "old": 8}
    cloud.refusal(**pinned(2))


def test_pcpu_is_only_an_amount_in_a_fleet_that_describes_no_hardware():
    cloud = Cloud([host("a", inventory={"PCPU": 4, "MEMORY_MB": 8192})])
    assert cloud.place(extra_specs={"resources:PCPU": 4}) == ["a"]


def test_a_resize_fits_beside_the_old_guest_and_replaces_a_pending_one():
    cloud = Cloud([machine("a", instances=[resident("vm", 3)])])
    cloud.place(["vm"], resources=size(2))
    cloud.place(["vm"], resources=size(4))
    assert pins(cloud) == [("vm", "a", "0-2"), ("vm", "a", "4-7")]
    cloud.refusal(**pinned(2))
    cloud.manager.revert(["vm"])
    assert pins(cloud) == [("vm", "a", "0-2")]
    cloud.place(["other"], **pinned(2))
    assert cloud.refusal(["vm"], resources=size(3)).causes == {"numa_topology": 1}


def test_an_import_assigns_around_what_is_stated_and_refuses_a_clash():
    cloud = Cloud([machine("a", instances=[resident("x", 4), resident("y", 2, on=[0, 1])])])
    assert pins(cloud) == [("x", "a", "4-7"), ("y", "a", "0-1")]
    assert not cloud.load({"hosts": [machine("a", instances=[resident("x", 4)])]})
    with pytest.raises(InvalidRequest, match="CPU 1 is also assigned to instance y"):
        cloud.load({"hosts": [machine("a", instances=[resident("z", 2, on="1-2")])]})
    listing = fleet_file.decode({"hosts": [machine("a", instances=[resident("y", 2, on="2-3")])]})
    [change] = differences.described(*cloud.manager.try_import(listing, False, False))
    assert list(change["fields"]) == ["assignment.cells"]


def test_an_instance_with_no_room_is_kept_with_a_warning():
    cloud = Cloud([machine("a", instances=[resident("wide", 5)])])
    assert (pins(cloud), warnings(cloud)["unassigned"]) == ([], ["a"])
    assert not cloud.load(cloud.export())


def test_a_report_keeps_the_cpus_at_home_and_assigns_again_elsewhere():
    cloud = Cloud([machine("a"), machine("b", first_cpu=20)])
    cloud.place(["vm"], force_hosts=["a"], **pinned(2))
    listed = [{"uuid": "vm", "resources": size(2)}]
    report(cloud, machine("a", instances=listed))
    assert (pins(cloud), cloud.used("PCPU")["a"]) == ([("vm", "a", "0-1")], 2)
    report(cloud, machine("b", first_cpu=20, instances=listed))
    assert pins(cloud) == [("vm", "a", "0-1"), ("vm", "b", "20-21")]


def test_a_released_instance_that_returns_does_not_take_back_its_cpus():
    cloud = Cloud([machine("a")])
    cloud.place(["vm"], **pinned(4))
    cloud.manager.release(["vm"])
    cloud.place(["next"], **pinned(4))
    for _ in range(3):
        report(cloud, machine("a", instances=[resident("vm", 4, on="0-3")]))
    assert pins(cloud) == [("next", "a", "0-3"), ("vm", "a", "4-7")]


def test_a_claim_follows_its_hosts_renumbered_cpus():
    cloud = Cloud([machine("a", instances=[resident("vm", 2)])])
    report(cloud, machine("a", first_cpu=20))
    assert pins(cloud) == [("vm", "a", "20-21")]


def test_assignments_outlive_a_restart(connect):
    first = Cloud([machine("a")], backend=connect())
    first.place(["x"], request_id="req-x", **pinned(3, devices=GPU))
    second = Cloud(backend=connect())
    second.place(["y"], **pinned(3, devices=GPU))
    assert pins(second) == [("x", "a", "0-2"), ("y", "a", "4-6")]
    [placement] = second.call("explain", request_id="req-x")["placements"]
    assert placement["assignment"] == second.manager.claims()[0]["assignment"]


def test_plans_fit_each_move_and_claim_what_it_gets(as_json, manage, file_of):
    hosts = [
        machine("a", instances=[resident("x", 3), resident("y", 3)]),
        machine("b", first_cpu=20, instances=[resident("z", 2)]),
        machine("c", first_cpu=40, instances=[resident("u", 2), resident("v", 2)]),
    ]
    manage("db", "sync")
    manage("fleet", "import", file_of({"hosts": hosts}))
    assert as_json("capacity", file_of(pinned(3), "request.json"))["fits"] == 1
    assert len(as_json("evacuate", "a")["unplaced"]) == 1
    assert "numa_topology" in json.dumps(as_json("fleet", "check"))
    assert len(as_json("evacuate", "c", "--claim")["moves"]) == 2
    held = [c["assignment"]["cells"][0]["pinned_cpus"] for c in as_json("claim", "list")["claims"]]
    assert len(set(held)) == len(held) == 7


def test_a_rebalance_moves_a_guest_only_where_its_cell_has_room(as_json, manage, file_of):
    crowded = [resident(f"vm{n}", 4, resources=size(4, 12)) for n in (0, 1)]
    pinholes = [resident(f"pin{n}", 1, movable=False) for n in (0, 1)]
    hosts = [machine("a", instances=crowded), machine("b", instances=pinholes)]
    assert as_json("--fleet", file_of({"hosts": hosts}), "rebalance")["moves"] == []
    plan = as_json("--fleet", file_of({"hosts": [*hosts, machine("c")]}), "rebalance")
    assert [move["to"] for move in plan["moves"]] == ["c"]


def test_the_example_is_placed_shown_and_replayed(as_json, manage, file_of, tmp_path):
    fleet, request = ETC / "fleet.hardware.example.yaml", ETC / "request.hardware.example.json"
    manage("db", "sync")
    manage("fleet", "import", fleet)
    [placement] = as_json("select", request)["placements"]
    assert placement["assignment"]["cells"][0]["pinned_cpus"] == "2-3,10-11"
    shown = manage("host", "show", "g1").out
    assert all(text in shown for text in ("1G 8/16", "500/1000", "cell 0 CPUs 2-3,10-11"))
    (trace := tmp_path / "trace.jsonl").write_text(manage("trace", "export").out)
    replayed = manage("replay", trace, "--fleet", fleet, "--format", "json").out
    assert "2-3,10-11" in replayed
