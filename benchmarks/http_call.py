"""A whole call over HTTP, beside the RPC floor server.

Run: python -m benchmarks.http_call
"""

import argparse
import itertools
import json
import math
import socket
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks import fleets, rpc_call
from scheduler_service.rpcapi import SchedulerAPI
from tests.support import faults, servers
from tests.support.api import TOKENS, WRITER

_HEAD = (
    f"POST /v1/placements HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {WRITER}\r\n"
    "Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
).encode()


class LightCaller(threading.local):
    """Keeps a connection for each thread, and does little else, to spare the cores."""

    def __init__(self, port):
        self._port, self._used_at = port, -math.inf

    def select_destinations(self, _, request):
        if time.monotonic() - self._used_at > 4:  # The server closes a connection that is idle.
            self._socket = socket.create_connection(("127.0.0.1", self._port))
        self._used_at = time.monotonic()
        body = json.dumps(request | {"instance_uuids": [str(uuid.uuid4())]}).encode()
        self._socket.sendall(_HEAD % len(body) + body)
        reply = self._socket.recv(65536)
        assert reply.startswith(b"HTTP/1.1 201"), reply
        length = int(reply.partition(b"content-length: ")[2].partition(b"\r")[0])
        while len(content := reply.partition(b"\r\n\r\n")[2]) < length:
            reply += self._socket.recv(65536)
        return json.loads(content)["placements"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=10_000)
    parser.add_argument("--instances", type=int, default=100_000)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--workers", type=int, default=1)
    arguments = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker, port = stack.enter_context(servers.virtual_host()), faults.free_port()
        config = servers.write_config(
            directory / "scheduler.conf",
            DEFAULT={"transport_url": broker},
            database={"connection": stack.enter_context(servers.database("mariadb"))},
            scheduler={"rpc": False, "workers": arguments.workers},
            api={"bind": f"127.0.0.1:{port}", **TOKENS},
        )
        rpc_call.import_fleet(config, arguments.hosts, arguments.instances)
        daemon = stack.enter_context(servers.Daemon(config)).wait_ready(600)
        floor = servers.Daemon(config, [sys.executable, "-m", "benchmarks.floor"])
        stack.enter_context(floor).wait_ready()

        over_rpc = stack.enter_context(closing(SchedulerAPI(broker, topic="floor")))
        apis, mixed = {"ours": LightCaller(port), "floor": over_rpc}, fleets.mixed_requests()
        warm_up = list(itertools.islice(mixed, 8 * rpc_call.CALLERS))
        for api in apis.values():
            rpc_call.calls_a_second(api, warm_up)
        for title, requests in (("one flavor", fleets.one_flavor()), ("the mix", mixed)):
            rpc_call.compare(title, apis, (daemon, floor), requests, arguments.calls)


if __name__ == "__main__":
    main()
