"""The real daemon, on RabbitMQ."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import oslo_messaging
import pytest
import sqlalchemy as sa
from oslo_config import cfg
from oslo_context.context import RequestContext

from scheduler_service.backends.sql import tables
from scheduler_service.exceptions import InvalidRequest, NoValidHost, Unavailable
from scheduler_service.rpcapi import SchedulerAPI
from tests.support.cloud import VM, host, ram
from tests.support.deployment import Deployment
from tests.support.faults import free_port
from tests.support.servers import BIN, Daemon, fetch, scratch_name, wait_until, write_config


@contextmanager
def serving(directory, broker, connection, **options):
    with Deployment(directory, broker, connection) as deployment:
        deployment.daemon = deployment.start(**options)
        deployment.config = directory / "scheduler.conf"
        for name in "abc":
            deployment.api.report_host(None, host(name, 8))
        yield deployment
        assert deployment.daemon.stop() == 0
        assert "Traceback" not in deployment.daemon.log


def config_for(directory, broker, connection):
    groups = {"DEFAULT": {"transport_url": broker}, "database": {"connection": connection}}
    return write_config(directory / "scheduler.conf", **groups)


@pytest.fixture(scope="module")
def running(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("daemon")
    with serving(directory, broker, f"sqlite:///{directory}/db") as deployment:
        yield deployment


def test_the_life_of_an_instance(broker, database, tmp_path):
    with serving(tmp_path, broker, database, driver="solver") as deployment:
        api, context = deployment.api, RequestContext(auth_token="s3cret-token")
        api.heartbeat(context, "a")
        first, second = api.select_destinations(context, {"resources": VM, "num_instances": 2})
        assert [[s["host"] for s in selections] for selections in (first, second)] == [
            ["a", "c"],
            ["b", "c"],
        ]
        assert api.explain(None, context.request_id)["solver"]["status"] == "optimal"
        one, two = first[0]["instance_uuid"], second[0]["instance_uuid"]
        api.confirm(context, [one])
        api.report_build(context, two, True)
        api.select_destinations({}, {"resources": VM, "force_hosts": ["c"]}, [one])
        assert api.status()["claims"] == {"confirmed": 2, "pending": 1}
        api.revert(None, [one])
        api.release(None, [two])
        assert api.status()["claims"] == {"confirmed": 1, "pending": 0}
    assert f"[None {context.request_id} " in deployment.daemon.log
    assert "s3cret-token" not in deployment.daemon.log


def test_errors_arrive_as_our_exceptions(running):
    with pytest.raises(NoValidHost) as refusal:
        running.api.select_destinations({"request_id": "req-big"}, {"resources": ram(9)})
    assert (refusal.value.causes, refusal.value.request_id) == ({"MEMORY_MB": 3}, "req-big")
    assert "a is short of 1 GiB of memory." in str(refusal.value)
    with pytest.raises(InvalidRequest, match=r"^request: unknown key `size`$"):
        running.api.select_destinations(None, {"size": 1})
    with pytest.raises(InvalidRequest, match="max_instances_per_request"):
        running.api.select_destinations(None, {"resources": VM, "num_instances": 10**9})


def test_a_bare_client_is_enough(running):
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), running.broker)
    target = oslo_messaging.Target(exchange="nova", topic=running.topic, version="4.5")
    client = oslo_messaging.get_rpc_client(transport, target, timeout=30)
    base = client.prepare(namespace="baseapi", version="1.0")
    assert base.call({}, "ping", arg="hello") == {"service": "scheduler", "arg": "hello"}
    reply = client.call({}, "select_destinations", spec_obj={"resources": VM})
    assert reply == [{"host": "a", "nodename": "a", "limits": {}}]
    with pytest.raises(oslo_messaging.RemoteError, match="unexpected keyword argument 'colour'"):
        client.call({}, "select_destinations", spec_obj={"resources": VM}, colour="red")
    transport.cleanup()


def test_commands_can_ask_the_service(running, tmp_path):
    def manage(*arguments, document=None):
        command = [BIN / "scheduler-manage", "--config-file", running.config, *arguments]
        done = subprocess.run(
            [*command, "--rpc", "--format", "json"],
            input=json.dumps(document),
            capture_output=True,
            text=True,
        )
        assert done.stderr == ""
        return done.returncode, json.loads(done.stdout)

    status, answer = manage(
        "select", "-", "--dry-run", document={"resources": VM, "instance_uuids": ["x"]}
    )
    assert (status, answer["placements"][0]["alternates"]) == (0, ["b", "c"])
    assert manage("explain", answer["request_id"])[1]["claimed"] is False
    status, answer = manage("select", "-", document={"resources": ram(9)})
    assert (status, answer["causes"]) == (3, {"MEMORY_MB": 3})
    assert manage("host", "report", "-", document=host("c", 8))[0] == 0
    assert manage("status")[1]["claims"] == {"confirmed": 0, "pending": 0}


def test_a_machine_reports_itself_and_its_name_stays_text(broker, tmp_path):
    name, port = '<b>"%s\u202e{x}', free_port()
    with serving(
        tmp_path, broker, f"sqlite:///{tmp_path}/db", metrics_bind=f"127.0.0.1:{port}"
    ) as it:
        own = write_config(tmp_path / "own.conf", DEFAULT={"host": name})
        command = [
            BIN / "scheduler-manage",
            f"--config-file={it.config}",
            f"--config-file={own}",
            "--rpc",
        ]
        subprocess.run([*command, "host", "report", "--heartbeat"], check=True)
        [[choice, *_]] = it.api.select_destinations(None, {"resources": {"DISK_GB": 1}}, ["x"])
        assert choice["host"] == name
        assert it.api.status()["warnings"][0]["hosts"] == ["a", "b", "c"]
        why = subprocess.check_output([*command, "explain", "--instance=x", "--host=a"], text=True)
        assert "a is short of 1 GiB of disk" in why
        with pytest.raises(InvalidRequest):
            it.api.heartbeat(None, "forged\n2030-01-01 ERROR \x1b[2J")
        with pytest.raises(NoValidHost):
            it.api.select_destinations(None, {"resources": {"DISK_GB": 10**9}})
        wait_until(lambda: 'refusals_total{cause="DISK_GB"} 1' in fetch(port, "/metrics"))
        assert "<b>" not in fetch(port, "/metrics")
    assert 'on <b>"%s\\u202e{x}.' in it.daemon.log
    assert it.daemon.log.replace("\n", "").isprintable()


def test_sigterm_finishes_the_calls_in_hand(broker, database, tmp_path):
    with serving(tmp_path, broker, database) as deployment, ThreadPoolExecutor() as pool:
        with sa.create_engine(database, poolclass=sa.NullPool).connect() as rival:
            rival.execute(tables.fleet.update().values(id=1))
            calls = [
                pool.submit(deployment.api.select_destinations, None, {"resources": VM})
                for _ in "abc"
            ]
            time.sleep(1)
            deployment.daemon.process.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            assert not any(call.done() for call in calls)
        assert sorted(call.result()[0][0]["host"] for call in calls) == ["a", "b", "c"]
        assert deployment.daemon.process.wait(30) == 0


@pytest.mark.parametrize("absent", ["broker", "database"])
def test_the_daemon_waits_for_a_server_that_is_down_and_can_be_stopped(
    tmp_path, refusing_port, absent
):
    address = f"user:s3cret@127.0.0.1:{refusing_port}/x"
    connection = (
        f"mysql+pymysql://{address}" if absent == "database" else f"sqlite:///{tmp_path}/db"
    )
    with Daemon(config_for(tmp_path, f"rabbit://{address}", connection)) as daemon:
        wait_until(lambda: daemon.log.count("Connection refused") >= 2)
        assert daemon.notification(0.01) is None
        assert daemon.stop() == 0
    assert "s3cret" not in daemon.log
    assert "Traceback" not in daemon.log


def test_the_daemon_keeps_trying_a_broker_that_turns_it_away(broker, tmp_path):
    with Daemon(config_for(tmp_path, f"{broker}-absent", f"sqlite:///{tmp_path}/db")) as daemon:
        wait_until(lambda: daemon.log.count("the broker failed") >= 2)
        assert daemon.stop() == 0
    assert "Traceback" not in daemon.log


def test_a_daemon_on_the_fake_transport_stops_cleanly(tmp_path):
    with Daemon(config_for(tmp_path, "fake:/", f"sqlite:///{tmp_path}/db")) as daemon:
        assert daemon.wait_ready().stop() == 0
    assert "Traceback" not in daemon.log


def test_a_bad_configuration_stops_start_up(tmp_path):
    config = write_config(
        tmp_path / "bad.conf", filter_scheduler={"enabled_filters": "SameRakFilter"}
    )
    with Daemon(config) as daemon:
        assert daemon.process.wait(30) == 2
    assert daemon.log.count("\n") == 1
    assert "SameRakFilter" in daemon.log


def test_the_client_says_when_nobody_listens(broker):
    api = SchedulerAPI(broker, topic=scratch_name(), timeout=1)
    with closing(api), pytest.raises(Unavailable, match="no scheduler answered"):
        api.ping()


def test_the_client_names_a_broker_that_is_down_but_not_its_password(refusing_port):
    api = SchedulerAPI(f"rabbit://user:s3cret@127.0.0.1:{refusing_port}/x")
    with closing(api), pytest.raises(Unavailable) as raised:
        api.ping()
    assert f"the broker at 127.0.0.1:{refusing_port} failed" in str(raised.value)
    assert "s3cret" not in str(raised.value)


def test_the_client_imports_no_numpy_sqlalchemy_or_pulp():
    code = "import sys, scheduler_service.rpcapi; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"oslo_messaging", "numpy", "sqlalchemy", "pulp"} & set(loaded) == {"oslo_messaging"}


def test_a_daemon_logs_a_host_going_down_once_however_many_workers_it_has(broker, tmp_path):
    with serving(tmp_path, broker, f"sqlite:///{tmp_path}/db", workers=2) as deployment:
        deployment.cloud.manager.set_forced_down(["b"], True)
        wait_until(lambda: "Host b is down (forced down)" in deployment.daemon.log)
        deployment.cloud.manager.set_forced_down(["b"], False)
        wait_until(lambda: "Host b is up again" in deployment.daemon.log)
    assert deployment.daemon.log.count("Host b is") == 2
