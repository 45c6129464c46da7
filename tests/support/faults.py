"""A broker, a database and a proxy of our own, on loopback, that may be broken at will."""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa

from tests.support import servers


def free_port():
    with servers.refusing_port() as port:
        return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Server:
    def __init__(self, command, port, **environment):
        self._command, self._environment, self.port = command, environment, port

    def start(self):
        self._process = subprocess.Popen(
            self._command,
            env={**os.environ, **self._environment},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        servers.wait_until(lambda: is_listening(self.port), 90)

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        servers.wait_until(lambda: not is_listening(self.port))

    def restart(self):
        self.kill()
        self.start()


@contextmanager
def _running(server):
    server.start()
    try:
        yield server
    finally:
        server.kill()


@contextmanager
def own_broker():
    program, mapper = Path("/usr/lib/rabbitmq/bin/rabbitmq-server"), shutil.which("epmd")
    if not (program.exists() and mapper):
        raise servers.Missing(f"{program} or epmd is not installed")
    port, mapper_port = free_port(), free_port()
    names = Server([mapper, "-address", "127.0.0.1", "-port", str(mapper_port)], mapper_port)
    with tempfile.TemporaryDirectory() as home, _running(names):
        broker = Server(
            [program],
            port,
            HOME=home,
            ERL_EPMD_PORT=str(mapper_port),
            RABBITMQ_NODENAME="faults@localhost",
            RABBITMQ_NODE_IP_ADDRESS="127.0.0.1",
            RABBITMQ_NODE_PORT=str(port),
            RABBITMQ_DIST_PORT=str(free_port()),
            RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="-kernel inet_dist_use_interface {127,0,0,1}",
            RABBITMQ_MNESIA_BASE=f"{home}/data",
            RABBITMQ_LOG_BASE=f"{home}/log",
            RABBITMQ_CONFIG_FILE=f"{home}/rabbitmq",
            RABBITMQ_CONF_ENV_FILE=f"{home}/env",
            RABBITMQ_ENABLED_PLUGINS_FILE=f"{home}/plugins",
        )
        broker.url = f"rabbit://guest:guest@127.0.0.1:{port}/"
        with _running(broker):
            yield broker


@contextmanager
def own_mariadb():
    if not shutil.which("mariadbd"):
        raise servers.Missing("mariadbd is not installed")
    port = free_port()
    with tempfile.TemporaryDirectory() as home:
        common = ["--no-defaults", f"--datadir={home}/data", f"--user={getpass.getuser()}"]
        install = ["mariadb-install-db", *common, "--auth-root-authentication-method=normal"]
        subprocess.run(install, check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={home}/socket"]
        server = Server(["mariadbd", *common, *address], port)
        server.url = f"mysql+pymysql://root@127.0.0.1:{port}/test"
        with _running(server):
            yield server


class Proxy:
    """Stands before a server. ``on_commit`` is told of each commit before and after it passes.

    If it returns true, the connection is cut there. So it is with ``on_answer``, and any reply.
    ``on_request`` is shown all that goes the other way, before it does. ``rewrite`` returns
    what the client gets in place of each reply.
    """

    def __init__(self, url):
        target = sa.make_url(url)
        if not target.port:
            raise servers.Missing("the database is not reached over TCP")
        self._target = (target.host, target.port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        plain = {"sslmode": "disable"} if target.get_backend_name() == "postgresql" else {}
        address = target.set(host="127.0.0.1", port=self._listener.getsockname()[1], query=plain)
        self.url = address.render_as_string(hide_password=False)
        self.is_down = False
        self.on_commit = lambda moment: False
        self.on_answer = lambda data: False
        self.on_request = lambda data: None
        self.rewrite = lambda data: data
        self.bytes_read = 0
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_down:
                    client.close()
                    continue
                try:
                    server, progress = socket.create_connection(self._target), set()
                except OSError:
                    client.close()
                    continue
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(each)
                for ends in ((client, server, True), (server, client, False)):
                    threading.Thread(target=self._pump, args=(*ends, progress), daemon=True).start()

    def _pump(self, source, sink, is_upstream, progress):
        with suppress(OSError):
            while data := source.recv(65536):
                moment = None
                if is_upstream:
                    self.on_request(data)
                if not is_upstream:
                    self.bytes_read += len(data)
                    moment = "after" if "committing" in progress else None
                    progress -= {"decided", "committing"} if moment else set()
                elif b"scheduler_history" in data and b"INSERT" in data:
                    progress.add("decided")
                if is_upstream and b"COMMIT" in data and "decided" in progress:
                    progress.add("committing")
                    moment = "before"
                if (moment and self.on_commit(moment)) or (
                    not is_upstream and self.on_answer(data)
                ):
                    break
                sink.sendall(data if is_upstream else self.rewrite(data))
        for each in (source, sink):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
