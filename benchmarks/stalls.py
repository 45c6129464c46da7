"""How long small calls wait while a long job runs, over RabbitMQ and MariaDB.

Run: python -m benchmarks.stalls [SCENARIO ...]
"""

import argparse
import json
import multiprocessing
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks import fleets
from scheduler_service.exceptions import SchedulerError
from scheduler_service.rpcapi import SchedulerAPI
from tests.support import faults, servers

SMALL = {"resources": {"VCPU": 1, "MEMORY_MB": 256, "DISK_GB": 1}}
IDLE_SECONDS = 5
AFTERMATH_SECONDS = 1.5  # A worker catches up with a command's changes after the command ends.
STOPPED_SECONDS = 13  # This is longer than a frozen process may keep the lock.
SLOW_CLIENT_SECONDS = 33  # This is longer than a worker may be silent.
CHECK_SECONDS = 15
SEARCH_SECONDS = 5

# scheduler-manage, which sends itself a signal at its first write under the fleet's lock.
SIGNALLED_MANAGE = """
import os, sys
from scheduler_service.backends.sql.pipeline import Pipeline
from scheduler_service.cmd.manage import main

signals, write = [int(sys.argv.pop(1))], Pipeline.write

def write_and_signal(*arguments):
    write(*arguments)
    if signals:
        os.kill(os.getpid(), signals.pop())

Pipeline.write = write_and_signal
sys.exit(main())
"""


def call_without_pause(broker, bench):
    """Make small calls from one message to the next, in a process that does nothing else."""
    api = SchedulerAPI(broker)
    while bench.recv():
        times, failures, uuids = [], Counter(), []
        while not bench.poll():
            uuids.append(str(uuid.uuid4()))
            start = time.perf_counter()
            try:
                api.select_destinations(None, SMALL, uuids[-1:])
            except SchedulerError as error:
                failures[type(error).__name__] += 1
            times.append(time.perf_counter() - start)
        bench.recv()
        bench.send((times, failures, uuids))


class Bench(ExitStack):
    """A stored fleet, a daemon, and the caller of small calls."""

    def set_up(self, arguments):
        self.arguments, self.port = arguments, faults.free_port()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.broker = self.enter_context(servers.virtual_host())
        self.database = self.enter_context(servers.database("mariadb"))
        self.api = self.enter_context(closing(SchedulerAPI(self.broker, timeout=arguments.limit)))
        self.fleet = fleets.fleet(arguments.hosts, arguments.instances or 10 * arguments.hosts)
        self.driver = self.daemon = None
        self.placed = []
        self.configure("filter")
        for command in (["db", "sync"], ["fleet", "import", self.fleet_file()]):
            with self.manage(*command) as process:
                assert process.wait() == 0, self.outcome(process)
        self.caller, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(
            target=call_without_pause, args=(self.broker, theirs)
        )
        process.start()
        theirs.close()
        self.callback(process.kill)

    def configure(self, driver):
        self.config = servers.write_config(
            self.directory / "scheduler.conf",
            DEFAULT={"transport_url": self.broker},
            database={"connection": self.database},
            scheduler={"driver": driver, "metrics_bind": f"127.0.0.1:{self.port}"},
            solver_scheduler={"pulp_solver_timeout_seconds": SEARCH_SECONDS},
        )

    def use(self, driver):
        """Start a daemon with this driver if none is running, and measure it while it is idle."""
        if driver != self.driver:
            if self.daemon:
                self.daemon.stop()
            self.configure(driver)
            self.driver, self.daemon = driver, self.enter_context(servers.Daemon(self.config))
            self.daemon.wait_ready(600)
            self.beside(partial(time.sleep, 1))  # This warms the caller and the worker up.
            self.idle_p99 = None
            self.measure(f"idle, {driver}", lambda: time.sleep(IDLE_SECONDS) or "slept")

    def beside(self, job):
        self.caller.send("start")
        time.sleep(0.2)
        start = time.perf_counter()
        ending = job()
        ending = f"{time.perf_counter() - start:.1f} s: {ending}"
        time.sleep(AFTERMATH_SECONDS)
        self.caller.send("stop")
        times, failures, uuids = self.caller.recv()
        uuids, self.placed = uuids + self.placed, []
        for first in range(0, len(uuids), 1000):  # Each scenario then finds as much room.
            self.api.release(None, uuids[first : first + 1000])
        return np.array(times) * 1000, failures, ending

    def measure(self, name, job):
        times, failures, ending = self.beside(job)
        p99 = np.percentile(times, 99)
        self.idle_p99 = self.idle_p99 or p99
        print(
            f"{name:17}{len(times):7}{failures.total():8}{p99:10.1f}{p99 / self.idle_p99:8.1f}"
            f"{times.max():10.0f}  {ending}",
            flush=True,
        )
        if failures:
            print(f"  small calls failed with {dict(failures)}")

    def fleet_file(self):
        path = self.directory / "fleet.json"
        path.write_text(json.dumps(self.fleet))
        return path

    def select(self, request, count):
        uuids = [str(uuid.uuid4()) for _ in range(count)]
        self.placed += uuids
        try:
            return f"placed {len(self.api.select_destinations(None, request, uuids))}"
        except SchedulerError as error:
            return f"{type(error).__name__}: {str(error)[:160]}"

    @contextmanager
    def manage(self, *arguments, program=(servers.BIN / "scheduler-manage",)):
        with (self.directory / "output").open("w") as output:
            process = subprocess.Popen(
                [*program, "--config-file", self.config, *arguments],
                stdout=output,
                stderr=output,
                process_group=0,  # SIGTSTP stops a process only in a group such as a shell makes.
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    def outcome(self, process, seconds=None, meanwhile=lambda: None):
        """Wait for a command, calling ``meanwhile`` five times a second, and say how it ended."""
        seconds, start = seconds or self.arguments.limit, time.monotonic()
        while process.poll() is None:
            if time.monotonic() - start > seconds:
                return f"still running after {seconds:g} s, so killed"
            meanwhile()
            time.sleep(0.2 - (time.monotonic() - start) % 0.2)
        lines = (self.directory / "output").read_text().strip().splitlines()
        return f"exit {process.returncode}: {''.join(lines[-1:])[:160]}"


# Each scenario makes its preparations, and returns the job that is measured.


def mirrored(bench):
    count = bench.arguments.mirrored or bench.arguments.hosts
    request = {"resources": fleets.FLAVORS[0], "num_instances": count, "mirrored": True}
    return partial(bench.select, request, count)


def shared_specs(bench):
    specs = {f"note:{number}": "x" * 190 for number in range(400)}
    parts = [{"resources": {"VCPU": 1, "MEMORY_MB": 256 + number}} for number in range(250)]
    return partial(bench.select, {"extra_specs": specs, "parts": parts}, len(parts))


def importing(bench, stop=None):
    for host in bench.fleet["hosts"]:  # Every host changes, and about a tenth of the instances.
        host["inventory"]["MEMORY_MB"]["reserved"] += 1
        for instance in host["instances"][:1]:
            instance["project_id"] += "x"
    command = "fleet", "import", bench.fleet_file()

    def to_its_end():
        with bench.manage(*command) as process:
            return bench.outcome(process)

    def stopped():
        program = sys.executable, "-c", SIGNALLED_MANAGE, str(int(stop))
        with bench.manage(*command, program=program) as process:
            status = psutil.Process(process.pid).status
            servers.wait_until(lambda: process.poll() is not None or status() == "stopped", 600)
            if process.poll() is not None:
                return f"NEVER STOPPED; {bench.outcome(process)}"
            time.sleep(STOPPED_SECONDS)
            process.send_signal(signal.SIGCONT)
            return f"stopped for {STOPPED_SECONDS} s; {bench.outcome(process)}"

    return stopped if stop else to_its_end


def rebalance(bench):
    uuids = [each["uuid"] for host in bench.fleet["hosts"] for each in host["instances"]]
    random.Random(0).shuffle(uuids)
    released = []

    def release():
        try:
            bench.api.release(None, [uuids.pop()])
            released.append(True)
        except SchedulerError:
            released.append(False)

    def job():
        with bench.manage("rebalance", "--claim", f"--max-moves={bench.arguments.moves}") as run:
            ending = bench.outcome(run, meanwhile=release)
        return f"{sum(released)} of {len(released)} releases done; {ending}"

    return job


def slow_client(bench):
    def job():
        workers, drops = bench.daemon.workers(), 0
        end = time.monotonic() + SLOW_CLIENT_SECONDS
        while time.monotonic() < end:
            with socket.create_connection(("127.0.0.1", bench.port)) as client:
                try:
                    client.sendall(b"GET /metrics HTTP/1.1\r\n")
                    while time.monotonic() < end:
                        time.sleep(1)
                        client.sendall(b"X-Slow: 1\r\n")
                except ConnectionError:
                    drops += 1
        health = servers.fetch(bench.port, "/healthz").strip()
        fate = "kept" if bench.daemon.workers() == workers else "REPLACED"
        return f"client dropped {drops} times; worker {fate}; /healthz says {health}"

    return job


def check(bench):
    def job():
        with bench.manage("fleet", "check", "--lose", "rack") as process:
            return bench.outcome(process, CHECK_SECONDS)

    return job


def solver(bench):
    rng, each = random.Random(0), max(bench.arguments.hosts // 1000, 1)
    sizes = [(rng.randint(8, 36), rng.randint(16, 128)) for _ in range(500)]
    parts = [
        {"resources": {"VCPU": cpus, "MEMORY_MB": gib * 1024}, "num_instances": each}
        for cpus, gib in sizes
    ]
    return partial(bench.select, {"parts": parts, "objective": "fewest_hosts"}, each * len(parts))


SCENARIOS = {
    "mirrored": mirrored,
    "shared-specs": shared_specs,
    "import": importing,
    "import-suspended": partial(importing, stop=signal.SIGTSTP),
    "import-frozen": partial(importing, stop=signal.SIGSTOP),
    "slow-client": slow_client,
    "check": check,
    "rebalance": rebalance,
    "solver": solver,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help=f"default: {', '.join(SCENARIOS)}")
    add("--hosts", type=int, default=10_000)
    add("--instances", type=int, help="default: ten for each host")
    add("--mirrored", type=int, help="the size of the mirrored batch (default: one for each host)")
    add("--moves", type=int, default=20, help="the most moves that the rebalance plans")
    add("--limit", type=float, default=90, help="give a long job up after this many seconds")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(SCENARIOS):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")

    with Bench() as bench:
        bench.set_up(arguments)
        print("scenario           calls  failed    p99 ms  x idle  worst ms  the long job")
        for name in arguments.scenarios or SCENARIOS:
            bench.use("solver" if name == "solver" else "filter")
            bench.measure(name, SCENARIOS[name](bench))


if __name__ == "__main__":
    main()
