"""The plans ``maintenance``, ``consolidate`` and ``make-room``, beside their rivals and at scale.

Run: python -m benchmarks.upkeep [rounds] [hroller] [fragments] [scale] [--seeds N] [--hosts N…]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.processes import measured
from tests.support import ganeti, upkeep
from tests.support.cloud import Cloud
from tests.support.plans import Yard
from tests.support.servers import BIN

LARGE = upkeep.size(32, 64)
SETTINGS = {}


def planned(fleet, command, **options):
    manager, start = Cloud(**fleet, **SETTINGS).manager, time.process_time()
    return manager.plan(command, options), time.process_time() - start


def moves_of(plan):
    return [move for each in plan.get("rounds", [plan]) for move in each["moves"]]


def rounds(seed, _):
    for grouped in (0, 0.2):
        fleet = upkeep.filled_fleet(100, 0.6, seed, grouped=grouped)
        plan, seconds = planned(fleet, "maintenance", max_down=25)
        each = len(moves_of(plan)) / len(Yard(fleet).claims)
        print(
            f"60% full, {grouped:.0%} in groups, seed {seed}: {len(plan['rounds'])} rounds, "
            f"{each:.3f} moves for each instance, {len(plan['skipped'])} left out, {seconds:.1f} s"
        )


def hroller(seed, folder):
    for nodes in (10, 20, 50):
        text = ganeti.make_cluster(nodes, "--seed", seed, "--format", "text")
        (path := folder / "cluster.data").write_text(text)
        plan = json.loads(ours(path, "maintenance", "--max-down", nodes).output)
        theirs = [len(ganeti.hroller(path, *flags)) for flags in ([], ["--offline-maintenance"])]
        print(
            f"{nodes} mirrored hosts, seed {seed}: {len(plan['rounds'])} rounds and "
            f"{len(plan['skipped'])} left out; hroller {theirs[0]}, or offline {theirs[1]}"
        )


def best_single_moves(fleet, size, budget):
    """Return the slots after always making the move that adds the most, while one adds any."""
    hosts = fleet["hosts"]
    zones = np.array([host["availability_zone"] for host in hosts])
    wanted, held = np.array([*size.values()]), []
    free = np.array([[*host["inventory"].values()] for host in hosts])
    for row, host in enumerate(hosts):
        held.append([tuple(each["resources"].values()) for each in host["instances"]])
        free[row] -= np.sum(held[row], axis=0, dtype=int)

    def slots(room):
        return (room // wanted).min(axis=-1)

    def single_moves():
        for source, own in enumerate(held):
            for amounts in set(own):
                if gain := slots(free[source] + amounts) - slots(free[source]):
                    is_open = (free >= amounts).all(axis=1) & (zones == zones[source])
                    is_open[source] = False
                    net = np.where(is_open, gain + slots(free - amounts) - slots(free), 0)
                    yield net.max(), source, net.argmax(), amounts

    for _ in range(budget):
        gain, source, target, amounts = max(single_moves(), default=[0] * 4)
        if gain <= 0:
            break
        held[source].remove(amounts)
        held[target].append(amounts)
        free[source] += amounts
        free[target] -= amounts
    return int(slots(free).sum())


def fragments(seed, _):
    for lost in (0.12, 0.04, 0.02):
        make_room(upkeep.fragmented_fleet(300, seed, lost), f"{lost:.0%} deleted, seed {seed}")


def make_room(fleet, title):
    plan, seconds = planned(fleet, "make-room", request={"resources": LARGE}, max_moves=50)
    yard = Yard(fleet)
    for move in plan["moves"]:
        yard.move(move)
    yard.check()
    before, after = (upkeep.slots(each, {"resources": LARGE}) for each in (Yard(fleet), yard))
    print(
        f"{title}: frees {after - before} slots beyond {before} in "
        f"{len(plan['moves'])} moves, {plan['solver']['status']}, {seconds:.1f} s; "
        f"best single moves free {best_single_moves(fleet, LARGE, 50) - before}"
    )


def ours(fleet, *arguments):
    return measured(BIN / "scheduler-manage", "--fleet", fleet, *arguments, "--format", "json")


def scale(hosts, folder):
    size = ("--vcpus", LARGE["VCPU"], "--ram", LARGE["MEMORY_MB"])
    for fleet, commands in (
        (
            upkeep.filled_fleet(hosts, 0.6, 1),
            [["maintenance", "--max-down", hosts // 4], ["consolidate", "--max-moves", 500]],
        ),
        (upkeep.fragmented_fleet(hosts, 1, 0.02), [["make-room", *size, "--max-moves", 500]]),
    ):
        (path := folder / "fleet.json").write_text(json.dumps(fleet))
        instances = sum(len(host["instances"]) for host in fleet["hosts"])
        print(f"{hosts:,} hosts and {instances:,} instances")
        for command in (["status"], *commands):
            run = ours(path, *command)
            summary = json.loads(run.output).get("summary", "")
            print(f"  {command[0]}: {run.cpu_seconds:.1f} s, {run.megabytes:.0f} MB. {summary}")


def main():
    parts = {each.__name__: each for each in (rounds, hroller, fragments, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--hosts", type=int, nargs="*", default=[1000, 10_000])
    meaning = "the solver's time limit, to be raised on a busy machine; scale does not use it"
    parser.add_argument("--seconds", type=float, default=20, help=meaning)
    arguments = parser.parse_args()
    SETTINGS["pulp_solver_timeout_seconds"] = arguments.seconds
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.parts:
            for number in arguments.hosts if name == "scale" else range(1, arguments.seeds + 1):
                parts[name](number, Path(folder))


if __name__ == "__main__":
    main()
