"""Times a decision alone, with no broker and no database, beside release 46c67b5.

    python -m benchmarks.decision [--release-python PATH]

A decision is ``selection.select``, and applying its changes to the state. Between decisions,
instances are confirmed and released, and heartbeats and host reports arrive. The two versions run
this same file in a process each, and take turns, so that both meet the same load on the machine.
"""

import argparse
import hashlib
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec import structs
from oslo_config import cfg

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.conf import loading, options
from scheduler_service.drivers import selection
from scheduler_service.manager import Manager
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import Host, Inventory
from scheduler_service.model.request import Group, Part, Request, Requirements
from scheduler_service.model.state import Changes, State

RELEASE = "46c67b5"
ROOT = Path(__file__).resolve().parent.parent
CASES = ("one flavor", "mix", "never seen", "large group")
HOST_KINDS = [(32, 256, 2000), (48, 384, 3000), (64, 512, 4000), (96, 768, 8000)]
SIZES = [
    (("VCPU", cpus), ("MEMORY_MB", cpus * gib * 1024), ("DISK_GB", 20 * cpus))
    for cpus in (1, 2, 3, 4, 8)
    for gib in (1, 2, 3, 4)
]
POLICIES = ("anti-affinity", "soft-anti-affinity", "soft-affinity")
LARGE_GROUP = Group("large", "anti-affinity", max_per_domain=2)
TURN = 50  # How many decisions one version makes before the other has its turn.
CALLS_A_SECOND = 200
WARM_UP_TURNS = {"mix": 10}  # Turns that are not timed. The mix needs more, to meet its flavors.


def default_rulebook():
    conf = cfg.ConfigOpts()
    for group, members in options.list_opts():
        conf.register_opts(members, None if group == "DEFAULT" else group)
    return Manager(loading.settings_from(conf), MemoryBackend(), time.time, 0).rulebook


def field_for(group):
    """Return a group as this version's claims and parts hold it. The release had only one."""
    if "groups" in Claim.__struct_fields__:
        return (group,) if group else ()
    return group


def made_up_host(number, rng):
    cpus, gib, disk = rng.choice(HOST_KINDS)
    memory, name = gib * 1024 - rng.randrange(2048), f"compute-{number:06}"
    inventory = (
        ("VCPU", Inventory(cpus, cpus, allocation_ratio=4.0)),
        ("MEMORY_MB", Inventory(memory, memory, reserved=512)),
        ("DISK_GB", Inventory(disk, disk)),
    )
    return Host(
        *(name, name, name, inventory),
        availability_zone=f"az-{number // 20 % 3}",
        racks=(f"rack-{number // 20}",),
        traits=("CUSTOM_SSD",) if number % 2 else (),
        io_workload=rng.choice([0, 0, 0, 1, 2]),
    )


class Cloud:
    def __init__(self, hosts, instances):
        self.rng, self.generator = random.Random(0), np.random.default_rng(0)
        self.rulebook, self.state, self.now = default_rulebook(), State("nova"), 1e6
        self.numbers, self.placed = itertools.count(), []
        self.hosts = [made_up_host(number, self.rng) for number in range(hosts)]
        guests = {}
        for number in range(instances):
            group = LARGE_GROUP if number < instances // 20 else None
            project = "project-0" if group else f"project-{self.rng.randrange(200)}"
            claim = Claim(
                self.rng.choice(self.hosts).key, self.rng.choice(SIZES), project, field_for(group)
            )
            guests[f"old-{number}"] = Instance(f"old-{number}", claim)
        self.state.apply(Changes(hosts={host.key: host for host in self.hosts}, instances=guests))
        self.state.hear({host.host: self.now for host in self.hosts})

    def part(self, case, number):
        rng, size, needs, project, group = self.rng, SIZES[5], Requirements(), "project-0", None
        if case == "mix":
            flavor, project = rng.randrange(20), f"project-{rng.randrange(200)}"
            size = SIZES[flavor]
            needs = Requirements(
                availability_zone=rng.choice([None, None, None, "az-0", "az-1", "az-2"]),
                flavor_name=f"flavor-{flavor}",
                extra_specs=(("trait:CUSTOM_SSD", "required"),) if flavor % 4 == 0 else None,
            )
            if rng.random() < 0.2:
                policy = rng.choice(POLICIES)
                group = Group(policy, policy)
        elif case == "never seen":
            size = (("VCPU", 2), ("MEMORY_MB", 1024 + number), ("DISK_GB", 40))
            needs = Requirements(flavor_name=f"new-{number}", extra_specs=(("a:b", str(number)),))
        elif case == "large group":
            group = LARGE_GROUP
        return Part(size, 1, (f"new-{number}",), project, needs, field_for(group))

    def decide(self, case):
        """Return the processor time of one decision, and what it chose and why."""
        number = next(self.numbers)
        call = selection.Call(f"req-{number}", Request((self.part(case, number),)))
        start = time.thread_time()
        decision, changes = selection.select(
            self.state, call, self.rulebook, self.now, self.generator
        )
        self.state.apply(changes)
        seconds = time.thread_time() - start
        self.placed += changes.instances
        self.carry_on(number)
        why = decision.diagnosis
        return seconds, repr((why.causes, [(each.host, each.scores) for each in why.finalists]))

    def carry_on(self, number):
        """Confirm the newest instance, release an older one, and let the hosts speak."""
        self.now += 1 / CALLS_A_SECOND
        newest = self.state.instances[self.placed[-1]]
        claim = structs.replace(newest.pending, expires_at=None)
        self.state.apply(Changes(instances={newest.uuid: Instance(newest.uuid, claim)}))
        if len(self.placed) > 100:
            self.state.apply(Changes(instances={self.placed.pop(self.rng.randrange(100)): None}))
        if number % 20 == 0:
            host = structs.replace(self.rng.choice(self.hosts), io_workload=self.rng.randrange(3))
            self.state.apply(Changes(hosts={host.key: host}))
        if number % CALLS_A_SECOND == 0:
            beating = self.hosts[number // CALLS_A_SECOND % 10 :: 10]
            self.state.hear({host.host: self.now for host in beating})


def serve(hosts, instances):
    """Take one turn for each case that is named on standard input."""
    cloud = Cloud(hosts, instances)
    for line in sys.stdin:
        seconds, answers = zip(*(cloud.decide(line.strip()) for _ in range(TURN)), strict=True)
        print(json.dumps([seconds, hashlib.sha256(repr(answers).encode()).hexdigest()]), flush=True)


def build_release(directory):
    """Install the release from this repository's history, and return its Python."""
    source, python = Path(directory, "source"), Path(directory, "venv", "bin", "python")
    for command in (
        ["git", "clone", "--quiet", "--no-checkout", ROOT, source],
        ["git", "-C", source, "checkout", "--quiet", RELEASE],
        [sys.executable, "-m", "venv", Path(directory, "venv")],
        [python, "-m", "pip", "install", "--quiet", source],
    ):
        subprocess.run(command, check=True)
    return python


def start(python, path, arguments):
    sizes = [f"--hosts={arguments.hosts}", f"--instances={arguments.instances}"]
    return subprocess.Popen(
        [python, __file__, "--serve", *sizes],
        env={**os.environ, "PYTHONPATH": path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def take_turn(process, case):
    print(case, file=process.stdin, flush=True)
    if not (line := process.stdout.readline()):
        sys.exit(f"{process.args[0]} stopped before it had made its decisions")
    return json.loads(line)


def compare(python, arguments):
    print("Processor time of a decision in ms, as median (mean).")
    print(f"{'':12} {RELEASE:>16} {'this tree':>16} {'ratio':>14}  same causes and scores")
    with start(python, "", arguments) as old, start(sys.executable, str(ROOT), arguments) as new:
        for case in CASES:
            for _ in range(WARM_UP_TURNS.get(case, 1)):
                take_turn(old, case)
                take_turn(new, case)
            before, after, agree = [], [], True
            for _ in range(max(arguments.decisions // TURN, 1)):
                (theirs, expected), (ours, found) = take_turn(old, case), take_turn(new, case)
                before += theirs
                after += ours
                agree &= expected == found
            times = [1000 * np.array([statistics.median(s), np.mean(s)]) for s in (before, after)]
            cells = ["{:.3f} ({:.3f})".format(*pair) for pair in times]
            ratio = "{:.2f} ({:.2f})".format(*times[1] / times[0])
            print(f"{case:12} {cells[0]:>16} {cells[1]:>16} {ratio:>14}  {agree}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--release-python", help="A Python with the release. By default, build one."
    )
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--instances", type=int, default=100_000, help="A twentieth are one group.")
    parser.add_argument("--decisions", type=int, default=1000, help="How many for each case.")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.hosts, arguments.instances)
        return
    with tempfile.TemporaryDirectory() as directory:
        compare(arguments.release_python or build_release(directory), arguments)


if __name__ == "__main__":
    main()
