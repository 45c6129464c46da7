"""The safeguards against rivals on Galera and on MySQL 8, which each test starts on loopback.

Galera comes with Debian's MariaDB. TEST_MYSQLD must name the mysqld of MySQL 8.
"""

import getpass
import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import pytest
import sqlalchemy as sa

from scheduler_service.model.settings import DatabaseTuning
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.tables import ForeignDatabase
from tests.support import faults, servers

GALERA = Path("/usr/lib/galera/libgalera_smm.so")
# Galera copies a node's files with rsync, whose server does not keep root's rights.
USER = getpass.getuser() if os.geteuid() else "mysql"


def run(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        results = [connection.exec_driver_sql(statement) for statement in statements]
        return results[-1].all() if results[-1].returns_rows else None


def files_in(home):
    return ["--no-defaults", f"--datadir={home}", f"--user={USER}"]


@contextmanager
def serving(program, home, *options):
    port = faults.free_port()
    address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={home}/socket"]
    server = faults.Server([program, *files_in(home), *address, *options], port)
    server.start()
    try:
        yield f"mysql+pymysql://root@127.0.0.1:{port}"
    finally:
        server.kill()


def is_synced(url):
    with suppress(sa.exc.OperationalError):  # A node refuses every statement until it has joined.
        return run(url, "SHOW STATUS LIKE 'wsrep_local_state_comment'")[0][1] == "Synced"


@pytest.fixture
def tmp_path():
    """A folder that the servers' user can reach, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, USER)
        yield Path(folder)


@pytest.fixture
def galera(tmp_path):
    """Two nodes. The second is sent the first one's files when it joins."""
    if not GALERA.exists():
        pytest.skip(f"{GALERA} is not installed")
    install = ["mariadb-install-db", *files_in(tmp_path / "0")]
    subprocess.run([*install, "--auth-root-authentication-method=normal"], check=True)
    ports = [faults.free_port(), faults.free_port()]

    def node(number, peers):
        places = f"gmcast.listen_addr=tcp://127.0.0.1:{ports[number]};gcache.size=8M;"
        transfers = f"127.0.0.1:{faults.free_port()}"
        places += f"ist.recv_addr={transfers};ist.recv_bind={transfers}"
        return serving(
            "mariadbd",
            tmp_path / str(number),
            *("--wsrep-on=ON", f"--wsrep-provider={GALERA}", "--binlog-format=ROW"),
            *(f"--wsrep-cluster-address=gcomm://{peers}", f"--wsrep-provider-options={places}"),
            *("--wsrep-node-address=127.0.0.1", "--log-error=errors.log"),
            f"--wsrep-sst-receive-address=127.0.0.1:{faults.free_port()}",
        )

    (tmp_path / "1").mkdir()
    shutil.chown(tmp_path / "1", USER)
    with node(0, "") as first, node(1, f"127.0.0.1:{ports[0]}") as second:
        servers.wait_until(lambda: is_synced(second))
        yield f"{first}/test", f"{second}/test"


def test_a_read_on_one_galera_node_sees_what_another_has_just_committed(galera):
    first, second = galera
    run(first, "CREATE TABLE claims (id INT PRIMARY KEY)")
    tuning, latest = DatabaseTuning(mysql_wsrep_sync_wait=4), sa.text("SELECT MAX(id) FROM claims")
    with ExitStack() as stack:
        ours = stack.enter_context(closing(ForeignDatabase(second, "test", (), tuning)))
        writer, plain = (
            stack.enter_context(sa.create_engine(url, isolation_level="AUTOCOMMIT").connect())
            for url in galera
        )
        assert ours.rows(sa.text("SELECT @@wsrep_sync_wait")) == [(7,)]
        readers = {"ours": lambda: ours.rows(latest)[0][0], "plain": lambda: plain.scalar(latest)}
        missed, number = dict.fromkeys(readers, 0), 0
        for name in [*readers] * 500:
            writer.exec_driver_sql(f"INSERT INTO claims VALUES ({(number := number + 1)})")
            missed[name] += readers[name]() != number
    print(f"Reads that missed, of 500 each: {missed}")
    assert missed["ours"] == 0


@pytest.fixture
def mysql(tmp_path):
    if not (program := os.environ.get("TEST_MYSQLD")):
        pytest.skip("TEST_MYSQLD is not set")
    subprocess.run([program, *files_in(tmp_path / "data"), "--initialize-insecure"], check=True)
    with serving(program, tmp_path / "data", "--mysqlx=OFF") as url:
        yield url


def test_on_mysql_8_a_groups_lock_is_held_or_else_its_lack_is_reported(mysql):
    run(
        mysql,
        "CREATE DATABASE nova_api",
        "CREATE TABLE nova_api.instance_groups (id INT PRIMARY KEY, uuid CHAR(36) UNIQUE)",
        "INSERT INTO nova_api.instance_groups VALUES (1, 'g')",
        "CREATE USER scheduler IDENTIFIED BY 'made-up'",
        "GRANT SELECT ON nova_api.* TO scheduler",
    )
    url = mysql.replace("root", "scheduler:made-up") + "/nova_api"

    def is_locked(api):
        with api.locked_group("g"):
            return not run(mysql, "SELECT * FROM nova_api.instance_groups FOR UPDATE SKIP LOCKED")

    with closing(ApiDatabase(url, DatabaseTuning())) as api:
        assert not is_locked(api)
        assert "needs the LOCK TABLES grant" in api.lock_trouble
    run(mysql, "GRANT LOCK TABLES ON nova_api.* TO scheduler")
    with closing(ApiDatabase(url, DatabaseTuning())) as api:
        for idle_seconds in (0, 12):
            time.sleep(idle_seconds)
            assert (is_locked(api), api.lock_trouble) == (True, None)
        with api.locked_group("g"):
            time.sleep(12)
        assert "lock was lost" in api.lock_trouble
        assert not api.is_replica()
        run(mysql, "SET GLOBAL read_only = ON")
        assert api.is_replica()
