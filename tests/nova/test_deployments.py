"""Starting on a real cloud's files, and what ``config check`` says of them."""

import json
import os
import signal
import time
from contextlib import closing

import oslo_messaging
import pytest
import sqlalchemy as sa
from oslo_config import cfg

from scheduler_service import rpcapi
from scheduler_service.exceptions import Unavailable
from scheduler_service.nova.wire.replies import NoValidHost
from tests.support import deployers, faults, nova, servers
from tests.support.keystone import PASSWORD
from tests.support.openstack import new_uuid

pytestmark = pytest.mark.xdist_group("lab")


def flags_of(files):
    return [word for path in files for word in ("--config-file", path)]


def apart(**groups):
    """Options that keep a daemon's queues and exchanges from meeting those of other kinds."""
    name = servers.scratch_name()
    port = faults.free_port()
    return port, {
        "DEFAULT": {"control_exchange": name} | groups.pop("DEFAULT", {}),
        "scheduler": {"topic": name, "metrics_bind": f"127.0.0.1:{port}"},
        "oslo_messaging_notifications": {"topics": f"{name}-events"},
        **groups,
    }


@pytest.mark.parametrize("deployer", deployers.NAMES)
def test_a_deployers_files_start_a_daemon_that_logs_and_answers(cloud, manage, deployer):
    cloud.add_host("a")
    port, options = apart()
    with (
        deployers.installed(deployer, cloud.lab, cloud.directory, **options) as files,
        servers.Daemon(files) as daemon,
    ):
        daemon.wait_ready()
        checked = manage(*flags_of(files), "config", "check", "--format", "json")
        assert (checked.status, checked.err) == (0, "")
        assert manage(*flags_of(files), "select", "--rpc", "--vcpus", 1).status == 0
        servers.wait_until(lambda: servers.fetch(port, "/healthz") == "ok\n")
        servers.wait_until(lambda: "Placed 1 instance on a" in deployers.log_of(daemon, files))
        named = deployers.queue_counters(files)
        log, report = deployers.log_of(daemon, files), json.loads(checked.out)
    assert list(cloud.claims().values()) == [["a"]]
    assert ("Traceback" in log, PASSWORD in log) == (False, False)
    assert [each["name"] for each in report["not_honoured"] if each["name"] not in log] == []
    assert ["scheduler-service" in each.name for each in named] == [True] * (
        deployer in deployers.WITH_STREAMS
    )
    assert ("AggregateMultiTenancyIsolation" in report["filters"]) == (deployer == "nova-operator")


def test_a_daemon_that_cannot_use_novas_folders_does_without_them(cloud):
    blocked = cloud.directory / "a file"
    blocked.touch()
    _, options = apart(
        DEFAULT={"log_dir": blocked, "rpc_ping_enabled": True},
        oslo_concurrency={"lock_path": blocked / "locks"},
        oslo_messaging_rabbit={"use_queue_manager": True},
    )
    command = ["setsid", servers.BIN / "scheduler-service"]
    daemon = cloud.enter_context(servers.Daemon(cloud.config_files(**options), command))
    daemon.wait_ready()
    assert "Not honoured: [DEFAULT] log_dir" in daemon.log
    assert "Not honoured: [oslo_messaging_rabbit] use_queue_manager" in daemon.log

    transport = rpcapi.open_transport(cfg.ConfigOpts(), cloud.lab.broker)
    cloud.callback(transport.cleanup)
    name = options["scheduler"]["topic"]
    client = oslo_messaging.get_rpc_client(transport, oslo_messaging.Target(name, name))
    assert client.call({}, "oslo_rpc_server_ping") == "pong"

    # As a container's runtime or systemd may, signal every process at once, and more than once.
    began = time.monotonic()
    while daemon.process.poll() is None:
        os.killpg(daemon.process.pid, signal.SIGTERM)
        time.sleep(0.01)
    assert ("starting another" in daemon.log, time.monotonic() - began < 60) == (False, True)


class NovaScheduler:
    target = oslo_messaging.Target(version="4.5")

    def select_destinations(self, context, spec_obj, instance_uuids, **_):
        raise TypeError("select_destinations() got an unexpected keyword argument 'dry_run'")


def test_a_call_that_nova_scheduler_takes_fails_in_a_sentence(broker):
    topic, transport = servers.scratch_name(), rpcapi.open_transport(cfg.ConfigOpts(), broker)
    target = oslo_messaging.Target("nova", topic, server="controller")
    server = oslo_messaging.get_rpc_server(transport, target, [NovaScheduler()])
    server.start()
    try:
        with closing(rpcapi.SchedulerAPI(broker, topic=topic)) as api:
            for call in (api.status, lambda: api.select_destinations(None, {})):
                with pytest.raises(Unavailable, match="such as nova-scheduler, took the call"):
                    call()
    finally:
        server.stop()
        server.wait()
        transport.cleanup()


def test_config_check_tries_every_flavor_and_stored_spec(cloud, manage):
    cloud.add_host("a", gib=64)
    cloud.add_flavor("plain", **{" odd key ": "1"})
    cloud.add_flavor("pinned", **{"resources:PCPU": "2"})
    cloud.add_flavor("gpu", **{"resources:VGPU": "1"})
    cloud.add_flavor("muddled", **{"hw:numa_nodes": "many"})
    cloud.add_instance("a")
    lost = [cloud.add_instance("a", availability_zone="gone") for _ in range(2)]
    cloud.insert("api", "request_specs", instance_uuid=(broken := new_uuid()), spec="{")
    before = cloud.checksums()

    done = manage(*cloud.flags(), "config", "check", "--format", "json")
    report = json.loads(done.out)
    assert (done.status, report["flavors"]["tried"], report["warnings"]) == (0, 4, [])
    assert [each["name"] for each in report["flavors"]["refused"]] == ["gpu", "muddled", "pinned"]
    assert [each["id"] for each in report["unsupported_flavors"]] == ["id-muddled"]
    assert report["request_specs"] == {
        "read": 4,
        "tried": 4,
        "refused": 3,
        "causes": [
            {"cause": "availability_zone", "count": 2, "example": lost[1]},
            {"cause": "invalid: the request spec is not JSON", "count": 1, "example": broken},
        ],
    }
    assert "Flavors: 4 tried, 3 refused." in manage(*cloud.flags(), "config", "check").out
    assert cloud.checksums() == before
    assert not (cloud.directory / "state.sqlite").exists()


def test_config_check_fails_if_the_daemon_could_not_answer(cloud, manage, refusing_port):
    down = f"rabbit://nova:hunter2@127.0.0.1:{refusing_port}/"
    events = {"driver": "messagingv2", "transport_url": down}
    (cloud.directory / "a file").touch()
    for groups, words in (
        ({"DEFAULT": {"transport_url": down}}, "the broker in transport_url failed"),
        ({"oslo_messaging_notifications": events}, "[oslo_messaging_notifications] transport_url"),
        ({"oslo_messaging_rabbit": {"rabbit_stream_fanout": True}}, "[oslo_messaging_rabbit]"),
        ({"scheduler": {"state_connection": cloud.urls["cell0"]}}, "db sync"),
        ({"scheduler": {"state_connection": f"sqlite:///{cloud.directory}/a file/s"}}, "created"),
        ({"api_database": {"connection_parameters": "colour=red"}}, "has a bad parameter"),
    ):
        done = manage(*cloud.flags(**groups), "config", "check")
        assert (done.status > 0, words in done.err, "hunter2" in done.err) == (True, True, False)


def test_each_groups_database_options_reach_its_connections(cloud):
    def parameters(number):
        return {"connection_parameters": f"init_command=SET%20%40mark%3D{number}"}

    groups = ("api_database", "placement_database", "database")
    options = {group: parameters(number) for number, group in enumerate(groups)}
    options["api_database"] |= {"connection_recycle_time": 0}
    servers_of = cloud.scheduler(**options).manager.backend.cloud
    api, [cell] = servers_of.api, servers_of.cells
    marks = [each.rows(sa.text("SELECT @mark")) for each in (api, servers_of.source, cell.database)]
    assert marks == [[(0,)], [(1,)], [(2,)]]
    assert len({api.rows(sa.text("SELECT CONNECTION_ID()"))[0] for _ in range(2)}) == 2


def test_keys_that_only_nova_allows_are_no_error(cloud, as_json, file_of):
    cloud.add_hosts("a", "b")
    cloud.add_aggregate("fast", ["b"], **{"tier ": "fast"})
    scheduler = cloud.scheduler(options={"enabled_filters": ["AggregateInstanceExtraSpecsFilter"]})
    specs = {"tier ": "fast", " site:note": "x"}
    hints = {" spaced": ["x"], "": ["y"], "line\nbreak": ["z"]}
    assert scheduler.boot(specs=specs, scheduler_hints=hints) == ["b"]
    assert set(scheduler.explain()["ignored_hints"]) == set(hints)
    uuid = cloud.add_instance("a", flavor=nova.flavor(extra_specs=specs))
    exported = file_of(as_json(*cloud.flags(), "fleet", "export"))
    [move] = as_json("--fleet", exported, "evacuate", "a")["moves"]
    assert move["instance_uuid"] == uuid


@pytest.mark.parametrize("specs", [{}, {"resources1:VCPU": "1"}], ids=["by totals", "by offers"])
def test_a_trait_of_a_later_release_is_required_once_some_host_reports_its_kind(cloud, specs):
    cloud.add_host("plain", gib=256)
    cloud.add_host("old", gib=128)
    cloud.add_host("new", gib=64)
    tpm, start = {"hw:tpm_version": "2.0", **specs}, "COMPUTE_SECURITY_TPM_"
    cloud.set_traits("old", [f"{start}2_0"])
    scheduler = cloud.scheduler()
    assert scheduler.boot(11, specs=tpm) == ["old"] * 11
    assert scheduler.boot(specs=tpm | {"hw:sound_model": "virtio"}) == ["old"]
    with pytest.raises(NoValidHost):
        scheduler.boot(specs=tpm | {f"trait:{start}TIS": "required"})
    cloud.set_traits("new", [f"{start}2_0", f"{start}TIS"])
    assert scheduler.boot(11, gib=1, specs=tpm) == ["new"] * 11
    with pytest.raises(NoValidHost):
        scheduler.boot(specs=tpm | {"hw:tpm_model": "tpm-crb"})
    cloud.set_traits("old", [f"{start}2_0", f"{start}TIS", f"{start}SECRET_SECURITY_HOST"])
    with pytest.raises(NoValidHost):
        scheduler.boot(specs=tpm)
