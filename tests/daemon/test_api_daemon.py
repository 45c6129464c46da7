"""The HTTP API in a real daemon, which has two workers, TLS, and no broker."""

import hashlib
import json
import os
import re
import signal
import socket
import sqlite3
import ssl
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from scheduler_service.backends.sql.backend import SqlBackend
from tests.conftest import needing
from tests.support import examples, faults, servers
from tests.support.api import READER, TOKENS, WRITER, Client
from tests.support.cloud import VM, host
from tests.support.servers import wait_until

pytestmark = pytest.mark.xdist_group("api")


class Served(ExitStack):
    def __init__(self, directory, refusing_port):
        super().__init__()
        self.directory, self.broker = directory, f"rabbit://127.0.0.1:{refusing_port}/"
        self.port, self.metrics_port = faults.free_port(), faults.free_port()
        self.certificate, self.database = directory / "api.crt", directory / "db"
        self.renew_certificate()
        with closing(SqlBackend(f"sqlite:///{self.database}")) as backend:
            backend.sync()
        self.daemon = self.enter_context(servers.Daemon(self.configure())).wait_ready(120)

    def renew_certificate(self):
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api "
            "-addext subjectAltName=IP:127.0.0.1 -out api.crt -keyout api.key"
        )
        examples.shell(command, cwd=self.directory, check=True)
        self.tls = ssl.create_default_context(cafile=self.certificate)

    def configure(self, **api):
        files = {"tls_cert_file": self.certificate, "tls_key_file": self.directory / "api.key"}
        return servers.write_config(
            self.directory / "scheduler.conf",
            DEFAULT={"transport_url": self.broker},
            database={"connection": f"sqlite:///{self.database}"},
            scheduler={
                "rpc": False,
                "workers": 2,
                "metrics_bind": f"127.0.0.1:{self.metrics_port}",
            },
            api={"bind": f"127.0.0.1:{self.port}", **TOKENS, **files, **api},
        )

    def reload(self, **api):
        self.configure(**api)
        self.daemon.process.send_signal(signal.SIGHUP)

    def client(self, token=WRITER):
        return Client(self.port, token, tls=self.tls)

    def client_of_each_worker(self):
        """Stop each worker in turn, so that the other takes a connection."""
        clients = []
        for other in self.daemon.workers():
            other.suspend()
            try:
                wait_until(lambda stopped=other: stopped.status() == "stopped")
                clients.append(self.client())
                clients[-1].get("/v1/hosts?limit=1")
            finally:
                other.resume()
        return clients

    def statuses(self, token):
        """Call on many connections, so that either worker may answer."""
        try:
            return {self.client(token)("GET", "/v1/hosts?limit=1").status for _ in range(8)}
        except ssl.SSLError:
            return None

    def shell(self, script):
        given = {"URL": f"https://127.0.0.1:{self.port}", "TOKEN": WRITER, "no_proxy": "127.0.0.1"}
        given["CURL_CA_BUNDLE"] = str(self.certificate)
        return examples.shell(script, env=os.environ | given)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The tests share this daemon, in order. The last one stops it."""
    with (
        needing(),
        servers.refusing_port() as port,
        Served(tmp_path_factory.mktemp("api"), port) as running,
    ):
        yield running


def test_the_manuals_caller_creates_moves_and_deletes_an_instance_with_curl(served):
    (caller, paging), [printed] = (examples.code("docs/http.rst", kind) for kind in ("sh", "text"))
    failing = """call POST /v1/claims/confirm '{"instance_uuids": ["web-1"]}'; echo went on"""
    run = served.shell("\n".join([caller, paging.replace("1000", "1"), failing]))
    assert run.stdout == printed + "kvm-1\nkvm-2\n", run.stderr
    assert re.fullmatch("POST /v1/claims/confirm: 422 .*web-1 has no claim.*\n", run.stderr)
    assert served.client().get("/v1/claims")["claims"] == []


def test_the_log_and_the_metrics_tell_of_each_change(served):
    client = served.client()
    client("PUT", "/v1/hosts/logged", host("logged"), "req-logged")
    client("DELETE", "/v1/hosts/logged", None, "req-logged")
    lines = [line for line in served.daemon.log.splitlines() if "req-logged" in line]
    name = f"(token: writer {hashlib.sha256(WRITER.encode()).hexdigest()[:6]})"
    assert [line.partition("] ")[2] for line in lines] == [
        f"Recorded the report of logged. {name}",
        f"Removed logged. {name}",
    ]
    counted = 'scheduler_calls_total{method="remove_host",outcome="ok"} 1.0'
    wait_until(lambda: counted in servers.fetch(served.metrics_port, "/metrics"))
    wait_until(lambda: servers.fetch(served.metrics_port, "/healthz") == "ok\n")


def test_the_workers_share_the_room_and_know_each_others_repeats(served):
    one, other = served.client_of_each_worker()
    one("PUT", "/v1/hosts/small", host("small", 40))
    request = {"resources": VM, "force_hosts": ["small"]}
    first = one("POST", "/v1/placements", request, "req-once")
    assert other("POST", "/v1/placements", request, "req-once").json == first.json
    with ThreadPoolExecutor(8) as pool:
        statuses = pool.map(lambda _: one("POST", "/v1/placements", request).status, range(24))
        assert Counter(statuses) == {201: 9, 409: 15}


def test_plain_http_gets_no_answer_from_a_daemon_with_tls(served):
    with pytest.raises(ConnectionError):
        Client(served.port).get("/v1/status")


def test_sighup_replaces_tokens_and_the_certificate_but_a_bad_one_is_not_taken(served):
    new = "new-9d41c6a07be3"
    served.renew_certificate()
    served.reload(writer_tokens=new)
    wait_until(lambda: (served.statuses(new), served.statuses(WRITER)) == ({200}, {401}))
    served.reload(tls_key_file=served.directory / "missing.key")
    wait_until(lambda: served.daemon.log.count("Keeping the old certificate") == 2)
    assert (served.statuses(WRITER), served.statuses(new)) == ({200}, {401})
    served.reload(writer_tokens=f'"{new}", x y')
    wait_until(lambda: "Keeping the old configuration" in served.daemon.log)
    assert served.statuses(WRITER) == {200}
    assert not re.search("|".join([READER, WRITER, new]), served.daemon.log)


def test_a_call_in_hand_is_answered_before_the_daemon_stops(served):
    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", served.port))

    idle, never_shakes_hands = served.client(), socket.create_connection(("127.0.0.1", served.port))
    idle("PUT", "/v1/hosts/last", host("last"))
    with closing(never_shakes_hands), ThreadPoolExecutor(1) as pool:
        assert pool.submit(idle, "GET", "/v1/status").result().status == 200
        with closing(sqlite3.connect(served.database, timeout=30)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            call = pool.submit(idle, "POST", "/v1/placements", {"resources": VM})
            time.sleep(0.5)
            served.daemon.process.terminate()
            wait_until(is_refused)
            assert not call.done()
        assert call.result().status == 201
        assert served.daemon.process.wait(30) == 0
    assert "Traceback" not in served.daemon.log


@pytest.mark.parametrize(
    ("groups", "complaint"),
    [
        ({"api": {"bind": "127.0.0.1:0"}}, "set reader_tokens or writer_tokens"),
        ({"scheduler": {"rpc": False}}, "no call could arrive"),
        ({"api": {"bind": "127.0.0.1:0", **TOKENS, "tls_key_file": "k"}}, "needs tls_cert_file"),
        ({"api": {"bind": "127.0.0.1:0", **TOKENS, "tls_cert_file": __file__}}, "in PEM format"),
    ],
)
def test_unsafe_options_are_refused_at_the_start(tmp_path, refusing_port, groups, complaint):
    broker = {"transport_url": f"rabbit://127.0.0.1:{refusing_port}/"}
    with servers.Daemon(servers.write_config(tmp_path / "c", DEFAULT=broker, **groups)) as daemon:
        assert daemon.process.wait(60) == 2
    assert complaint in daemon.log


def test_the_readme_gets_a_first_placement_with_curl(tmp_path):
    [script] = (each for each in examples.code("README.rst", "sh") if "/v1/placements" in each)
    script = script.replace("8790", str(faults.free_port()))
    (tmp_path / "etc").symlink_to(examples.ROOT / "etc")
    given = {"PATH": f"{servers.BIN}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    with needing():
        run = examples.shell(f"{script}kill $!; wait", cwd=tmp_path, env=os.environ | given)
    [placement] = json.loads(run.stdout[run.stdout.index("{") :])["placements"]
    assert (placement["host"], len(placement["alternates"])) == ("c2", 2)
