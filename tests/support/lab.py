"""The real Nova, from an environment of its own."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from tests.support import servers

ROOT = Path(__file__).parents[2]
LAB = servers.SHARED / "nova-lab"
PYTHON = Path(os.environ.get("TEST_NOVA_PYTHON", ROOT / ".nova-lab/bin/python"))


def run(*arguments, text=None):
    """Run Python with Nova and the lab importable, and return what it prints."""
    if not (PYTHON.exists() and LAB.exists()):
        raise servers.Missing(f"Nova is not installed at {PYTHON}, or {LAB} is not there")
    environment = {**os.environ, "PYTHONPATH": f"{LAB}:{ROOT}", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [PYTHON, *map(str, arguments)], env=environment, input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


class Lab:
    def __init__(self, state, broker):
        self.state = Path(state)
        self.broker = broker

    def command(self, *arguments):
        return run(LAB / "lab.py", "--state", self.state, *arguments)

    def measure(self, *arguments):
        return json.loads(self.command(*arguments))


@contextmanager
def running(*options):
    """``lab.py up``, on a virtual host, databases and a port of its own."""
    prefix, admin = servers.scratch_name(), servers.ADMIN_URLS["mariadb"]
    with servers.refusing_port() as port:
        pass
    with tempfile.TemporaryDirectory() as state, servers.virtual_host() as broker:
        lab = Lab(state, broker)
        places = ["--transport-url", broker, "--db-url", admin, "--db-prefix", prefix]
        try:
            lab.command("up", *places, "--placement-port", port, *options)
            yield lab
        finally:
            if Path(state, "settings.json").exists():
                lab.command("down")
            with sa.create_engine(admin, poolclass=sa.NullPool).connect() as connection:
                for name in ("api", "cell0", "cell1", "placement"):
                    connection.exec_driver_sql(f"DROP DATABASE IF EXISTS {prefix}_{name}")
