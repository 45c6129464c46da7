"""Workbooks, other tools' exports, and spreadsheets of instances."""

import csv
import datetime
import io
import json
import random
import zipfile
from pathlib import Path

import openpyxl
import pytest

from scheduler_service.cmd import workbooks

EXPORTS = Path(__file__).parent / "exports"
ETC = Path(__file__).parents[2] / "etc"


def typed(path):
    """Return a CSV's rows with numbers and booleans as such, as a spreadsheet would hold them."""

    def value(text):
        is_number = text.replace(".", "", 1).isdigit()
        return float(text) if is_number else {"True": True, "False": False}.get(text, text or None)

    return [list(map(value, row)) for row in csv.reader(io.StringIO(path.read_text()))]


@pytest.fixture
def saved(tmp_path):
    def write(text, name="sheet.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def workbook(tmp_path):
    def write(name="book.xlsx", amend=lambda book: None, **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        amend(book)
        book.save(tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def stored(as_json):
    return lambda *source: {h["host"]: h for h in as_json("fleet", "export", *source)["hosts"]}


def totals(host):
    return {name: stock["total"] for name, stock in host["inventory"].items()}


def test_titles_are_read_as_people_write_them_and_the_rest_are_named(manage, saved, stored):
    sheet = saved(
        "Hosts,Total CPUs\n1,64\n\n"
        ",Server,Owner,CPU Model,Cores,Threads,Total RAM (GB),RAM reserved (GB),GPUs,CPU %,Notes,"
        "Disk GB\n1,a,ops,Xeon,32,64,512,16,4,35,new,900\n"
    )
    assert manage("fleet", "import", sheet).out.splitlines() == [
        "Passed over 5 columns: (column 1, which has no title), Owner, CPU Model, CPU %, Notes.",
        "Added or changed 1 host, 0 aggregates, 0 instances.",
    ]
    host = stored()["a"]
    assert totals(host) == {"VCPU": 64, "MEMORY_MB": 524288, "PGPU": 4, "DISK_GB": 900}
    assert host["inventory"]["MEMORY_MB"]["reserved"] == 16384


def test_a_hidden_column_stays_hidden_and_a_lack_of_cpus_is_told(manage, saved, stored):
    sheet = saved("host,RAM GB,# Cores,# Memory\na,1,32,999\n")
    assert totals(stored("--fleet", sheet)["a"]) == {"MEMORY_MB": 1024}
    assert manage("status", "--fleet", sheet).err.splitlines() == [
        "No column gives vCPUs, so new hosts have none.",
        "Passed over 2 columns: # Cores, # Memory.",
    ]


def test_every_problem_is_listed_at_once_and_nothing_is_stored(manage, saved, stored):
    rows = "".join(f"h{n},8,256,yes,\n" for n in range(9))
    sheet = saved(f"host,VCPU,RAM,enabled,Zones\n{rows}x,many,1G,\x1b[2J,\nh0,8,1G,no,\n")
    result = manage("fleet", "import", sheet)
    assert (result.status, stored()) == (2, {})
    assert result.err.splitlines() == [
        f"scheduler-manage: {sheet}: it has 5 problems, so nothing was imported:",
        "  line 1, column Zones: it may be a misspelling of zone: correct it, or put # before a "
        "title to have its column passed over",
        "  line 2, column RAM: 256: it has no unit: add MB or GB to the column's title "
        "(also line 3, 4, 5, 6, 7 and 3 more)",
        "  line 11, column VCPU: many: expected a whole number, written in full",
        "  line 11, column enabled: \\x1b[2J: expected true or false",
        "  line 12: host h0 is listed twice: see line 2",
    ]


@pytest.mark.parametrize("form", ["csv", "json", "yaml", "txt"])
def test_openstacks_hypervisors_load_in_each_form(as_json, stored, form):
    """The files were written by cliff, which formats the output of ``openstack``."""
    report = as_json("fleet", "import", EXPORTS / f"hypervisors.{form}")
    assert set(report["passed_over"]) == {"vCPUs Used", "Memory MB Used"}
    up, down = stored().values()
    assert (up["host"], up["host_ip"], up["uuid"][-2:]) == ("cmp1.example.org", "192.0.2.1", "01")
    assert totals(up) == {"VCPU": 64, "MEMORY_MB": 257578}
    assert (up["forced_down"], down["forced_down"]) == (False, True)


@pytest.mark.parametrize("sizes", [("", ""), (",vCPUs,Memory MB", ",None,None")])
def test_hypervisors_without_sizes_are_told_the_microversion(manage, saved, sizes):
    text = "ID,Hypervisor Hostname,Hypervisor Type,State{}\n1,a,QEMU,up{}\n".format(*sizes)
    assert "--os-compute-api-version 2.87" in manage("fleet", "import", saved(text)).err


@pytest.mark.parametrize("as_workbook", [False, True])
def test_rvtools_loads(manage, workbook, stored, as_workbook):
    hosts, instances = EXPORTS / "vHost.csv", EXPORTS / "vInfo.csv"
    if as_workbook:
        other = [["VM", "Powerstate", "CPUs", "Host"], ["web", "poweredOn", 2, "esx1.example.org"]]
        hosts = instances = workbook(vInfo=typed(instances), vCPU=other, vHost=typed(hosts))
    assert "Recognised the vHost table" in manage("fleet", "import", hosts).out
    assert "Passed over 1 row of templates" in manage("claim", "import", instances).out
    first, second = stored().values()
    assert (totals(first), first["enabled"]) == ({"VCPU": 96, "MEMORY_MB": 785066}, True)
    assert (totals(second), second["enabled"]) == ({"VCPU": 24, "MEMORY_MB": 392853}, False)
    assert [
        (each["uuid"][-2:], each["name"], each["resources"])
        for each in first["instances"] + second["instances"]
    ] == [
        ("01", "web", {"VCPU": 2, "MEMORY_MB": 4096}),
        ("02", "db", {"VCPU": 4, "MEMORY_MB": 16384}),
        ("03", "web", {"VCPU": 1, "MEMORY_MB": 2048}),
    ]


def test_a_workbook_is_read_as_it_looks(workbook, stored):
    def amend(book):
        book["Site"].merge_cells("A1:D1")
        book["Site"].merge_cells("B4:B5")
        book["Old"].sheet_state = "hidden"

    site = [["Our hosts"], [], ["Host", "Rack", "RAM GB", "CPU ratio", "CPUs"]]
    site += [[101, "r1", 1.125, 2.125, "1,024"], ["b", None, 0.1 + 0.2 + 255.7, None, 8]]
    others = {
        "Old": [["host", "VCPU"], ["z", 1]],
        "Apps": [["VM", "Host", "CPUs"], ["v", "b", 1]],
    }
    hosts = stored("--fleet", workbook("saved.csv", amend, **others, Site=site))
    assert {name: (host["racks"], totals(host)) for name, host in hosts.items()} == {
        "101": (["r1"], {"VCPU": 1024, "MEMORY_MB": 1152}),
        "b": (["r1"], {"VCPU": 8, "MEMORY_MB": 262144}),
    }
    assert hosts["101"]["inventory"]["VCPU"]["allocation_ratio"] == 2.125


TABLE = [["host", "VCPU", "rack"], ["a", 4, "r1"]]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"East": TABLE, "West": TABLE}, "the sheets East and West all seem to list hosts"),
        ({"S": [[], *TABLE, ["b", "#REF!"]]}, "sheet S: row 4, column VCPU: #REF!: its formula"),
        ({"S": [*TABLE, ["b", 4, datetime.date(2026, 1, 2)]]}, "it is stored as a date"),
        ({"S": []}, "no heading was found. Hosts can be read from"),
    ],
)
def test_what_is_wrong_with_a_workbook_is_named(manage, workbook, sheets, message):
    assert message in manage("fleet", "import", workbook(**sheets)).err


@pytest.mark.parametrize("column", [90, 16384])
def test_a_small_workbook_cannot_take_all_the_memory(manage, workbook, column):
    path = workbook(amend=lambda book: book["S"].cell(1048576, column, "x"), S=TABLE)
    result = manage("fleet", "import", path)
    assert (result.status, "stray cells far from the table" in result.err) == (2, True)


def test_a_zip_bomb_is_refused_before_it_is_unpacked(manage, workbook, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(path := workbook(S=TABLE), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", bytes(2**21))
    assert "unpacked, it is over the limit of 1 MiB" in manage("fleet", "import", path).err


def test_a_damaged_workbook_is_read_whole_or_refused(manage, workbook, stored):
    path, draw = workbook(S=TABLE), random.Random(0)
    whole, expected = path.read_bytes(), stored("--fleet", path)
    for _ in range(12):
        at = draw.randrange(4, len(whole))
        path.write_bytes(whole[:at] + draw.randbytes(1) + whole[at + 1 :])
        result = manage("fleet", "export", "--fleet", path)
        assert result.status == 2 or json.loads(result.out)["hosts"] == list(expected.values())


def test_instances_are_claimed_once_and_their_groups_bind(manage, as_json, stored, file_of):
    manage("fleet", "import", ETC / "hosts.example.csv")
    before, command = stored(), ("claim", "import", ETC / "instances.example.csv")
    assert [each["action"] for each in as_json(*command, "--dry-run")["changes"]] == ["add"] * 4
    assert stored() == before
    assert manage(*command).out == "Added or changed 4 of the file's 4 instances, on 3 hosts.\n"
    assert as_json(*command)["written"] == {"hosts": 0, "aggregates": 0, "instances": 0}
    assert stored()["d3"]["inventory"] == before["d3"]["inventory"]
    assert stored()["d3"]["instances"][1] == {
        "uuid": "3f1c2a9e-0000-4000-8000-000000000004",
        "name": "build",
        "resources": {"VCPU": 8, "MEMORY_MB": 1536, "DISK_GB": 100},
        "project_id": "tools",
        "state": "confirmed",
        "movable": True,
    }
    group = {"id": "web", "policy": "anti-affinity"}
    request = {"resources": {"VCPU": 1}, "project_id": "shop", "group": group}
    assert as_json("capacity", file_of(request))["fits"] == 1


@pytest.fixture
def small_fleet(manage, saved):
    hosts = "a.east.example,,4\na.west.example,,4\nb.example,,4\nmetal,n1,4\nmetal,n2,4\n"
    manage("fleet", "import", saved(f"host,node,VCPU\n{hosts}"))


def test_names_serve_as_uuids_and_a_short_host_name_is_understood(small_fleet, as_json, saved):
    sheet = saved("Name;Host;Node;CPUs;Load;Group\nweb;B;;6;1,5;sales\ndb;metal;n2;1;;\n")
    report = as_json("claim", "import", sheet)
    assert report["passed_over"] == ["Group"]
    assert report["notes"][0] == "No column gives uuids, so each instance is known by its name."
    assert "such as B for b.example" in report["notes"][-2]
    assert report["notes"][-1].startswith("Overfull: b.example. ")
    hosts = as_json("fleet", "export")["hosts"]
    found = [(h["node"], each["uuid"], each.get("load")) for h in hosts for each in h["instances"]]
    assert found == [("b.example", "web", 1.5), ("n2", "db", None)]


def test_every_problem_with_instances_is_listed(small_fleet, manage, as_json, saved):
    rows = "v,b,1\nV,b,1\nw,gone,1\nx,gone,1\ny,a,1\nz,metal,1\n,b,1\nq,,1\nr,b,\n"
    assert manage("claim", "import", saved(f"name,host,vcpus\n{rows}")).err.splitlines()[1:] == [
        "  line 3: instance V is listed twice: see line 2",
        "  line 4: the fleet has no host gone: add it with fleet import first (also line 5)",
        "  line 6: host a is short for several: a.east.example and a.west.example",
        "  line 7: host metal has several nodes: name one of them in a column Node",
        "  line 8: the instance has no name and no uuid",
        "  line 9: the instance has no host",
        "  line 10: b: it has no amount of any resource",
    ]
    half = saved("name,host,vcpus,ram gb\nv,b,1,\n")
    assert "line 2: its cell for memory is empty" in manage("claim", "import", half).err
    assert as_json("claim", "list")["claims"] == []


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (EXPORTS / "hypervisors.csv", "OpenStack's list of hypervisors, which fleet import reads"),
        (EXPORTS / "vHost.csv", "vHost table of RVTools, which fleet import reads"),
        (ETC / "hosts.example.csv", "no column names the instance"),
        (ETC / "fleet.example.yaml", "Instances can be read from CSV"),
    ],
)
def test_hosts_are_not_taken_for_instances(small_fleet, manage, path, message):
    assert message in manage("claim", "import", path).err


def test_two_spreadsheets_lead_to_a_first_placement_in_three_commands(manage, as_json, workbook):
    hosts = [["Hostname", "Rack", "Owner", "Threads", "RAM (GB)", "RAM reserved (GB)", "GPUs"]]
    hosts += [[f"kvm{n}", f"r{n // 20}", "ops", 64, 256, 16, 0] for n in range(300)]
    # Only kvm299 is left with room for 128 GiB.
    instances = [["VM", "Host", "vCPUs", "Memory (GB)", "OS"]]
    instances += [[f"vm{n}", f"kvm{n % 299}", 2, 16, "Debian"] for n in range(4000)]

    assert manage("fleet", "import", workbook("hosts.xlsx", Sheet1=hosts)).status == 0
    assert manage("claim", "import", workbook("vms.xlsx", Sheet1=instances)).status == 0
    [placement] = as_json("select", "--vcpus", 8, "--ram", "128G")["placements"]

    assert (placement["host"], placement["alternates"]) == ("kvm299", [])
    memory = as_json("status")["resources"]["MEMORY_MB"]
    assert (memory["capacity"], memory["used"]) == (300 * 240 * 1024, (4000 * 16 + 128) * 1024)
