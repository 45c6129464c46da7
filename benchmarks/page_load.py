"""How much open pages slow placement, and what each view costs.

Run: python -m benchmarks.page_load
"""

import argparse
import itertools
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from http.client import HTTPConnection
from pathlib import Path

from benchmarks import fleets, rpc_call
from benchmarks.http_call import LightCaller
from tests.support import faults, servers
from tests.support.api import READER, TOKENS, Client

REFRESH_SECONDS = 10  # As in page.js.
# These are the views that refresh themselves.
VIEWS = ["/", "/?zone=az-0", "/hosts", "/host?name=compute-000007", "/decisions"]
PAGES = (0, 10, 100)


def fetch(port, view):
    connection = HTTPConnection("127.0.0.1", port)
    connection.request("GET", view, headers={"Authorization": f"Bearer {READER}"})
    reply = connection.getresponse()
    assert reply.status == 200 and b'id="live"' in reply.read(), view
    connection.close()


@contextmanager
def open_pages(port, count, views):
    """Send what so many open pages would, evenly spaced. A slow reply delays no other page."""
    stop, fetches = threading.Event(), []

    def refresh(pool):
        pause = REFRESH_SECONDS / count
        due = time.monotonic() + pause / 2
        while not stop.wait(due - time.monotonic()):
            fetches.append(pool.submit(fetch, port, next(views)))
            due += pause

    with ThreadPoolExecutor(count + 1) as pool:
        if count:
            fetches.append(pool.submit(refresh, pool))
        try:
            yield
        finally:
            stop.set()
            for each in fetches:
                each.result()


def calls_a_second(api, requests, callers, seconds):
    def call_until(deadline):
        done = 0
        while time.monotonic() < deadline:
            api.select_destinations(None, next(requests))
            done += 1
        return done

    began = time.monotonic()
    with ThreadPoolExecutor(callers) as pool:
        calls = sum(pool.map(call_until, [began + seconds] * callers))
    return calls / (time.monotonic() - began)


def compare(port, callers, rounds, seconds):
    """The numbers of pages take turns, so that drift in the machine falls on them all."""
    api, views = LightCaller(port), {count: itertools.cycle(VIEWS) for count in PAGES}
    requests = itertools.cycle(list(itertools.islice(fleets.mixed_requests(), 5000)))
    rates = {count: [] for count in PAGES}
    calls_a_second(api, requests, callers, seconds)
    for number in range(rounds):
        for count in PAGES if number % 2 else reversed(PAGES):
            with open_pages(port, count, views[count]):
                rates[count].append(calls_a_second(api, requests, callers, seconds))
    for count, found in rates.items():
        ratios = [ours / idle for ours, idle in zip(found, rates[0], strict=True)]
        ratio, error = sum(found) / sum(rates[0]), statistics.stdev(ratios) / rounds**0.5
        print(
            f"{callers} callers, {count} pages: {statistics.mean(found):.0f} calls a second, "
            f"ratio {ratio:.3f} ± {error:.3f}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--instances", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port = faults.free_port()
        config = servers.write_config(
            directory / "scheduler.conf",
            database={"connection": stack.enter_context(servers.database("mariadb"))},
            scheduler={"rpc": False, "workers": 1},
            api={"bind": f"127.0.0.1:{port}", **TOKENS},
        )
        rpc_call.import_fleet(config, arguments.hosts, arguments.instances)
        daemon = stack.enter_context(servers.Daemon(config)).wait_ready(600)
        too_large = {"resources": {"VCPU": 10_000}}
        for _ in range(30):  # The fleet's view sums up the latest refusals.
            assert Client(port)("POST", "/v1/placements", too_large).status == 409

        for view in VIEWS:
            fetch(port, view)
            before = rpc_call.cpu_seconds(daemon)
            for _ in range(50):
                fetch(port, view)
            each = (rpc_call.cpu_seconds(daemon) - before) / 50
            print(f"{view}: {1000 * each:.1f} ms of CPU", flush=True)
        compare(port, rpc_call.CALLERS, arguments.rounds, seconds=2)
        compare(port, 1, arguments.rounds, seconds=1)


if __name__ == "__main__":
    main()
