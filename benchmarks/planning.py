"""Whole planning commands beside Ganeti's hbal and hspace. Times are seconds of CPU.

Run: python -m benchmarks.planning rebalance
     python -m benchmarks.planning capacity
"""

import argparse
import json
import random
import re
import tempfile
from pathlib import Path

from benchmarks.processes import measured
from tests.support import ganeti
from tests.support.plans import Yard
from tests.support.servers import BIN

PAIR = {"resources": {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 40}, "mirrored": True}


def ours(fleet, *arguments):
    run = measured(BIN / "scheduler-manage", "--fleet", fleet, *arguments, "--format", "json")
    return json.loads(run.output), run


def scores(output):
    return [float(score) for score in re.findall(r"\d+\.\d{8}", output)]


def after_moves(text, moves):
    """The cluster in Ganeti's format once the moves are made, so that hbal can score it."""
    sections = [[line.split("|") for line in part.splitlines()] for part in text.split("\n\n")[1:3]]
    nodes, instances = ({row[0]: row for row in section} for section in sections)

    def charge(row, sign):
        nodes[row[6]][3] = str(int(nodes[row[6]][3]) - sign * int(row[1]))
        for name in row[6:8]:
            nodes[name][5] = str(int(nodes[name][5]) - sign * int(row[2]))

    for move in moves:
        row = instances[move["instance_uuid"]]
        charge(row, -1)
        if move["role"] == "primary" and move["to"] == row[7]:
            row[7] = row[6]
        row[6 if move["role"] == "primary" else 7] = move["to"]
        charge(row, 1)
    parts = text.split("\n\n")
    parts[1:3] = ["\n".join(map("|".join, rows.values())) for rows in (nodes, instances)]
    return "\n\n".join(parts)


def rebalance(path, seed, nodes=20):
    path.write_text(text := ganeti.make_cluster(nodes, "--seed", seed, "--format", "text"))
    plan, run = ours(path, "rebalance", "--by", "ganeti")
    theirs = measured(ganeti.program("hbal"), "-t", path)
    Yard(ours(path, "fleet", "export")[0]).replay(plan["moves"], random.Random(0))
    path.write_text(after_moves(text, plan["moves"]))
    rescored = scores(ganeti.hbal("-t", path, "-l", 0))[0]
    steps = len(re.findall(r"\b(?:r:|f\b)", theirs.output))
    print(
        f"rebalance, seed {seed}: {plan['score_before']:.3f} to {plan['score_after']:.3f} "
        f"({rescored:.3f} by hbal's count) in {len(plan['moves'])} moves "
        f"and {run.cpu_seconds:.2f} s; hbal {scores(theirs.output)[-1]:.3f} in {steps} "
        f"and {theirs.cpu_seconds:.1f} s; "
        f"{theirs.cpu_seconds / run.cpu_seconds:.1f} times faster",
        flush=True,
    )


def capacity(path, seed, nodes=50):
    path.write_text(ganeti.make_cluster(nodes, "--seed", seed, "--format", "text"))
    (request := path.with_suffix(".json")).write_text(json.dumps(PAIR))
    answer, run = ours(path, "capacity", request)
    theirs = measured(
        *(ganeti.program("hspace"), "-t", path, "--disk-template", "drbd", "--machine-readable"),
        *("--standard-alloc", "40960,4096,2", "--tiered-alloc", "40960,4096,2"),
    )
    fits = int(re.search(r"HTS_ALLOC_INSTANCES=(\d+)", theirs.output)[1])
    print(
        f"capacity, seed {seed}: {answer['fits']} in {run.cpu_seconds:.2f} s; hspace {fits} in "
        f"{theirs.cpu_seconds:.1f} s; {theirs.cpu_seconds / run.cpu_seconds:.1f} times faster",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rebalance", "capacity"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=201)
    parser.add_argument("--nodes", type=int, help="By default, 20 to rebalance and 50 to fill.")
    arguments = parser.parse_args()
    size = {"nodes": arguments.nodes} if arguments.nodes else {}
    compare = rebalance if arguments.what == "rebalance" else capacity
    with tempfile.TemporaryDirectory() as directory:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            compare(Path(directory, "cluster.data"), seed, **size)


if __name__ == "__main__":
    main()
