"""A whole call through Nova's own client, to nova-scheduler and to us, on the same fleet.

Run: python -m benchmarks.nova_call
"""

import json
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.nova_speed import lab_fleet
from scheduler_service.backends.sql.backend import SqlBackend
from tests.support import lab, servers
from tests.support.cloud import Cloud

HOSTS = 1000


def main():
    with ExitStack() as stack:
        nova = stack.enter_context(lab.running("--hosts", HOSTS))
        broker = stack.enter_context(servers.virtual_host())
        database = stack.enter_context(servers.database("mariadb"))
        with closing(SqlBackend(database)) as backend:
            backend.sync()
            Cloud(**lab_fleet(HOSTS), backend=backend, real_time=True)
        config = servers.write_config(
            Path(stack.enter_context(tempfile.TemporaryDirectory()), "scheduler.conf"),
            DEFAULT={"transport_url": broker},
            database={"connection": database},
        )
        stack.enter_context(servers.Daemon(config)).wait_ready()
        for count, their_runs, our_runs in ((1, 7, 200), (100, 1, 20)):
            bench = ["bench", "--request", json.dumps({"count": count}), "--runs"]
            theirs = nova.measure(*bench, their_runs)["p50_ms"]
            ours = nova.measure(*bench, our_runs, "--peer", broker)["p50_ms"]
            print(f"{count}: Nova {theirs} ms, ours {ours} ms, {theirs / ours:.0f} times faster")


if __name__ == "__main__":
    main()
