"""Steps that judge `scheduler-manage`'s audit and plans, and its running of them through Nova.

`NOVA_LAB_MANAGE` holds that command, with the flags that name its configuration.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import uuid
from collections import Counter
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from .cloud import restart_compute
from .cloud_client import Cloud, Failed, expect, host_of, task
from .record import Json
from .seed import connect


def _command(*arguments: str) -> list[str]:
    if not (command := shlex.split(os.environ.get("NOVA_LAB_MANAGE", ""))):
        raise Failed("set NOVA_LAB_MANAGE to scheduler-manage and its --config-file flags")
    return [*command, *arguments, "--format=json"]


def _manage(*arguments: str, statuses: tuple[int, ...] = (0, 3)) -> Json:
    done = subprocess.run(_command(*arguments), capture_output=True, text=True)
    if done.returncode not in statuses:
        said = (done.stderr + done.stdout)[:2500]
        raise Failed(f"{' '.join(arguments)} exited with {done.returncode}: {said}")
    return dict(json.loads(done.stdout))


def _to_run(cloud: Cloud, plan: Json) -> list[str]:
    """Save a plan, and return the arguments that run it."""
    expect("unplaced", plan["unplaced"], [])
    (path := cloud.settings.path("plan.json")).write_text(json.dumps(plan))
    for host in cloud.hosts:
        cloud.undo.append(partial(cloud.set_service, host, status="enabled"))
    return ["plan", "run", str(path), "--yes"]


def _statuses(cloud: Cloud) -> dict[str, str]:
    return {server: cloud.show(server)["status"] for server in cloud.servers()}


def _disabled(cloud: Cloud) -> dict[str, str]:
    services = cloud.nova("GET", "/os-services?binary=nova-compute")["services"]
    return {s["host"]: s["disabled_reason"] for s in services if s["status"] == "disabled"}


def _expect_findings(*wanted: tuple[str, list[str], list[str]]) -> None:
    found = _manage("fleet", "audit")["findings"]
    expect("findings", tuple((f["kind"], f["hosts"], f["instances"]) for f in found), wanted)


def _break_a_group(cloud: Cloud, flavor: str, host: str) -> list[str]:
    """Nova's API will not break a group, so a soft one is made hard in its database."""
    group = cloud.group("soft-anti-affinity")
    members = cloud.boot_many(flavor, 2, host=host, hints={"group": group})
    harden = sa.text(
        "UPDATE instance_group_policy SET policy = 'anti-affinity' "
        "WHERE group_id = (SELECT id FROM instance_groups WHERE uuid = :group)"
    )
    with connect(cloud.settings.database("api")) as connection:
        connection.execute(harden, {"group": group})
    return sorted(members)


def _carry_out(cloud: Cloud, plan: Json) -> Counter[str]:
    """Run a plan, check that each server is where it says and as it was, and count the ways."""
    before = _statuses(cloud)
    report = _manage(*_to_run(cloud, plan), statuses=(0,))
    expect("outcomes", report["counts"], {"moved": len(plan["moves"])})
    for move in plan["moves"]:
        server = move["instance_uuid"]
        ended = {"live": "completed", "cold": "confirmed", "evacuate": "done"}[move["how"]]
        expect("migration", cloud.migration(server)["status"], ended)
        expect("host", host_of(cloud.show(server)), move["to"])
    expect("statuses", _statuses(cloud), before)
    expect("disabled hosts", list(_disabled(cloud)), plan["closed"])
    return Counter(move["how"] for move in plan["moves"])


def _populate(cloud: Cloud, source: str) -> None:
    """Put a running server, a stopped one and a group's member on one host."""
    flavor, hints = cloud.flavor(ram=2048), {"group": cloud.group("anti-affinity")}
    cloud.boot(flavor, host=cloud.hosts[-1], hints=hints)
    cloud.boot(cloud.flavor(ram=8192), host=cloud.hosts[1])  # The peer's host is then the emptiest.
    cloud.boot(flavor, host=source, hints=hints)
    cloud.boot(flavor, host=source)
    cloud.act(cloud.boot(flavor, host=source)[0], {"os-stop": None}, "SHUTOFF")


def audit(cloud: Cloud) -> None:
    flavor, (first, second, third) = cloud.flavor(), cloud.hosts[:3]
    migrating, _ = cloud.boot(flavor, host=first)
    cloud.act(migrating, {"migrate": None}, "VERIFY_RESIZE")
    _expect_findings()
    unplaced = _manage("evacuate", first)["unplaced"]
    listed = [(each["instance_uuid"], list(each["causes"])) for each in unplaced]
    expect("unplaced", listed, [(migrating, ["unconfirmed"])])

    leak, provider = str(uuid.uuid4()), cloud.providers[first].rpartition("/")[2]
    owners = {"project_id": leak, "user_id": leak, "consumer_type": "INSTANCE"}
    held = {"allocations": {provider: {"resources": {"VCPU": 1}}}, "consumer_generation": None}
    cloud.placement("PUT", f"/allocations/{leak}", held | owners)
    cloud.undo.append(partial(cloud.placement, "DELETE", f"/allocations/{leak}"))
    missing, _ = cloud.boot(flavor, host=second)
    cloud.placement("DELETE", f"/allocations/{missing}")
    members = _break_a_group(cloud, flavor, third)
    _expect_findings(
        ("broken_group", [third], members),
        ("leaked_allocation", [first], [leak]),
        ("missing_allocation", [second], [missing]),
    )
    cloud.act(migrating, {"revertResize": None})
    expect("ways", _carry_out(cloud, _manage("evacuate", second)), {"live": 1})


def plan_evacuation(cloud: Cloud) -> None:
    _populate(cloud, source := cloud.hosts[0])
    expect("ways", _carry_out(cloud, _manage("evacuate", source)), {"live": 2, "cold": 1})
    _expect_findings()


def plan_evacuation_of_dead_host(cloud: Cloud) -> None:
    _populate(cloud, source := cloud.hosts[0])
    cloud.set_service(source, forced_down=True)
    try:
        _expect_findings(("host_down", [source], sorted(cloud.servers(f"?host={source}"))))
        expect("ways", _carry_out(cloud, _manage("evacuate", source)), {"evacuate": 3})
        _expect_findings()
    finally:
        restart_compute(cloud.settings, source)
        # Nova tells Placement that a host has been enabled only if the host is up by then.
        cloud.set_service(source, forced_down=False)


def plan_rebalance(cloud: Cloud) -> None:
    flavor, crowded = cloud.flavor(ram=2048), cloud.hosts[0]
    _break_a_group(cloud, flavor, crowded)
    for server in cloud.boot_many(flavor, 4, host=crowded):
        cloud.act(server, {"os-stop": None}, "SHUTOFF")
    _carry_out(cloud, _manage("rebalance"))
    hosts = Counter(host_of(cloud.show(server)) for server in cloud.servers())
    expect("servers on each host", hosts, dict.fromkeys(cloud.hosts, 2))
    _expect_findings()
    expect("moves of a second plan", _manage("rebalance")["moves"], [])


def plan_maintenance(cloud: Cloud) -> None:
    """The run is killed in mid-wave, and one of the migrations that it left then fails."""
    flavor, spare = cloud.flavor(ram=1024), cloud.hosts[-1]
    for host in cloud.hosts:
        stopped, *_ = cloud.boot_many(flavor, 3, host=host)
        cloud.act(stopped, {"os-stop": None}, "SHUTOFF")
    cloud.set_service(spare, status="disabled", disabled_reason="bad fan")
    before, plan = _statuses(cloud), _manage("maintenance", "--max-down=1")
    log, program = cloud.settings.path("patched"), cloud.settings.path("patch")
    program.write_text(f'#!/bin/sh\necho "$@" >> {shlex.quote(str(log))}\n')
    program.chmod(0o755)
    run = [*_to_run(cloud, plan), f"--after-round={program}"]

    first = plan["rounds"][0]["moves"]
    failing, cold = (
        next(move["instance_uuid"] for move in first if move["how"] == how)
        for how in ("live", "cold")
    )
    (hold := cloud.settings.path(f"hold-{failing}")).touch()
    cloud.undo.append(partial(hold.unlink, missing_ok=True))

    def are_moving() -> bool:
        servers = map(cloud.show, (failing, cold))
        return all(task(server) or server["status"] == "VERIFY_RESIZE" for server in servers)

    with subprocess.Popen(_command(*run), stderr=subprocess.DEVNULL) as process:
        try:
            cloud.until("both moves started", are_moving, True)
        finally:
            process.kill()
    cloud.settle(cold, "VERIFY_RESIZE")
    cloud.settings.path(f"fail-{failing}").touch()
    hold.unlink()

    expect("result", _manage(*run, statuses=(0,))["result"], "finished")
    expect("statuses", _statuses(cloud), before)
    expect("hosts patched", log.read_text().split(), [r["hosts"][0] for r in plan["rounds"]])
    expect("disabled hosts", _disabled(cloud), {spare: "bad fan"})
    made = Counter(
        (each["instance_uuid"], each["status"] in ("completed", "confirmed"))
        for each in cloud.nova("GET", "/os-migrations")["migrations"]
        if each["instance_uuid"] in before
    )
    planned = Counter((m["instance_uuid"], True) for r in plan["rounds"] for m in r["moves"])
    expect("migrations", made, planned + Counter([(failing, False)]))
    _expect_findings()


def plan_troubles(cloud: Cloud) -> None:
    """One migration fails, and servers are stopped and deleted after the plan is made."""
    flavor, source = cloud.flavor(), cloud.hosts[0]
    failing, stopped, deleted = cloud.boot_many(flavor, 3, host=source)
    run = _to_run(cloud, _manage("evacuate", source))
    cloud.act(stopped, {"os-stop": None}, "SHUTOFF")
    cloud.delete(deleted)
    cloud.settings.path(f"fail-{failing}").touch()
    moves = {move["instance_uuid"]: move for move in _manage(*run, statuses=(1,))["moves"]}
    outcomes = {server: move["outcome"] for server, move in moves.items()}
    expect("outcomes", outcomes, {failing: "failed", stopped: "moved", deleted: "deleted"})
    said = f"Nova has the server on {source}, with the status ACTIVE."
    expect("error", moves[failing]["error"], f'{said} Its last migration ended as "failed".')
    counts = _manage(*run, statuses=(0,))["counts"]
    expect("outcomes", counts, {"moved": 1, "moved_earlier": 1, "deleted": 1})
    expect("statuses", _statuses(cloud), {failing: "ACTIVE", stopped: "SHUTOFF"})
    _expect_findings()


STEPS: dict[str, Callable[[Cloud], None]] = {
    step.__name__.replace("_", "-"): step
    for step in (
        audit,
        plan_evacuation,
        plan_evacuation_of_dead_host,
        plan_rebalance,
        plan_maintenance,
        plan_troubles,
    )
}
