"""``host report --libvirt``, against libvirt's own test driver."""

import configparser
import shlex
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from xml.etree.ElementTree import fromstring

import libvirt
import pytest

from scheduler_service.cmd.machine import loads
from scheduler_service.formats.libvirt_xml import devices, guests, topology
from tests.support.deployment import Deployment
from tests.support.servers import write_config

# The default machine has CPUs 0-7 in cell 0 and 8-15 in cell 1, and runs one domain, named test.
DEFAULT = "test:///default"
WITH_DEVICES = f"test://{Path(__file__).with_name('libvirt_node.xml')}"
UNIT = Path(__file__).parents[2] / "etc/scheduler-host-report-libvirt.service"


def uuid(number):
    return f"00000000-0000-4000-8000-{number:012}"


def domain(number, vcpus=2, memory_mb=512, pins=(), more=""):
    pinned = "".join(f'<vcpupin vcpu="{n}" cpuset="{cpu}"/>' for n, cpu in enumerate(pins))
    return (
        f'<domain type="test"><name>vm{number}</name><uuid>{uuid(number)}</uuid>'
        f"<memory>{memory_mb * 1024}</memory><vcpu>{vcpus}</vcpu><os><type>hvm</type></os>"
        f"<cputune>{pinned}</cputune>{more}</domain>"
    )


@pytest.fixture(autouse=True)
def _quick_samples(monkeypatch, tmp_path):
    monkeypatch.setattr(loads, "SAMPLE_SECONDS", 0.05)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def machine():
    """The default machine keeps its domains for as long as this process has it open."""
    with closing(libvirt.open(DEFAULT)) as connection:
        yield connection
        for each in connection.listAllDomains():
            if each.name() != "test":
                each.destroy()


@pytest.fixture
def report(manage, as_json, tmp_path):
    config = write_config(tmp_path / "kvm1.conf", DEFAULT={"host": "kvm1"})

    def run(uri=DEFAULT):
        flags = ("--libvirt", uri) if uri else ()
        result = manage("--config-file", config, "host", "report", *flags, "--disk-path=/var/lib")
        assert (result.status, result.err) == (0, "")
        [host] = as_json("fleet", "export")["hosts"]
        return host | {"instances": {each.get("name"): each for each in host["instances"]}}

    return run


def test_cells_and_pinned_cpus_are_reported_and_not_given_out_again(
    machine, report, as_json, file_of
):
    machine.createXML(domain(1, 8, 768, pins=[0, 1, 2, 3, 4, 5, 8, 9]))
    host = report()
    assert [(cell["id"], cell["memory_mb"], cell["shared_cpus"]) for cell in host["numa"]] == [
        (0, 2048, "0-7"),
        (1, 4096, "8-15"),
    ]
    cells = host["instances"]["vm1"]["assignment"]["cells"]
    assert [(c["memory_mb"], c["pinned_cpus"]) for c in cells] == [(576, "0-5"), (192, "8-9")]
    assert host["instances"]["vm1"]["request"]["extra_specs"]["hw:numa_cpus.1"] == "6-7"
    assert "assignment" not in host["instances"]["test"]

    roomy = {"VCPU": 16, "MEMORY_MB": 2**16, "DISK_GB": 2**16}  # The domain test overfills it.
    as_json("fleet", "import", file_of({"hosts": [{"host": "kvm1", "inventory": roomy}]}))
    specs = {"hw:cpu_policy": "dedicated"}
    request = {"resources": {"VCPU": 6, "MEMORY_MB": 256}, "extra_specs": specs}
    [placement] = as_json("select", file_of(request))["placements"]
    assert placement["assignment"]["cells"][0]["pinned_cpus"] == "10-15"


def test_devices_and_their_users_are_reported(report, as_json, file_of):
    host = report(WITH_DEVICES)
    assert [(d["address"], d["type"], d["model"], d["slots"]) for d in host["devices"]] == [
        ("0000:3b:00.0", "GPU", "A100 SXM4 40GB", 1),
        ("0000:3c:00.0", "GPU", "A100 SXM4 40GB", 1),
        ("0000:3d:00.0", "GPU", "Tesla T4", 2),
        ("0000:5e:00.0", "NIC", "X710", 2),
    ]
    trainer, stopped = host["instances"]["trainer"], host["instances"]["stopped"]
    # The test driver says that every disk has just under 1 TiB.
    assert trainer["resources"] == {"VCPU": 4, "MEMORY_MB": 8192, "DISK_GB": 1024}
    assert trainer["assignment"]["devices"] == [
        {"address": "0000:3b:00.0", "slots": 1},
        {"address": "0000:5e:00.0", "slots": 1},
    ]
    assert stopped["assignment"]["devices"] == [{"address": "0000:3d:00.0", "slots": 1}]
    assert (trainer["load"] > 0, stopped["load"]) == (True, 0)
    request = {"resources": {"VCPU": 1}, "devices": [{"type": "GPU"}]}
    assert as_json("capacity", file_of(request))["fits"] == 1


def test_a_reported_guest_moves_only_to_a_host_with_the_same_devices(
    report, manage, as_json, file_of
):
    twin = report(WITH_DEVICES) | {"host": "twin", "node": "twin", "uuid": "t", "instances": []}
    twin["inventory"] = {"VCPU": 16, "MEMORY_MB": 16384, "DISK_GB": 2000}
    bare = {"host": "bare", "inventory": {"VCPU": 99, "MEMORY_MB": 999999, "DISK_GB": 9999}}
    manage("fleet", "import", file_of({"hosts": [twin, bare]}))
    assert [move["to"] for move in as_json("evacuate", "kvm1")["moves"]] == ["twin", "twin"]


def test_a_report_keeps_what_the_operator_and_the_caller_said(machine, report, manage, file_of):
    specs = {"hw:cpu_policy": "dedicated", "hw:emulator_threads_policy": "isolate"}
    cell = {"id": 0, "memory_mb": 512, "pinned_cpus": "2-3", "emulator_cpus": "4"}
    guest = {
        "uuid": uuid(1),
        "project_id": "shop",
        "resources": {"VCPU": 2, "MEMORY_MB": 512, "CUSTOM_LICENCE": 1},
        "request": {"extra_specs": specs},
        "assignment": {"cells": [cell]},
    }
    listed = {
        "host": "kvm1",
        "inventory": {"VCPU": {"total": 10, "allocation_ratio": 4}, "PCPU": 5, "MEMORY_MB": 9},
        "numa": [{"id": 0, "memory_mb": 999, "shared_cpus": "0-1", "dedicated_cpus": "2-6"}],
        "instances": [guest],
    }
    assert manage("fleet", "import", file_of({"hosts": [listed]})).status == 0
    machine.createXML(domain(1, pins=[2, 3]))
    for host in (report(), report(None)):
        stock, first = host["inventory"], host["numa"][0]
        assert (stock["VCPU"]["total"], stock["VCPU"]["allocation_ratio"]) == (10, 4)
        assert (first["memory_mb"], first["dedicated_cpus"]) == (2048, "2-6")
        kept = host["instances"]["vm1"]
        assert kept["resources"] == {"PCPU": 3, "MEMORY_MB": 512, "CUSTOM_LICENCE": 1}
        assert (kept["project_id"], kept["assignment"]["cells"][0]["emulator_cpus"]) == (
            "shop",
            "4",
        )


def test_a_device_keeps_its_name_until_it_is_replaced(report, manage, file_of):
    named = [
        {"address": "0000:3b:00.0", "type": "gpu", "model": "big"},
        {"address": "0000:3c:00.0", "type": "gpu", "model": "old", "product_id": "1db4"},
    ]
    listed = {"host": "kvm1", "inventory": {"VCPU": 1}, "devices": named}
    manage("fleet", "import", file_of({"hosts": [listed]}))
    assert [d["model"] for d in report(WITH_DEVICES)["devices"][:2]] == ["big", "A100 SXM4 40GB"]


def test_the_shipped_unit_repairs_a_restored_database(machine, manage, as_json, broker, tmp_path):
    """This follows "Backup and restore" in docs/operations.rst."""
    unit = configparser.ConfigParser()
    unit.read(UNIT)
    words = shlex.split(unit["Service"]["ExecStart"].replace("qemu:///system", DEFAULT))
    database, backup = tmp_path / "db", tmp_path / "backup"
    groups = {"DEFAULT": {"host": "kvm1"}, "database": {"connection": f"sqlite:///{database}"}}
    config = ("--config-file", write_config(tmp_path / "kvm1.conf", **groups))

    def names(action):
        return sorted(claim["name"] for claim in as_json(*config, "claim", action)["claims"])

    deleted_since = machine.createXML(domain(1))
    assert manage(*config, "host", "report", "--libvirt", DEFAULT).status == 0
    with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    deleted_since.destroy()
    machine.createXML(domain(2))
    assert manage(*config, "host", "report", "--libvirt", DEFAULT).status == 0

    shutil.copy(backup, database)
    assert (names("list"), names("audit")) == (["test", "vm1"], [])
    with Deployment(tmp_path, broker, f"sqlite:///{database}") as deployment:
        deployment.start()
        daemons = ("--config-file", tmp_path / "scheduler.conf")
        result = manage(*daemons, *config, *words[words.index("host") :])
    assert result.out == "Recorded the report of kvm1, with 2 instances.\n"
    assert names("audit") == ["vm1"]
    manage(*config, "claim", "audit", "--fix")
    assert names("list") == ["test", "vm2"]


def test_a_load_is_the_average_since_the_last_report(monkeypatch):
    times = iter([0, 10, 300, 310])
    readings = iter(
        [{"a": 5, "b": 900}, {"a": 25, "b": 900}, {"a": 155, "b": 1}, {"a": 155, "b": 31}]
    )
    monkeypatch.setattr(loads, "time", SimpleNamespace(time=times.__next__, sleep=lambda _: None))
    assert loads.measure(readings.__next__) == {"a": 2, "b": 0}
    assert loads.measure(readings.__next__) == {"a": 0.5, "b": 3}  # b has been restarted.


def test_threads_and_huge_pages_are_read():
    """The test driver has neither."""

    def cell(number, cpus):
        threads = "".join(
            f'<cpu id="{n}" socket_id="{number}" siblings="{n % 4},{n % 4 + 4}"/>' for n in cpus
        )
        return (
            f'<cell id="{number}"><memory unit="KiB">16777216</memory><pages size="4">9</pages>'
            f'<pages size="2048">0</pages><pages size="1048576">8</pages><cpus>{threads}'
            '<cpu id="99"/></cpus></cell>'
        )

    both = cell(0, [0, 1, 4, 5]) + cell(1, [2, 3, 6]) + cell(2, [])
    cells = topology.cells(
        fromstring(f"<c><host><topology><cells>{both}</cells></topology></host></c>")
    )
    assert [(each.cpus, each.cores, each.huge_pages) for each in cells] == [
        ((0, 1, 4, 5), [(0, 4), (1, 5)], {2**20: 8}),
        ((2, 3, 6), [(2, 6)], {2**20: 8}),
    ]
    bound = (
        "<memoryBacking><hugepages/></memoryBacking><cpu><numa>"
        '<cell id="0" cpus="0" memory="3145728"/>'
        '<cell id="1" cpus="1" memory="1048576"/></numa></cpu><numatune><memory nodeset="0-1"/>'
        '<memnode cellid="0" nodeset="1"/><memnode cellid="1" nodeset="0"/></numatune>'
    )
    guest = guests.instance(fromstring(domain(1, 2, 4096, more=bound)), cells, devices.Cards([]))
    held = guest["assignment"]["cells"]
    assert [(c["id"], c["memory_mb"], c["page_size_kb"], c["shared_vcpus"]) for c in held] == [
        (1, 3072, 2**20, 1),
        (0, 1024, 2**20, 1),
    ]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--libvirt", "test:///no/such.xml"], 1, "libvirt at test:///no/such.xml: "),
        (["--libvirt", "host.json"], 2, "takes the URI of this machine's hypervisor"),
        (["--libvirt", "test+nowhere://elsewhere/default"], 2, "run the command there"),
        (["host.json", "--libvirt", DEFAULT], 2, "--libvirt is for a report of this machine"),
    ],
)
def test_a_mistake_is_one_line(manage, arguments, status, message):
    result = manage("host", "report", *arguments)
    assert (result.status, message in result.err, result.err.count("\n")) == (status, True, 1)


def test_without_the_bindings_the_extra_is_named(manage, monkeypatch):
    monkeypatch.setitem(sys.modules, "libvirt", None)
    assert "'scheduler_service[libvirt]'" in manage("host", "report", "--libvirt", DEFAULT).err
