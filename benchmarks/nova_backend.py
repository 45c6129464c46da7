"""Beside nova-scheduler on the lab's fleet: whole calls, memory, and races.

Run: python -m benchmarks.nova_backend speed --hosts 1000
     python -m benchmarks.nova_backend races
"""

import argparse
import json
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import lab, servers


@contextmanager
def ours(nova, broker, reads_tables, workers=1):
    with tempfile.TemporaryDirectory() as home:
        groups = {"DEFAULT": {"transport_url": broker}, "scheduler": {"workers": workers}}
        with servers.Daemon(nova.config_files(Path(home), reads_tables, **groups)) as daemon:
            yield daemon.wait_ready(1800)


def source(reads_tables):
    return "with Placement's database" if reads_tables else "over HTTP alone"


def speed(arguments):
    def medians(runs, *peer):
        found = {
            count: nova.measure(
                "bench", "--request", json.dumps({"count": count}), "--runs", n, *peer
            )
            for count, n in runs.items()
        }
        return {count: each["p50_ms"] for count, each in found.items()}, found[100]["rss_mb"]

    with lab.running("--hosts", arguments.hosts) as nova, servers.virtual_host() as broker:
        theirs, resident = medians({1: 7, 100: 1})
        print(f"Nova: {theirs} ms, {resident['scheduler']} MiB", flush=True)
        for reads_tables in (True, False)[: 1 + arguments.also_http]:
            began = time.monotonic()
            with ours(nova, broker, reads_tables) as daemon:
                print(f"{source(reads_tables)}: ready in {time.monotonic() - began:.1f} s")
                for count, median in medians({1: 100, 100: 3}, "--peer", broker)[0].items():
                    print(f"  {count}: {median} ms, {theirs[count] / median:.1f} times faster")
                family = [psutil.Process(daemon.process.pid), *daemon.workers()]
                print(f"  {[each.memory_info().rss >> 20 for each in family]} MiB", flush=True)


def races(arguments):
    with lab.running("--hosts", 24, "--workers", 2) as nova, servers.virtual_host() as broker:
        print("Nova:", nova.measure("race")["violations"], "violations in 100")
        print("  filling the fleet:", crowd(nova), flush=True)
        for reads_tables in (True, False):
            with ours(nova, broker, reads_tables, workers=2):
                found = nova.measure("race", "--peer", broker)["violations"]
                print(f"{source(reads_tables)}: {found} violations in 100")
                print("  filling the fleet:", crowd(nova, broker))
            with ours(nova, nova.broker, reads_tables, workers=2):
                print("  filling it beside Nova, on one topic:", crowd(nova), flush=True)


def crowd(nova, *broker):
    return lab.run("-m", "benchmarks.nova_crowd", nova.state, *broker).strip()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "races"])
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--also-http", action="store_true", help="without Placement's database")
    arguments = parser.parse_args()
    {"speed": speed, "races": races}[arguments.what](arguments)


if __name__ == "__main__":
    main()
