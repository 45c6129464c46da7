"""Real processes that race, crash, freeze, lose their servers, and are watched."""

import itertools
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import oslo_messaging
import pytest
import sqlalchemy as sa
from oslo_config import cfg

from scheduler_service.backends.sql import tables
from scheduler_service.daemon.admission import Admission
from scheduler_service.daemon.rpc.endpoints import DELIVERY_KEY
from scheduler_service.exceptions import NoValidHost, Unavailable
from tests.conftest import needing
from tests.support import faults
from tests.support.cloud import VM, Cloud, guest, host, ram
from tests.support.deployment import Deployment, persistently
from tests.support.servers import fetch, wait_until

APART = {"id": "web", "policy": "anti-affinity"}
PACKING = {f"{stem}_weight_multiplier": -1 for stem in ("ram", "cpu")} | {
    "io_ops_weight_multiplier": 0
}
on_servers = pytest.mark.parametrize("empty_database", ["mariadb", "postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("empty_database", ["sqlite"], indirect=True)


@pytest.fixture
def deploy(broker, database, tmp_path):
    with ExitStack() as stack:
        yield lambda *hosts, on=broker: stack.enter_context(
            Deployment(tmp_path, on, database, hosts)
        )


@pytest.fixture
def proxy(database):
    with needing():
        proxy = faults.Proxy(database)
    with closing(proxy):
        yield proxy


def select(api, uuid, **request):
    """The host, or the causes of the refusal."""
    try:
        context = {"request_id": f"req-{uuid}"}
        return api.select_destinations(context, {"resources": VM, **request}, [uuid])[0][0]["host"]
    except NoValidHost as refusal:
        return ",".join(refusal.causes)


def at_once(call, items):
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


@contextmanager
def under_load(call, callers=4):
    """Yields the answers so far, by instance. Any call that fails, fails the test."""
    answers, done, numbers = {}, threading.Event(), itertools.count()

    def keep_calling():
        while not done.wait(0.02):
            uuid = f"vm-{next(numbers)}"
            answers[uuid] = call(uuid)

    def more():
        enough = len(answers) + 10
        wait_until(lambda: len(answers) > enough or any(f.done() for f in running), 120)

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(keep_calling) for _ in range(callers)]
        try:
            more()
            yield answers
            more()
        finally:
            done.set()
        for each in running:
            each.result()


def vast(name):
    return {"host": name, "inventory": {"VCPU": 10**6, "MEMORY_MB": 10**9}}


def held(deployment):
    return {uuid: name for uuid, name, _ in deployment.cloud.claims()}


def test_rival_processes_neither_collide_nor_fail(deploy):
    deployment = deploy(*(host(f"h{n}", 16) for n in range(4)))
    api, cloud = deployment.api, deployment.cloud
    for _ in range(2):
        deployment.start(rules=PACKING, workers=2)

    # Anti-affinity holds for new members, and then for moves.
    answers = at_once(lambda n: select(api, f"web{n}", group=APART), range(8))
    assert Counter(answers) == {"anti-affinity": 4, "h0": 1, "h1": 1, "h2": 1, "h3": 1}
    members = held(deployment)
    api.confirm(None, list(members))
    cloud.load({"hosts": [host("spare", 16)]})
    moves = at_once(
        lambda uuid: select(api, uuid, group=APART, ignore_hosts=[members[uuid]]), list(members)
    )
    assert Counter(moves) == {"spare": 1, "ignore_hosts,anti-affinity": 3}

    # Every request wants the same host, the fullest.
    cloud.load(
        {"hosts": [host(f"h{n}", 16, instances=[]) for n in range(10)]}, prune=True, force=True
    )
    answers = at_once(lambda n: select(api, f"vm{n}"), range(40))
    assert Counter(answers) == {f"h{n}": 4 for n in range(10)}
    assert select(api, "one-more") == "MEMORY_MB"

    # The same large call arrives three times at once.
    cloud.load({"hosts": [host(f"h{n}", 60, instances=[]) for n in range(100)]}, prune=True)
    call = ({"request_id": "req-big"}, {"resources": VM}, [f"big{n}" for n in range(1000)])
    first, *others = at_once(lambda _: api.select_destinations(*call), range(3))
    assert others == [first, first]
    assert held(deployment) == {choice["instance_uuid"]: choice["host"] for choice, *_ in first}


@on_servers
def test_workers_read_only_changes_and_callers_share_transactions(deploy, proxy):
    deployment = deploy(*(host(f"h{n}") for n in range(1000)))
    deployment.start(connection=proxy.url, workers=2)
    whole_fleet, commits = proxy.bytes_read / 2, []
    proxy.bytes_read, proxy.on_commit = 0, commits.append
    answers = at_once(lambda c: [select(deployment.api, f"vm{c}-{n}") for n in range(4)], range(50))
    assert len(set(itertools.chain(*answers))) == 200
    assert proxy.bytes_read / 200 < whole_fleet / 100
    assert commits.count("after") < 200


@on_servers
def test_the_daemon_survives_a_broker_restart_and_a_vanished_caller(deploy):
    with needing(), faults.own_broker() as broker:
        deployment = deploy(vast("a"), vast("b"), on=broker.url)
        with deployment:
            broker.kill()
            daemon = deployment.start(wait=False)
            wait_until(lambda: "Connection refused" in daemon.log)
            broker.start()
            daemon.wait_ready()
            api = deployment.client(timeout=5)
            with under_load(lambda uuid: persistently(select, api, uuid)) as answers:
                broker.restart()
            assert held(deployment) == answers

            [worker] = daemon.workers()
            worker.suspend()
            subprocess.run(
                [sys.executable, "-c", _VANISH, broker.url, deployment.topic], check=True
            )
            worker.resume()
            assert select(api, "prompt") in ("a", "b")
            wait_until(lambda: len(held(deployment)) == len(answers) + 41)
            assert daemon.workers() == [worker]


_VANISH = """
import os, sys, threading, time
from scheduler_service.rpcapi import SchedulerAPI
api = SchedulerAPI(sys.argv[1], topic=sys.argv[2])
for _ in range(40):
    asked = (None, {"resources": {"VCPU": 1}})
    threading.Thread(target=api.select_destinations, args=asked).start()
time.sleep(3)
os._exit(0)
"""


@on_servers
def test_a_commit_that_is_cut_off_or_whose_worker_dies_claims_once(deploy, proxy):
    deployment = deploy(vast("a"), vast("b"))
    daemon, api, answers = deployment.start(connection=proxy.url), deployment.client(timeout=3), {}
    for moment, kills in itertools.product(("before", "after"), (False, True)):
        struck = []

        def strike(now, moment=moment, kills=kills, struck=struck):
            if now != moment or struck:
                return False
            struck.append(daemon.workers()[0].kill() if kills else None)
            return True

        proxy.on_commit = strike
        uuid = f"{moment}-{kills}"
        # A dropped connection is not even noticed by the caller.
        answers[uuid] = persistently(select, api, uuid) if kills else select(api, uuid)
        assert struck
        assert held(deployment) == answers
    assert daemon.log.count("starting another") == 2


@on_servers
def test_a_worker_frozen_with_the_lock_holds_up_the_rest_only_briefly(deploy, proxy):
    deployment = deploy(host("a", 4))
    [worker] = deployment.start(connection=proxy.url).workers()
    frozen, thawed = threading.Event(), threading.Event()

    def freeze(moment):
        if not frozen.is_set():
            worker.suspend()
            frozen.set()
            thawed.wait()

    proxy.on_commit = freeze
    with ThreadPoolExecutor() as pool:
        late = pool.submit(select, deployment.api, "late")
        try:
            assert frozen.wait(30)
            assert deployment.cloud.place(["rival"]) == ["a"]
        finally:
            worker.resume()
            thawed.set()
        assert late.result() == "MEMORY_MB"
    assert held(deployment) == {"rival": "a"}


def scrape(port):
    return {
        name: float(value)
        for name, value in re.findall(r"(?m)^scheduler_(\S+) (\S+)$", fetch(port, "/metrics"))
    }


@on_servers
def test_an_outage_of_the_database_shows_in_health_and_loses_no_cast(deploy, proxy):
    deployment, port = deploy(host("a", instances=[guest("old")])), faults.free_port()
    proxy.is_down = True
    daemon = deployment.start(False, connection=proxy.url, metrics_bind=f"127.0.0.1:{port}")
    wait_until(lambda: "trying again" in daemon.log)
    assert fetch(port, "/healthz") == "503 no worker is ready\n"
    proxy.is_down = False
    wait_until(lambda: fetch(port, "/healthz") == "ok\n")

    proxy.is_down = True
    proxy.cut()
    with pytest.raises(Unavailable, match="the database"):
        select(deployment.api, "x")
    cast(deployment, "delete_instance_info", host_name="a", instance_uuid="old")
    wait_until(lambda: fetch(port, "/healthz") == "503 the database does not answer\n")
    proxy.is_down = False
    assert select(deployment.api, "x") == "a"
    wait_until(lambda: held(deployment) == {"x": "a"})


def cast(deployment, method, **arguments):
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), deployment.broker)
    target = oslo_messaging.Target(topic=deployment.topic, version="4.2", fanout=True)
    oslo_messaging.get_rpc_client(transport, target).cast({}, method, **arguments)
    transport.cleanup()


def test_a_slow_workers_copy_of_a_cast_does_nothing(deploy):
    deployment, port = deploy(host("a", instances=[guest("x")])), faults.free_port()
    slow, _ = deployment.start(workers=2, metrics_bind=f"127.0.0.1:{port}").workers()
    slow.suspend()
    try:
        cast(deployment, "delete_instance_info", host_name="a", instance_uuid="x")
        wait_until(lambda: not held(deployment))
        deployment.cloud.place(["x"])
    finally:
        slow.resume()
    wait_until(
        lambda: scrape(port).get('calls_total{method="delete_instance_info",outcome="ok"}') == 2
    )
    assert held(deployment) == {"x": "a"}


def test_a_failed_build_that_is_delivered_twice_counts_once(connect):
    cloud = Cloud([host("a", instances=[guest("x")])], backend=connect())
    for delivery in ("one", "one", "two"):
        cloud.call("report_build", {DELIVERY_KEY: delivery}, instance_uuid="x", succeeded=False)
    assert cloud.manager.hosts()[0]["failed_builds"] == 2


@on_sqlite
def test_metrics_add_up_across_workers_and_outlive_them(deploy):
    deployment, port = deploy(host("a", 24), host("b", forced_down=True)), faults.free_port()
    daemon = deployment.start(
        workers=2, metrics_bind=f"127.0.0.1:{port}", environment={"WATCHDOG_USEC": "1000000"}
    )
    assert [daemon.notification(5) for _ in range(2)] == ["WATCHDOG=1"] * 2
    for number in range(10):
        select(deployment.api, f"vm{number}", resources=ram(3))
    expected = {
        'calls_total{method="select_destinations",outcome="ok"}': 8,
        'calls_total{method="select_destinations",outcome="NoValidHost"}': 2,
        'call_seconds_count{method="select_destinations"}': 10,
        'refusals_total{cause="MEMORY_MB"}': 2,
        'claims{state="pending"}': 8,
        'hosts{state="down"}': 1,
        'resource_free{resource_class="VCPU"}': 56,
        'workers{state="ready"}': 2,
    }
    wait_until(lambda: expected.items() <= scrape(port).items())
    daemon.workers()[0].kill()
    wait_until(lambda: "starting another" in daemon.log)
    wait_until(lambda: expected.items() <= scrape(port).items())


@on_sqlite
def test_sighup_reloads_the_rules_unless_they_are_bad(deploy):
    deployment = deploy(host("big"), host("small", 32))
    daemon = deployment.start(workers=2)

    def choices():
        asked = (None, {"resources": VM})
        return {
            deployment.api.select_destinations(*asked, dry_run=True)[0][0]["host"] for _ in range(8)
        }

    def reload(rules, message):
        deployment.configure(rules=rules, workers=2)
        daemon.process.send_signal(signal.SIGHUP)
        wait_until(lambda: message in daemon.log)

    assert choices() == {"big"}
    reload(PACKING, "Reloaded")
    wait_until(lambda: choices() == {"small"})
    reload({"enabled_filters": "Nonsense"}, "Keeping the old configuration")
    for worker in daemon.workers():
        worker.kill()
    wait_until(lambda: daemon.log.count("Listening") == 4)
    assert choices() == {"small"}


@on_servers
def test_a_rolling_restart_under_load_fails_no_call(deploy):
    deployment = deploy(vast("a"), vast("b"))
    old = [deployment.start(workers=2), deployment.start()]
    with under_load(lambda uuid: select(deployment.api, uuid), callers=8) as answers:
        for daemon in old:
            assert daemon.stop() == 0
            deployment.start()
    assert held(deployment) == answers


@on_sqlite
def test_workers_do_not_outlive_their_supervisor(deploy):
    daemon = deploy(host("a")).start(workers=2)
    workers = daemon.workers()
    daemon.process.kill()
    wait_until(lambda: all(not w.is_running() or w.status() == "zombie" for w in workers))


def test_a_burst_waits_but_a_lasting_overload_is_turned_away_at_once():
    admission = Admission(places=1, patience=0.3)

    def call(_):
        with admission.place():
            time.sleep(0.01)

    at_once(call, range(5))
    with admission.place():
        for _ in range(1000):  # Only the first waits.
            with pytest.raises(Unavailable, match="overloaded"):
                call(None)
    call(None)


def test_many_claims_lapse_a_few_at_a_time():
    cloud = Cloud([vast("a")])
    cloud.place(1000)
    cloud.now += 1800
    batches = []
    cloud.manager.on_lapse(lambda lapsed: batches.append(len(lapsed)))
    cloud.manager.refresh()
    assert batches == [250] * 4
    assert cloud.claims() == []


@on_servers
def test_a_flood_that_cannot_be_served_is_turned_away_by_name(deploy, database):
    deployment = deploy(vast("a"))
    deployment.start()
    with ThreadPoolExecutor(300) as pool:
        with sa.create_engine(database, poolclass=sa.NullPool).connect() as rival:
            rival.execute(tables.fleet.update().values(id=1))
            calls = [pool.submit(select, deployment.api, f"vm{n}") for n in range(300)]
            wait_until(lambda: sum(call.done() for call in calls) == 300 - 48, 45)
        errors = Counter(str(call.exception()) for call in calls)
    assert errors == {"the scheduler is overloaded: try again later": 252, "None": 48}
    assert len(held(deployment)) == 48
