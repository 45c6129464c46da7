"""Whatever is placed, moved and released, a brute-force fitter agrees with every assignment."""

import itertools
import random
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st

from scheduler_service.drivers import drafts, selection
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file
from scheduler_service.formats import request as requests
from tests.support.brute_fitter import Ledger
from tests.support.cloud import Cloud
from tests.support.properties import examples

SEEDS = st.integers(0, 2**32)


def random_host(rng, name):
    cpus, cells = itertools.count(), []
    for number in range(rng.choice([1, 2, 2, 3])):
        threads = rng.choice([1, 2])
        cores = [[next(cpus) for _ in range(threads)] for _ in range(rng.randint(2, 4))]
        cell = {"id": number, "socket": number // 2, "memory_mb": 8192, "cores": cores}
        cell |= {"shared_cpus": cores[0], "dedicated_cpus": [*itertools.chain(*cores[1:])]}
        cells.append(cell | {"huge_pages": {"1G": rng.choice([0, 2, 4])}})
    devices = [
        {"address": f"d{n}", "type": "GPU", "numa": rng.randrange(len(cells)), "slots": 4}
        for n in range(rng.randrange(4))
    ]
    # The inventory is ample, so only the fit can refuse.
    inventory = {"VCPU": {"total": 999, "allocation_ratio": 2}, "PCPU": 999, "MEMORY_MB": 2**20}
    return {"host": name, "inventory": inventory, "numa": cells, "devices": devices}


def random_part(rng):
    cells, specs, devices = rng.choice([1, 1, 2]), {}, []
    if rng.random() < 0.8:
        specs["hw:numa_nodes"] = cells
        if rng.random() < 0.7:
            specs["hw:cpu_policy"] = "dedicated"
            specs["hw:cpu_thread_policy"] = rng.choice(["prefer"] * 4 + ["require", "isolate"])
            specs["hw:emulator_threads_policy"] = rng.choice(["share"] * 4 + ["isolate"])
        if rng.random() < 0.4:
            specs["hw:mem_page_size"] = rng.choice(["1GB", "large", "any", "small"])
    if not specs or rng.random() < 0.3:
        wanted = {"type": "GPU", "count": rng.choice([1, 1, 2]), "slots": rng.choice([1, 3, None])}
        devices = [wanted | {"numa_policy": rng.choice(["required", "preferred", "socket"])}]
    resources = {"VCPU": cells * rng.randint(1, 2), "MEMORY_MB": cells * 1024 * rng.randint(1, 2)}
    return {"resources": resources, "extra_specs": specs, "devices": devices}


def ledgers(state, without=()):
    """Each host's books, with every claim entered by adding up its assignment."""
    books = {host.host: Ledger(host.hardware) for host in state.hosts.values()}
    for instance in state.instances.values():
        for claim in [instance.confirmed] if instance.uuid in without else instance.holdings:
            if claim:
                enter(books[state.hosts[claim.node].host], claim.assignment)
    return books


def enter(ledger, assignment):
    for cell in assignment.cells:
        cpus = {*cell.pinned_cpus, *cell.emulator_cpus, *cell.idle_cpus}
        assert cpus <= ledger.cpus[cell.id], "a CPU is given twice"
        ledger.cpus[cell.id] -= cpus
        ledger.vcpus[cell.id] += cell.shared_vcpus
        ledger.memory[cell.id] += cell.memory_mb
        size_kb = cell.page_size_kb or 4
        ledger.free_kb[cell.id, size_kb] -= cell.memory_mb * 1024
        assert size_kb == 4 or ledger.free_kb[cell.id, size_kb] >= 0, "a page is given twice"
    for share in assignment.devices:
        ledger.slots[share.address] -= share.slots
        assert ledger.slots[share.address] >= 0, "a slot is given twice"


def audit(books, request, decision):
    """Check a decision against the books as they were before it."""
    guests = [part.requirements.hardware for part in request.parts for _ in range(part.count)]
    if decision.outcome == "placed":
        for guest, placement in zip(guests, decision.placements, strict=True):
            books[placement.destination.host].take(guest, placement.destination.assignment)
    elif len(guests) == 1:
        assert not any(ledger.can_fit(guests[0]) for ledger in books.values())


def random_batch(rng, cloud, names):
    parts = [
        random_part(rng) | {"instance_uuids": [next(names) for _ in range(rng.choice([1, 1, 3]))]}
        for _ in range(rng.choice([1, 1, 2, 3]))
    ]
    batch = {"parts": parts, "objective": rng.choice(["weights", "fewest_hosts"])}
    return requests.decode(batch, None, cloud.manager.rulebook)


def random_cloud(rng, driver):
    hosts = [random_host(rng, name) for name in "abc"]
    pack = rng.random() < 0.5
    return Cloud(hosts, driver=driver, packing_host_numa_cells_allocation_strategy=pack)


@examples(25)
@given(SEEDS)
def test_nothing_is_given_twice_through_batches_moves_and_releases(driver, seed):
    rng, names = random.Random(seed), (f"vm{n}" for n in itertools.count())
    cloud = random_cloud(rng, driver)
    manager = cloud.manager
    for step in range(14):
        state = manager.sandbox().state
        known = sorted(state.instances)
        action = rng.choice(["boot"] * 3 + ["move", "move", "confirm", "revert", "release"])
        if action == "boot" or not known:
            request = random_batch(rng, cloud, names)
        elif action == "move":
            request = requests.decode(random_part(rng), [rng.choice(known)], manager.rulebook)
        else:
            getattr(manager, action)([rng.choice(known)])
            continue
        audit(ledgers(state, request.instance_uuids), request, manager.select(f"r{step}", request))
        if rng.random() < 0.5:
            manager.confirm([uuid for uuid in known if state.instances[uuid].confirmed is None])
    ledgers(manager.sandbox().state)
    assert Cloud(cloud.export()["hosts"]).export() == cloud.export()


@examples(40)
@given(SEEDS)
def test_a_draft_takes_nothing_that_a_rival_has_taken(seed):
    rng, names = random.Random(seed), (f"vm{n}" for n in itertools.count())
    cloud = random_cloud(rng, "filter")
    manager, call = cloud.manager, selection.Call("late", random_batch(rng, cloud, names))
    before = manager.sandbox()
    draft, _ = selection.select(before.state, call, manager.rulebook, before.now, before.rng)
    for step in range(3):
        manager.select(f"rival{step}", random_batch(rng, cloud, names))
    state = manager.sandbox().state
    asked = (state, call, manager.rulebook, before.now, before.rng, (), draft, float("inf"))
    decision, changes = drafts.accept(*asked)
    if decision and decision.outcome == "placed":
        audit(ledgers(state), call.request, decision)
        state.apply(changes)
        ledgers(state)


@examples(60)
@given(SEEDS)
def test_the_solver_proves_no_refusal_that_some_choice_of_hosts_would_escape(seed):
    rng, names = random.Random(seed), (f"vm{n}" for n in itertools.count())
    cloud = random_cloud(rng, "solver")
    request = random_batch(rng, cloud, names)
    problem = cloud.manager.sandbox().pose(request.parts)
    relaxed = problem.relaxed()
    ways = (itertools.combinations_with_replacement(range(3), d.count) for d in problem.demands)
    for rows in itertools.product(*ways):
        assert relaxed.allows(rows) or not problem.allows(rows)


@examples(40)
@given(SEEDS)
def test_no_two_instances_share_a_cpu_whatever_hosts_report(seed):
    rng = random.Random(seed)
    hosts = [random_host(rng, name) for name in "abc"]
    cloud, heard = Cloud(hosts, claim_ttl=100), []
    manager = cloud.manager
    for step in range(30):
        uuid, action = f"vm{rng.randrange(5)}", rng.randrange(8)
        with suppress(InvalidRequest):
            if action < 3:
                part = random_part(rng) | {"scheduler_hints": {"prefer_current_host": action == 0}}
                manager.select(f"r{step}", requests.decode(part, [uuid], manager.rulebook))
            elif action < 6 and heard:  # Any host may say what was once true of any other.
                entry = rng.choice(heard) | {"state": "confirmed"}
                listed = {key: entry[key] for key in entry if key == "uuid" or rng.random() < 0.8}
                report = fleet_file.decode_host(rng.choice(hosts) | {"instances": [listed]})
                manager.report_host(report, complete=rng.random() < 0.3)
            else:
                rng.choice([manager.confirm, manager.confirm, manager.revert, manager.release])(
                    [uuid]
                )
        cloud.now += rng.choice([1, 1, 60])
        heard += [each for host in cloud.export()["hosts"] for each in host["instances"]]
        state, owners = manager.sandbox().state, {}
        for instance in state.instances.values():
            for claim in (each for each in instance.holdings if each.assignment):
                cells = {cell.id: cell for cell in state.hosts[claim.node].hardware.cells}
                for held in claim.assignment.cells:
                    assert set(held.held_cpus) <= set(cells[held.id].dedicated_cpus)
                    for cpu in held.held_cpus:
                        assert owners.setdefault((claim.node, cpu), instance.uuid) == instance.uuid
