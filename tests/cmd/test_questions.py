"""What operators ask every day: why there, what was refused, what is wrong, what would change."""

import json
import time
from datetime import UTC, datetime

import psutil
import pytest

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.history import Query
from tests.support.cloud import Cloud, guest, host, ram
from tests.support.servers import write_config


def why_not(cloud, uuid, name):
    return cloud.call("explain", instance_uuid=uuid, host=name)["why_not"]


def test_an_instance_is_explained_by_the_decision_that_put_it_there(connect):
    cloud = Cloud([host("a"), host("b", 8)], backend=connect())
    cloud.place(["Web_1%", "É"], request_id="first")
    cloud.place(["WebX1-"], request_id="lookalike", scheduler_hints={"same_host": "web_1%"})
    cloud.call("confirm", instance_uuids=["web_1%"])
    cloud.place(["web_1%"], request_id="trial", dry_run=True)
    cloud.place(["web_1%"], request_id="move", ignore_hosts=["a"])

    def explained(uuid):
        return cloud.call("explain", instance_uuid=uuid)["request_id"]

    assert (explained("WEB_1%"), explained("é")) == ("move", "first")
    cloud.call("revert", instance_uuids=["web_1%"])
    cloud.refusal(["web_1%"], request_id="too large", resources=ram(99))
    assert explained("web_1%") == "first"
    cloud.call("release", instance_uuids=["web_1%"])
    assert explained("web_1%") == "too large"
    with pytest.raises(InvalidRequest, match="no claim, and no decision"):
        explained("web")


def test_why_not_there_names_every_rule_in_the_way(driver):
    hosts = [host("a", 4), host("b", 2, enabled=False), host("c", 4), host("d", 4)]
    cloud, group = Cloud(hosts, driver=driver), {"id": "g", "policy": "anti-affinity"}
    cloud.place(["x"], group=group, force_hosts=["c"], resources=ram(1))
    cloud.place(["y"], group=group, ignore_hosts=["d"], resources=ram(3))
    assert why_not(cloud, "y", "B")["lacks"] == {
        "disabled": "is disabled",
        "MEMORY_MB": "is short of 1 GiB of memory",
    }
    assert list(why_not(cloud, "y", "c")["lacks"]) == ["anti-affinity"]
    assert list(why_not(cloud, "y", "d")["lacks"]) == ["ignore_hosts"]
    assert "a has it" in why_not(cloud, "y", "a")["message"]  # It does not count against itself.
    assert len(cloud.claims()) == 2


def test_why_not_there_names_the_weigher_that_decided(weighing_driver):
    hosts = [host("a", 64), host("b", 32), host("c", 16, instances=[guest("imported")])]
    cloud = Cloud(hosts, driver=weighing_driver)
    assert cloud.place(["x"]) == ["a"]
    verdict = why_not(cloud, "x", "b")
    assert "ranks 2 of 3, behind a, most of all by RAMWeigher" in verdict["message"]
    assert verdict["finalists"] == cloud.explain()["finalists"][1::-1]
    assert cloud.call("explain", request_id=cloud.last_request_id, host="b")["why_not"] == verdict
    assert "by no stored decision" in cloud.call("explain", instance_uuid="imported")["message"]
    assert "ahead of c" in why_not(cloud, "imported", "b")["message"]


def test_history_is_found_across_pages_and_by_age(connect, monkeypatch):
    monkeypatch.setattr("scheduler_service.backends.sql.history.CHUNK", 3)
    cloud, start = Cloud([host("a")], backend=connect()), 1_000_000
    for number in range(10):
        cloud.now = start + 100 * number
        ask = cloud.refusal if number % 2 else cloud.place
        ask(request_id=str(number), resources=ram(99 if number % 2 else 1))

    def found(*args, **fields):
        return "".join(
            each.request_id for each in connect().decisions.search(Query(*args, **fields))
        )

    assert found() == "9876543210"
    assert found(start + 300, only_unplaced=True) == "9753"
    assert found(start + 901) == ""


def test_requests_come_from_flags_and_their_decisions_are_listed(manage, as_json, file_of):
    manage("fleet", "import", file_of({"hosts": [host("a", 16)]}))
    assert as_json("capacity", "--ram", "1.5G")["fits"] == 10
    assert [manage("capacity", "--ram", 4096, "--count", n).status for n in (4, 5)] == [0, 3]
    placed = as_json("select", "--vcpus", 2, "--ram", "4GiB", "--count", 2)
    amended = as_json("select", file_of({"resources": {"vcpu": 1, "memory_mb": 1}}), "--vcpus", 5)
    refused = as_json("select", "--disk", "1T")
    assert as_json("host", "list")["hosts"][0]["resources"]["VCPU"]["used"] == 9
    assert "8/16 GiB  50% MEMORY" in manage("host", "list").out
    assert "short of 1 TiB of disk" in refused["message"]
    uuid = placed["placements"][1]["instance_uuid"]
    assert f"{uuid} is on a." in manage("explain", "--instance", uuid, "--host", "a").out

    def listed(*flags):
        return [each["request_id"] for each in as_json("decision", "list", *flags)["decisions"]]

    ids = [each["request_id"] for each in (refused, amended, placed)]
    assert listed() == listed("--since", "2 hours ago") == listed("--since", "2001-01-01") == ids
    assert listed("--refused", "--since", "5m") == listed("--limit", 1) == ids[:1]
    assert listed("--since", datetime.fromtimestamp(time.time() + 5, UTC).isoformat()) == []
    assert "raise --limit" in manage("decision", "list", "--limit", 2).err
    assert len(as_json("trace", "export")) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["select"], "give a request's file, or --vcpus"),
        (["select", "--vcpus", "1.5"], "1.5 is not a whole amount of VCPU"),
        (["select", "--vcpus", "4G"], "not a whole amount"),
        (["select", "--ram", "lots"], "not a whole amount"),
        (["select", "--disk", "100M"], "not a whole amount of DISK_GB"),
        (["decision", "list", "--since", "01/02/2030"], "neither an age"),
        (["explain"], "REQUEST_ID --instance is required"),
        (["host", "report", "--complete"], "needs a file"),
        (["host", "report", "--disk-path", "/no/such"], "/no/such: No such file"),
    ],
)
def test_bad_flags_exit_2(manage, arguments, message):
    result = manage(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_size_is_echoed_with_its_unit_and_causes_are_in_words(manage, file_of):
    manage("fleet", "import", file_of({"hosts": [host("a", 2), host("b", enabled=False)]}))
    assert manage("capacity", "--ram", 32).out.splitlines() == [
        "64 more instances with 32 MiB of memory would fit.",
        "After those, no host could take another: 1 is disabled and 1 lacks the memory.",
    ]
    assert "1 instance with 32 MiB of memory" in manage("select", "--ram", 32).out
    assert "instances with 32 MiB of memory" in manage("make-room", "--ram", 32).out
    assert "No host is in zone mars." in manage("select", "--ram", 1, "--zone", "mars").out
    ignoring = manage("select", file_of({"resources": ram(1), "ignore_hosts": ["a", "b"]}))
    assert "Of 2 hosts, 2 are left out by the request." in ignoring.out
    assert ["MEMORY", "32", "MiB", "2", "GiB", "66", "GiB"] in map(
        str.split, manage("status").out.splitlines()
    )


def test_status_warns_of_hosts_that_need_attention():
    silent = [host(f"s{n:02}") for n in range(12)]
    cloud = Cloud([host("late"), host("full", 2, instances=[guest("x")]), host("fine"), *silent])
    cloud.manager.heartbeat("late")
    cloud.now += 61
    cloud.manager.heartbeat("full")
    cloud.manager.heartbeat("fine")
    down, overfull, unheard = cloud.call("status")["warnings"]
    assert (down["message"], overfull["message"]) == ("Down: late", "Overfull: full")
    assert (unheard["kind"], unheard["count"]) == ("never_heard_from", 12)
    assert unheard["message"].endswith("s09 and 2 more")


def test_an_audit_finds_and_releases_only_what_a_complete_report_left_out(manage, as_json, file_of):
    guests = [guest(name) for name in ("kept", "gone", "moved", "back")]
    arriving = [guest("moved", state="pending"), guest("elsewhere")]
    listed = [
        host("a", instances=[*guests, guest("new", state="pending")]),
        host("b", instances=arriving),
    ]
    manage("fleet", "import", file_of({"hosts": listed}))
    manage("host", "report", file_of(host("b")))
    assert "No claim is missing" in manage("claim", "audit").out
    manage("host", "report", file_of(host("a", instances=guests[:1])), "--complete")
    manage("host", "report", file_of(host("a", instances=guests[3:])))

    def claims(*command):
        return [(c["instance_uuid"], c["host"], c["state"]) for c in as_json(*command)["claims"]]

    drift = [("gone", "a", "confirmed"), ("moved", "a", "confirmed")]
    assert claims("claim", "audit") == claims("claim", "audit", "--fix") == drift
    assert claims("claim", "audit") == []
    assert claims("claim", "list") == [
        ("back", "a", "confirmed"),
        ("kept", "a", "confirmed"),
        ("new", "a", "pending"),
        ("elsewhere", "b", "confirmed"),
        ("moved", "b", "confirmed"),
    ]


def test_a_dry_import_says_what_the_real_one_does(manage, as_json, file_of):
    pool = {"name": "pool", "hosts": ["a"]}
    before = {
        "hosts": [host("a", instances=[guest("x")]), host("b"), host("c")],
        "aggregates": [pool],
    }
    manage("fleet", "import", file_of(before))
    stored = as_json("fleet", "export")
    hosts = [host("a"), host("c", racks=["r"]), host("d", instances=[guest("x", 8)])]
    after = file_of({"hosts": hosts, "aggregates": [pool | {"metadata": {"k": "v"}}]})
    report = as_json("fleet", "import", after, "--prune", "--dry-run")
    assert "Would remove 1 host," in manage("fleet", "import", after, "--prune", "--dry-run").out
    assert as_json("fleet", "export") == stored
    resized = {"resources.MEMORY_MB": {"from": 4096, "to": 8192}}
    assert [list(entry.values()) for entry in report.pop("changes")] == [
        ["remove", "host", "b", {}],
        ["change", "host", "c", {"racks": {"from": [], "to": ["r"]}}],
        ["add", "host", "d", {}],
        ["change", "aggregate", "pool", {"metadata.k": {"from": None, "to": "v"}}],
        ["change", "instance", "x", {"host": {"from": "a", "to": "d"}, **resized}],
    ]
    assert as_json("fleet", "import", after, "--prune") == report
    assert as_json("fleet", "import", after, "--prune", "--dry-run")["changes"] == []


def test_a_machine_reports_its_totals_and_keeps_what_was_set(manage, as_json, file_of, tmp_path):
    config = ("--config-file", write_config(tmp_path / "c.conf", DEFAULT={"host": "me"}))
    stock = {
        "VCPU": {"total": 999, "allocation_ratio": 4},
        "MEMORY_MB": {"total": 9, "reserved": 5},
    }
    listed = {"host": "me", "racks": ["r"], "inventory": stock | {"CUSTOM_GPU": 2}}
    manage("fleet", "import", file_of({"hosts": [listed]}))
    assert manage(*config, "host", "report", "--disk-path", tmp_path).status == 0
    [view] = as_json("host", "list")["hosts"]
    assert {name: use["capacity"] for name, use in view["resources"].items()} == {
        "VCPU": 4 * psutil.cpu_count(),
        "MEMORY_MB": psutil.virtual_memory().total // 2**20 - 5,
        "DISK_GB": psutil.disk_usage(str(tmp_path)).total // 2**30,
        "CUSTOM_GPU": 2,
    }
    assert (view["racks"], view["last_heartbeat"]) == (["r"], None)
    assert manage("select", "--ram", 100).status == 0  # Its max_unit has followed its total.


def test_users_text_stays_plain_in_every_table(manage, file_of, tmp_path):
    name, reason = "[red]<b>\"a'\u202e\u2028%s{0}", "x\x1b[2J\r\ny\x9b"
    manage("fleet", "import", file_of({"hosts": [host(name, 8, racks=[name]), host("b", 2)]}))
    request = {"resources": ram(4), "instance_uuids": [name], "extra_specs": {"k": reason}}
    outputs = [
        manage("select", file_of(request)),
        manage("host", "disable", name, "--reason", reason),
    ]
    manage("claim", "confirm", name)
    manage("host", "report", file_of(host(name, 1)), "--complete")
    (tmp_path / "trace").write_text(json.dumps({"select": {"resources": ram(99)}}))
    fleet = file_of({"hosts": [host(name, disabled_reason=reason + "!")]})
    for command in (
        ["host", "list"],
        ["host", "show", name],
        ["status"],
        ["claim", "audit"],
        ["decision", "list"],
        ["explain", "--instance", name, "--host", name],
        ["evacuate", name],
        ["fleet", "check", "--lose", "rack"],
        ["fleet", "import", fleet, "--dry-run"],
        ["replay", tmp_path / "trace", "--fleet", fleet],
        ["host", "show", name + reason],
    ):
        outputs.append(manage(*command))
    for text in (output.out + output.err for output in outputs):
        assert "[red]<b>\"a'\\u202e\\u2028%s{0}" in text
        assert text.replace("\n", "").isprintable()
    assert "x\\x1b[2J\\r\\ny\\x9b" in outputs[2].out


def test_commands_say_when_nothing_was_changed_or_kept(manage, as_json, file_of):
    fleet = file_of({"hosts": [host("a", instances=[guest("vm", state="pending")])]})
    assert "nothing is stored" in manage("host", "disable", "a", "--fleet", fleet).err
    assert manage("fleet", "import", fleet).err == ""
    time.sleep(1)
    [change] = as_json("fleet", "import", fleet, "--dry-run")["changes"]
    assert list(change["fields"]) == ["expires_at"]
    assert manage("claim", "confirm", "VM").out == "Confirmed VM.\n"
    assert manage("claim", "revert", "vm").out == "Nothing was pending for vm.\n"
    assert manage("--version").out.split() == ["scheduler-manage", as_json("status")["version"]]


def test_a_report_of_totals_keeps_the_ratios(manage, as_json, file_of):
    stocks = {"VCPU": {"total": 8, "allocation_ratio": 4}}
    manage("fleet", "import", file_of({"hosts": [{"host": "a", "inventory": stocks}]}))
    manage("host", "report", file_of({"host": "a", "inventory": {"VCPU": 10}}), "--totals-only")
    assert as_json("status")["resources"]["VCPU"]["capacity"] == 40
