import random
from pathlib import Path

import pytest

from scheduler_service import deciding
from scheduler_service.conf import loading
from scheduler_service.exceptions import NoValidHost
from scheduler_service.model.census import Census, Size
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.rules.weighers import fragmentation
from scheduler_service.rules.weighers.usable import Usable
from tests.support import density
from tests.support.cloud import GIB, Cloud, guest, host, ram
from tests.support.servers import write_config

SAMPLE = Path(__file__).parents[2] / "etc/scheduler-service.fragmentation.conf"
ON = {"weight_classes": ["FragmentationWeigher"]}
ONE_CELL = {"extra_specs": {"hw:numa_nodes": "1"}}


def cells(*gibs, cpus=16):
    return [
        {"id": n, "memory_mb": gib * GIB, "shared_cpus": f"{n * cpus}-{(n + 1) * cpus - 1}"}
        for n, gib in enumerate(gibs)
    ]


def gpus(*slots):
    return [{"address": f"gpu{n}", "type": "GPU", "slots": each} for n, each in enumerate(slots)]


def share(slots, count=1):
    return {"devices": [{"type": "GPU", "slots": slots, "count": count}]}


def choices(cloud, uuids, **request):
    reply = cloud.call(
        "select_destinations", spec_obj={"resources": ram(1), **request}, instance_uuids=uuids
    )
    return [(choice["host"], choice.get("assignment")) for choice in reply]


def test_the_sample_turns_it_on_and_all_weighers_does_not():
    assert (
        "FragmentationWeigher" in loading.settings_from(loading.load([str(SAMPLE)])).weight_classes
    )
    assert "FragmentationWeigher" not in Cloud().manager.rulebook.weighers


@pytest.mark.parametrize(("common_gib", "best"), [(8, "b"), (13, "c")])
def test_the_host_that_keeps_its_room_for_the_common_size_wins(weighing_driver, common_gib, best):
    full = host("full", 8 * common_gib, instances=[guest(f"g{n}", common_gib) for n in range(8)])
    hosts = [full, host("a", common_gib), host("b", 11 + 3 * (common_gib > 8)), host("c", 16)]
    assert Cloud(hosts, driver=weighing_driver, **ON).place(resources=ram(3)) == [best]


def test_of_hosts_that_strand_the_same_the_fullest_wins(weighing_driver):
    cloud = Cloud([host("a", 64), host("b", 16), host("c", 32)], driver=weighing_driver, **ON)
    assert cloud.place(resources=ram(4)) == ["b"]


def test_the_cell_that_keeps_its_room_for_the_common_size_wins(weighing_driver):
    hosts = [host("full", 64, numa=cells(64)), host("a", 35, numa=cells(8, 16, 11))]
    cloud = Cloud(hosts, driver=weighing_driver, **ON)
    cloud.place(8, resources=ram(8), force_hosts=["full"], **ONE_CELL)
    [(_, given)] = choices(cloud, ["new"], resources=ram(3), **ONE_CELL)
    assert [cell["id"] for cell in given["cells"]] == [2]


def test_a_host_is_judged_by_its_cells_and_not_by_their_sum(weighing_driver):
    hosts = [host("full", 64, numa=cells(64))]
    hosts += [host("a", 19, numa=cells(9, 10)), host("b", 19, numa=cells(8, 11))]
    cloud = Cloud(hosts, driver=weighing_driver, **ON)
    cloud.place(8, resources=ram(8), force_hosts=["full"], **ONE_CELL)
    assert cloud.place(resources=ram(3), **ONE_CELL) == ["b"]


def test_the_device_that_keeps_its_room_for_the_common_share_wins(weighing_driver):
    hosts = [host("full", devices=gpus(4000)), host("a", devices=gpus(500, 600))]
    cloud = Cloud([*hosts, host("b", devices=gpus(500, 1000, 700))], driver=weighing_driver, **ON)
    cloud.place(8, resources=ram(1), force_hosts=["full"], **share(500))
    [(name, given)] = choices(cloud, ["new"], **share(200))
    assert (name, given["devices"]) == ("b", [{"address": "gpu2", "slots": 200}])


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("as_class", [False, True])
def test_ordinary_instances_leave_room_beside_idle_gpus(weighing_driver, as_class, at_once):
    special = host("a-gpu", 8, devices=gpus(1, 1))
    if as_class:
        special = {"host": "a-gpu", "inventory": {"VCPU": 64, "MEMORY_MB": 8 * GIB, "PGPU": 2}}
    cloud = Cloud([special, host("b", 16), host("c", 16)], driver=weighing_driver, **ON)
    placed = cloud.place(8) if at_once else [cloud.place()[0] for _ in range(8)]
    assert sorted(placed) == ["b"] * 4 + ["c"] * 4


def test_a_host_is_kept_whole_for_a_size_that_is_rare(weighing_driver):
    many = [guest(f"g{n}", 1) for n in range(600)]
    full = {"host": "full", "inventory": {"VCPU": 601, "MEMORY_MB": 616 * GIB}}
    hosts = [full | {"instances": [*many, guest("rare", 16)]}, host("a", 16), host("b", 20)]
    assert Cloud(hosts, driver=weighing_driver, **ON).place(resources=ram(1)) == ["b"]


def test_a_batch_that_fits_only_in_the_usual_way_is_still_placed(weighing_driver):
    # The large cell is best kept for the common size, but both guests need it.
    hosts = [host("full", 64, numa=cells(64)), host("a", 16, numa=cells(8, 4, 4))]
    cloud = Cloud(hosts, driver=weighing_driver, **ON)
    cloud.place(8, resources=ram(8), force_hosts=["full"], **ONE_CELL)
    two_cells = {"resources": {"VCPU": 2, "MEMORY_MB": 8 * GIB}}
    given = choices(cloud, ["x", "y"], extra_specs={"hw:numa_nodes": "2"}, **two_cells)
    used = sorted(cell["id"] for _, assignment in given for cell in assignment["cells"])
    assert used == [0, 0, 1, 2]


def mixed_hosts():
    rng = random.Random(0)
    return [
        host(f"h{n}", 2 * gib, numa=cells(gib, gib), devices=gpus(*[1000] * rng.choice([0, 2, 4])))
        for n in range(12)
        for gib in [rng.choice([16, 24, 40])]
    ]


def mixed_requests(count):
    rng = random.Random(1)
    kinds = [{}, ONE_CELL, {"extra_specs": {"hw:numa_nodes": "2"}}, share(300), share(700, 2)]
    kinds.append({"devices": [{"type": "GPU"}], **ONE_CELL})
    for n in range(count):
        resources = {"VCPU": 2, "MEMORY_MB": rng.choice([2, 6, 6, 10]) * GIB}
        uuids = [f"vm-{n}-{k}" for k in range(rng.choice([1, 1, 1, 3]))]
        yield uuids, {"resources": resources, **rng.choice(kinds)}


def outcome(cloud, uuids, request):
    try:
        return choices(cloud, uuids, **request)
    except NoValidHost:
        return None


def test_a_manager_that_has_just_started_decides_as_one_that_saw_everything(
    weighing_driver, connect
):
    alone = Cloud(mixed_hosts(), driver=weighing_driver, **ON)
    workers = [Cloud(mixed_hosts(), backend=connect(), driver=weighing_driver, **ON)]
    placed = []
    for n, (uuids, request) in enumerate(mixed_requests(24)):
        if n % 8 == 5:
            workers.append(Cloud(backend=connect(), driver=weighing_driver, **ON))
        worker = workers[-1 - n % 2 * (len(workers) > 1)]
        expected = outcome(alone, uuids, request)
        assert outcome(worker, uuids, request) == expected
        placed += uuids if expected else []
        if n % 5 == 4:
            gone = [placed.pop(0)]
            for cloud in (alone, worker):
                cloud.call("release", instance_uuids=gone)
    assert len(placed) > 20


def test_kept_costs_equal_fresh_ones(monkeypatch):
    def history():
        cloud, seen = Cloud(mixed_hosts(), **ON), []
        for n, (uuids, request) in enumerate(mixed_requests(80)):
            seen.append(outcome(cloud, uuids, request))
            if n % 2 and seen[-1]:
                cloud.call("release", instance_uuids=uuids[:1])
            if n == 40:
                cloud.load({"hosts": [host("h-new", 32, numa=cells(16, 16))]})
        return seen, costs.copy()

    costs, measure = [], fragmentation.Measure
    monkeypatch.setattr(
        fragmentation,
        "Measure",
        lambda raw, *more, **named: costs.append(raw.tolist()) or measure(raw, *more, **named),
    )
    kept = history()
    costs.clear()
    monkeypatch.setattr(fragmentation, "MOST_BYTES", 0)
    assert history() == kept


def test_only_the_hosts_that_changed_are_worked_out_and_alike_ones_once(monkeypatch):
    residents = [guest(f"g{n}") for n in range(40)]
    cloud = Cloud([host("full", 160, instances=residents), *map(host, "abcdefgh")], **ON)
    worked_out, costs = [], Usable.costs

    def counting(usable, free, *more):
        worked_out.append(free.shape[1])
        return costs(usable, free, *more)

    monkeypatch.setattr(Usable, "costs", counting)
    cloud.place()
    cloud.place(dry_run=True)
    cloud.place(dry_run=True)
    assert worked_out == [1, 1]


def test_the_mix_depends_on_the_claims_and_not_on_their_history_and_seldom_changes():
    rng, running, present, changes = random.Random(2), Census(), [], 0
    for n in range(6000):
        before = running.mix()
        if rng.random() < 0.2 and present:
            running.count(present.pop(rng.randrange(len(present))), -1)
        else:
            resources = (("VCPU", int(rng.paretovariate(0.7))),)
            present.append(Instance(str(n), Claim("a", resources)))
            running.count(present[-1], 1)
        changes += n >= 4000 and running.mix() != before
        if n % 499 == 0:
            fresh = Census()
            for instance in reversed(present):
                fresh.count(instance, 1)
            assert fresh.mix() == running.mix()
    assert running.mix()[0][0] == Size((("VCPU", 1),))
    assert changes < 2000 / 10  # Mostly as rare sizes come and go.


def test_a_replay_of_gpu_tasks_passes_the_audit_which_sees_a_slot_given_twice(
    as_json, file_of, tmp_path
):
    node = {"cpu_milli": "64000", "memory_mib": "65536", "gpu": "2", "model": "T4"}
    nodes = [node | {"sn": name} for name in "ab"]
    task = {"cpu_milli": "4000", "memory_mib": "4096", "num_gpu": "1", "gpu_spec": ""}
    tasks = [task | {"gpu_milli": slots} for slots in ["600", "400"] * 5]
    fleet, trace = file_of(density.gpu_fleet(nodes)), file_of([*density.gpu_trace(tasks)], "t.json")
    configs = [f"--config-file={path}" for path in (write_config(tmp_path / "a.conf"), SAMPLE)]
    results = as_json(*configs, "replay", trace, "--fleet", fleet)["results"]
    assert density.gpu_audit(nodes, tasks, results) == ({}, 1.0, 1.0, 8)
    results[2] = results[0]
    assert "slot given twice" in density.gpu_audit(nodes, tasks, results).faults


def test_a_decision_drafted_outside_the_lock_gets_the_same_cells_and_devices(
    weighing_driver, monkeypatch
):
    def history():
        cloud = Cloud(mixed_hosts(), driver=weighing_driver, **ON)
        return [outcome(cloud, *each) for each in mixed_requests(30)]

    quick = history()
    monkeypatch.setattr(deciding, "QUICK_MILLISECONDS", 0)
    assert history() == quick


def test_the_chance_driver_ignores_it():
    def history(**options):
        cloud = Cloud(mixed_hosts(), driver="chance", **options)
        return [outcome(cloud, *each) for each in mixed_requests(20)]

    assert history(**ON) == history()


def test_claims_are_not_counted_unless_it_is_on(monkeypatch):
    monkeypatch.delattr(Census, "count")
    cloud = Cloud(mixed_hosts())
    assert all(outcome(cloud, *each) for each in mixed_requests(5))


def test_a_plan_keeps_room_for_the_common_size_too():
    full = host("full", 64, instances=[guest(f"g{n}", 8) for n in range(8)])
    hosts = [full, host("a", 8), host("b", 11), host("c", 16)]
    cloud = Cloud([*hosts, host("old", instances=[guest("moving", 3)])], **ON)
    cloud.manager.plan("evacuate", {"hosts": ["old"], "claim": True})
    assert ("moving", "b", "pending") in cloud.claims()
