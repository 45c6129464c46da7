"""The public topology-vm sequences, replayed under each driver and policy, and audited.

Run: python -m benchmarks.replay_topology
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import measured
from scheduler_service.conf import loading, plugins
from scheduler_service.drivers import selection
from scheduler_service.formats import fleet_file, trace
from scheduler_service.model import importing
from scheduler_service.model.decision import Decision
from scheduler_service.model.state import State
from scheduler_service.rules.rulebook import Rulebook
from tests.support import topology
from tests.support.servers import BIN, write_config

ETC = Path(__file__).parents[1] / "etc"
PACKING, BY_CPU = (ETC / f"scheduler-service.{name}.conf" for name in ("packing", "spreading"))
POLICIES = {
    "chance": ("chance", []),
    "filter, spreading": ("filter", []),
    "filter, spreading by vCPUs": ("filter", [BY_CPU]),
    "filter, packing": ("filter", [PACKING]),
    "solver, spreading": ("solver", []),
    "solver, packing": ("solver", [PACKING]),
}


def replayed(configs, fleet, lines, *more):
    flags = [f"--config-file={path}" for path in configs]
    command = [*flags, "replay", lines, "--fleet", fleet, "--format", "json", *more]
    return measured(BIN / "scheduler-manage", *command)


def bare_seconds(configs, fleet, lines):
    """In the core's decisions alone: not reading, claiming, counting or printing."""
    settings = loading.settings_from(loading.load(list(map(str, configs))))
    rulebook, state = Rulebook(settings, plugins.installed()), State("nova")
    listed = fleet_file.decode(json.loads(fleet.read_text()))
    state.apply(importing.Import(state, listed, 0, 0, False).changes)
    seconds, rng = 0, np.random.default_rng(0)
    for line, request in trace.decode(lines.read_bytes(), rulebook):
        began = time.perf_counter()
        decision, changes = selection.select(
            state, selection.Call(str(line), request), rulebook, 0, rng
        )
        seconds += time.perf_counter() - began
        assert isinstance(decision, Decision)
        state.apply(changes)
    return seconds


def run(directory, sequence, racks, policies, repeats):
    hosts, requests = topology.hosts(racks), topology.rows(f"requests-{sequence}")
    fleet, lines, empty = (directory / name for name in ("fleet.json", "trace.jsonl", "empty"))
    fleet.write_text(json.dumps(topology.fleet_file(hosts)))
    lines.write_text("".join(json.dumps(line) + "\n" for line in topology.trace(requests)))
    empty.touch()
    for name in policies:
        driver, more = POLICIES[name]
        configs = [write_config(directory / "driver.conf", scheduler={"driver": driver}), *more]
        runs = [
            (
                replayed(configs, fleet, lines),
                replayed(configs, fleet, empty).seconds,
                bare_seconds(configs, fleet, lines),
            )
            for _ in range(repeats)
        ]
        wholes, start_ups, bares = zip(*runs, strict=True)
        seconds, bare = min(run.seconds for run in wholes) - min(start_ups), min(bares)
        report = json.loads(wholes[0].output)
        found, summary = topology.violations(hosts, requests, report["results"]), report["summary"]
        memory = summary["resources"]["MEMORY_MB"]
        print(
            f"{sequence}, {racks} racks, {name}: placed {summary['placed']} on "
            f"{summary['hosts_in_use']} hosts, {memory['used'] / memory['capacity']:.1%} full; "
            f"{summary['refused_by_cause']}; violations {found}; "
            f"{seconds:.2f} s, {seconds / bare:.2f} times the bare decisions",
            flush=True,
        )
        yield found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", nargs="*", default=["c1", "c2", "c3"])
    parser.add_argument("--racks", nargs="*", type=int, default=[100, 50])
    parser.add_argument("--policies", nargs="*", choices=POLICIES, default=POLICIES)
    parser.add_argument("--repeats", type=int, default=3, help="the best time counts")
    parser.add_argument("--plot", help="of spreading and packing, on the last sequence and fleet")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        directory, found = Path(name), []
        for racks in arguments.racks:
            for sequence in arguments.sequences:
                found += run(directory, sequence, racks, arguments.policies, arguments.repeats)
        if arguments.plot:
            more = ["--compare", PACKING.relative_to(Path.cwd()), "--plot", arguments.plot]
            replayed([], directory / "fleet.json", directory / "trace.jsonl", *more)
    return any(found)


if __name__ == "__main__":
    sys.exit(main())
