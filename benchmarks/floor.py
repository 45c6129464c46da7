"""The least that a scheduler could do: one guarded UPDATE, one INSERT, and a reply.

It has the daemon's broker client, database driver and connection settings.
"""

import random
import signal
import sys
import threading

import oslo_messaging
import sqlalchemy as sa
from oslo_config import cfg

from scheduler_service.daemon.supervisor import tell_systemd

HOSTS = 10_000

metadata = sa.MetaData()
hosts = sa.Table(
    "floor_hosts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("free", sa.BigInteger),
)
claims = sa.Table(
    "floor_claims",
    metadata,
    sa.Column("uuid", sa.String(36), primary_key=True),
    sa.Column("host", sa.Integer),
)
amount = sa.bindparam("amount")
TAKE = (
    hosts.update()
    .where(hosts.c.id == sa.bindparam("host"), hosts.c.free >= amount)
    .values(free=hosts.c.free - amount)
)
RECORD = claims.insert()


class Endpoint:
    target = oslo_messaging.Target(version="4.5")

    def __init__(self, engine):
        self._engine = engine

    def select_destinations(self, context, spec_obj, instance_uuids, **_):
        host, [uuid] = random.randrange(HOSTS), instance_uuids
        with self._engine.begin() as connection:
            connection.execute(TAKE, {"host": host, "amount": spec_obj["resources"]["MEMORY_MB"]})
            connection.execute(RECORD, {"uuid": uuid, "host": host})
        name = f"compute-{host:06}"
        return [[{"host": name, "nodename": name, "instance_uuid": uuid}] * 3]


class Ping:
    target = oslo_messaging.Target(namespace="baseapi", version="1.0")

    def ping(self, context, arg=None):
        return arg


def main():
    conf = cfg.ConfigOpts()
    conf.register_opt(cfg.StrOpt("connection"), "database")
    conf(sys.argv[1:])
    engine = sa.create_engine(
        conf.database.connection,
        isolation_level="READ COMMITTED",
        pool_reset_on_return=None,
        pool_size=16,
    )
    metadata.create_all(engine)
    with engine.begin() as connection:
        connection.execute(hosts.insert(), [{"id": n, "free": 2**40} for n in range(HOSTS)])
    target = oslo_messaging.Target(exchange="nova", topic="floor", server="floor")
    transport = oslo_messaging.get_rpc_transport(conf)
    oslo_messaging.get_rpc_server(transport, target, [Endpoint(engine), Ping()]).start()
    tell_systemd("READY=1")
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Event().wait()


if __name__ == "__main__":
    main()
