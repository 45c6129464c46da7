"""Real daemons: no HTTP client or stalled process harms a worker, and a frozen one is explained."""

import http.client
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from scheduler_service.daemon.channel import Channel
from tests.support.cloud import host
from tests.support.deployment import Deployment
from tests.support.faults import free_port
from tests.support.servers import BIN, fetch, wait_until, write_config

FROZEN_SECONDS = 4
SECRET = "hunter2-in-a-variable"
# The daemon with short limits. SIGUSR2 makes a worker hold the interpreter in C for ever.
IMPATIENT = f"""
import ctypes, signal, sys, threading
from scheduler_service.cmd.daemon import main
from scheduler_service.daemon import child, reports, worker
from scheduler_service.daemon.http import server

def stuck_in_c(password):
    while True:
        ctypes.PyDLL(None).sleep(600)

def idle():
    threading.Event().wait()

def jam(*_):
    for _ in range(3):
        threading.Thread(target=idle).start()
    threading.Thread(target=stuck_in_c, args=["{SECRET}"]).start()

signal.signal(signal.SIGUSR2, jam)
child._FROZEN_SECONDS, reports._STALE_SECONDS, worker._PING_SECONDS = {FROZEN_SECONDS}, 2.5, 0.5
server._CLIENT_SECONDS, server._MOST_CONNECTIONS = 2, 20
sys.exit(main())
"""


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def deployment(broker, tmp_path):
    with Deployment(tmp_path, broker, f"sqlite:///{tmp_path}/db", [host("a")]) as deployment:
        yield deployment


@pytest.fixture
def daemon(deployment, port):
    daemon = deployment.start(
        command=[sys.executable, "-c", IMPATIENT], metrics_bind=f"127.0.0.1:{port}"
    )
    wait_until(lambda: is_healthy(port))
    return daemon


def is_healthy(port):
    return fetch(port, "/healthz") == "ok\n"


def is_dropped(client, more):
    try:
        client.send(more)
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
    return False


def test_slow_clients_are_dropped_and_hold_up_nobody(daemon, port):
    family = daemon.workers(), daemon.monitor()
    with ExitStack() as stack:

        def client(first):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(first)
            connection.setblocking(False)
            return connection

        crowd = [client(b"GET /metrics HTTP/1.1\r\n") for _ in range(60)]
        assert is_healthy(port)
        assert daemon.monitor().num_fds() < 45
        scrape = b"GET /metrics HTTP/1.1\r\nHost: a\r\n"
        never_reads = client(b"")
        endless_body = client(scrape + b"Content-Length: 1000000000\r\n\r\n")
        slow = dict.fromkeys(crowd, b"X-Slow: 1\r\n")
        slow |= {never_reads: (scrape + b"\r\n") * 500, endless_body: b"x"}
        wait_until(lambda: is_healthy(port) and all([is_dropped(*each) for each in slow.items()]))  # noqa: C419

        with pytest.raises(ConnectionError):
            client(scrape + b"X: " + b"x" * 50_000_000)
    assert (daemon.workers(), daemon.monitor()) == family
    assert "ERROR" not in daemon.log


def test_replies_over_ipv6_outlast_a_reload_and_end_with_the_supervisor(deployment):
    try:
        with socket.create_server(("::1", 0), family=socket.AF_INET6) as probe:
            port = probe.getsockname()[1]
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    daemon = deployment.start(metrics_bind=f"[::1]:{port}")

    def ask(method, path):
        with closing(http.client.HTTPConnection("::1", port, timeout=30)) as connection:
            connection.request(method, path)
            reply = connection.getresponse()
            assert reply.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
            return reply.status, reply.read()

    wait_until(lambda: ask("GET", "/healthz?verbose") == (200, b"ok\n"))
    monitor = daemon.monitor()
    for process in (daemon.process, monitor):
        process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in daemon.log)
    assert ask("GET", "/") == ask("GET", "/metrics/") == (404, b"try /metrics or /healthz\n")
    assert (
        ask("POST", "/metrics")[0]
        == ask("HEAD", "/other")[0]
        == ask("OPTIONS", "/metrics")[0]
        == 501
    )
    assert daemon.monitor() == monitor
    daemon.process.kill()
    with suppress(psutil.NoSuchProcess):
        wait_until(lambda: monitor.status() == psutil.STATUS_ZOMBIE)
    assert "Traceback" not in daemon.log


@pytest.mark.parametrize("bind", ["127.0.0.1:70000", "taken"])
def test_a_bad_address_ends_the_daemon_with_one_line(tmp_path, broker, bind):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bind = bind.replace("taken", f"127.0.0.1:{taken.getsockname()[1]}")
        config = write_config(
            tmp_path / "conf",
            DEFAULT={"transport_url": broker},
            database={"connection": f"sqlite:///{tmp_path}/db"},
            scheduler={"metrics_bind": bind},
        )
        command = [BIN / "scheduler-service", "--config-file", config]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert f"[scheduler] metrics_bind: cannot listen on {bind}: " in line


def test_the_supervisor_and_workers_import_no_http_library():
    code = "import sys, scheduler_service.cmd.daemon, scheduler_service.daemon.worker\n"
    code += "assert not {'litestar', 'uvicorn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_no_library_starts_a_thread_before_the_supervisor_forks(monkeypatch):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    code = "import scheduler_service.cmd.daemon, scheduler_service.daemon.worker, psutil\n"
    code += "assert psutil.Process().num_threads() == 1"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_dead_or_frozen_monitoring_server_is_replaced_and_keeps_the_counts(
    deployment, daemon, port
):
    workers, counted = daemon.workers(), 'calls_total{method="status",outcome="ok"} 1'
    deployment.api.status()
    wait_until(lambda: counted in fetch(port, "/metrics"))
    for ends, fault in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
        daemon.monitor().send_signal(fault)
        wait_until(lambda ends=ends: daemon.log.count("starting another") == ends)
        assert counted in fetch(port, "/metrics")
    assert daemon.workers() == workers


def test_a_pause_of_the_whole_machine_kills_nothing(daemon, port):
    supervisor, [worker] = psutil.Process(daemon.process.pid), daemon.workers()
    supervisor.suspend()
    worker.suspend()
    try:
        wait_until(lambda: fetch(port, "/healthz") == "503 the supervisor does not answer\n")
        time.sleep(FROZEN_SECONDS)
        supervisor.resume()  # It wakes first, and finds nothing new from the worker.
        wait_until(lambda: "supervisor" not in fetch(port, "/healthz"))
    finally:
        supervisor.resume()
        worker.resume()
    time.sleep(1.5)  # A worker that was judged frozen would be killed by now.
    wait_until(lambda: is_healthy(port))
    assert daemon.workers() == [worker]
    assert "silent" not in daemon.log


def test_the_stacks_of_a_worker_stuck_in_c_are_logged_before_it_is_killed(daemon, port):
    [worker] = daemon.workers()
    worker.send_signal(signal.SIGUSR2)
    wait_until(lambda: fetch(port, "/healthz").startswith("503"))
    wait_until(lambda: "starting another" in daemon.log)
    stacks = daemon.log.split(f"Worker {worker.pid} ")[1]
    for expected in ("in stuck_in_c", "in _tend", "in serve", "3 threads:"):
        assert expected in stacks
    assert SECRET not in daemon.log
    wait_until(lambda: is_healthy(port))


def test_a_stopped_worker_is_killed_without_stacks(daemon, port):
    daemon.workers()[0].suspend()
    wait_until(lambda: "starting another" in daemon.log)
    assert "killing it. It wrote no stacks, so it is stopped" in daemon.log
    wait_until(lambda: is_healthy(port))


def test_a_channel_waits_for_no_peer_and_delivers_the_newest_message():
    ours, theirs = Channel.pair()
    with closing(ours), closing(theirs):
        for message in ("large" * 200_000, "replaced", "newest"):
            ours.send(message)
        assert theirs.receive() is None
        wait_until(lambda: ours.receive() or theirs.receive() == "newest")
        ours.close()
        assert theirs.receive() is None
        assert not theirs.is_open
