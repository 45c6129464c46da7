"""The CPU time of fitting one guest on every host, beside Nova's two filters on the same hosts.

Run: python -m benchmarks.hardware_speed

"First" is a request that has not been seen before, on hosts that are loaded. "Repeat" is the same
request after one host has changed. Each is the median of five tries.
"""

import argparse
import json
import statistics
import time

from scheduler_service.formats import nova_hardware
from scheduler_service.rules import fitting
from tests.support import lab

PINNED = {"hw:cpu_policy": "dedicated"}
GPUS = {"alias_name": "gpu", "count": 2, "numa_policy": "legacy"} | {
    "spec": [{"vendor_id": "10de", "product_id": "20b5", "dev_type": "type-PCI"}]
}


def pinned(cells, **more):
    specs = PINNED | {"hw:numa_nodes": str(cells)}
    return {"vcpus": 4 * cells, "memory_mb": 4096 * cells, "extra_specs": specs, **more}


# The host's cells, one of the lab's cases, and the fields that override it.
CASES = {
    "1-in-2": (2, "hw-pinned", {}),
    "2-in-2": (2, "hw-pinned", pinned(2)),
    "nfv-in-2": (2, "hw-nfv", {}),
    "4-in-8": (8, "hw-pinned", pinned(4)),
    "2-gpus-in-8": (8, "hw-pinned", pinned(2, devices=[GPUS])),
    "4-in-16": (16, "hw-pinned", pinned(4)),
    "8-in-16": (16, "hw-pinned", pinned(8)),
}


def timed(function, *arguments):
    started = time.process_time()
    result = function(*arguments)
    return time.process_time() - started, result


def load(rows):
    columns = ("numa_topology", "pci_stats", "cpu_allocation_ratio", "ram_allocation_ratio")
    hosts = (nova_hardware.host_hardware(*(row[name] for name in columns)) for row in rows)
    states = list(map(fitting.reduced, hosts))
    fitting.Survey().load(states)
    return states


def measure(name, hosts, seconds):
    cells, case, fields = CASES[name]
    options = "--cells", cells, "--case", case, "--request", json.dumps(fields), "--hosts", hosts
    printed = lab.run(
        lab.LAB / "lab.py", "hardware-bench", *options, "--seconds", seconds, "--with-inputs"
    )
    nova = json.loads(printed)
    spec = nova["spec"]["nova_object.data"]
    request = nova_hardware.guest_request(
        spec["numa_topology"], spec["pci_requests"], spec.get("network_metadata")
    )
    loading, states = timed(load, nova["rows"])
    firsts, repeats = [], []
    for _ in range(5):
        survey = fitting.Survey()
        survey.load(states)
        first, passes = timed(survey.copies, states, request)
        chosen = states[passes.argmax()]
        changed = fitting.consumed(chosen, *list(fitting.alternatives(chosen, request))[:1])
        firsts.append(first)
        repeats.append(timed(survey.copies, [*states, changed], request)[0])
    first, finished = statistics.median(firsts), nova["hosts"] == hosts
    answered = zip(nova["outcomes"], passes.tolist(), strict=False)
    return {
        "case": name,
        "distinct_states": len(set(states)),
        "pass": int(passes.sum()),
        "disagreements": sum(word == ("failed" if ours else "passed") for word, ours in answered),
        "nova_answered": nova["hosts"] - nova["abandoned"]["hosts"],
        "nova_parse_s": nova["parse_cpu_s"],
        "nova_filters_s": nova["filter_cpu_s"],
        "load_s": round(loading, 2),
        "first_ms": round(1000 * first, 2),
        "repeat_ms": round(1000 * statistics.median(repeats), 3),
        "times_faster": round(nova["filter_cpu_s"] / first) if finished else None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", action="append", choices=CASES)
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--seconds", type=float, default=120, help="Nova's CPU for each case")
    args = parser.parse_args()
    for name in args.case or CASES:
        print(json.dumps(measure(name, args.hosts, args.seconds)), flush=True)


if __name__ == "__main__":
    main()
