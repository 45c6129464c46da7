"""The stand-in for hail, and Ganeti's text format."""

import hashlib
import json
import subprocess
import sys

import pytest
from hypothesis import Phase, example, given
from hypothesis import strategies as st

from scheduler_service.cmd import manage
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file
from scheduler_service.ganeti.formats import common, fleet, text
from scheduler_service.ganeti.hail import candidates, redundancy
from scheduler_service.model.host import Inventory
from tests.conftest import needing
from tests.support import ganeti
from tests.support.ganeti_cases import CONVERSIONS, Case, compare
from tests.support.properties import examples

SEEDS = st.integers(0, 10**6)

POLICY = "128,1,1024,1,1,1|128,1,128,1,0,1;32768,8,1048576,16,8,12|plain,drbd,rbd|1.5|8.0"
CLUSTER = f"""\
main|uuid-1|preferred||

a|16384|1024|10000|102400|60000|7|M|uuid-1|2|rack:1,colour:red|N|0|2|1.0
b|16384|1024|15360|102400|92000|8|N|uuid-1|2|rack:2
c|?|?|?|?|?|?|Y|uuid-1

web|4096|10300|2|running|Y|a|b|drbd|app:web,team:x|1|-|N
db|2048|20480|1|ADMIN_down|Y|a||plain||1
nfs|1024|51200|1|running|N|a||rbd|

htools:nlocation:rack
htools:iextags:app

main|{POLICY}
"""
NEW = {
    "type": "allocate",
    "name": "new",
    "required_nodes": 1,
    "memory": 1024,
    "vcpus": 1,
    "disk_space_total": 1024,
    "disks": [{"size": 1024}],
    "disk_template": "plain",
    "spindle_use": 1,
    "nics": [],
    "tags": [],
}


def message(request=NEW, **changes):
    empty = {"nodegroups": {}, "nodes": {}, "instances": {}, "cluster_tags": []}
    return json.dumps(empty | {"enabled_hypervisors": ["kvm"], "request": request} | changes)


@pytest.fixture
def arguments(tmp_path):
    def write(content, cluster=CLUSTER):
        (tmp_path / "message.json").write_text(content)
        (tmp_path / "cluster.data").write_text(cluster)
        return ["-t", str(tmp_path / "cluster.data"), str(tmp_path / "message.json")]

    return write


def recorded(kind):
    with needing():
        return json.loads((ganeti.cases() / "answers.json").read_text())[kind]


def test_recorded_answers_to_ganetis_own_cases(monkeypatch):
    answers = {case["command"]: case["answer"] for case in recorded("public") if "answer" in case}
    assert answers
    monkeypatch.chdir(ganeti.cases())
    assert {command: ganeti.ours(*command.split()[1:]) for command in answers} == answers


@pytest.mark.parametrize("pairs_at_once", [1, 2**16])
def test_recorded_answers_to_generated_cases(tmp_path, monkeypatch, pairs_at_once):
    monkeypatch.setattr(candidates, "_PAIRS_AT_ONCE", pairs_at_once)
    for case in recorded("generated"):
        content = ganeti.make_cluster(*case["make_cluster_args"].split())
        assert hashlib.sha256(content.encode()).hexdigest() == case["input_sha256"]
        (tmp_path / "message.json").write_text(content)
        assert ganeti.ours(tmp_path / "message.json") == case["answer"]


# There is no phase of shrinking, because a smaller seed gives no smaller cluster.
@examples(150, phases=[Phase.explicit, Phase.generate])
@example(seed=722)  # It replaces secondaries of a drained primary that has location tags.
@given(seed=SEEDS)
def test_agrees_with_hail(seed, tmp_path):
    with needing():
        verdict, theirs, ours = compare(Case(seed), tmp_path)
    assert verdict != "different", (theirs, ours)


@examples(30, phases=[Phase.generate])
@given(seed=SEEDS)
def test_agrees_with_hail_on_a_new_group_or_a_first_secondary(seed, tmp_path):
    with needing():
        verdict, theirs, ours = compare(Case(seed, 8, kinds=CONVERSIONS), tmp_path)
    assert verdict != "different", (theirs, ours)


def test_a_plain_instance_is_given_a_secondary(arguments):
    def reply(name):
        request = {"type": "allocate-secondary", "name": name}
        return ganeti.ours("--no-capacity-checks", *arguments(message(request)))

    assert reply("db")["result"] == "b"
    assert reply("web")["info"] == "Request failed: Instance already has a secondary"


@pytest.mark.parametrize("targets", [[], ["uuid-2"], ["spare"]])
def test_an_instance_changes_to_a_group_that_is_named_either_way_or_not_at_all(arguments, targets):
    nodes = "".join(f"n{n}|8192|0|{7000 + n}|9000|9000|4|N|uuid-{1 + n // 2}\n" for n in range(4))
    groups = "main|uuid-1|preferred\nspare|uuid-2|preferred\n"
    cluster = f"{groups}\n{nodes}\nvm|1024|1024|1|running|Y|n0||rbd\n"
    request = {"type": "change-group", "instances": ["vm"], "target_groups": targets}
    moved, unmoved, [[job]] = ganeti.ours(*arguments(message(request), cluster))["result"]
    assert (moved, unmoved) == ([["vm", "spare", ["n3"]]], [])
    assert (job["OP_ID"], job["target_node"]) == ("OP_INSTANCE_MIGRATE", "n3")


def test_a_node_with_negative_free_memory_is_only_full(tmp_path):
    content = json.loads(ganeti.make_cluster(3, "--fill", 0, 0))
    full, *others = content["nodes"]
    content["nodes"][full]["free_memory"] = -3096
    (path := tmp_path / "message.json").write_text(json.dumps(content))
    assert sorted(ganeti.ours(path)["result"]) == others
    document = fleet.document(CLUSTER.replace("1024|10000|", "1024|-9000|"))
    assert document["hosts"][0]["inventory"]["MEMORY_MB"] == {"total": 16384, "reserved": 16384}
    fleet_file.decode(document)


@pytest.mark.parametrize("template", ["rbd", "plain", "mixed"])
def test_skipping_failure_simulations_changes_no_answer(tmp_path, monkeypatch, template):
    path, successes = tmp_path / "message.json", set()

    @examples(12)
    @given(st.integers(4, 6), SEEDS)
    def holds(nodes, seed):
        path.write_text(
            ganeti.make_cluster(nodes, "--seed", seed, "--template", template, "--fill", 0.3, 1)
        )
        reply = ganeti.ours(path)
        successes.add(reply["success"])
        with monkeypatch.context() as patch:
            patch.setattr(redundancy.Redundancy, "_known_to_survive", lambda self, row: None)
            assert ganeti.ours(path) == reply

    holds()
    assert successes == {True, False}


@pytest.mark.parametrize(
    ("changes", "result"),
    [({}, ["n2"]), ({"required_nodes": 2, "disk_template": "drbd"}, ["n2", "n1"])],
)
def test_ties_go_to_the_last_node(arguments, changes, result):
    nodes = "".join(f"n{number}|8192|0|8192|9000|9000|4|N|u\n" for number in range(3))
    reply = ganeti.ours(*arguments(message(NEW | changes), f"g|u|preferred\n\n{nodes}"))
    assert reply["result"] == result


def test_a_refusal_is_a_reply(arguments, capsys):
    assert manage.main(["iallocator", *arguments(message(NEW | {"vcpus": 9}))]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "success": False,
        "info": "Request failed: Group main (preferred): No valid allocation solutions,"
        " failure reasons: FailCPU: 2",
        "result": [],
    }


def test_reads_standard_input_and_loads_no_service(arguments):
    script = (
        "import sys; from scheduler_service.cmd import manage; manage.main();"
        "assert not {'oslo_messaging', 'oslo_config', 'sqlalchemy'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "iallocator", *arguments("")[:2], "-"]
    output = subprocess.check_output(command, input=message(), text=True)
    assert json.loads(output)["result"] == ["b"]


NODE = {"group": "u", "offline": False, "drained": False, "ndparams": {"exclusive_storage": False}}
EVACUATE = {"type": "node-evacuate", "instances": ["web"], "evac_mode": "all"}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "not valid JSON"),
        ("[]", "message: expected `object`"),
        ("{}", "missing key `nodegroups`"),
        (message({"type": "shuffle"}), "unsupported type shuffle"),
        (message({"type": "\x1b[2J"}), r"unsupported type \x1b[2J"),
        (message(NEW | {"memory": -1}), "request.memory: expected `int` >= 0"),
        (message(NEW | {"memory": 10**30}), "request.memory"),
        (message(NEW | {"disk_template": "tape"}), "request.disk_template"),
        (message(NEW | {"group_name": "other"}), "unknown group other"),
        (message(EVACUATE | {"instances": ["gone"]}), "unknown instance gone"),
        (message(EVACUATE | {"instances": ["web", "web"]}), "instance web is listed twice"),
        (message(EVACUATE | {"evac_mode": "some"}), "request.evac_mode"),
        (message(nodes=dict.fromkeys(range(common.MAX_NODES + 1))), "length <= 20000"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_message_is_one_line(arguments, capsys, content, complaint):
    assert manage.main(["iallocator", *arguments(content)]) == 2
    output, error = capsys.readouterr()
    assert not output
    assert complaint in error and "message.json" in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"nodes": {"n": NODE}}, "node n: missing key `total_memory`"),
        ({"nodes": {"n": NODE | {"offline": True}}}, "node n: unknown group u"),
        ({"instances": {"i": NEW | {"nodes": ["n"]}}}, "instance i: unknown node n"),
        ({"instances": {"i": NEW | {"nodes": []}}}, "instance i.nodes"),
    ],
)
def test_a_bad_cluster_in_a_message_names_the_entry(arguments, changes, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        ganeti.ours(arguments(message(**changes))[-1])


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLUSTER,
        CLUSTER.replace("\n", "\r\n"),
        CLUSTER.replace("\n", " \t\n"),
        CLUSTER.replace("|", " | "),
        "\n" + CLUSTER + "\n\n\n",
        CLUSTER.rstrip(),
        CLUSTER.replace("|rack:2", "|rack:2|N|0|1|1.0|a later column"),
    ],
    ids=["BOM", "CRLF", "trailing space", "padded", "blank lines", "no newline", "more columns"],
)
def test_ganetis_text_format_is_read_however_it_is_saved(saved):
    assert text.parse(saved) == text.parse(CLUSTER)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("|10000|", "|ten|", "line 3: node.free_memory: expected `int"),
        ("|M|uuid-1", "|M|uuid-2", "line 3: node: unknown group uuid-2"),
        ("b|16384", "a|16384", "line 4: node: node a is listed twice"),
        ("|?|?|Y", "|Y", "line 5: node: expected at least 9 fields"),
        ("|a|b|drbd", "|a|d|drbd", "line 7: instance: unknown node d"),
        ("|a|b|drbd", "|a||drbd", "line 7: instance: a drbd instance needs a secondary"),
        ("ADMIN_down", "asleep", "line 8: instance.status: asleep is none of"),
        (";32768,8,1048576,16,8,12", "", "line 14: policy.ranges: a minimum has no maximum"),
        ("|1.5|", "|nan|", "line 14: policy.vcpu_ratio"),
        ("app\n\n", "app\n\n\n", "line 15: more than 5 sections"),
        ("||\n\n", "||\n\n\n", "more than 5 sections"),
        (CLUSTER, "", "no nodes"),
        ("c|?", "x\n" * common.MAX_NODES + "c|?", "more than 20000 nodes"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_names_the_line_and_field(old, new, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        text.parse(CLUSTER.replace(old, new))


def test_ganetis_text_format_converts_to_a_fleet():
    document = fleet.document(CLUSTER)
    assert len(fleet_file.decode(document).hosts) == 3
    a, b, c = document["hosts"]
    assert [host["forced_down"] for host in (a, b, c)] == [False, False, True]
    assert (a["availability_zone"], a["racks"]) == ("main", ["rack:1"])
    assert a["stats"] == {"spindle_capacity": 16}
    # Ganeti's free memory, less the stopped instance's, is what is left.
    assert a["inventory"]["MEMORY_MB"] == {"total": 16384, "reserved": 16384 - 7168 - 7952}
    assert a["inventory"]["DISK_GB"] == {"total": 100, "reserved": 100 - 11 - 20 - 58}
    assert b["inventory"]["DISK_GB"] == {"total": 100, "reserved": 0}
    assert Inventory(**a["inventory"]["VCPU"]).capacity == 8
    web, db, nfs = a["instances"]
    assert web == {
        "uuid": "web",
        "resources": {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 11},
        "secondary": "b",
        "movable": True,
        "request": {"availability_zone": "main"},
        "groups": [{"id": "app:web", "policy": "anti-affinity"}],
    }
    assert not db["movable"] and not nfs["movable"]
    assert nfs["resources"] == {"VCPU": 1, "MEMORY_MB": 1024}


def test_a_fleet_has_ganetis_vcpus_whatever_the_rounding():
    nodes = "".join(f"n{cores}|1|0|1|1|1|{cores}|N|u\n" for cores in range(1, 300))
    hosts = fleet.document(f"g|u|preferred\n\n{nodes}")["hosts"]
    capacities = [Inventory(**host["inventory"]["VCPU"]).capacity for host in hosts]
    assert capacities == [cores * 4 - 1 for cores in range(1, 300)]
