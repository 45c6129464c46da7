"""A whole call over RabbitMQ, beside the floor server.

Run: python -m benchmarks.rpc_call
"""

import argparse
import itertools
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from benchmarks import fleets
from scheduler_service.rpcapi import SchedulerAPI
from tests.support import servers

BLOCK = 50  # The two servers take turns, so that drift in the machine falls on both.
CALLERS = 16


def timed_calls(api, calls):
    times = []
    for number in range(calls):
        request = {"resources": fleets.FLAVORS[number % len(fleets.FLAVORS)]}
        start = time.perf_counter()
        api.select_destinations(None, request)
        times.append(time.perf_counter() - start)
    return times


def calls_a_second(api, calls):
    start = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(timed_calls, [api] * CALLERS, [calls // CALLERS] * CALLERS))
    return calls // CALLERS * CALLERS / (time.perf_counter() - start)


def beat(broker, hosts):
    """Every host, once a minute."""
    api, start = SchedulerAPI(broker), time.monotonic()

    def keep_beating(first):
        for number in itertools.count(first, 8):
            time.sleep(max(start + number * 60 / hosts - time.monotonic(), 0))
            api.heartbeat(None, f"compute-{number % hosts:06}")

    list(ThreadPoolExecutor(8).map(keep_beating, range(8)))


def compare(apis, calls):
    times, rates = {name: [] for name in apis}, {name: [] for name in apis}
    for _ in range(calls // BLOCK):
        for name, api in apis.items():
            times[name] += timed_calls(api, BLOCK)
    for _ in range(4):
        for name, api in apis.items():
            rates[name].append(calls_a_second(api, calls // 4))
    for label, percentile in (("median", 50), ("p99", 99)):
        ours, least = (np.percentile(times[name], percentile) * 1000 for name in apis)
        print(f"  {label}: ours {ours:.2f} ms, floor {least:.2f} ms, ratio {ours / least:.2f}")
    ours, least = (np.mean(rates[name]) for name in apis)
    print(
        f"  calls a second: ours {ours:.0f}, floor {least:.0f}, ratio {ours / least:.2f}",
        flush=True,
    )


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
    parser.add_argument("--heartbeats", action="store_true", help="then again, with heartbeats")
    arguments = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(servers.virtual_host())
        config = servers.write_config(
            directory / "scheduler.conf",
            DEFAULT={"transport_url": broker, "service_down_time": 180},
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
        for api in apis.values():
            calls_a_second(api, 8 * CALLERS)
        compare(apis, arguments.calls)
        assert apis["ours"].status()["claims"]["pending"] > arguments.calls
        if arguments.heartbeats:
            hosts = multiprocessing.get_context("spawn").Process(
                target=beat, args=(broker, arguments.hosts)
            )
            hosts.start()
            stack.callback(hosts.kill)
            time.sleep(3)
            print("with every host sending a heartbeat each minute:")
            compare(apis, arguments.calls)
            assert hosts.is_alive()
        print(f"peak resident: {peak_megabytes(daemon):.0f} MB")


if __name__ == "__main__":
    main()
