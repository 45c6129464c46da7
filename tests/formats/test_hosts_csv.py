"""Spreadsheets of hosts."""

from dataclasses import replace

import pytest

from scheduler_service.cmd import fleet_sources
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file

FLEET = {
    "hosts": [
        {
            "host": "zürich-1",
            "racks": ["01", "r 2"],
            "enabled": True,
            "inventory": {"VCPU": {"total": 64, "allocation_ratio": 2.5}, "MEMORY_MB": 262144},
        },
        {"host": "007", "enabled": False, "inventory": {"VCPU": 8, "MEMORY_MB": 1536, "VGPU": 2}},
    ]
}
HEADING = "host,racks,enabled,VCPU,VCPU ratio,MEMORY_MB,VGPU\n"
ROWS = 'zürich-1,"01, r 2",true,64,2.5,262144,\n007,,false,8,,1536,2\n'


@pytest.fixture
def read(tmp_path):
    def run(content, name="hosts.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with fleet_sources.reading(str(tmp_path / name)) as loaded:
            listing = loaded.listing
        return replace(listing, hosts=[replace(host, amends=None) for host in listing.hosts])

    return run


@pytest.mark.parametrize("name", ["HOSTS.CSV", "hosts.txt"])
@pytest.mark.parametrize(
    "content",
    [
        HEADING + ROWS,
        (HEADING + ROWS).replace("\n", "\r\n").encode("utf-8-sig"),
        (HEADING + ROWS).replace("\n", "\r"),
        (HEADING + ROWS).replace(",", "\t").replace("\t r", ", r").encode("utf-16"),
        (HEADING + ROWS).replace(",", " | ").replace('"', "").replace(" |  r", "; r"),
        'Our "hosts"; as of May,,\n,,\n\n' + HEADING + ",,,,,,\n" + ROWS + "\n,,,,,,\n",
        "# " + HEADING + "# spare,,,4\n" + ROWS + "Total,,,72,,263680,2\n",
        HEADING + ROWS.replace("\n", "\n" + HEADING),
        (HEADING + ROWS).replace("\n", ",,\n"),
        HEADING + ROWS.replace("262144", '"262,144"').replace("1536", '"1,536"'),
        HEADING + ROWS.replace("262144", "256 GiB").replace(",64,2.5", ",64.0,2.5E+00"),
        "sep=;\nHost Name;Rack;Enabled;vCPUs;CPU allocation ratio;RAM (GB);vgpu;Notes;#Serial\n"
        'zürich-1;"01;r 2";YES;64;2,5;256;;"two\nlines";A\n007;;No;8;;1,5;2\n',
        (HEADING + ROWS).replace("VCPU", "V CPUs").replace("MEMORY_MB", "MemoryTotalMB"),
        "VGPU;Memory [MiB];cpu;cpu_ratio;enabled;rack;HOSTNAME\n"
        ";262.144;64;2,500;TRUE;01|r 2;zürich-1\n2;1\xa0536;8;;FALSE;;007",
    ],
)
def test_however_it_is_saved_it_is_the_same_fleet(read, content, name):
    assert read(content, name) == fleet_file.decode(FLEET)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no heading was found"),
        ("c1,64,262144", "no heading was found"),
        (
            "host,VCPU,MEMROY_MB\na,1,2",
            "column MEMROY_MB: it may be a misspelling of memory",
        ),
        ("host,cpus,VCPU\na,1,2", "the columns cpus and VCPU mean the same"),
        ("host,RAM\na,256", "line 2, column RAM: 256: it has no unit: add MB or GB"),
        ("host;DISK_GB\na;2.000", "line 2, column DISK_GB: 2.000: it may be in thousands"),
        ("host;RAM GB\na;1,500", "1,500: it may be in thousands or have decimals"),
        ("host;RAM GB\na;1,5\nb;2.5", "2.5: it needs a decimal point, but line 2, column RAM GB"),
        ("host,MEMORY_MB\na,2.62E+05", "2.62E+05: expected a whole number, written in full"),
        ("host,VCPU\na,1.5", "expected a whole number"),
        ("host,VCPU\na,-1", "expected a whole number"),
        ("host,VCPU\na,#REF!", "line 2, column VCPU: #REF!"),
        ("host,MEMORY_MB\na,262,144", "line 2: 144: it is in a column that has no title"),
        ("host,VCPU,MEMORY_MB\na,4096", "line 2: it has fewer cells"),
        ("host,VCPU\n,4", "line 2: the host has no name"),
        ("host,VCPU\na,4\nPrinted on Monday,", "line 3: Printed on Monday: it has no amount"),
        ("host,VCPU\na,4\nSubtotal,4\nb,4", "line 3: a row of totals may only be the last"),
        ('host,VCPU,Notes\na,4,"old\nb,4,\n', "line 2: not valid CSV"),
        ("host,VCPU,enabled\na,4,maybe", "line 2, column enabled: maybe: expected true or false"),
        ("host,VCPU\nzürich,4".encode("cp1252"), "line 2: not UTF-8 text: save the file as UTF-8"),
        (b"PK\x03\x04\x14\x00\x06\x00\x08\x00\xff", "the workbook is damaged"),
        (b"%PDF-1.7\n\xff", "its format cannot be read. Hosts can be read from CSV or an .xlsx"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "an old .xls workbook, or has a password"),
        ("host,VCPU,zone\na,4,#N/A", "line 2, column zone: #N/A: its formula has failed"),
        ("host,VCPU\na,4\nA,4", "line 3: host A is listed twice: see line 2"),
        ("host,VCPU,GPU ratio\na,4,2", "gives the allocation_ratio of PGPU, but not the total"),
        ("host,CPUs,Cores\na,2,32", "line 2: it has fewer CPUs than cores"),
        ("host,Sockets,Cores,Threads\na,2,16,2", "line 2: it has fewer CPUs than cores"),
        ("host,Sockets,Cores\na,2,16", "column Cores: it may count the cores of one socket"),
        ("host,CPUs,Threads\na,2,64", "the columns CPUs and Threads mean the same"),
        ("host,VCPU,VCPU raito\na,2,4", "may be a misspelling of vcpu ratio"),
        ("machine,VCPU,RAM GB\na,2,4", "line 1: no column names the host"),
        ("host,rack\na,r1", "line 1: no column gives an amount"),
        ("VM,Host,CPUs\nweb,a,2", "it lists instances, which claim import reads"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(read, content, message):
    with pytest.raises(InvalidRequest) as refusal:
        read(content)
    assert message in str(refusal.value)


def test_between_commas_a_comma_separates_thousands(read):
    listed = {"hosts": [{"host": "a", "inventory": {"DISK_GB": 2000}}]}
    assert read('host,DISK_GB\na,"2,000"') == fleet_file.decode(listed)


def test_a_row_changes_only_what_it_states(manage, as_json, file_of, tmp_path):
    stocks = {"VCPU": {"total": 8, "allocation_ratio": 4, "reserved": 2}, "MEMORY_MB": 4096}
    manage("fleet", "import", file_of({"hosts": [{"host": "a", "inventory": stocks}]}))
    (path := tmp_path / "hosts.csv").write_text("host,VCPU,VCPU reserved,VGPU\na,16,1,2\n")
    assert manage("fleet", "import", path).status == 0
    [host] = as_json("host", "list")["hosts"]
    capacities = {name: use["capacity"] for name, use in host["resources"].items()}
    assert capacities == {"VCPU": 60, "MEMORY_MB": 4096, "VGPU": 2}
