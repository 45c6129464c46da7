"""A whole call over RabbitMQ, beside the floor server.

Run: python -m benchmarks.rpc_call
"""

import argparse
import itertools
import json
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
from benchmarks.host_timers import HostTimers
from scheduler_service.rpcapi import SchedulerAPI
from tests.support import servers

BLOCK = 50  # The two servers take turns, so that drift in the machine falls on both.
CALLERS = 16


def timed_calls(api, requests):
    times = []
    for request in requests:
        start = time.perf_counter()
        api.select_destinations(None, request)
        times.append(time.perf_counter() - start)
    return times


def calls_a_second(api, requests):
    shares = [requests[first::CALLERS] for first in range(CALLERS)]
    start = time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as pool:
        list(pool.map(timed_calls, [api] * CALLERS, shares))
    return len(requests) / (time.perf_counter() - start)


def cpu_seconds(daemon):
    root = psutil.Process(daemon.process.pid)
    return sum(sum(process.cpu_times()[:2]) for process in [root, *root.children(True)])


def compare(title, apis, daemons, requests, calls):
    """Give both servers the same requests, from one caller and then from many."""
    times, rates = {name: [] for name in apis}, {name: [] for name in apis}
    before = [cpu_seconds(daemon) for daemon in daemons]
    for _ in range(calls // BLOCK):
        block = list(itertools.islice(requests, BLOCK))
        for name, api in apis.items():
            times[name] += timed_calls(api, block)
    cpu = [cpu_seconds(daemon) - start for daemon, start in zip(daemons, before, strict=True)]
    for _ in range(4):
        block = list(itertools.islice(requests, calls // 4))
        for name, api in apis.items():
            rates[name].append(calls_a_second(api, block))
    print(f"{title}:")
    for label, percentile in (("median", 50), ("p99", 99)):
        show(f"{label}, ms", *(np.percentile(times[name], percentile) * 1000 for name in apis))
    show(f"calls a second from {CALLERS} callers", *(np.mean(rates[name]) for name in apis))
    show("server's CPU for each lone call, ms", *(1000 * s / len(times["ours"]) for s in cpu))


def show(label, ours, least):
    print(f"  {label}: ours {ours:.2f}, floor {least:.2f}, ratio {ours / least:.2f}", flush=True)


def measure_timers(timers, daemon):
    """Show what the timers cost while nothing else is asked."""
    time.sleep(1)
    start, cpu, answered = time.perf_counter(), cpu_seconds(daemon), timers.answered
    time.sleep(4)
    seconds, cpu = time.perf_counter() - start, cpu_seconds(daemon) - cpu
    rate = (timers.answered - answered) / seconds
    print(f"the timers alone: {rate:.0f} calls a second take {cpu / seconds:.0%} of a core")


def peak_megabytes(daemon):
    """The most that the daemon's processes have ever had resident, added up."""
    root = psutil.Process(daemon.process.pid)
    statuses = [Path(f"/proc/{p.pid}/status").read_text() for p in [root, *root.children(True)]]
    return sum(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) * 1024 / 1e6


def write_fleet(path, hosts, instances):
    """Write a fleet file, and return each host's totals, as the host would report them."""
    fleet = fleets.fleet(hosts, instances)
    path.write_text(json.dumps(fleet))
    return {
        entry["host"]: {
            name: stock["total"] if isinstance(stock, dict) else stock
            for name, stock in entry["inventory"].items()
        }
        for entry in fleet["hosts"]
    }


def import_fleet(config, hosts, instances):
    """Fill the database. Return the hosts' totals, and the seconds that the import took."""
    totals = write_fleet(fleet := config.with_name("fleet.json"), hosts, instances)
    manage = [servers.BIN / "scheduler-manage", "--config-file", config]
    subprocess.run([*manage, "db", "sync"], check=True, stdout=subprocess.DEVNULL)
    start = time.perf_counter()
    subprocess.run([*manage, "fleet", "import", fleet], check=True, stdout=subprocess.DEVNULL)
    return totals, time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--instances", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--database", choices=servers.ADMIN_URLS, default="mariadb")
    parser.add_argument("--driver", default="filter")
    parser.add_argument("--no-timers", action="store_true", help="skip the hosts' reports")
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
        totals, seconds = import_fleet(config, arguments.hosts, arguments.instances)
        imported = time.perf_counter()
        daemon = stack.enter_context(servers.Daemon(config)).wait_ready(600)
        print(f"import {seconds:.1f} s, start-up {time.perf_counter() - imported:.1f} s")
        floor = servers.Daemon(config, [sys.executable, "-m", "benchmarks.floor"])
        stack.enter_context(floor).wait_ready()

        apis = {
            name: stack.enter_context(closing(SchedulerAPI(broker, topic=topic)))
            for name, topic in (("ours", "scheduler"), ("floor", "floor"))
        }
        mixed, daemons, calls = fleets.mixed_requests(), (daemon, floor), arguments.calls
        warm_up = list(itertools.islice(mixed, 8 * CALLERS))
        for api in apis.values():
            calls_a_second(api, warm_up)
        compare("one flavor", apis, daemons, fleets.one_flavor(), calls)
        compare("20 flavors, 200 projects and some groups", apis, daemons, mixed, calls)
        assert apis["ours"].status()["claims"]["pending"] > calls
        if not arguments.no_timers:
            timers = stack.enter_context(HostTimers(broker, config, totals))
            measure_timers(timers, daemon)
            compare("the same mix, beside every host's timer", apis, daemons, mixed, calls)
            timers.check()
        print(f"peak resident: {peak_megabytes(daemon):.0f} MB")


if __name__ == "__main__":
    main()
