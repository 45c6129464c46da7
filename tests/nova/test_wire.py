"""Messages recorded from Nova, and Nova's own client, against the real daemon."""

import json
from contextlib import closing
from pathlib import Path

import oslo_messaging
import pytest
from oslo_config import cfg

from scheduler_service.backends.sql.backend import SqlBackend
from tests.conftest import needing
from tests.support import lab
from tests.support.cloud import Cloud
from tests.support.servers import Daemon, wait_until, write_config

WIRE = Path(__file__).with_name("recordings")
FILTERS = (
    "ComputeFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter,ServerGroupAntiAffinityFilter,"
    "ServerGroupAffinityFilter,SameHostFilter,DifferentHostFilter,JsonFilter,"
    "AggregateInstanceExtraSpecsFilter,PciPassthroughFilter,NUMATopologyFilter"
)
# Nova places these. We refuse them on purpose, with this cause.
REFUSED = {
    "v45-az-unknown": "availability_zone",
    "v45-force-hosts-down": "down",
}
# Nova fails on a server group at version 4.0. The best host of its zone holds no member.
PLACED = {"v40-legacy-group": "compute-00012"}


def recordings(*patterns):
    return sorted(path.stem for pattern in patterns for path in WIRE.glob(f"{pattern}.json"))


def recording(name):
    return json.loads((WIRE / f"{name}.json").read_text())


class Scheduler:
    def __init__(self, broker, daemon, cloud, transport):
        self.broker, self.daemon, self.cloud, self._transport = broker, daemon, cloud, transport

    def send(self, name):
        recorded = recording(name)["request"]
        message = recorded["message"]
        target = oslo_messaging.Target(
            exchange="nova",
            topic="scheduler",
            namespace=message.get("namespace"),
            version=message["version"],
            fanout=recorded["exchange"].endswith("_fanout"),
        )
        client = oslo_messaging.get_rpc_client(self._transport, target, timeout=30)
        context = {k.removeprefix("_context_"): v for k, v in message.items() if "_context_" in k}
        return (client.cast if target.fanout else client.call)(
            context, message["method"], **message["args"]
        )


@pytest.fixture(scope="module")
def service(broker, tmp_path_factory):
    directory = tmp_path_factory.mktemp("nova")
    connection = f"sqlite:///{directory}/db"
    config = write_config(
        directory / "nova.conf",
        DEFAULT={"transport_url": broker, "debug": True},
        database={"connection": connection},
        filter_scheduler={"enabled_filters": FILTERS},
    )
    transport = oslo_messaging.get_rpc_transport(cfg.ConfigOpts(), broker)
    with Daemon(config) as daemon, closing(SqlBackend(connection)) as backend:
        yield Scheduler(
            broker, daemon.wait_ready(), Cloud(backend=backend, real_time=True), transport
        )
        transport.cleanup()
    stored = b"".join(path.read_bytes() for path in directory.glob("db*")).decode("latin-1")
    for secret in ("made-up-token", "user:password"):
        assert secret not in daemon.log + stored
    assert "Traceback" not in daemon.log


def recorded_fleet(directory):
    """A fleet file with the hosts' topologies and pools, as Nova's database had them."""
    fleet = recording("fleet/fleet-24")
    rows = recording(f"{directory}fleet/rows")["cell1"]["compute_nodes"]
    machines = recording(f"{directory}fleet/fleet")["hosts"]
    for host, row, machine in zip(fleet["hosts"], rows, machines, strict=True):
        host |= {column: row[column] for column in ("numa_topology", "pci_stats")}
        if "machine" in machine:  # These are the same hosts, with other CPUs, memory and guests.
            no_vcpus = {"VCPU": {"total": 0, "allocation_ratio": row["cpu_allocation_ratio"]}}
            host |= {"inventory": no_vcpus | machine["inventories"], "traits": machine["traits"]}
            pairs = zip(machine["guests"], machine["machine"]["tenants"], strict=True)
            host["instances"] = [
                instance(guest, tenant["pinned"] and machine["pcpus"]) for guest, tenant in pairs
            ]
    return fleet


def instance(guest, is_pinned):
    sizes = {"MEMORY_MB": guest["memory_mb"], "DISK_GB": guest["disk_gb"]}
    sizes["PCPU" if is_pinned else "VCPU"] = guest["vcpus"]
    return {"uuid": guest["uuid"], "resources": sizes}


@pytest.fixture
def scheduler(service, request):
    name = request.getfixturevalue("name") if "name" in request.fixturenames else ""
    fleet = recorded_fleet("hardware/" * name.startswith("hardware/"))
    service.cloud.load(fleet, prune=True, force=True)
    return service


def comparable(value):
    """The order of ``changes`` means nothing, nor does that of the keys in a claim's text."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    special = {"nova_object.changes": sorted, "allocation_request": json.loads}
    return {key: special.get(key, comparable)(item) for key, item in value.items()}


@pytest.mark.parametrize(
    "name",
    recordings("v4*", "novalidhost-*", "baseapi-*")
    + [f"hardware/{name}" for name in recordings("hardware/hw-*")],
)
def test_a_recorded_call_gets_novas_reply(scheduler, name):
    expected = recording(name)["reply"]["message"]
    if name in PLACED:
        assert [entry["host"] for entry in scheduler.send(name)] == [PLACED[name]]
    elif name in REFUSED or expected["failure"]:
        before = scheduler.cloud.claims()
        with pytest.raises(oslo_messaging.RemoteError) as raised:
            scheduler.send(name)
        assert raised.value.exc_type == "NoValidHost"
        assert raised.value.traceback[-1].startswith(
            "nova.exception.NoValidHost: No valid host was"
        )
        assert REFUSED.get(name, "") in raised.value.value
        assert "compute-" not in str(raised.value)
        assert scheduler.cloud.claims() == before
    else:
        before = scheduler.cloud.claims()
        assert comparable(scheduler.send(name)) == comparable(expected["result"])
        claimed = sum(call["method"] == "PUT" for call in recording(name)["placement_calls"])
        assert len(scheduler.cloud.claims()) == len(before) + claimed


def test_the_recorded_casts_take_effect(scheduler):
    def effect(name, condition):
        assert not condition()
        scheduler.send(f"cast-{name}")
        wait_until(condition)

    cloud, announced = scheduler.cloud, "48f2c0e6-88f7-5895-a03a-4a891c8ab6cf"
    before = cloud.export()
    used = cloud.used()["compute-00000"]
    effect("update-instance-info", lambda: cloud.used()["compute-00000"] == used + 4096)
    effect(
        "sync-instance-info",
        lambda: (
            [c["instance_uuid"] for c in cloud.manager.claims() if c["unreported"]] == [announced]
        ),
    )
    effect("delete-instance-info", lambda: cloud.export() == before)
    effect(
        "update-aggregates", lambda: "new" in cloud.manager.hosts("compute-00004")[0]["aggregates"]
    )
    effect("delete-aggregate", lambda: cloud.export() == before)
    assert len(recordings("cast-*")) == 5


@pytest.mark.parametrize("name", [f"cloud/{name}" for name in recordings("cloud/[!w]*")])
def test_the_fuller_messages_of_a_running_cloud_are_understood(name):
    message = recording(name)["request"]["message"]
    inventory = {"VCPU": 64, "MEMORY_MB": 65536, "DISK_GB": 1000}
    guests = {"inventory": inventory, "supported_instances": [["x86_64", "fake", "hvm"]]}
    hosts = [{"host": f"compute-{n}", **guests} for n in (1, 2, 3)]
    cloud = Cloud(hosts)
    before = cloud.export()
    if name == "cloud/rebuild-refused":
        with pytest.raises(Exception, match="Causes: force_hosts, image_properties"):
            cloud.call(message["method"], **message["args"])
    else:
        cloud.call(message["method"], **message["args"])
        assert (cloud.export() == before) == (name == "cloud/rebuild")


def test_a_running_clouds_call_for_pinned_cpus_and_a_device_gets_novas_limits_and_claim():
    recorded = recording("hardware/cloud-pinned-pci")
    message, [[theirs, *_]] = recorded["request"]["message"], recorded["reply"]["message"]["result"]
    chosen = theirs["nova_object.data"]
    [wanted] = message["args"]["spec_obj"]["nova_object.data"]["pci_requests"]["nova_object.data"][
        "requests"
    ]
    host = {
        "host": chosen["service_host"],
        "uuid": chosen["compute_node_uuid"],
        "inventory": {"VCPU": {"total": 8, "allocation_ratio": 4}, "PCPU": 6},
        "numa": [{"id": 0, "memory_mb": 8192, "dedicated_cpus": "4-9"}],
        "pci_stats": [{"count": 1, "numa_node": 0, **wanted["nova_object.data"]["spec"][0]}],
        "supported_instances": [["x86_64", "fake", "hvm"]],
    }
    host["inventory"] |= {"MEMORY_MB": 8192, "DISK_GB": 200}
    [[ours]] = comparable(Cloud([host]).call(message["method"], **message["args"]))
    for field in ("limits", "allocation_request"):
        assert ours["nova_object.data"][field] == comparable(chosen)[field]


def test_novas_own_client_understands_us(scheduler):
    with needing():
        seen = json.loads(lab.run("-m", "tests.support.nova_caller", scheduler.broker))
    assert seen["ping"] == {"service": "scheduler", "arg": "hello"}
    best = {"host": "compute-00012", "nodename": "compute-00012.example.test", "limits": {}}
    assert seen["selections"][0] == ["Selection", best, "az-a"]
    assert len(seen["selections"]) == 3
    [held] = seen["claim"]["allocations"].values()
    assert held == {"resources": {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 40}}
    assert list(seen["legacy"][0]) == ["host", "nodename", "limits"]
    assert seen["refusal"].startswith(
        "No valid host was found. The hosts that might have served cannot run the image. "
        "Causes: disabled, down, image_properties."
    )

    cloud = scheduler.cloud
    wait_until(lambda: (seen["confirmed"], "compute-00012", "confirmed") in cloud.claims())
    wait_until(lambda: seen["deleted"] not in [uuid for uuid, _, _ in cloud.claims()])
    wait_until(lambda: "new" in cloud.manager.hosts("compute-00012")[0]["aggregates"])
