"""Scratch databases and virtual hosts on real servers, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

BIN = Path(sys.executable).parent

# Accounts that may create databases, and one that rabbitmqctl can give a virtual host to.
ADMIN_URLS = {
    "mariadb": os.environ.get("TEST_MARIADB_URL", "mysql+pymysql://root@127.0.0.1:3306"),
    "postgresql": os.environ.get(
        "TEST_POSTGRESQL_URL", "postgresql+psycopg://postgres@127.0.0.1:5432/postgres"
    ),
}
RABBIT_URL = os.environ.get("TEST_RABBIT_URL", "rabbit://guest:guest@127.0.0.1:5672")


class Missing(Exception):
    """A server or a program that a test needs is not there."""


def scratch_name():
    return f"scheduler_test_{uuid.uuid4().hex[:12]}"


@contextmanager
def database(kind):
    admin = sa.create_engine(ADMIN_URLS[kind], isolation_level="AUTOCOMMIT", poolclass=sa.NullPool)
    name = scratch_name()
    try:
        with admin.connect() as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
    except sa.exc.OperationalError as error:
        raise Missing(f"{kind} is not at {admin.url}: {error.orig}") from None
    try:
        yield admin.url.set(database=name).render_as_string(hide_password=False)
    finally:
        with admin.connect() as connection:
            force = " WITH (FORCE)" if kind == "postgresql" else ""
            connection.exec_driver_sql(f"DROP DATABASE {name}{force}")


@contextmanager
def virtual_host():
    name = scratch_name()
    try:
        _rabbitmqctl("add_vhost", name)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Missing(f"RabbitMQ cannot be managed with rabbitmqctl: {error}") from None
    try:
        user = sa.make_url(RABBIT_URL).username
        _rabbitmqctl("set_permissions", "-p", name, user, ".*", ".*", ".*")
        yield f"{RABBIT_URL}/{name}"
    finally:
        _rabbitmqctl("delete_vhost", name)


def _rabbitmqctl(*arguments):
    subprocess.run(["rabbitmqctl", *arguments], check=True, capture_output=True)


@contextmanager
def refusing_port():
    """A loopback port that is ours, and on which nothing listens unless we start a server there."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def write_config(path, **groups):
    lines = []
    for group, options in groups.items():
        lines += [f"[{group}]", *(f"{name} = {value}" for name, value in options.items())]
    path.write_text("\n".join(lines) + "\n")
    return path


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return result


class Daemon:
    """A real scheduler-service, with a socket that stands in for systemd's."""

    def __init__(self, config, command=None, **environment):
        """``config`` is a file, or a list of them."""
        name, files = scratch_name(), config if isinstance(config, list) else [config]
        self._systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._systemd.bind(f"\0{name}")
        self._log = files[-1].with_name(f"{name}.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*(command or [BIN / "scheduler-service"]), *(f"--config-file={f}" for f in files)],
                env={**os.environ, "NOTIFY_SOCKET": f"@{name}", **environment},
                stdout=log,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text()

    def workers(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if child != self.monitor()]

    def monitor(self):
        """The process that serves /metrics and /healthz, or None."""
        for child in psutil.Process(self.process.pid).children():
            with suppress(psutil.NoSuchProcess):
                if child.name() == "scheduler-http":
                    return child
        return None

    def notification(self, seconds):
        self._systemd.settimeout(seconds)
        try:
            return self._systemd.recv(256).decode()
        except TimeoutError:
            return None

    def wait_ready(self, seconds=60):
        wait_until(
            lambda: self.notification(0.1) == "READY=1" or self.process.poll() is not None, seconds
        )
        assert self.process.poll() is None, self.log
        return self

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
            self._systemd.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def fetch(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://127.0.0.1:{port}{path}"
        ) as reply:
            return reply.read().decode()
    except urllib.error.HTTPError as error:
        return f"{error.code} {error.read().decode()}"
