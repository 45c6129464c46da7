"""The safeguards against rivals on MySQL 8, whose mysqld TEST_MYSQLD must name."""

import getpass
import os
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sa

from scheduler_service.model.settings import DatabaseTuning
from scheduler_service.nova.api_database import ApiDatabase
from tests.support import faults


def run(url, *statements):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        results = [connection.exec_driver_sql(statement) for statement in statements]
        return results[-1].all() if results[-1].returns_rows else None


def files_in(home):
    return ["--no-defaults", f"--datadir={home}", f"--user={getpass.getuser()}"]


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
