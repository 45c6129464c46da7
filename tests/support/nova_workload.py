"""Sends varied requests through Nova's own client, and prints each answer as a line of JSON.

A seeded fleet has no compute services, so this also records each instance as they would.
This runs in Nova's environment, not in ours.
"""

import json
import random
import sys
import threading
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa
from novalab import client, fleet, seed
from novalab.settings import Settings

MOST_ALIVE = 100  # Past this, the oldest instance is deleted.
SIZES = (*fleet.GUEST_SHAPES, (16, 65536, 400), (32, 196608, 800))
POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")
USE = sa.text(
    "UPDATE compute_nodes SET updated_at = UTC_TIMESTAMP(), vcpus_used = vcpus_used + :VCPU, "
    "memory_mb_used = memory_mb_used + :MEMORY_MB, free_ram_mb = free_ram_mb - :MEMORY_MB, "
    "local_gb_used = local_gb_used + :DISK_GB, free_disk_gb = free_disk_gb - :DISK_GB, "
    "disk_available_least = disk_available_least - :DISK_GB WHERE host = :host"
)
BUILD = sa.text(
    "INSERT INTO instances (uuid, host, node, project_id, vm_state, deleted) "
    "VALUES (:uuid, :host, :node, :project, 'active', 0)"
)
DELETE = sa.text("UPDATE instances SET deleted = id, vm_state = 'deleted' WHERE uuid = :uuid")


def varied(rng, hosts):
    """Return a request of some size and count, with up to three other wishes."""
    some = rng.sample(range(hosts), 3)
    names, guests = list(map(fleet.host_name, some)), list(map(fleet.guest_uuid, some))
    members = rng.randrange(2) if (policy := rng.choice(POLICIES)) == "affinity" else 3
    wishes = [
        {"zone": rng.choice(fleet.ZONES)},
        {"from_volume": True, "ephemeral_gb": rng.choice((0, 10))},
        {"extra_specs": {"trait:HW_CPU_X86_AVX2": rng.choice(("required", "forbidden"))}},
        {"extra_specs": {"trait:CUSTOM_LICENSED": rng.choice(("required", "forbidden"))}},
        {"extra_specs": {rng.choice(("resources", "resources1")) + ":CUSTOM_WIDGET": "1"}},
        {"extra_specs": {"aggregate_instance_extra_specs:ssd": "true"}},
        {"extra_specs": {"capabilities:hypervisor_version": ">= 9000000"}},
        {"extra_specs": rng.choice(({"hw:numa_nodes": "1"}, {"hw:cpu_policy": "dedicated"}))},
        {"pci_devices": 1},
        {"image_properties": {"hw_architecture": rng.choice(("x86_64", "aarch64"))}},
        {"hints": {"same_host": guests[:1]}},
        {"hints": {"different_host": guests}},
        {"hints": {"query": json.dumps([">=", "$free_ram_mb", 100_000])}},
        {"ignore_hosts": names},
        {"force_hosts": names[:1]},
        {"destination": {"host": names[0], "node": fleet.node_name(some[0])}},
        {"group_policy": policy, "group_members": guests[:members], "group_hosts": names[:members]},
    ]
    [(vcpus, memory_mb, root_gb)] = rng.choices(SIZES, (8, 8, 6, 4, 2, 1))
    fields = {"vcpus": vcpus, "memory_mb": memory_mb, "root_gb": root_gb, "alternates": True}
    fields["count"] = rng.choice((1, 1, 1, 1, 1, 2, 3, 5))
    for wish in rng.sample(wishes, rng.choice((0, 1, 1, 2, 2, 3))):
        for name, value in wish.items():
            fields[name] = fields.get(name, {}) | value if isinstance(value, dict) else value
    return client.Request(**fields)


class Computes:
    def __init__(self, settings):
        self._settings, self._cell = settings, sa.create_engine(settings.database("cell1"))
        self._alive, self._lock = deque(), threading.Lock()

    def build(self, instance, selection):
        [claim] = json.loads(selection.allocation_request)["allocations"].values()
        use = {name: claim["resources"].get(name, 0) for name in ("VCPU", "MEMORY_MB", "DISK_GB")}
        use["VCPU"] += claim["resources"].get("PCPU", 0)
        host, node = selection.service_host, selection.nodename
        with self._lock, self._cell.begin() as cell:
            cell.execute(BUILD, {"uuid": instance, "host": host, "node": node, "project": "p"})
            cell.execute(USE, use | {"host": host})
            self._alive.append((instance, host, use))

    def delete_oldest(self):
        with self._lock:
            while len(self._alive) > MOST_ALIVE:
                instance, host, use = self._alive.popleft()
                with self._cell.begin() as cell:
                    cell.execute(DELETE, {"uuid": instance})
                    cell.execute(USE, {name: -n for name, n in use.items()} | {"host": host})
                seed.release(self._settings, [instance])


def main(state, count, at_once, number):
    settings = Settings.load(state)
    client.load_nova(settings)
    from nova import exception

    api, computes, rng = client.scheduler_api(), Computes(settings), random.Random(number)

    def boot(request):
        context, uuids = client.user_context(), [str(uuid.uuid4()) for _ in range(request.count)]
        spec = client.build_spec(request, uuids, context)
        computes.delete_oldest()
        try:
            chosen = [each[0] for each in api.select_destinations(context, spec, uuids, True, True)]
        except exception.NoValidHost:
            chosen = []
        for instance, selection in zip(uuids, chosen, strict=False):
            computes.build(instance, selection)
        return {"request_id": context.request_id, "hosts": [each.service_host for each in chosen]}

    with ThreadPoolExecutor(at_once) as pool:
        for answer in pool.map(boot, [varied(rng, settings.hosts) for _ in range(count)]):
            print(json.dumps(answer))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
