"""NUMA cells, pinned CPUs and devices, against a real Placement and Nova's real schema."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import ANY

import pytest

from scheduler_service.nova.wire.replies import NoValidHost
from tests.nova.test_backend import causes, via
from tests.support import faults, nova
from tests.support.cloud import GIB
from tests.support.openstack import new_uuid, utc

pytestmark = pytest.mark.xdist_group("lab")

DATA = "nova_object.data"
GPU = {"vendor_id": "10de", "product_id": "20b5"}
SMALL = {"MEMORY_MB": GIB}


def topology(*pinned):
    """A cell of six dedicated CPUs for each number, which says how many of them are pinned."""
    cells = [
        nova.obj(
            "NUMACell",
            "1.5",
            id=number,
            cpuset=[],
            pcpuset=list(range(6 * number, 6 * number + 6)),
            pinned_cpus=list(range(6 * number, 6 * number + count)),
            memory=16 * GIB,
        )
        for number, count in enumerate(pinned)
    ]
    return json.dumps(nova.obj("NUMATopology", "1.2", cells=cells))


def pools(*cells, providers=()):
    """One GPU on each of these cells."""
    tags = [{"rp_uuid": uuid} for uuid in providers] or [{}] * len(cells)
    objects = [
        nova.obj("PciDevicePool", "1.1", **GPU, numa_node=cell, count=1, tags=its)
        for cell, its in zip(cells, tags, strict=True)
    ]
    return json.dumps(nova.obj("PciDevicePoolList", "1.1", objects=objects))


def pinned(cpus=4, **specs):
    """The fields of a spec. A cell takes one such guest, where Placement would allow more."""
    pins = {"cpuset": [], "pcpuset": list(range(cpus)), "cpu_policy": "dedicated"}
    cell = nova.obj("InstanceNUMACell", "1.6", id=0, memory=GIB, **pins)
    extra_specs = {"hw:cpu_policy": "dedicated", **specs}
    return {
        "flavor": nova.flavor(vcpus=cpus, memory_mb=GIB, extra_specs=extra_specs),
        "numa_topology": nova.obj("InstanceNUMATopology", "1.3", cells=[cell]),
    }


def gpu(in_placement=False):
    request_id = new_uuid()
    request = nova.obj("InstancePCIRequest", "1.4", count=1, spec=[GPU], request_id=request_id)
    group = nova.obj(
        "RequestGroup", "1.3", requester_id=f"{request_id}-0", resources={"CUSTOM_GPU": 1}
    )
    return {
        "pci_requests": nova.obj("InstancePCIRequests", "1.1", requests=[request]),
        "requested_resources": [group] * in_placement,
    }


def add_host(cloud, name, *cells, cpus="PCPU", **columns):
    cloud.add_host(name, **{"numa_topology": topology(*cells)} | columns)
    cloud.put(name, "inventories", {cpus: {"total": 64}, "MEMORY_MB": {"total": 64 * GIB}})


def add_gpus(cloud, host, *cells):
    names = [f"{host}-gpu{number}" for number in range(len(cells))]
    uuids = [cloud.add_provider(name, {"CUSTOM_GPU": 1}, parent=host) for name in names]
    report(cloud, host, pci_stats=pools(*cells, providers=uuids))


def report(cloud, host, **columns):
    """As nova-compute saves its node."""
    columns = {"updated_at": utc()} | columns
    assignments = ", ".join(f"{name} = :{name}" for name in columns)
    statement = f"UPDATE compute_nodes SET {assignments} WHERE host = :host"
    cloud.sql("cell1", statement, host=host, **columns)


def stored(cloud, fields):
    """As Nova's API stores a new instance's spec."""
    spec = json.dumps(nova.spec(**fields))
    cloud.insert("api", "request_specs", instance_uuid=(uuid := new_uuid()), spec=spec)
    return uuid


def boot(cloud, scheduler, fields):
    try:
        return scheduler.boot([stored(cloud, fields)], **fields)[0]
    except NoValidHost:
        return None


def allocate(cloud, consumer, host, generation=None):
    held = {cloud.providers[host]: {"resources": {"PCPU": 4, **SMALL}}}
    owners = {"project_id": "p", "user_id": "u", "consumer_generation": generation}
    cloud.call("PUT", f"/allocations/{consumer}", {"allocations": held, **owners})


def add_guest(cloud, host):
    """A pinned guest that is running. Its CPUs are for the test to put in the host's report."""
    allocate(cloud, uuid := stored(cloud, pinned()), host)
    cloud.run(uuid, host)
    return uuid


def resources(body):
    return [held["resources"] for held in body["allocations"].values()]


def test_a_batch_gets_a_cell_for_each_guest_and_the_hosts_limits(cloud, driver):
    add_host(cloud, "a", 0, 0, cpu_allocation_ratio=2.0, ram_allocation_ratio=1.5)
    add_host(cloud, "b", 0, 3, cpu_allocation_ratio=2.0, ram_allocation_ratio=1.5)
    scheduler = cloud.scheduler(driver)
    assert causes(scheduler, 4, **pinned()) == {"numa_topology": 2}
    assert Counter(scheduler.boot(3, **pinned())) == {"a": 2, "b": 1}
    limits = scheduler.reply[0][0]["limits"][DATA]["numa_topology"][DATA]
    assert limits == {"cpu_allocation_ratio": 2.0, "ram_allocation_ratio": 1.5}


@pytest.mark.parametrize("nested", [False, True], ids=["flat", "through candidates"])
def test_only_a_host_without_pcpu_is_claimed_for_vcpu(cloud, nested):
    for name, cpus in (("new", "PCPU"), ("old", "VCPU"), ("full", "VCPU")):
        add_host(cloud, name, 0, cpus=cpus)
        add_gpus(cloud, name, 0)
    stocks = {"PCPU": {"total": 2}, "VCPU": {"total": 64}, "MEMORY_MB": {"total": GIB}}
    cloud.put("full", "inventories", stocks)
    scheduler, fields = cloud.scheduler(), pinned() | gpu(in_placement=nested)
    wanted = {"new": {"PCPU": 4, **SMALL}, "old": {"VCPU": 4, **SMALL}}
    for offered in (["new", "old"], ["old"]):
        scheduler.boot([uuid := new_uuid()], ignore_hosts=list({*wanted} - {*offered}), **fields)
        [choices] = scheduler.reply
        assert sorted(each["service_host"] for each in choices) == offered
        for each in choices:
            assert wanted[each["service_host"]] in resources(json.loads(each["allocation_request"]))
        held = cloud.call("GET", f"/allocations/{uuid}")
        assert wanted[choices[0]["service_host"]] in resources(held)
        cloud.delete(uuid)
    strict = cloud.scheduler(options={"disable_fallback_pcpu_query": True})
    assert strict.ranked([new_uuid()], **fields) == ["new"]


@pytest.mark.parametrize(
    "columns",
    [{"numa_topology": "{not JSON"}, {"pci_stats": json.dumps({DATA: 7})}],
    ids=["topology", "pools"],
)
def test_a_malformed_report_takes_only_its_host_out_and_is_parsed_once(cloud, caplog, columns):
    add_host(cloud, "bad", 0, cpus="VCPU", updated_at=utc(), **columns)
    add_host(cloud, "good", 0)
    scheduler = cloud.scheduler()
    assert [boot(cloud, scheduler, pinned()) for _ in range(2)] == ["good", None]
    assert scheduler.boot() == ["bad"]
    report(cloud, "bad", updated_at=utc(-1), memory_mb_used=1)
    assert boot(cloud, scheduler, pinned()) is None
    assert caplog.text.count("Host bad takes no guest") == 1
    report(cloud, "bad", updated_at=utc(-2), numa_topology=topology(0), pci_stats=None)
    assert boot(cloud, scheduler, pinned()) == "bad"


def test_cpus_that_a_host_reports_as_freed_serve_the_very_next_boot(either):
    add_host(either, "a", 4)
    guest, scheduler = add_guest(either, "a"), either.scheduler()
    assert boot(either, scheduler, pinned()) is None
    report(either, "a", numa_topology=topology(0))
    either.delete(guest)
    assert boot(either, scheduler, pinned()) == "a"


@pytest.mark.parametrize("wants", [pinned, gpu])
def test_another_workers_claims_in_flight_are_counted(either, wants):
    for name in "ab":
        add_host(either, name, 0, 0, cpus="VCPU", pci_stats=pools(0, 1))
    schedulers = [either.scheduler(), either.scheduler()]
    hosts = [boot(either, schedulers[number % 2], wants()) for number in range(5)]
    assert Counter(hosts) == {"a": 2, "b": 2, None: 1}
    assert boot(either, either.scheduler(), wants()) is None  # It has only just started.


def test_a_claim_is_counted_once_at_each_step_of_its_build(cloud):
    add_host(cloud, "a", 0, 0, updated_at=utc(60))
    add_host(cloud, "shunned", 0, 0, stats=json.dumps({"failed_builds": "1"}))
    scheduler, guest = cloud.scheduler(), stored(cloud, pinned())

    def hosts_for_two():
        return scheduler.boot(2, dry_run=True, **pinned())

    allocate(cloud, guest, "a")
    assert hosts_for_two() == ["a", "shunned"]
    cloud.run(guest, "a")
    cloud.sql("cell1", "UPDATE instances SET vm_state = 'building', updated_at = :at", at=utc(-60))
    assert hosts_for_two() == ["a", "shunned"]
    report(cloud, "a", numa_topology=topology(4, 0))
    cloud.sql("cell1", "UPDATE instances SET task_state = 'spawning'")
    assert hosts_for_two() == ["a", "shunned"]


def test_a_refusal_waits_for_a_claim_that_may_have_been_counted_twice(cloud):
    add_host(cloud, "a", 4, 0)
    report(cloud, "a", updated_at=utc(60))
    add_guest(cloud, "a")
    cloud.sql("cell1", "UPDATE instances SET vm_state = 'building', updated_at = :at", at=utc(5))
    assert boot(cloud, cloud.scheduler(), pinned()) == "a"


def test_a_claim_is_undone_if_a_rival_took_the_cell_meanwhile(either):
    add_host(either, "a", 0)
    add_host(either, "b", 0)
    proxy = either.enter_context(closing(faults.Proxy(either.placement_url)))
    scheduler, rivals = either.scheduler(**via(proxy)), [rival := stored(either, pinned())]

    def overtake(data):
        if data.startswith(b"POST /allocations") and rivals:
            allocate(either, rivals.pop(), "a")

    proxy.on_request = overtake
    assert scheduler.boot([uuid := new_uuid()], **pinned()) == ["b"]
    assert either.claims() == {rival: ["a"], uuid: ["b"]}


def test_rivals_fill_the_cells_exactly(either):
    for name in "abc":
        add_host(either, name, 0, 0)
    schedulers = [either.scheduler() for _ in range(3)]
    with ThreadPoolExecutor(6) as pool:
        hosts = pool.map(lambda n: boot(either, schedulers[n % 3], pinned()), range(8))
        assert Counter(hosts) == {"a": 2, "b": 2, "c": 2, None: 2}
    assert len(either.claims()) == 6


@pytest.mark.parametrize("free_cell", [0, 1])
def test_the_candidate_whose_device_is_near_the_free_cell_is_claimed(either, free_cell):
    add_host(either, "a", *[0 if cell == free_cell else 4 for cell in (0, 1)])
    add_gpus(either, "a", 0, 1)
    scheduler, fields, near = either.scheduler(), pinned() | gpu(True), f"a-gpu{free_cell}"
    assert scheduler.boot([uuid := new_uuid()], **fields) == ["a"]
    assert either.claims() == {uuid: ["a", near]}
    mappings = json.loads(scheduler.reply[0][0]["allocation_request"])["mappings"]
    group = fields["requested_resources"][0][DATA]["requester_id"]
    assert mappings[group] == [either.providers[near]]


def test_a_device_in_flight_is_counted_on_the_provider_that_was_claimed(cloud):
    add_host(cloud, "a", 0, 0)
    add_gpus(cloud, "a", 0, 1)
    rival, fields = stored(cloud, pinned() | gpu()), pinned() | gpu(True)
    held = {
        cloud.providers["a"]: {"resources": {"PCPU": 4, **SMALL}},
        cloud.providers["a-gpu1"]: {"resources": {"CUSTOM_GPU": 1}},
    }
    owners = {"project_id": "p", "user_id": "u", "consumer_generation": None}
    cloud.call("PUT", f"/allocations/{rival}", {"allocations": held, **owners})
    cloud.scheduler().boot([uuid := new_uuid()], **fields)
    assert cloud.claims()[uuid] == ["a", "a-gpu0"]


def test_a_host_whose_candidates_are_all_too_far_is_passed_over(cloud):
    add_host(cloud, "a", 0, 4)
    add_gpus(cloud, "a", 0, 1)
    cloud.put("a-gpu0", "inventories", {"CUSTOM_GPU": {"total": 1, "reserved": 1}})
    add_host(cloud, "b", 0, 0, stats=json.dumps({"failed_builds": "1"}))
    add_gpus(cloud, "b", 0, 1)
    scheduler = cloud.scheduler()
    assert scheduler.boot(2, **pinned() | gpu(True)) == ["b", "b"]
    assert sorted(cloud.claims().values()) == [["b", "b-gpu0"], ["b", "b-gpu1"]]


@pytest.mark.parametrize("hands_over", [True, False], ids=["migration", "evacuation"])
def test_a_moving_guest_holds_a_cell_at_both_ends(either, hands_over):
    add_host(either, "a", 4, 0)
    add_host(either, "b", 0, 0)
    guest, first, second = add_guest(either, "a"), either.scheduler(), either.scheduler()
    migration = either.start_move(guest, "a", hands_over=False)
    if hands_over:
        either.call("DELETE", f"/allocations/{guest}")
        allocate(either, migration, "a")
    for _ in range(2):  # A second try replaces the first.
        assert first.boot([guest], ignore_hosts=["a"], **pinned()) == ["b"]
    assert causes(second, 3, **pinned()) == {"numa_topology": 2}
    either.sql("cell1", "UPDATE migrations SET dest_compute = 'b', dest_node = 'b'")
    report(either, "b", numa_topology=topology(4, 0))
    assert sorted(second.boot(2, **pinned())) == ["a", "b"]


def test_a_resize_on_one_host_needs_room_for_both_sizes(cloud):
    add_host(cloud, "a", 4, 0)
    guest, scheduler = add_guest(cloud, "a"), cloud.scheduler()
    migration = cloud.start_move(guest, "a", hands_over=False)
    cloud.call("DELETE", f"/allocations/{guest}")
    allocate(cloud, migration, "a")
    for _ in range(2):
        assert scheduler.boot([guest], **pinned(6)) == ["a"]
    assert [boot(cloud, scheduler, pinned(2)) for _ in range(2)] == ["a", None]


def test_a_guest_that_is_being_unshelved_holds_its_cell(cloud):
    add_host(cloud, "a", 0)
    cloud.run(guest := stored(cloud, pinned()), "a")
    offloaded = "host = NULL, node = NULL, vm_state = 'shelved_offloaded'"
    cloud.sql("cell1", f"UPDATE instances SET {offloaded}, task_state = 'unshelving'")
    assert cloud.scheduler().boot([guest], **pinned()) == ["a"]
    assert boot(cloud, cloud.scheduler(), pinned()) is None


def test_a_rebuild_and_a_forced_host_are_not_fitted(cloud):
    add_host(cloud, "a", 4)
    guest, scheduler = add_guest(cloud, "a"), cloud.scheduler()
    hints = {"_nova_check_type": ["rebuild"]}
    assert scheduler.boot([guest], force_hosts=["a"], scheduler_hints=hints, **pinned()) == ["a"]
    assert scheduler.boot(force_hosts=["a"], **pinned()) == ["a"]
    assert scheduler.reply[0][0]["limits"][DATA]["numa_topology"] is None


def test_pinned_guests_are_planned_and_exported(cloud, as_json, file_of):
    add_host(cloud, "a", 4, 4)
    add_host(cloud, "b", 3, 3)
    add_host(cloud, "c", 0, 0)
    add_guest(cloud, "a"), add_guest(cloud, "a")
    allocate(cloud, stored(cloud, pinned()), "c")
    flags = cloud.flags()
    plan = as_json(*flags, "evacuate", "a")
    assert [move["to"] for move in plan["moves"]] == ["c"]
    assert ["numa_topology" in each["causes"] for each in plan["unplaced"]] == [True]
    exported = file_of(as_json(*flags, "fleet", "export"), "fleet.json")
    offline = as_json("--fleet", exported, "evacuate", "a")
    assert (offline["moves"], offline["unplaced"]) == (plan["moves"], plan["unplaced"])


def test_guests_with_devices_in_placement_are_planned_and_exported(cloud, as_json, file_of):
    for name in "abc":
        add_host(cloud, name, 0, 0)
    add_gpus(cloud, "a", 0, 1)
    scheduler, fields = cloud.scheduler(), pinned() | gpu(True)
    for guest in (stored(cloud, fields), stored(cloud, fields)):
        cloud.run(guest, *scheduler.boot([guest], **fields))
    add_gpus(cloud, "c", 1)
    flags = cloud.flags()
    plan = as_json(*flags, "evacuate", "a")
    assert ([move["to"] for move in plan["moves"]], len(plan["unplaced"])) == (["c"], 1)
    exported = file_of(as_json(*flags, "fleet", "export"), "fleet.json")
    assert as_json("--fleet", exported, "evacuate", "a") == plan | {"made_at": ANY}
