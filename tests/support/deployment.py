"""Real daemons on one topic and one database, and a client for them."""

import time
from contextlib import ExitStack, closing

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.exceptions import Unavailable
from scheduler_service.rpcapi import SchedulerAPI
from tests.support.cloud import Cloud
from tests.support.servers import Daemon, scratch_name, write_config


class Deployment(ExitStack):
    """``cloud`` reads and edits the database from this process."""

    def __init__(self, directory, broker, database, hosts=()):
        super().__init__()
        self.directory, self.broker, self.database = directory, broker, database
        self.topic = scratch_name()
        self.daemons = []
        backend = self.enter_context(closing(SqlBackend(database)))
        self.cloud = Cloud(hosts, backend=backend, real_time=True)
        self.api = self.client()

    def client(self, timeout=60):
        return self.enter_context(
            closing(SchedulerAPI(self.broker, topic=self.topic, timeout=timeout))
        )

    def configure(self, connection=None, rules=None, api=None, **scheduler):
        return write_config(
            self.directory / "scheduler.conf",
            DEFAULT={"transport_url": self.broker},
            database={"connection": connection or self.database},
            scheduler={"topic": self.topic, **scheduler},
            filter_scheduler=rules or {},
            api=api or {},
        )

    def start(self, wait=True, command=None, environment=None, **options):
        daemon = self.enter_context(Daemon(self.configure(**options), command, **environment or {}))
        self.daemons.append(daemon)
        return daemon.wait_ready() if wait else daemon


def persistently(call, *args, seconds=120):
    """As a caller should: repeat the same call until it is answered."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return call(*args)
        except Unavailable:
            assert time.monotonic() < deadline, "the service did not come back"
            time.sleep(0.2)
