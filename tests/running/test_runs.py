"""plan run on a fleet of our own, with real programs."""

import io
import json
import signal
import time
from contextlib import suppress

import psutil
import pytest

from scheduler_service.running import runner
from tests.support.cloud import Cloud, guest, host
from tests.support.servers import wait_until, write_config


def three_on_a(site, *flags):
    site.load(host("a", instances=[guest("x"), guest("y"), guest("z")]), host("b"))
    return site.plan("evacuate", "a", *flags)


def four_hosts(site):
    site.load(*(host(n, instances=[guest(f"{n}1"), guest(f"{n}2")]) for n in "abcd"))
    return site.plan("maintenance", "--max-down=2")


def started(site, count):
    wait_until(lambda: len(site.real.calls()) == count)


def keepers(process):
    return psutil.Process(process.pid).children(recursive=True)


def test_an_evacuation_is_made_once_and_leaves_its_host_disabled(site):
    three_on_a(site, "--max-parallel=2")
    done = site.run()
    assert (done.status, done.report["counts"]) == (0, {"moved": 3})
    assert sorted(site.real.calls()) == [[uuid, "a", "b", "live"] for uuid in "xyz"]
    assert site.real.details("x")["resources"] == guest("x")["resources"]
    assert "Wave 2 of 2: 1 move to make." in done.err
    assert site.disabled() == {"a": "plan run: evacuate"}
    site.check()
    assert (site.run().report["counts"], len(site.real.calls())) == ({"moved_earlier": 3}, 3)


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("\n", 130), ("no\n", 130), ("", 2)])
def test_it_asks_first(site, monkeypatch, answer, status):
    three_on_a(site)
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    done = site.manage("plan", "run", site.file, "--command", site.real.move)
    assert "has 3 moves in 1 wave.\nLive migrations: 3.\nIt disables a.\nGo ahead?" in done.err
    assert done.status == status
    assert bool(site.real.calls()) == bool(site.disabled()) == (status == 0)


def test_names_reach_the_program_as_they_are(site):
    odd = "$(touch hit); `touch hit` *"
    site.load(host("a b", instances=[guest(odd)]), host("c"))
    site.plan("evacuate", "a b")
    assert site.run().status == 0
    assert site.real.guests() == {odd: "c"}
    assert not (site.real.folder / "hit").exists()


def test_a_failed_move_is_reverted_and_stops_the_run_until_the_next(site):
    three_on_a(site, "--max-parallel=2")
    site.real.set("fail", "x")
    done = site.run()
    assert (done.status, done.outcomes) == (1, {"x": "failed", "y": "moved", "z": "not_started"})
    assert 'status 7, after printing "the network is down"' in done.report["moves"][0]["error"]
    site.check()
    site.real.set("fail")
    assert site.run().outcomes == {"x": "moved", "y": "moved_earlier", "z": "moved"}
    site.check()


def test_a_wide_wave_is_made_a_few_at_a_time_and_a_failure_frees_the_rest(site, monkeypatch):
    monkeypatch.setattr(runner, "AT_ONCE", 1)
    three_on_a(site)
    site.real.set("fail", "y")
    assert site.run().outcomes == {"x": "moved", "y": "failed", "z": "not_started"}
    site.check()


def test_a_claimed_plan_is_run_on_the_claims_that_it_holds(site):
    three_on_a(site, "--claim", "--max-parallel=2")
    assert site.run().report["counts"] == {"moved": 3}
    site.check()


def test_what_was_deleted_or_moved_by_hand_is_passed_over(site):
    three_on_a(site)
    site.manage("claim", "release", "x")
    site.load(host("b", instances=[guest("y")]))
    assert site.run().outcomes == {"x": "deleted", "y": "moved_earlier", "z": "moved"}


def test_a_plan_that_leaves_an_instance_behind_is_run_and_exits_3(site):
    site.load(host("a", instances=[guest("x"), guest("y", movable=False)]), host("b"))
    site.plan("evacuate", "a")
    done = site.run()
    assert (done.status, done.outcomes) == (3, {"x": "moved"})
    assert "no way to move 1 instance" in done.report["message"]


def test_the_program_is_told_which_devices_the_instance_was_given(site):
    gpus = [{"address": f"d{n}", "type": "GPU"} for n in range(2)]
    needy = [guest(uuid, request={"devices": [{"type": "GPU"}]}) for uuid in "xy"]
    site.load(host("a", devices=gpus, instances=needy), host("b", devices=gpus))
    site.plan("evacuate", "a")
    assert site.run().status == 0
    given = {site.real.details(uuid)["assignment"]["devices"][0]["address"] for uuid in "xy"}
    assert (given, site.real.calls()[0][3]) == ({"d0", "d1"}, "cold")


CHANGES = {
    "Host b is disabled": lambda site: site.manage("host", "disable", "b"),
    "Host b is short of 2 GiB": lambda site: site.load(host("b", instances=[guest("big", 54)])),
    "It is now on c": lambda site: site.load(host("c", instances=[guest("z")])),
    "Its host, a, is down": lambda site: site.manage("host", "down", "a"),
    "Host a has new, which the plan": lambda site: site.load(host("a", instances=[guest("new")])),
    "marked as not movable": lambda s: s.load(host("a", instances=[guest("z", movable=False)])),
    "There is no node c on b": lambda site: site.file.write_text(
        site.file.read_text().replace('"to_node": "b"', '"to_node": "c"')
    ),
    "this fleet lacks its host b": lambda site: site.manage("host", "remove", "b"),
    "but ours has": lambda site: site.load(host("b", uuid="00000000-0000-4000-8000-000000000001")),
    "none of the instances": lambda site: site.manage("claim", "release", "x", "y", "z"),
}


@pytest.mark.parametrize("message", CHANGES)
def test_a_plan_that_is_stale_or_another_fleets_is_refused_before_anything_moves(site, message):
    three_on_a(site, "--max-parallel=1")
    CHANGES[message](site)
    before = site.json("fleet", "export")
    done = site.run()
    assert (done.status, done.out, site.real.calls()) == (2, "", [])
    assert message in done.err
    assert site.json("fleet", "export") == before


def test_a_claimed_move_that_its_target_has_reported_is_left_to_the_operator(site, file_of):
    three_on_a(site, "--claim")
    site.manage("host", "report", file_of(host("b", instances=[guest("x")])))
    assert "Confirm its claim if it is there" in site.run().err
    assert site.real.calls() == []


def test_a_move_that_a_caller_is_making_is_not_made_again(site, file_of):
    three_on_a(site)
    move = {"resources": guest("x")["resources"], "instance_uuids": ["x"], "force_hosts": ["b"]}
    assert site.manage("select", file_of(move)).status == 0
    assert "Another move of it is under way" in site.run().err
    assert site.real.calls() == []


def edited(number, **fields):
    return lambda plan: plan["moves"][number].update(fields)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda plan: "", "it is empty"),
        (lambda plan: "The plan empties a.\n", "save a plan with --format json"),
        (lambda plan: json.dumps(plan)[:200], "it ends too soon"),
        (lambda plan: '{"hosts": []}', "it is not a plan"),
        (lambda plan: '{"a": ' + "[" * 100_000, "nested too deeply"),
        (lambda plan: plan.update(rounds=[]), "either moves or rounds"),
        (lambda plan: plan["moves"].append(plan["moves"][2]), "instance z is listed twice"),
        (lambda plan: plan["moves"].reverse(), "wave 1 comes after wave 2"),
        (edited(2, how="teleport"), "plan.moves[2].how"),
        (edited(2, how="mirror"), "a primary cannot move by mirror"),
        (edited(2, to="a", to_node="a"), "to the same host"),
        (edited(2, name="\ud800"), "plan.moves[2]"),
    ],
)
def test_a_malformed_plan_is_refused(site, damage, message):
    cloud = Cloud([host("a", instances=list(map(guest, "xyz"))), host("b")])
    text = damage(plan := cloud.manager.plan("evacuate", {"hosts": ["a"], "max_parallel": 2}))
    site.file.write_text(json.dumps(plan) if text is None else text)
    done = site.run()
    assert (done.status, done.err.count("\n"), site.real.calls()) == (2, 1, [])
    assert message in done.err


def test_a_plan_is_the_same_plan_however_it_was_saved(site):
    plan = four_hosts(site)
    assert site.run().status == 4
    site.file.write_text(json.dumps(plan, indent=4, sort_keys=True), "utf-16", newline="\r\n")
    assert "Round 2 of 2 has emptied" in site.run().report["message"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name the program that moves an instance"),
        (["--command", "no-such-program"], "no executable program named 'no-such-program'"),
        (["--command", "true", "--after-round", "true"], "a plan of evacuate has no rounds"),
        (["--command", "true", "--fleet", "fleet.json"], "does not take --fleet"),
    ],
)
def test_bad_flags_are_refused(site, flags, message):
    three_on_a(site)
    done = site.manage("plan", "run", site.file, "--yes", *flags)
    assert (done.status, site.disabled()) == (2, {})
    assert message in done.err


def test_a_maintenance_stops_after_each_round_and_keeps_an_operators_host_disabled(site):
    site.load(*(host(n, instances=[guest(f"{n}1")]) for n in "abcd"))
    site.manage("host", "disable", "d", "--reason", "bad fan")
    for each in site.plan("maintenance", "--max-down=2")["rounds"]:
        done = site.run()
        assert (done.status, done.report["result"]) == (4, "paused")
        ours = dict.fromkeys(each["hosts"], "plan run: in maintenance")
        assert site.disabled() == ours | {"d": "bad fan"}
        assert not set(site.real.guests().values()) & set(each["hosts"])
    assert (site.run().status, site.disabled()) == (0, {"d": "bad fan"})
    site.check()


def test_a_maintenance_survives_a_kill_and_a_failed_move_and_does_nothing_twice(site):
    rounds, patch = four_hosts(site)["rounds"], ("--after-round", site.real.patch)
    quick, slow, failing, _ = (move["instance_uuid"] for move in rounds[0]["moves"])
    site.real.set("hold", slow, failing)
    process = site.launch(*patch)
    started(site, 4)
    wait_until(lambda: site.real.guests()[quick] not in rounds[0]["hosts"])
    rival = site.run(*patch)
    assert (rival.status, rival.report["result"]) == (4, "blocked")
    assert f"Process {process.pid} on" in rival.report["message"]
    process.kill()
    process.wait()

    site.real.set("fail", failing)
    site.real.set("hold", slow, "patch")
    process = site.launch(*patch)
    while "Could not move" not in process.stdout.readline():
        assert process.poll() is None
    site.real.set("fail")
    site.real.set("hold", "patch")
    wait_until(lambda: site.real.calls("patches"))
    process.kill()
    process.wait()

    site.real.set("hold")
    assert site.run(*patch).status == 0
    planned = [move["instance_uuid"] for each in rounds for move in each["moves"]]
    assert sorted(call[0] for call in site.real.calls()) == sorted([*planned, failing])
    assert site.real.calls("patches") == [each["hosts"] for each in rounds]
    assert site.disabled() == {}
    site.check()
    assert (site.run(*patch).status, len(site.real.calls("patches"))) == (0, 2)


def test_a_round_whose_program_fails_keeps_its_hosts_disabled(site):
    rounds, patch = four_hosts(site)["rounds"], ("--after-round", site.real.patch)
    site.real.set("fail", "patch")
    done = site.run(*patch)
    assert (done.status, list(site.disabled())) == (1, rounds[0]["hosts"])
    assert "no route to the mirror" in done.report["message"]
    site.real.set("fail")
    assert site.run(*patch).status == 0
    assert site.real.calls("patches") == [each["hosts"] for each in [rounds[0], *rounds]]


def test_no_round_starts_until_the_last_ones_hosts_are_up(site, monkeypatch):
    monkeypatch.setattr(runner, "_RETURN_SECONDS", 0.05)
    first = four_hosts(site)["rounds"][0]["hosts"]
    site.run()
    site.manage("host", "down", first[0])
    assert f"Bring {first[0]} back up" in site.run().report["message"]
    assert list(site.disabled()) == first
    site.manage("host", "up", first[0])
    assert "Round 2 of 2 has emptied" in site.run().report["message"]


def test_a_maintenance_that_no_longer_holds_names_the_hosts_for_a_new_plan(site):
    left = four_hosts(site)["rounds"][1]["hosts"]
    site.run()
    site.load(host(left[0], instances=[guest("new")]))
    done = site.run()
    assert (done.status, done.report["hosts_left"], site.disabled()) == (3, left, {})
    assert f"Host {left[0]} has new" in done.report["message"]
    site.plan("maintenance", *left, "--max-down=2")
    assert site.run("--after-round", site.real.patch).status == 0
    site.check()


def test_balancing_waits_for_an_unfinished_maintenance(site):
    first = four_hosts(site)["rounds"][0]["hosts"]
    site.run()
    site.load(host("empty"))
    assert site.plan("rebalance")["moves"]
    assert (site.run().status, len(site.real.calls())) == (4, 4)
    site.manage("host", "enable", *first)
    assert site.run().status == 0


def test_ctrl_c_lets_the_moves_under_way_end_and_their_claims_are_renewed(site, tmp_path):
    three_on_a(site, "--max-parallel=2")
    site.real.set("hold", "x")
    process = site.launch("--config-file", write_config(tmp_path / "c", scheduler={"claim_ttl": 2}))
    started(site, 2)
    process.send_signal(signal.SIGINT)
    time.sleep(2.5)
    assert ("x", "b", "pending") in site.claims()
    site.real.set("hold")
    assert "Moves: 2 moved, 1 not started." in process.communicate()[0]
    assert process.returncode == 130
    site.check()


def test_a_move_that_ended_after_its_claim_had_lapsed_is_recorded_by_any_later_run(site, tmp_path):
    three_on_a(site, "--max-parallel=1")
    site.real.set("hold", "x")
    process = site.launch("--config-file", write_config(tmp_path / "c", scheduler={"claim_ttl": 1}))
    started(site, 1)
    orphans = keepers(process)
    process.kill()
    site.real.set("hold")
    psutil.wait_procs(orphans, 0.5)
    wait_until(lambda: ("x", "b", "pending") not in site.claims())
    site.plan("rebalance", "--max-moves=0")
    assert "An earlier run started a move. Moved x from a to b." in site.run().err
    site.check()


def test_a_program_that_died_with_the_run_is_run_again_unless_its_move_was_reported(site, file_of):
    three_on_a(site)
    site.real.set("hold", "x", "y", "z")
    process = site.launch()
    started(site, 3)
    for each in [process, *keepers(process)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
    site.real.set("hold")
    site.real.start([arrived := host("b", instances=[guest("x")])])
    site.manage("host", "report", file_of(arrived))
    left = host("a", instances=[guest("y"), guest("z")])
    site.manage("host", "report", "--complete", file_of(left))
    assert site.run().outcomes == {"x": "moved_earlier", "y": "moved", "z": "moved"}
    site.check()


def test_a_consolidation_leaves_its_emptied_hosts_disabled(site):
    site.load(*(host(name, instances=[guest(f"{name}1", 20)]) for name in "abc"))
    emptied = site.plan("consolidate")["emptied"]
    assert (site.run().status, len(emptied)) == (0, 2)
    assert site.disabled() == dict.fromkeys(emptied, "plan run: consolidate")
    site.check()


def test_the_request_fits_once_room_has_been_made(site):
    site.load(*(host(name, instances=[guest(f"{name}1", 20)]) for name in "abc"))
    assert site.manage("select", "--ram=60G").status == 3
    site.plan("make-room", "--ram=60G")
    assert (site.run().report["counts"], site.disabled()) == ({"moved": 1}, {})
    assert site.manage("select", "--ram=60G").status == 0
