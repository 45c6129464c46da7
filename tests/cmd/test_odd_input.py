"""Input at the edges of what can be written gets the right value, or one clear line."""

import json

import pytest

from scheduler_service.formats.schema import MAX_AMOUNT
from scheduler_service.planning.occupancy import Occupancy
from tests.support.cloud import Cloud, guest, host
from tests.support.servers import write_config

HUGE = "9" * 30
UNSEEN = "\u2028\u202e"


@pytest.fixture
def stored(manage, database, tmp_path):
    """Run a command on each kind of database."""
    config = write_config(tmp_path / "scheduler.conf", database={"connection": database})
    return lambda *arguments: manage(*arguments, "--config-file", config)


@pytest.mark.parametrize(
    "value",
    [
        "!!bool maybe",
        "!!int ''",
        "!!int one",
        pytest.param("!!int 0x" + "f" * 4000, id="long hexadecimal"),
        "!!float ''",
        "!!timestamp soon",
        "!!timestamp 2030-13-45",
        "!!timestamp 2030-01-01",
        "!!binary a",
        "!!set {a}",
        "!!omap [a]",
        "!!map a",
        "!!seq a",
        "!!str [a]",
        "!!python/name:len ''",
        "!unknown a",
        "{[a]: b}",
        "{<<: a}",
        "*missing",
        "&loop [*loop]",
    ],
)
@pytest.mark.parametrize("key", ["enabled: %s", "racks: [%s]", "stats: {a: %s}"])
def test_a_yaml_value_that_cannot_be_used_is_refused_in_one_line(manage, tmp_path, key, value):
    path = tmp_path / "fleet.yaml"
    path.write_text(f"hosts:\n- host: a\n  inventory: {{VCPU: 1}}\n  {key % value}\n")
    result = manage("status", "--fleet", path)
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "fleet.yaml: " in result.err


def test_a_yaml_tag_that_does_not_suit_its_value_is_named_with_its_line(manage, tmp_path):
    (tmp_path / "fleet.yaml").write_text("hosts:\n- enabled: !!bool maybe\n")
    error = manage("status", "--fleet", tmp_path / "fleet.yaml").err
    assert "line 2: not valid YAML: maybe cannot be read as !!bool" in error


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (f"decision list --limit {HUGE}", 0),
        (f"decision list --since {HUGE}d", 2),
        ("decision list --since 999999999w", 0),
        ("trace export --since 9999-12-31", 0),
        (f"select --vcpus 1 --count {HUGE}", 2),
        (f"select --vcpus {HUGE}", 2),
        ("select --ram 999999999999T", 2),
        (f"select --disk {HUGE}", 2),
        (f"capacity --vcpus 1 --count {HUGE}", 3),
        (f"rebalance --max-moves {HUGE} --max-parallel {HUGE}", 0),
        (f"evacuate a --max-parallel {HUGE}", 0),
    ],
)
def test_a_huge_number_in_a_flag_is_used_or_refused(stored, file_of, command, status):
    hosts = [host("a", instances=[guest("x"), guest("y")]), host("b")]
    assert stored("fleet", "import", file_of({"hosts": hosts})).status == 0
    result = stored(*command.split())
    assert (result.status, result.err.count("\n")) == (status, int(status == 2)), result.err
    assert "unrecognized" not in result.err and "invalid choice" not in result.err


def test_a_huge_seed_is_used(manage, file_of):
    trace = file_of([{"select": {"resources": {"VCPU": 1}}}], "trace.json")
    fleet = file_of({"hosts": [host("a")]})
    assert manage("replay", trace, "--fleet", fleet, "--seed", HUGE).status == 0


@pytest.mark.parametrize("number", [10**400, -(10**4299)], ids=["401 digits", "4300 digits"])
def test_a_long_number_used_as_a_name_is_exported_and_imported_again(stored, file_of, number):
    member = guest("x", group={"id": number, "policy": "affinity"})
    entry = host("a", racks=[number], stats={"serial": number}, instances=[member])
    assert stored("fleet", "import", file_of({"hosts": [entry]})).status == 0
    exported = json.loads(stored("fleet", "export").out)
    assert exported["hosts"][0]["racks"] == [str(number)]
    assert Cloud(**exported).export() == Cloud([entry]).export()


def test_a_hint_that_is_too_long_to_name_an_instance_is_refused(manage, file_of):
    request = file_of({"resources": {"VCPU": 1}, "scheduler_hints": {"same_host": 10**400}}, "r")
    result = manage("select", request, "--fleet", file_of({"hosts": [host("a")]}))
    assert result.status == 2
    assert "same_host: expected `str` of length <= 255" in result.err


def test_names_that_grow_in_lower_case_are_stored_found_and_removed(connect):
    name = "İ" * 255
    one = Cloud([host(name)], [{"name": name, "hosts": [name]}], backend=connect())
    two = Cloud(backend=connect())
    one.call("heartbeat", host=name)
    assert two.place([name], project_id=name, request_id=name) == [name]
    assert one.call("explain", instance_uuid=name)["request_id"] == name
    assert one.export() == two.export() == Cloud(backend=connect()).export()
    one.manager.remove_hosts([name], force=True)
    assert two.manager.hosts() == Cloud(backend=connect()).manager.hosts() == []


def test_no_command_prints_a_character_that_steers_the_terminal(stored, file_of):
    name = f"a{UNSEEN}z"
    entry = host(name, racks=[name], instances=[guest(name, project_id=name)])
    fleet = file_of({"hosts": [entry, host(f"b{name}")], "aggregates": [{"name": name}]})
    assert stored("fleet", "import", fleet).status == 0
    for command in (
        ["fleet", "import", file_of({"hosts": [host(name, 8)]}), "--dry-run"],
        ["fleet", "export"],
        ["host", "down", f"b{name}"],
        ["status"],
        ["host", "up", f"b{name}"],
        ["host", "list"],
        ["host", "show", name],
        ["host", "show", f"no{name}"],
        ["claim", "list"],
        ["select", "--vcpus", "1"],
        ["explain", name],
        ["explain", "--instance", name],
        ["evacuate", name],
        ["host", "disable", name, "--reason", name],
    ):
        result = stored(*command)
        assert "\\u2028\\u202e" in result.out + result.err, command
        assert not set(UNSEEN) & set(result.out + result.err), command


LARGEST = MAX_AMOUNT * 10**6
MANY = 4400  # The sum of this many of the largest hosts does not fit in 64 bits.


@pytest.fixture(scope="module")
def vast():
    stock = {"VCPU": {"total": MAX_AMOUNT, "allocation_ratio": 1e6}}
    hosts = [{"host": f"h{n}", "inventory": stock, "racks": ["r"]} for n in range(MANY)]
    return lambda **options: Cloud(hosts, **options)


def test_the_totals_of_the_largest_hosts_are_exact(vast):
    cloud = vast()
    assert cloud.call("status")["resources"]["VCPU"] == {
        "capacity": MANY * LARGEST,
        "used": 0,
        "free": MANY * LARGEST,
    }
    fleet = cloud.manager.sandbox().state.fleet
    occupancy = Occupancy(fleet, fleet.enabled())
    assert occupancy.capacity == {"VCPU": MANY * LARGEST}
    assert occupancy.stranded([(("DISK_GB", 1),)]) == {"VCPU": MANY * LARGEST}


@pytest.mark.parametrize("vcpus", [1, 7, MAX_AMOUNT])
@pytest.mark.parametrize("group", [None, {"id": "g", "policy": "affinity", "scope": "rack"}])
def test_the_capacity_of_the_largest_hosts_is_exact(vast, vcpus, group):
    request = {"resources": {"VCPU": vcpus}, "group": group}
    assert vast().call("capacity", request=request)["fits"] == MANY * (LARGEST // vcpus)


def test_a_batch_is_placed_on_the_largest_hosts(vast, driver):
    parts = [{"resources": {"VCPU": vcpus}, "num_instances": 2} for vcpus in (1, MAX_AMOUNT)]
    assert len(vast(driver=driver).place(4, parts=parts)) == 4
