"""Evacuation, relocation, balance, capacity and losses, from the command line."""

import json
import re
from functools import partial

import pytest

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.planning import evacuation, losses
from scheduler_service.planning.options import HostsOptions
from tests.conftest import needing
from tests.support import ganeti
from tests.support.cloud import Cloud, guest, host, ram


@pytest.fixture
def on(manage, file_of):
    """Runs a command on some hosts. Returns its exit status and its JSON."""

    def run(hosts, *arguments):
        result = manage(
            "--fleet", file_of({"hosts": hosts}, "fleet.json"), *arguments, "--format", "json"
        )
        return result.status, json.loads(result.out) if result.out else result.err

    return run


def legs(plan):
    return [(m["wave"], m["instance_uuid"], m["role"], m["from"], m["to"]) for m in plan["moves"]]


def causes(report):
    return {entry["instance_uuid"]: entry["causes"] for entry in report["unplaced"]}


def test_an_evacuation_keeps_requirements_and_lists_what_stays(on):
    ssd = {"required_traits": ["CUSTOM_SSD"]}
    guests = [guest("ssd", request=ssd), guest("pinned", movable=False), guest("huge", 50)]
    hosts = [
        host("a", racks=["r1"], instances=guests),
        host("b", 8, traits=["CUSTOM_SSD"]),
        host("c", 32),
    ]
    status, plan = on(hosts, "evacuate", "--rack", "r1")
    assert (status, legs(plan)) == (3, [(1, "ssd", "primary", "a", "b")])
    assert causes(plan) == {"huge": {"ignore_hosts": 1, "MEMORY_MB": 2}, "pinned": {"immovable": 3}}
    assert plan["score_after"] < plan["score_before"]


def test_what_cannot_move_is_shown_with_its_name_project_and_size(manage, file_of):
    hosts = [host("a", instances=[guest("x", 16, name="db-1", project_id="shop")]), host("b", 8)]
    fleet = file_of({"hosts": [*hosts, host("idle"), host("far", availability_zone="z2")]})
    out = manage("--fleet", fleet, "evacuate", "a", "idle").out
    assert out.startswith("The plan cannot empty a.")
    assert re.search(r"x +db-1 +shop +1 vCPU, 16 GiB +No other host fits", out)
    out = manage(
        "--fleet",
        file_of({"hosts": [hosts[0], host("far", availability_zone="z2"), hosts[1]]}),
        "fleet",
        "check",
    ).out
    assert "  db-1: No other host fits" in out and "With --cross-zones" in out


def test_what_does_not_fit_in_turn_is_placed_together(on):
    guests = [guest(f"vm{n}", gib) for n, gib in enumerate([5, 4, 3])]
    status, plan = on([host("a", instances=guests), host("b", 7), host("c", 5)], "evacuate", "a")
    assert (status, sorted(move["to"] for move in plan["moves"])) == (0, ["b", "b", "c"])


def test_a_primary_fails_over_and_then_its_secondary_is_replaced(on):
    hosts = [host("a", instances=[guest("x", secondary="b")]), host("b", 4), host("c")]
    assert legs(on(hosts, "evacuate", "a")[1]) == [
        (1, "x", "primary", "a", "b"),
        (2, "x", "secondary", "a", "c"),
    ]
    status, plan = on(hosts[:2], "evacuate", "a")
    assert (status, len(plan["moves"]), causes(plan)) == (
        3,
        1,
        {"x": {"ignore_hosts": 1, "primary": 1}},
    )


def test_relocate_replaces_the_secondary_unless_the_primary_is_excluded(on):
    hosts = [
        host("a", instances=[guest("x", secondary="b"), guest("y")]),
        host("b"),
        host("c", 99),
        host("d"),
    ]
    assert legs(on(hosts, "relocate", "X", "--exclude", "d")[1]) == [
        (1, "x", "secondary", "b", "c")
    ]
    assert legs(on(hosts, "relocate", "x", "--exclude", "a")[1])[0] == (1, "x", "primary", "a", "b")
    assert legs(on(hosts, "relocate", "y", "--exclude", "c", "b")[1]) == [
        (1, "y", "primary", "a", "d")
    ]


def test_an_affinity_group_moves_in_one_wave_or_not_at_all(on):
    group = {"id": "g", "policy": "affinity"}
    guests = [guest("big", 9), *(guest(f"m{n}", group=group) for n in range(3))]
    hosts = [host("a", instances=guests), host("b", 11), host("c", 12)]
    status, plan = on(hosts, "evacuate", "a", "--max-parallel", 3)
    assert status == 0
    assert len({(m["wave"], m["to"]) for m in plan["moves"] if m["instance_uuid"] != "big"}) == 1
    assert causes(on(hosts, "evacuate", "a", "--max-parallel", 2)[1])["m0"] == {"max_parallel": 3}


def test_claiming_holds_the_destinations_once(manage, as_json, file_of):
    manage("fleet", "import", file_of({"hosts": [host("a", instances=[guest("x")]), host("b", 4)]}))
    assert "Nothing is claimed" in manage("evacuate", "a").out
    assert "are claimed" in manage("evacuate", "a", "--claim").out
    held = [(claim["host"], claim["state"]) for claim in as_json("claim", "list")["claims"]]
    assert held == [("a", "confirmed"), ("b", "pending")]
    again = as_json("evacuate", "a", "--claim")
    assert [(move["to"], move["pending"]) for move in again["moves"]] == [("b", True)]
    assert len(as_json("claim", "list")["claims"]) == 2
    assert causes(as_json("evacuate", "b")) == {"x": {"moving": 2}}


def test_a_plan_that_a_rival_spoils_is_made_again(connect):
    cloud = Cloud(
        [host("a", instances=[guest("x")]), host("b", 8), host("c", 4)], backend=connect()
    )
    rival, plans = Cloud(backend=connect()), []

    def planner(sandbox):
        plans.append(evacuation.evacuate(sandbox, HostsOptions(hosts=["a"], claim=True)))
        if len(plans) == 1:
            rival.place(["r"], resources=ram(8), force_hosts=["b"])
        return plans[-1]

    cloud.manager.claim_plan(planner)
    assert [plan.moves[0].target for plan in plans] == ["b", "c"]
    assert ("x", "c", "pending") in rival.claims()


def test_disabling_a_rack_records_the_reason(manage, as_json, file_of):
    hosts = [host("a", racks=["r1"]), host("b", racks=["r1", "r2"]), host("c")]
    manage("fleet", "import", file_of({"hosts": hosts}))
    assert as_json("host", "disable", "--rack", "r1", "--reason", "power")["disabled"] == ["a", "b"]
    manage("host", "enable", "b")
    manage("fleet", "import", file_of(as_json("fleet", "export")), "--prune")
    states = [
        (view["enabled"], view["disabled_reason"]) for view in as_json("host", "list")["hosts"]
    ]
    assert states == [(False, "power"), (True, None), (True, None)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["evacuate"], "name a host"),
        (["evacuate", "z"], "no host named z"),
        (["evacuate", "--rack", "z"], "no rack named z"),
        (["relocate", "z"], "instance z has no claim"),
        (["rebalance", "--max-parallel", "0"], "at least 1"),
    ],
)
def test_bad_arguments(on, arguments, message):
    status, error = on([host("a")], *arguments)
    assert status == 2
    assert message in error


def test_an_empty_fleet_has_nothing_to_plan(on, file_of):
    assert on([], "rebalance")[1]["moves"] == []
    assert on([], "fleet", "check")[1] == {"survives": True, "failing": []}
    assert on([], "capacity", file_of({"resources": ram(1)}))[1] == {"fits": 0, "causes": {}}


def test_rebalancing_repairs_a_broken_group_and_does_not_skew_a_spread(on):
    apart, even = (
        {"id": "a", "policy": "anti-affinity"},
        {"id": "e", "policy": "spread", "max_skew": 2},
    )
    hosts = [
        host("a", instances=[guest("x", group=apart), guest("y", group=apart)]),
        host("b", instances=[guest("z")]),
    ]
    assert {m["instance_uuid"] for m in on(hosts, "rebalance")[1]["moves"]} & {"x", "y"}
    fixed = partial(guest, movable=False)
    hosts = [
        host("a", instances=[guest("m", group=even), *(fixed(f"a{n}") for n in range(6))]),
        host("b", instances=[fixed("b0", group=even)]),
        host("c", instances=[fixed(f"c{n}", group=even) for n in range(3)]),
    ]
    assert on(hosts, "rebalance")[1]["moves"] == []


def test_ganetis_score_moves_a_diskless_instance_to_a_host_that_is_over_on_disk(on):
    inventory = {"VCPU": 64, "MEMORY_MB": 65536, "DISK_GB": 10}
    bulky = guest("bulky", movable=False, resources={"DISK_GB": 11})
    hosts = [
        host("a", inventory=inventory, instances=[guest(f"vm{n}", 8) for n in range(5)]),
        host("b", inventory=inventory, instances=[bulky]),
    ]
    assert {move["to"] for move in on(hosts, "rebalance", "--by=ganeti")[1]["moves"]} == {"b"}


def test_capacity_counts_beyond_any_batch_and_names_what_runs_out(on, file_of):
    hosts = [host("a", 2000), host("b", 8), host("c", enabled=False)]
    assert on(hosts, "capacity", file_of({"resources": ram(4)})) == (
        0,
        {"fits": 66, "causes": {"disabled": 1, "VCPU": 1, "MEMORY_MB": 1}},
    )
    assert on(hosts, "capacity", file_of({"resources": ram(4)}), "--without", "a")[1]["fits"] == 2
    assert on(hosts, "capacity", file_of({"resources": {"MEMORY_MB": 1}}))[1]["fits"] == 2008 * 1024


def test_a_count_that_runs_out_of_time_says_so():
    cloud = Cloud([host("a"), host("b")], pulp_solver_timeout_seconds=0.001)
    answer = cloud.call("capacity", request={"resources": {"MEMORY_MB": 1}, "mirrored": True})
    assert answer["cut_short"]


def test_losses_of_hosts_and_of_racks(on):
    hosts = [
        host("a", 8, racks=["r1"], instances=[guest("x", 8)]),
        host("b", 8, racks=["r1"]),
        host("c", 4, racks=["r2"], instances=[guest("y")]),
    ]
    assert on(hosts, "fleet", "check", "--lose", "host") == (0, {"survives": True, "failing": []})
    status, report = on(hosts, "fleet", "check", "--lose", "rack")
    [loss] = report["failing"]
    assert (status, loss["lost"], causes(loss)) == (
        3,
        "r1",
        {"x": {"ignore_hosts": 2, "MEMORY_MB": 1}},
    )


def test_a_failover_may_use_the_memory_that_several_primaries_share(on):
    hosts = [host(name, 4, instances=[guest(f"on-{name}", secondary="s")]) for name in "ab"]
    assert on([*hosts, host("s", 4)], "fleet", "check")[0] == 0


@pytest.mark.parametrize("cluster", ["hbal-evac", "hbal-location-1", "n1-failure", "generated"])
def test_scores_are_hbals(as_json, tmp_path, cluster):
    with needing():
        if cluster == "generated":
            (path := tmp_path / "c.data").write_text(ganeti.make_cluster(8, "--format", "text"))
        else:
            path = ganeti.cases() / f"{cluster}.data"
        output = ganeti.hbal("-t", path)
    scores = [float(score) for score in re.findall(r"\d+\.\d{8}", output)]
    plan = as_json("--fleet", path, "rebalance", "--by", "ganeti")
    # Disks are rounded to GiB, which the smallest of these clusters feel.
    assert plan["score_before"] == pytest.approx(
        scores[0], abs=0.2 if cluster == "hbal-evac" else 1e-3
    )
    assert plan["score_after"] <= scores[-1] + 0.1


def zoned(name, zone, gib=64, **fields):
    return host(name, gib, availability_zone=zone, racks=[f"rack-{name}"], **fields)


def test_an_evacuation_keeps_to_the_zone_and_says_how_to_leave_it(on, manage, file_of):
    hosts = [zoned("a", "z1", instances=[guest("x"), guest("y", 8)]), zoned("b", "z1", 4)]
    hosts.append(zoned("c", "z2"))
    status, plan = on(hosts, "evacuate", "a")
    assert (status, legs(plan)) == (3, [(1, "x", "primary", "a", "b")])
    assert causes(plan) == {"y": {"ignore_hosts": 1, "MEMORY_MB": 1, "availability_zone": 1}}
    out = manage("--fleet", file_of({"hosts": hosts}), "evacuate", "a").out
    assert "1 lacks the memory and 1 is in another zone" in out and "--cross-zones" in out
    status, plan = on(hosts, "evacuate", "--zone", "z1", "--cross-zones")
    assert (status, plan["closed"], {m["to_zone"] for m in plan["moves"]}) == (
        0,
        ["a", "b"],
        {"z2"},
    )


def test_a_plan_opens_with_a_summary_and_describes_each_move(manage, as_json, file_of):
    residents = [guest("x", 16, name="db\x1b1", project_id="shop")]
    fleet = {"hosts": [host("a", instances=residents), host("b")]}
    fleet["aggregates"] = [{"name": "old", "hosts": ["a"]}]
    command = ["--fleet", file_of(fleet), "evacuate", "--aggregate", "old"]
    assert as_json(*command)["moves"] == [
        {"instance_uuid": "x", "name": "db\x1b1", "project_id": "shop", "resources": ram(16)}
        | {"from": "a", "from_node": "a", "from_zone": "nova", "role": "primary", "wave": 1}
        | {"to": "b", "to_node": "b", "to_zone": "nova", "how": "live", "pending": False}
        | {"why": "Its host is being emptied."}
    ]
    lines = manage(*command).out.splitlines()
    assert lines[:2] == [
        "The plan empties a.",
        "It takes 1 move in 1 wave, and copies 16 GiB of memory.",
    ]
    assert re.search(r"x +a +b +live +db\\x1b1 +shop +1 vCPU, 16 GiB +Its host", lines[-1])


def test_a_wave_has_only_so_many_moves_at_each_host(on):
    hosts = [host(n, instances=[guest(f"{n}{i}", 32) for i in range(2)]) for n in "ab"]
    hosts += [host(n, 32) for n in "cdef"]
    plan = on(hosts, "evacuate", "a", "b", "--max-per-host", 1)[1]
    assert [(m["wave"], m["from"]) for m in plan["moves"]] == [
        (1, "a"),
        (1, "b"),
        (2, "a"),
        (2, "b"),
    ]


def test_an_evacuation_puts_a_soft_group_before_free_room(on):
    shy = {"id": "db", "policy": "soft-anti-affinity"}
    hosts = [
        host("a", instances=[guest("x", group=shy)]),
        host("b", 1024, instances=[guest("y", group=shy)]),
        host("c", 128, instances=[guest(f"vm{n}", 2) for n in range(60)]),
    ]
    assert legs(on(hosts, "evacuate", "a")[1]) == [(1, "x", "primary", "a", "c")]


def test_a_daemon_plans_in_a_child_and_refuses_options_that_it_does_not_know():
    cloud = Cloud([host("a", instances=[guest("x")]), host("b")])
    cloud.manager.serve_concurrently()
    assert cloud.manager.plan("evacuate", {"hosts": ["a"], "claim": True})["claimed"]
    assert cloud.claims() == [("x", "a", "confirmed"), ("x", "b", "pending")]
    with pytest.raises(InvalidRequest, match="evacuate: unknown key `host`"):
        cloud.manager.plan("evacuate", {"host": "a"})


def test_a_lost_zones_instances_restart_in_others_unless_they_asked_for_it(on):
    residents = [guest("free"), guest("bound", 8, request={"availability_zone": "z1"})]
    hosts = [zoned("a", "z1", instances=residents), zoned("b", "z1"), zoned("c", "z2")]
    status, report = on(hosts, "fleet", "check", "--lose", "zone")
    [loss] = report["failing"]
    assert (status, list(causes(loss)), loss["resources"]) == (3, ["bound"], ram(8))
    assert loss["summary"] == (
        "Losing z1 (2 hosts) leaves 1 of its 2 instances with no host. "
        "That is 1 vCPU and 8 GiB of memory."
    )


def test_a_lost_racks_instances_restart_in_their_own_zone(on):
    hosts = [zoned("a", "z1", instances=[guest("x", 8)]), zoned("b", "z1", 4), zoned("c", "z2")]
    assert on(hosts, "fleet", "check", "--lose", "rack")[0] == 3
    assert on(hosts, "fleet", "check", "--lose", "rack", "--cross-zones")[0] == 0


@pytest.mark.parametrize(("spare", "stranded"), [(210, 0), (209, 1)])
def test_a_loss_counts_every_kind_of_instance_against_the_same_room(spare, stranded):
    residents = [guest(f"vm{n}", 1, request={"flavor_name": f"f{n}"}) for n in range(210)]
    inventory = {"VCPU": 999, "MEMORY_MB": spare * 1024}
    sandbox = Cloud(
        [host("a", instances=residents), host("b", inventory=inventory)]
    ).manager.sandbox()
    before = dict(sandbox.state.instances)
    assert sum(len(loss.unplaced) for loss in losses.failing(sandbox, "host")) == stranded
    assert sandbox.state.instances == before
