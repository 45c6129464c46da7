"""Deciding alone, beside Nova's filters and weighers on the same fleet.

Run: python -m benchmarks.nova_speed
"""

import argparse
import importlib
import statistics
import sys
import time
import uuid

from scheduler_service.nova.wire import spec
from tests.support import lab, nova
from tests.support.cloud import Cloud

SIZE = {"vcpus": 2, "memory_mb": 4096, "root_gb": 40}
STRING_RULES = {
    "capabilities:cpu_info:features": "<in> aes",
    "capabilities:hypervisor_type": "QEMU",
    "trait:COMPUTE_NODE": "required",
}


def lab_fleet(hosts):
    sys.path.append(str(lab.LAB))
    fleet = importlib.import_module("novalab.fleet").make_fleet(hosts, seed=1)
    return importlib.import_module("benchmarks.lab_fleet").fleet_file(fleet)


def milliseconds(cloud, count, fields):
    """The manager's whole selection, claims in memory included. They are released off the clock."""
    uuids = [str(uuid.uuid4()) for _ in range(count)]
    request = spec.decode(nova.spec(**fields), uuids, cloud.manager.settings)
    start = time.perf_counter()
    decision = cloud.manager.select("req-benchmark", request)
    elapsed = time.perf_counter() - start
    assert decision.outcome == "placed"
    cloud.manager.release(uuids)
    return elapsed * 1000


def ours(hosts):
    fleet = lab_fleet(hosts)
    cloud = Cloud(**fleet)
    plain = {"flavor": nova.flavor(**SIZE), "image": nova.image()}
    members = [host["instances"][0]["uuid"] for host in fleet["hosts"][:100]]
    demanding = {
        "flavor": nova.flavor(**SIZE, extra_specs=STRING_RULES),
        "image": nova.image(hw_architecture="x86_64", img_hv_type="kvm"),
        "instance_group": nova.group("anti-affinity", members),
    }
    pairs = [[milliseconds(cloud, 1, f) for f in (plain, demanding)] for _ in range(500)]
    batch = statistics.median(milliseconds(cloud, 1000, plain) for _ in range(15))
    return *map(statistics.median, zip(*pairs, strict=True)), batch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    hosts = parser.parse_args().hosts
    with lab.running("--hosts", hosts, "--no-scheduler") as peer:
        theirs = peer.measure("core", "--runs", 9)["both"]["p50_ms"]
    one, demanding, batch = ours(hosts)
    print(f"Nova, one instance: {theirs:.0f} ms")
    print(f"ours, one instance: {one:.2f} ms, {theirs / one:.0f} times faster")
    print(f"string rules and a group: {demanding:.2f} ms, {demanding / one:.2f} times as long")
    print(f"a batch of 1,000: {batch:.0f} ms, 1/{theirs / batch:.0f} of Nova's time for one")


if __name__ == "__main__":
    main()
