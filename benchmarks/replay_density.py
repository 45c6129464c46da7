"""How much of the public traces' GPUs and RAM FragmentationWeigher allocates, replayed and audited.

Run: python -m benchmarks.replay_density gpu, or python -m benchmarks.replay_density numa
"""

import argparse
import itertools
import json
import resource
import sys
import tempfile
from pathlib import Path

from benchmarks.replay_topology import ETC, PACKING, replayed
from tests.support import density
from tests.support.servers import write_config

# Each policy has its sample files, and says whether a host's fullest cell is tried first.
POLICIES = {
    "fragmentation": ([ETC / "scheduler-service.fragmentation.conf"], False),
    "packing": ([PACKING], True),
    "spreading": ([], False),
}


def results(policy, fleet, trace):
    """Return what ``replay`` did with each request, and its milliseconds of CPU for each."""
    samples, packs_cells = POLICIES[policy]
    with tempfile.TemporaryDirectory() as name:
        own, fleet_path, lines = (Path(name, each) for each in ("a.conf", "fleet.json", "t.jsonl"))
        fleet_path.write_text(json.dumps(fleet))
        lines.write_text("".join(json.dumps(line) + "\n" for line in trace))
        options = {"packing_host_numa_cells_allocation_strategy": packs_cells}
        before = _cpu_seconds()
        # Alternates change no choice, and each would be fitted too.
        write_config(own, compute=options, scheduler={"max_attempts": 1})
        run = replayed([own, *samples], fleet_path, lines)
    found = json.loads(run.output)["results"]
    return found, 1000 * (_cpu_seconds() - before) / len(found)


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def gpu(arguments):
    nodes = density.gpu_nodes()
    for seed, workload in itertools.product(arguments.seeds, arguments.workloads):
        tasks = density.gpu_tasks(workload, nodes, seed)
        for policy in arguments.policies:
            found, cost = results(policy, density.gpu_fleet(nodes), density.gpu_trace(tasks))
            yield f"{workload}, seed {seed}, {policy}", density.gpu_audit(nodes, tasks, found), cost


def numa(arguments):
    hosts = density.numa_hosts(arguments.racks)
    for groups, sequence in itertools.product(arguments.groups, arguments.sequences):
        requests = density.numa_requests(sequence, groups == "with")
        for policy in arguments.policies:
            found, cost = results(policy, density.numa_fleet(hosts), density.numa_trace(requests))
            audit = density.numa_audit(hosts, requests, found)
            yield f"{sequence}, {groups} groups, {policy}", audit, cost


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    traces = parser.add_subparsers(required=True)
    for run, policies in ((gpu, ["fragmentation"]), (numa, ["fragmentation", "packing"])):
        each = traces.add_parser(run.__name__)
        each.set_defaults(run=run)
        each.add_argument("--policies", nargs="+", choices=POLICIES, default=policies)
    on_gpu, on_numa = traces.choices.values()
    on_gpu.add_argument("--workloads", nargs="+", default=["default", "gpuspec33"])
    on_gpu.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    on_numa.add_argument("--sequences", nargs="+", default=["c1", "c2", "c3"])
    on_numa.add_argument("--racks", type=int, default=50)
    both = ["without", "with"]
    on_numa.add_argument("--groups", nargs="+", choices=both, default=both)
    arguments = parser.parse_args()
    is_faulty = False
    for name, audit, cost in arguments.run(arguments):
        first = "none" if audit.first_refusal is None else f"at {audit.first_refusal:.2%}"
        print(
            f"{name}: {audit.end:.2%} allocated, first refusal {first}, {audit.placed} placed; "
            f"faults {audit.faults}; {cost:.1f} ms of CPU a request",
            flush=True,
        )
        is_faulty |= bool(audit.faults)
    return is_faulty


if __name__ == "__main__":
    sys.exit(main())
