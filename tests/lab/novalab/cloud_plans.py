"""Steps that judge `scheduler-manage`'s audit and plans, by carrying the plans out through Nova.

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
from .cloud_client import Cloud, Failed, expect, host_of
from .record import Json
from .seed import connect


def _manage(*arguments: str) -> Json:
    if not (command := shlex.split(os.environ.get("NOVA_LAB_MANAGE", ""))):
        raise Failed("set NOVA_LAB_MANAGE to scheduler-manage and its --config-file flags")
    done = subprocess.run([*command, *arguments, "--format=json"], capture_output=True, text=True)
    if done.returncode not in (0, 3):
        raise Failed(f"{' '.join(arguments)}: {done.stderr[-500:]}")
    return dict(json.loads(done.stdout))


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
    """Make each move in the way that the plan says, with no force. Count the ways."""
    expect("unplaced", plan["unplaced"], [])
    for move in plan["moves"]:
        server, to = move["instance_uuid"], {"host": move["to"]}
        status = cloud.show(server)["status"]
        if move["how"] == "live":
            cloud.act(server, {"os-migrateLive": {**to, "block_migration": "auto"}}, status)
        elif move["how"] == "cold":
            cloud.act(server, {"migrate": to}, "VERIFY_RESIZE")
            cloud.act(server, {"confirmResize": None}, status)
        else:
            cloud.act(server, {"evacuate": to}, status)
        ended = {"live": "completed", "cold": "confirmed", "evacuate": "done"}[move["how"]]
        cloud.until("migration", lambda server=server: cloud.migration(server)["status"], ended)
        expect("host", host_of(cloud.show(server)), move["to"])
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
    cloud.undo.append(partial(cloud.set_service, source, forced_down=False))
    cloud.set_service(source, forced_down=True)
    try:
        _expect_findings(("host_down", [source], sorted(cloud.servers(f"?host={source}"))))
        expect("ways", _carry_out(cloud, _manage("evacuate", source)), {"evacuate": 3})
        _expect_findings()
    finally:
        restart_compute(cloud.settings, source)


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


STEPS: dict[str, Callable[[Cloud], None]] = {
    step.__name__.replace("_", "-"): step
    for step in (audit, plan_evacuation, plan_evacuation_of_dead_host, plan_rebalance)
}
