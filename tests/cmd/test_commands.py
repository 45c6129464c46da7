"""scheduler-manage."""

import json
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.cloud import VM, host, ram
from tests.support.servers import BIN, write_config

ETC = Path(__file__).parents[2] / "etc"
FLEET = ETC / "fleet.example.yaml"
REQUEST = ETC / "request.example.json"


def assert_fails(result, status, message):
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert message in result.err
    assert "s3cret" not in result.err


def test_the_demo_shows_each_driver_a_rack_rule_and_a_refusal():
    done = subprocess.run(
        [BIN / "scheduler-manage", "demo"], capture_output=True, text=True, check=True
    )
    for expected in (
        "(chance driver)",
        "(filter driver)",
        "status=optimal",
        "A rack rule",
        "Nearest miss",
    ):
        assert expected in done.stdout
    assert done.stderr == ""


def test_with_no_configuration_it_keeps_a_database_in_the_data_directory(manage, as_json, tmp_path):
    assert "Added or changed 6 hosts" in manage("fleet", "import", FLEET).out
    assert f"{tmp_path}/data/scheduler-service/scheduler.sqlite" in manage("status").out

    answer = as_json("select", REQUEST)
    assert list(answer) == ["request_id", "placements", "solver"]
    assert list(answer["placements"][0]) == [
        "instance_uuid",
        "host",
        "nodename",
        "alternates",
        "secondary",
        "claim_id",
    ]
    assert "FINALIST" in manage("explain", answer["request_id"]).out

    first, second, third = (placement["instance_uuid"] for placement in answer["placements"])
    assert first in manage("claim", "list", "--state", "pending").out
    for action, uuid in (("confirm", first), ("revert", second), ("release", third)):
        assert manage("claim", action, uuid).status == 0
    assert as_json("claim", "list", "--state", "pending") == {"claims": []}
    assert first in manage("host", "show", answer["placements"][0]["host"].upper()).out
    assert as_json("db", "purge") == {"decisions": 0, "tombstones": 0}


def test_hosts_are_disabled_enabled_reported_and_removed(manage, as_json, file_of):
    manage("host", "report", file_of(host("[bold]a")))
    manage("host", "disable", "[BOLD]A")
    assert manage("host", "list").out.splitlines()[1].split()[:2] == ["[bold]a", "disabled"]
    manage("host", "enable", "[bold]a")
    assert as_json("host", "list")["hosts"][0]["enabled"]
    manage("host", "remove", "[bold]a")
    assert as_json("status")["hosts"]["total"] == 0


def test_an_export_is_a_fleet_file_in_either_format(
    manage, as_json, file_of, empty_database, tmp_path
):
    config = (
        "--config-file",
        write_config(tmp_path / "c.conf", database={"connection": empty_database}),
    )
    assert manage(*config, "db", "sync").status == 0
    manage(*config, "fleet", "import", FLEET)
    manage("select", REQUEST, *config)
    exported = json.loads(manage(*config, "fleet", "export").out)
    assert exported == as_json("fleet", "export", "--fleet", file_of(exported))
    assert sum(len(entry["instances"]) for entry in exported["hosts"]) == 5


def test_a_fleet_file_or_a_dry_run_stores_no_claim(manage, as_json, tmp_path):
    assert "Placed 3 instances" in manage("select", REQUEST, "--fleet", FLEET).out
    assert not (tmp_path / "data").exists()
    manage("fleet", "import", FLEET)
    assert "Would place 3 instances" in manage("select", REQUEST, "--dry-run").out
    assert as_json("status")["claims"]["pending"] == 0


def test_a_refusal_exits_3_and_can_be_explained(manage, file_of):
    manage("fleet", "import", file_of({"hosts": [host("a", 8)]}))
    result = manage("select", file_of({"resources": ram(9)}), "--format", "json")
    answer = json.loads(result.out)
    assert list(answer) == ["request_id", "error", "message", "causes", "deciding_cause"]
    assert (result.status, answer["error"], answer["causes"]) == (
        3,
        "NoValidHost",
        {"MEMORY_MB": 1},
    )
    assert "is short of 1 GiB of memory" in manage("explain", answer["request_id"]).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["frobnicate"], "invalid choice: 'frobnicate'"),
        (["host", "show"], "required: HOST"),
        (["host", "list", "--rpc"], "does not take --rpc"),
        (["select", "missing.json"], "missing.json: No such file or directory"),
        (["select", FLEET], "fleet.example.yaml: request: unknown key `hosts`"),
        (["fleet", "import", REQUEST], "request.example.json: fleet: unknown key `resources`"),
        (["host", "disable", "stranger"], "no host named stranger"),
        (["claim", "release", "stranger"], "instance stranger has no claim"),
        (["explain", "req-none"], "no decision is stored for request req-none"),
        (["--config-file", "missing.conf", "status"], "missing.conf: No such file or directory"),
    ],
)
def test_bad_usage_or_input_exits_2(manage, arguments, message):
    assert_fails(manage(*arguments, "--format", "json"), 2, message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[scheduler]\ndriver = magic", "[scheduler] driver: Valid values are"),
        ("[scheduler]\ndriver =", "[scheduler] driver:"),
        (
            "[scheduler]\nmax_attempts = 0",
            "[scheduler] max_attempts: Should be greater than or equal to 1",
        ),
        ("[scheduler]\nmax_attempts =", "[scheduler] max_attempts: it needs a value"),
        ("[scheduler]\nclaim_ttl = 1.5", "[scheduler] claim_ttl:"),
        (
            "[scheduler]\ndrivr = solver",
            "unknown option [scheduler] drivr; did you mean [scheduler] driver?",
        ),
        ("[scheduler]\ncolour = red", "unknown option [scheduler] colour"),
        ("[schedular]\ndriver = solver", "did you mean [scheduler] driver?"),
        ("[DEFAULT]\ndriver = solver", "did you mean [scheduler] driver?"),
        (
            "[default]\ntransport_url = rabbit://u:s3cret@h/",
            "did you mean [DEFAULT] transport_url?",
        ),
        ("[database]\nconection = mysql://u:s3cret@h/d", "did you mean [database] connection?"),
        (
            "[filter_scheduler]\nram_weight_multiplier = nan",
            "ram_weight_multiplier: it must be a finite",
        ),
        ("[filter_scheduler]\nweight_classes = RamWeigher", "did you mean RAMWeigher?"),
        ("[database]\nconnection = s3cret", "[database] connection: not a valid URL"),
        ("[database]\nconnection = mysql://u:a@s3cret@h/d", "write %40 for an @"),
        ("[database]\nconnection = mysql://u:a$s3cret@h/d", "write $$ for a dollar sign"),
        ("[database]\nconnection = oracle://u:s3cret@h/d", "not oracle"),
        ("[DEFAULT]\ntransport_url = pigeon://u:s3cret@h/", "transport_url is not valid"),
        ("[DEFAULT]\ntransport_url = rabbit://u:s3cret@h:port/", "transport_url"),
        ("[DEFAULT]\nrpc_response_timeout = soon", "[DEFAULT] rpc_response_timeout:"),
        ("[database]\n\ns3cret", "line 3"),
        ("[database]\nconnection = mysql://u:a@b/s3cret@h/d", "write %40 for an @"),
        ("[DEFAULT]\ndebug = ture", "[DEFAULT] debug: "),
        ("[DEFAULT]\nhost = a\n transport_url = rabbit://u:s3cret@h/", "transport_url is indented"),
        ("\ufeff[scheduler]", "byte-order mark"),
    ],
)
def test_a_bad_configuration_exits_2(manage, tmp_path, text, message):
    (tmp_path / "bad.conf").write_text(text + "\n")
    assert_fails(manage("--config-file", tmp_path / "bad.conf", "config", "check"), 2, message)


def test_later_files_win_and_other_programs_options_are_pointed_out(as_json, tmp_path):
    first = write_config(
        tmp_path / "1.conf", scheduler={"driver": "solver"}, DEFAULT={"my_ip": "x"}
    )
    second = write_config(tmp_path / "2.conf", Scheduler={"driver": "Chance_Scheduler"})
    report = as_json("--config-file", first, "config", "check", "--config-file", second)
    assert (report["driver"], report["unused_options"]) == ("chance", ["[DEFAULT] my_ip"])


@pytest.mark.parametrize("scheme", ["mysql", "postgresql+psycopg"])
def test_a_database_that_is_down_exits_1(manage, tmp_path, refusing_port, scheme):
    url = f"{scheme}://user:s3cret@127.0.0.1:{refusing_port}/x"
    config = write_config(tmp_path / "c.conf", database={"connection": url})
    for arguments in (["status"], ["db", "sync"]):
        assert_fails(manage("--config-file", config, *arguments), 1, f"127.0.0.1:{refusing_port}")


def test_a_file_that_is_no_database_exits_1(manage, file_of, tmp_path):
    config = write_config(
        tmp_path / "c.conf", database={"connection": f"sqlite:///{file_of([0] * 999)}"}
    )
    assert_fails(manage("--config-file", config, "status"), 1, "file is not a database")


def test_a_full_disk_exits_1():
    with open("/dev/full", "w") as full:
        command = [BIN / "scheduler-manage", "fleet", "export", "--fleet", FLEET]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert_fails(
        SimpleNamespace(status=done.returncode, out="", err=done.stderr), 1, "No space left"
    )


def test_a_broker_that_is_down_exits_1(file_of, tmp_path, refusing_port):
    url = f"rabbit://user:s3cret@127.0.0.1:{refusing_port}/"
    config = write_config(tmp_path / "c.conf", DEFAULT={"transport_url": url})
    arguments = ["--config-file", config, "select", file_of({"resources": VM}), "--rpc"]
    done = subprocess.run(
        [BIN / "scheduler-manage", *arguments], capture_output=True, text=True, timeout=30
    )
    result = SimpleNamespace(status=done.returncode, out=done.stdout, err=done.stderr)
    assert_fails(result, 1, f"the broker at 127.0.0.1:{refusing_port} failed")
