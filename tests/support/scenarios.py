"""Small random fleets and requests, as a Hypothesis strategy."""

from hypothesis import strategies as st

from tests.support.properties import RANDOMS, chance, sample

POLICIES = [
    "affinity",
    "anti-affinity",
    "soft-affinity",
    "soft-anti-affinity",
    "spread",
    "partition",
]
HINTS = ["same_host", "different_host", "same_rack", "different_rack"]
MULTIPLIERS = ["ram", "cpu", "disk", "io_ops"]


@st.composite
def scenarios(draw, moves=True, mixed=False):
    """Draw a fleet, a request and some options."""
    rng = draw(RANDOMS)
    groups = [_group(rng, f"g{number}") for number in range(rng.choice([1, 1, 2, 3]))]
    hosts = [_host(rng, f"h{number}", groups) for number in range(rng.randint(2, 5))]
    guests = [guest for host in hosts for guest in host["instances"]]
    for guest in guests:
        if chance(rng, 0.15):
            guest["state"] = "pending"
        elif chance(rng, 0.1):
            rng.choice(hosts)["instances"].append({**guest, "state": "pending"})

    request = _request(rng, hosts, guests, groups)
    request["instance_uuids"] = [f"new{number}" for number in range(rng.randint(1, 4))]
    # Instances that would bring a project or a group of their own are left alone.
    movers = [
        guest["uuid"]
        for guest in guests
        if guest["project_id"] == "p" and ("groups" in request or "groups" not in guest)
    ]
    if moves and movers and chance(rng, 0.3):
        moved = sample(rng, movers, min(len(movers), rng.randint(1, 2)))
        request["instance_uuids"] = moved + request["instance_uuids"][2:]
        for hint, named in request.get("scheduler_hints", {}).items():
            if hint.startswith("same") and len(request["instance_uuids"]) > 1:
                named[:] = [uuid for uuid in named if uuid not in moved] or ["unknown"]
    options = {
        f"{stem}_weight_multiplier": rng.choice([-2.0, -1.0, 0.0, 1.0, 1.5])
        for stem in sample(rng, MULTIPLIERS, rng.randint(0, 3))
    }
    if chance(rng, 0.2):
        options["scheduler_solver_constraints"] = ["TenantRackConstraint"]
        options["max_racks_per_tenant"] = rng.randint(1, 3)
        request["project_id"] = rng.choice("pn") if request["instance_uuids"][0] == "new0" else "p"
    if mixed:
        request = {"parts": _parts(rng, hosts, guests, groups)}
    return {"hosts": hosts}, request, options


def _group(rng, name):
    group = {
        "id": name,
        "policy": rng.choice(POLICIES),
        "scope": rng.choice(["host", "rack", "rack", "zone"]),
    }
    if group["policy"] == "anti-affinity":
        group["max_per_domain"] = rng.choice([1, 1, 2, 3])
    if group["policy"] == "spread":
        group["max_skew"] = rng.choice([1, 1, 2])
    return group


def _memberships(rng, groups):
    return [
        group | {"partition": rng.choice("xxy")} if group["policy"] == "partition" else group
        for group in sample(rng, groups, rng.randint(1, len(groups)))
    ]


def _parts(rng, hosts, guests, groups):
    parts = [_request(rng, hosts, guests, groups) for _ in range(rng.randint(2, 3))]
    for number, part in enumerate(parts):
        part.pop("force_hosts", None)
        part["instance_uuids"] = [f"new{number}-{n}" for n in range(rng.randint(1, 4 - len(parts)))]
    if chance(rng, 0.3):
        uuids = [uuid for part in parts for uuid in part["instance_uuids"]]
        parts[-1]["scheduler_hints"] = {rng.choice(HINTS): sample(rng, uuids, rng.randint(1, 2))}
    return parts


def _size(rng):
    return {"VCPU": rng.choice([1, 2, 4]), "MEMORY_MB": rng.choice([1, 2, 3, 4]) * 1024}


def _host(rng, name, groups):
    guests = [
        {"uuid": f"{name}-{n}", "resources": _size(rng), "project_id": rng.choice("pppq")}
        for n in range(rng.randint(0, 2))
    ]
    for guest in guests:
        if chance(rng, 0.3):
            guest["groups"] = _memberships(rng, groups)
    return {
        "host": name,
        "inventory": {
            "VCPU": {
                "total": rng.choice([4, 8, 12]),
                "allocation_ratio": rng.choice([1.0, 1.5, 4.0]),
                "step_size": rng.choice([1, 1, 1, 1, 2]),
            },
            "MEMORY_MB": {
                "total": rng.randint(4, 16) * 1024,
                "reserved": rng.choice([0, 512]),
                "allocation_ratio": rng.choice([1.0, 1.0, 1.5]),
            },
            "DISK_GB": rng.choice([50, 100]),
        },
        "racks": sample(rng, ["r1", "r2", "r3"], rng.choice([0, 1, 1, 1, 1, 1, 2])),
        "availability_zone": rng.choice(["east", "east", "west", None]),
        "traits": sample(rng, ["CUSTOM_A", "CUSTOM_B"], rng.randint(0, 2)),
        "enabled": not chance(rng, 0.08),
        "forced_down": chance(rng, 0.05),
        "stats": {"io_workload": rng.randint(0, 3), "failed_builds": int(chance(rng, 0.1))},
        "instances": guests,
    }


def _request(rng, hosts, guests, groups):
    names = [host["host"] for host in hosts]
    uuids = [guest["uuid"] for guest in guests] + ["unknown"]
    options = {
        "groups": (0.7, _memberships(rng, groups)),
        "availability_zone": (0.1, rng.choice(["east", "nova"])),
        rng.choice(["required_traits", "forbidden_traits"]): (0.15, ["CUSTOM_A"]),
        "ignore_hosts": (0.15, sample(rng, names, 1)),
        "force_hosts": (0.08, sample(rng, names, 2)),
        "scheduler_hints": (0.3, {rng.choice(HINTS): sample(rng, uuids, min(2, len(uuids)))}),
    }
    chosen = {key: value for key, (odds, value) in options.items() if chance(rng, odds)}
    return {"resources": _size(rng), "project_id": "p", **chosen}
