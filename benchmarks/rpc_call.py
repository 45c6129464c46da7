"""A whole call over RabbitMQ, beside the floor server.

Run: python -m benchmarks.rpc_call
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from benchmarks import fleets
from scheduler_service.rpcapi import SchedulerAPI
from tests.support import servers

BLOCK = 50  # The two servers take turns, so that drift in the machine falls on both.


def timed_calls(api, calls):
    times = []
    for number in range(calls):
        request = {"resources": fleets.FLAVORS[number % len(fleets.FLAVORS)]}
        start = time.perf_counter()
        api.select_destinations(None, request)
        times.append(time.perf_counter() - start)
    return times


def peak_megabytes(daemon):
    """The most that the daemon's processes have ever had resident, added up."""
    root = psutil.Process(daemon.process.pid)
    statuses = [Path(f"/proc/{p.pid}/status").read_text() for p in [root, *root.children(True)]]
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--instances", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--database", choices=servers.ADMIN_URLS, default="mariadb")
    parser.add_argument("--driver", default="filter")
    arguments = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(servers.virtual_host())
        config = servers.write_config(
            directory / "scheduler.conf",
            DEFAULT={"transport_url": broker},
            database={"connection": stack.enter_context(servers.database(arguments.database))},
            scheduler={"driver": arguments.driver},
        )
        fleet = directory / "fleet.json"
        fleet.write_text(json.dumps(fleets.fleet(arguments.hosts, arguments.instances)))
        manage = [servers.BIN / "scheduler-manage", "--config-file", config]
        subprocess.run([*manage, "db", "sync"], check=True, stdout=subprocess.DEVNULL)
        start = time.perf_counter()
        subprocess.run([*manage, "fleet", "import", fleet], check=True, stdout=subprocess.DEVNULL)
        imported = time.perf_counter()
        daemon = stack.enter_context(servers.Daemon(config)).wait_ready(600)
        print(f"import {imported - start:.1f} s, start-up {time.perf_counter() - imported:.1f} s")
        floor = servers.Daemon(config, [sys.executable, "-m", "benchmarks.floor"])
        stack.enter_context(floor).wait_ready()

        apis = {
            name: stack.enter_context(closing(SchedulerAPI(broker, topic=topic)))
            for name, topic in (("ours", "scheduler"), ("floor", "floor"))
        }
        times = {name: [] for name in apis}
        for api in apis.values():
            timed_calls(api, BLOCK)
        for _ in range(arguments.calls // BLOCK):
            for name, api in apis.items():
                times[name] += timed_calls(api, BLOCK)
        assert apis["ours"].status()["claims"]["pending"] == len(times["ours"]) + BLOCK
        for label, percentile in (("median", 50), ("p99", 99)):
            ours, least = (np.percentile(times[name], percentile) * 1000 for name in apis)
            print(f"{label}: ours {ours:.2f} ms, floor {least:.2f} ms, ratio {ours / least:.2f}")
        print(f"peak resident: {peak_megabytes(daemon):.0f} MB")


if __name__ == "__main__":
    main()
