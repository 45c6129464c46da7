"""What a page of each list costs over HTTP, as the fleet grows tenfold.

Run: python -m benchmarks.http_lists
"""

import argparse
import resource
import statistics
import time

from benchmarks import fleets
from tests.support.api import serving
from tests.support.cloud import Cloud

PATHS = [
    "/v1/hosts",
    "/v1/hosts?after=compute-009000",
    "/v1/hosts?availability_zone=az-1&up=true",
    "/v1/hosts?rack=rack-7",
    "/v1/hosts/compute-000007",
    "/v1/claims",
    "/v1/claims?state=pending",
    "/v1/claims?project_id=project-7",
    "/v1/claims?instance_uuid=web-1",
    "/v1/groups",
    "/v1/status",
    "/",
    "/hosts",
]


def processor_seconds():
    """Count the child processes too, in which long work is done."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def milliseconds(hosts, instances):
    """Return each path's median processor time, for the server and its caller together."""
    entries = fleets.fleet(hosts, instances)["hosts"]
    guests = [guest for entry in entries for guest in entry["instances"]]
    for number, guest in enumerate(guests[::10]):  # A tenth of them are in groups of four.
        guest |= {"project_id": "shop", "group": {"id": f"g{number // 4}", **fleets.GROUPS[0]}}
    cloud = Cloud(entries)
    cloud.manager.serve_concurrently()
    cloud.ask(["web-1"])

    def cost(path):
        cloud.ask(1)  # A claim makes a new snapshot, as it would between two real calls.
        began = processor_seconds()
        client.get(path)
        return 1000 * (processor_seconds() - began)

    with serving(cloud.manager) as client:
        return [statistics.median(cost(path) for _ in range(5)) for path in PATHS]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=100_000)
    parser.add_argument("--instances", type=int, default=200_000)
    arguments = parser.parse_args()
    small, large = (milliseconds(arguments.hosts // n, arguments.instances // n) for n in (10, 1))
    for path, few, many in zip(PATHS, small, large, strict=True):
        print(f"{path:45} {few:7.1f} ms {many:7.1f} ms  ratio {many / few:.1f}")


if __name__ == "__main__":
    main()
