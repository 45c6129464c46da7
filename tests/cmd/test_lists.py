"""The list commands: their filters, order, columns and formats, in a pipe and on a terminal."""

import csv
import io
import re

import pytest
from rich.cells import cell_len

from tests.support import terminal
from tests.support.cloud import guest, host

WEB = {"id": "web", "policy": "anti-affinity"}
UUID = "349aae90-8fb5-462c-8703-8069{:08}"


@pytest.fixture
def run(manage, file_of):
    """Run a command on a fleet of twelve hosts, a1 to a11 and a100."""
    hosts = [
        host(
            f"a{n}",
            256,
            availability_zone="east" if n % 2 else "west",
            racks=[f"r{n % 3}"],
            enabled=n != 4,
            disabled_reason="a fan has failed, and its spare is on order" if n == 4 else None,
            forced_down=n == 5,
            metrics={"cpu.percent": 100 - n},
            instances=[
                guest(UUID.format(n), 2 * n, name=f"数据库-{n}", project_id=f"p{n % 2}", group=WEB)
            ],
        )
        for n in (*range(1, 12), 100)
    ]
    hosts[1]["inventory"] |= {"PGPU": 4}
    hosts[1]["traits"] = ["CUSTOM_FAST"]
    hosts[1]["instances"] += [guest("g", resources={"PGPU": 3}, group=WEB, project_id="p0")]
    hosts[2]["instances"][0] |= {"secondary": "a1"}
    pools = [{"name": f"pool{n}", "hosts": ["a10", f"a{n - 1}"]} for n in (10, 2)]
    fleet = file_of({"hosts": hosts, "aggregates": pools})
    return lambda *words: manage("--fleet", fleet, *words)


def first_column(result):
    assert result.status == 0, result.err
    return [line.split()[0] for line in result.out.splitlines()[1:]]


def as_rows(result):
    return list(csv.DictReader(io.StringIO(result.out)))


def test_hosts_have_natural_order_units_metrics_and_their_fullest_class(run):
    heading, *rows = (
        re.split(" {2,}", row.strip()) for row in run("host", "list").out.splitlines()
    )
    assert [row[0] for row in rows] == [*(f"a{n}" for n in range(1, 12)), "a100"]
    assert dict(zip(heading, rows[1], strict=True)) == {
        "HOST": "a2",
        "STATE": "up",
        "ZONE": "west",
        "RACKS": "r2",
        "INSTANCES": "2",
        "VCPU": "1/64",
        "MEMORY": "4/256 GiB",
        "PGPU": "3/4",
        "FULLEST": "75% PGPU",
        "CPU.PERCENT": "98",
        "REASON": "-",
    }


def test_a_node_is_shown_only_if_it_has_a_name_of_its_own(manage, file_of):
    fleet = file_of({"hosts": [host("a"), host("ironic", node="n1")]})
    assert manage("--fleet", fleet, "host", "list").out.split()[:2] == ["HOST", "NODE"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("host list --zone west --rack r1", "a4 a10 a100"),
        ("host list --availability-zone east --up --limit 3", "a1 a3 a7"),
        ("host list --enabled no", "a4"),
        ("host list --up false", "a5"),
        ("host list --aggregate pool2", "a1 a10"),
        ("host list --trait custom_fast", "a2"),
        ("host list --host A3", "a3"),
        ("host list --sort fullest:desc --limit 3", "a100 a2 a11"),
        ("host list --sort=-memory_free --limit 2", "a1 a2"),
        ("host list --sort ZONE:desc,cpu.percent --limit 3", "a100 a10 a8"),
        ("host list --sort pgpu:desc --limit 2", "a2 a1"),
        ("host list --sort pgpu --limit 2", "a2 a1"),
        ("claim list --columns host --project p1 --rack r0", "a3 a9"),
        ("claim list --columns host --name 数据库-7", "a7"),
        (f"claim list --columns host --instance {UUID.format(8).upper()}", "a8"),
        ("claim list --columns host --host a1", "a1 a3"),
        ("claim list --columns host --host a1 --project p1 --state confirmed", "a1 a3"),
        ("claim list --columns host --sort memory:desc --limit 2", "a100 a11"),
        ("aggregate list", "pool2 pool10"),
        ("aggregate list --host a9", "pool10"),
        ("group list --columns project --health broken", "p0"),
        ("group list --columns members --policy anti-affinity --sort members:desc", "7 6"),
    ],
)
def test_filters_and_sorting(run, words, expected):
    assert first_column(run(*words.split())) == expected.split()


def test_an_empty_or_shortened_list_says_so(run):
    empty = run("host", "list", "--zone", "north")
    assert (empty.status, empty.out, empty.err) == (0, "No hosts were found.\n", "")
    assert "raise --limit" in run("host", "list", "--limit", 2, "--format", "csv").err
    words = ("host", "list", "--zone", "north", "--columns", "host,VGPU_free", "--format", "csv")
    assert run(*words).out == "host,VGPU_free\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("host list --sort colour", "--sort: there is no column named colour; there are host, "),
        ("claim list --columns host,x", "--columns: there is no column named x"),
        ("host list --columns ,", "name at least one"),
        ("host list --up maybe", "maybe is neither yes nor no"),
        ("host list --zone \x1b", "--zone: text is empty"),
        ("group list --policy apart", "--policy: invalid enum value"),
        ("claim list --host nowhere", "there is no host named nowhere"),
        ("--format csv status", "only a list command takes --format csv"),
    ],
)
def test_a_mistake_is_named(run, words, message):
    result = run(*words.split())
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_json_keeps_its_order_unless_it_is_sorted(run):
    def listed(*words):
        return re.findall(r'"host": "(\w+)"', run("host", "list", "--format", "json", *words).out)

    assert listed()[:3] == ["a1", "a10", "a100"]
    assert listed("--sort", "host")[:3] == ["a1", "a2", "a3"]
    picked = run("host", "list", "--format", "json", "--host", "a2", "--columns", "host,memory")
    assert "".join(picked.out.split()) == (
        '{"hosts":[{"host":"a2","MEMORY_MB_used":4096,"MEMORY_MB_capacity":262144}]}'
    )


def test_csv_has_every_column_and_plain_numbers(run):
    row = as_rows(run("host", "list", "--format", "csv"))[1]
    assert (row["host"], row["MEMORY_MB_free"], row["PGPU_used"]) == ("a2", "258048", "3")
    assert (row["traits"], row["DISK_GB_used"], row["fullest"]) == ("CUSTOM_FAST", "", "75.0")
    claim = as_rows(run("claim", "list", "--format", "csv"))[0]
    assert (claim["name"], claim["MEMORY_MB"], claim["groups"]) == ("数据库-1", "2048", "web")


@pytest.mark.parametrize(
    ("typed", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-2+3", "'-2+3"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("  =A1", "'  =A1"),
        ("\uff1dA1", "'\uff1dA1"),
        ("\t=A1", "\\t=A1"),
        ("x\r\n=A1", "x\\r\\n=A1"),
        ("x;=A1", "x;'=A1"),
        ('a, "b" - c', 'a, "b" - c'),
    ],
)
def test_text_in_csv_cannot_become_a_formula(manage, file_of, typed, written):
    overfull = host("a", 1, enabled=False, disabled_reason=typed, instances=[guest("x", 2)])
    fleet = file_of({"hosts": [overfull]})
    [row] = as_rows(manage("--fleet", fleet, "host", "list", "--format", "csv"))
    assert (row["disabled_reason"], row["MEMORY_MB_free"]) == (written, "-1024")


@pytest.fixture
def on_terminal(run, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    return lambda width, *words: terminal.shown_by(lambda: run(*words), width, monkeypatch)


@pytest.mark.parametrize("width", [60, 80, 120])
@pytest.mark.parametrize(
    "words", ["host list --columns host,zone,vcpu,memory,traits,reason", "claim list", "host list"]
)
def test_a_table_fits_the_terminal_and_loses_nothing_unsaid(
    run, on_terminal, monkeypatch, width, words
):
    monkeypatch.setenv("NO_COLOR", "1")
    result, lines = on_terminal(width, *words.split())
    assert max(map(cell_len, lines)) <= width
    left_out = re.findall(r"No room for: (.*)\. Choose", result.err)
    heading = re.split(" {2,}", run(*words.split()).out.splitlines()[0])
    kept = [title for title in heading if title.lower() not in "".join(left_out).split(", ")]
    in_a_pipe = run(*words.split(), *(["--columns", ",".join(kept)] if left_out else [])).out
    cells = {word for line in in_a_pipe.splitlines()[1:] for word in line.split()}
    assert cells - {"-"} <= {word for line in lines for word in line.split()}


def test_each_host_keeps_to_one_line_of_eighty_columns(on_terminal):
    result, lines = on_terminal(80, "host", "list")
    assert len(lines) == 1 + 12
    assert "FULLEST" in lines[0]
    assert "reason" in result.err


def test_colour_is_only_for_a_terminal_that_wants_it(run, on_terminal, monkeypatch):
    def shown(*words):
        return "\n".join(on_terminal(200, "host", "list", *words)[1]) + "\n"

    assert "\x1b[31mdown\x1b[0m" in (coloured := shown())
    assert re.sub("\x1b\\[\\d+m", "", coloured) == run("host", "list").out
    assert "\x1b" not in shown("--format", "csv") + shown("--format", "json")
    monkeypatch.setenv("NO_COLOR", "1")
    assert shown() == run("host", "list").out
