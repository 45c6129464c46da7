"""The real Nova, from an environment of its own."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import sqlalchemy as sa

from tests.support import servers

ROOT = Path(__file__).parents[2]
LAB = ROOT / "tests/lab"
ENVIRONMENT = ROOT / ".nova-lab"
PYTHON = Path(os.environ.get("TEST_NOVA_PYTHON", ENVIRONMENT / "bin/python"))


def run(*arguments, text=None, check=True):
    """Run Python with Nova and the lab importable, and return what it prints."""
    if not PYTHON.exists():
        raise servers.Missing(f"Nova is not installed at {PYTHON}; tox installs it")
    environment = {**os.environ, "PYTHONPATH": f"{LAB}:{ROOT}", "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [PYTHON, *map(str, arguments)], env=environment, input=text, capture_output=True, text=True
    )
    assert done.returncode == 0 or not check, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


class Lab:
    def __init__(self, state, broker):
        self.state = Path(state)
        self.broker = broker

    def command(self, *arguments, check=True):
        return run(LAB / "lab.py", "--state", self.state, *arguments, check=check)

    def saved(self, name):
        return json.loads((self.state / "settings.json").read_text())[name]

    def url(self, database):
        url = sa.make_url(self.saved("db_url"))
        return url.set(database=f"{self.saved('db_prefix')}_{database}").render_as_string(False)

    def config_files(self, directory, reads_tables=True, **groups):
        """Its nova.conf, and what an operator would add to stand in for its scheduler."""
        state = f"sqlite:///{directory}/state.sqlite"
        ours = {"scheduler": {"backend": "nova", "state_connection": state}}
        if reads_tables:
            ours["placement_database"] = {"connection": self.url("placement")}
        for group, options in groups.items():
            ours[group] = ours.get(group, {}) | options
        path = servers.write_config(directory / f"{servers.scratch_name()}.conf", **ours)
        return [self.state / "nova.conf", path]

    @contextmanager
    def reader(self):
        """Yield options by which a scheduler reaches every database with only ``SELECT`` grants."""
        admin, name = sa.make_url(self.saved("db_url")), servers.scratch_name()
        password = name if admin.password else None
        # A cell is reached by the account in its mapping, unless that is a template.
        account = "{username}:{password}" if password else "{username}"
        server = f"{admin.drivername}://{account}@{admin.host}:{admin.port}/"
        prefix, user = self.saved("db_prefix"), f"{name}@'{admin.host}'"
        engine = sa.create_engine(admin, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)

        def url(database):
            parts = (admin.drivername, name, password, admin.host, admin.port)
            return sa.URL.create(*parts, f"{prefix}_{database}").render_as_string(False)

        with engine.connect() as connection:
            run = connection.exec_driver_sql
            run(f"CREATE USER {user} IDENTIFIED BY '{password or ''}'")
            try:
                for database in ("api", "cell1", "placement"):
                    run(f"GRANT SELECT ON {prefix}_{database}.* TO {user}")
                remap = f"UPDATE {prefix}_api.cell_mappings SET database_connection = %s"
                run(f"{remap} WHERE name = 'cell1'", (f"{server}{prefix}_cell1",))
                yield {
                    "database": {"connection": url("cell1")},
                    "api_database": {"connection": url("api")},
                    "placement_database": {"connection": url("placement")},
                }
            finally:
                run(f"DROP USER {user}")

    def measure(self, *arguments):
        return json.loads(self.command(*arguments))


@contextmanager
def running(*options, cloud=False):
    """``lab.py up`` or ``cloud up``, on a virtual host, databases and ports of its own."""
    prefix, admin = servers.scratch_name(), servers.ADMIN_URLS["mariadb"]
    flags = ["--placement-port", *["--api-port", "--stub-port"] * cloud]
    with ExitStack() as held:
        ports = [f"{flag}={held.enter_context(servers.refusing_port())}" for flag in flags]
        state = held.enter_context(tempfile.TemporaryDirectory())
        broker = held.enter_context(servers.virtual_host())
        lab = Lab(state, broker)
        places = ["--transport-url", broker, "--db-url", admin, "--db-prefix", prefix]
        try:
            lab.command(*["cloud"] * cloud, "up", *places, *ports, *options)
            yield lab
        finally:
            if Path(state, "settings.json").exists():
                lab.command("down")
            with sa.create_engine(admin, poolclass=sa.NullPool).connect() as connection:
                for name in ("api", "cell0", "cell1", "placement"):
                    connection.exec_driver_sql(f"DROP DATABASE IF EXISTS {prefix}_{name}")
