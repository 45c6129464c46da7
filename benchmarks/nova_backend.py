"""Beside nova-scheduler on the lab's fleet: whole calls, memory, and races.

Run: python -m benchmarks.nova_backend speed --hosts 1000
     python -m benchmarks.nova_backend pinned --hosts 1000
     python -m benchmarks.nova_backend races
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support import lab, servers

ROUNDS = 5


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


def pinned(arguments):
    """One guest with four dedicated CPUs, on partly used hosts of two or four cells."""

    def median(runs, *peer):
        return nova.measure("bench", "--case", "hw-pinned", "--runs", runs, *peer)["p50_ms"]

    with (
        lab.running("--hosts", arguments.hosts, "--hardware") as nova,
        servers.virtual_host() as broker,
    ):
        print(f"Nova: {(theirs := median(7))} ms", flush=True)
        for reads_tables in (True, False)[: 1 + arguments.also_http]:
            with ours(nova, broker, reads_tables):
                own = median(100, "--peer", broker)
                print(f"{source(reads_tables)}: {own} ms, {theirs / own:.1f} times faster")


def races(arguments):
    with lab.running("--hosts", 24, "--workers", 2) as nova, servers.virtual_host() as broker:
        print("Nova:", nova.measure("race")["violations"], "violations in 100")
        print("  filling the fleet:", crowd(nova), flush=True)
        for reads_tables in (True, False)[: 1 + arguments.also_http]:
            with ours(nova, broker, reads_tables, workers=2) as daemon:
                found = nova.measure("race", "--peer", broker)["violations"]
                print(f"{source(reads_tables)}: {found} violations in 100")
                print("  filling the fleet:", crowd(nova, daemon, broker), flush=True)
        with ours(nova, nova.broker, reads_tables=True, workers=2) as daemon:
            print("beside Nova, on one topic:", crowd(nova, daemon), flush=True)


def crowd(nova, daemon=None, *broker):
    """A host is overbooked by the last two claims on it, which raced."""
    runs = [
        json.loads(lab.run("-m", "benchmarks.nova_crowd", nova.state, *broker))
        for _ in range(ROUNDS)
    ]
    own = set()
    if daemon:
        trace = subprocess.check_output(
            [servers.BIN / "scheduler-manage", *daemon.process.args[1:], "trace", "export"]
        )
        own = {json.loads(line)["select"]["instance_uuids"][0] for line in trace.splitlines()}
    placed = [uuid for run in runs for uuid in run["placed"]]
    pairs = [pair for run in runs for pair in run["last_two"]]
    return (
        f"{len(placed)} placed, {len(own.intersection(placed))} by us; {len(pairs)} hosts "
        f"overbooked, {sum(not own.isdisjoint(pair) for pair in pairs)} by a claim of ours"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "pinned", "races"])
    parser.add_argument("--hosts", type=int, default=1000)
    parser.add_argument("--also-http", action="store_true", help="without Placement's database")
    arguments = parser.parse_args()
    {"speed": speed, "pinned": pinned, "races": races}[arguments.what](arguments)


if __name__ == "__main__":
    main()
