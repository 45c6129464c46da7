"""What the recorder asks of a release. The tests never read this: a recording holds its own steps.

A step's ``fails`` is the error or the exit status that it is meant to end in.
"""

from tests.support.nova import flavor, group, image, obj, spec

SMALL = {"VCPU": 1, "MEMORY_MB": 1024}


def command(line, files=None, **more):
    return {"command": line.split(), **({"files": files} if files else {}), **more}


def call(method, name, arguments, namespace=None, version="4.5", **more):
    address = {"namespace": namespace, "version": version, "request_id": f"req-{name}"}
    return {"method": method, **address, "arguments": arguments, **more}


def fleet_call(method, fails=None, **arguments):
    return call(method, method, arguments, "fleet", "1.0", fails=fails)


def select(name, count=1, fails=None, pending=False, how=None, uuids=None, **request):
    """Instances are named after the call: ``web`` places ``web-1``, ``web-2`` and so on."""
    arguments = {
        "spec_obj": request.get("nova") or {"resources": SMALL, **request},
        "instance_uuids": uuids or [f"{name}-{n + 1}" for n in range(count)],
        "return_objects": True,
        "return_alternates": True,
    }
    arguments |= how or {}
    return call("select_destinations", name, arguments, fails=fails, stays_pending=pending)


def refused(name, count=1, **request):
    return select(f"no-{name}", count, "NoValidHost", **request)


def host(name, zone, rack, memory=65536, **fields):
    inventory = {"VCPU": 64, "MEMORY_MB": memory, "DISK_GB": 1000}
    place = {"availability_zone": zone, "racks": [rack]}
    return {"host": name, "inventory": inventory, **place, **fields}


def guest(uuid, **fields):
    return {"uuid": uuid, "resources": SMALL, **fields}


def policy(name, kind, **terms):
    return {"project_id": "shop", "group": {"id": name, "policy": kind, **terms}}


def sized(*amounts, **request):
    """A mixed batch for the two hosts of the zone ``lab``, which have 10 GiB each."""
    parts = [{"resources": {"MEMORY_MB": gib * 1024}} for gib in amounts]
    return {"count": len(parts), "parts": parts, "availability_zone": "lab", **request}


def nova_spec(**fields):
    return spec(**{"flavor": flavor(memory_mb=1024, root_gb=10), "user_id": "alice", **fields})


def destination(**fields):
    return obj("Destination", "1.4", **fields)


def retry(name):
    nodes = [obj("ComputeNode", "1.19", host=name, hypervisor_hostname=name)]
    tried = obj("ComputeNodeList", "1.17", objects=nodes)
    return obj("SchedulerRetries", "1.1", num_attempts=1, hosts=tried)


def aggregate(name, hosts):
    return obj("Aggregate", "1.3", uuid=f"{name}-id", name=name, hosts=hosts, metadata={"k": "v"})


def cast(method, version, **arguments):
    """Sent as a call, so that the next step does not overtake it."""
    return call(method, method, arguments, version=version)


def instance_info(name, uuid):
    fields = {"uuid": uuid, "node": name, "project_id": "p", "flavor": flavor(memory_mb=512)}
    seen = obj("Instance", "2.8", **fields, system_metadata={"image_hw_disk_bus": "scsi"})
    listed = obj("InstanceList", "2.6", objects=[seen])
    return cast("update_instance_info", "4.2", host_name=name, instance_info=listed)


def with_options(options, **groups):
    return options | {name: options.get(name, {}) | values for name, values in groups.items()}


REQUIREMENTS = {
    "availability_zone": "east",
    "flavor_name": "größe.m",
    "required_traits": ["CUSTOM_SSD"],
    "forbidden_traits": ["CUSTOM_OLD"],
    "extra_specs": {"hw:watchdog_action": "reset"},
    "image_properties": {"hw_disk_bus": "scsi"},
}
EVERY_FIELD = {
    "host": "C1",
    "node": "c1.example",
    "uuid": "c1-id",
    "cell_uuid": "cell-1",
    "availability_zone": "east",
    "racks": ["r1", "r9"],
    "traits": ["CUSTOM_SSD", "HW_CPU_X86_AVX2"],
    "inventory": {
        "VCPU": {"total": 32, "allocation_ratio": 4.0},
        "MEMORY_MB": {"total": 65536, "reserved": 4096},
        "DISK_GB": {"total": 800, "reserved": 1, "min_unit": 2, "max_unit": 600, "step_size": 2},
    },
    "stats": {"io_workload": 1, "failed_builds": 2, "cpu_arch": "arm"},
    "hypervisor_type": "QEMU",
    "hypervisor_version": 9000000,
    "host_ip": "192.0.2.1",
    "supported_instances": [["x86_64", "kvm", "hvm"]],
    "cpu_info": {"features": ["aes"], "topology": {"cores": 8}},
    "metrics": {"load": 0.5},
    "pci_devices_free": 3,
}
LAB = [host("lab1", "lab", "r5", 10240), host("lab2", "lab", "r5", 10240)]
ONLY_THE_SOLVER_FITS = sized(3, 3, 4, 4, 6)
NOVA_SELECTIONS = [
    select("nova-boot", 2, pending=True, nova=nova_spec(image=image(hw_disk_bus="scsi"))),
    select(
        "nova-destination",
        pending=True,
        nova=nova_spec(
            requested_destination=destination(
                host="C1",
                node="c1.example",
                cell=obj("CellMapping", "1.1", uuid="cell-1"),
                allow_cross_cell_move=True,
                aggregates=["fast-id,other-id"],
                forbidden_aggregates=["slow-id"],
            )
        ),
    ),
    select("nova-retry", pending=True, nova=nova_spec(retry=retry("c2"), is_bfv=True)),
    select(
        "nova-group",
        2,
        pending=True,
        nova=nova_spec(
            instance_group=group(
                "anti-affinity", ["old"], hosts=["C1"], _rules={"max_server_per_host": "2"}
            ),
            scheduler_hints={"group": ["group-1"], "foreign": ["x"]},
        ),
    ),
    select(
        "nova-request-groups",
        pending=True,
        nova=nova_spec(
            flavor=flavor(extra_specs={"resources1:VCPU": "1", "trait1:CUSTOM_SSD": "required"})
        ),
    ),
    select(
        "nova-rebuild",
        uuids=["old"],
        nova=nova_spec(
            scheduler_hints={"_nova_check_type": ["rebuild"]},
            force_hosts=["C1"],
            force_nodes=["c1.example"],
        ),
    ),
    call(
        "select_destinations",
        "nova-two-dicts",
        {
            "request_spec": {
                "instance_properties": {"uuid": "legacy", "project_id": "p"},
                "instance_type": flavor(),
            },
            "filter_properties": {},
        },
        version="4.0",
    ),
    call("select_destinations", "nova-no-uuids", {"spec_obj": nova_spec()}, version="4.3"),
    refused(
        "nova-numa",
        nova=nova_spec(
            numa_topology=obj("InstanceNUMATopology", cells=[{"cpuset": [0], "memory": 1024}])
        ),
    ),
    refused("nova-destination", nova=nova_spec(requested_destination=destination(host="gone"))),
    refused(
        "nova-ports",
        nova=nova_spec(
            requested_resources=[
                obj(
                    "RequestGroup",
                    "1.3",
                    requester_id="port-1",
                    resources={"NET_BW_EGR_KILOBIT_PER_SEC": 1000},
                    required_traits=["CUSTOM_PHYSNET"],
                    forbidden_traits=["CUSTOM_OLD"],
                    aggregates=[["fast-id"]],
                    forbidden_aggregates=["slow-id"],
                    in_tree="c1-id",
                )
            ],
            request_level_params=obj("RequestLevelParams", "1.1", same_subtree=[["port-1"]]),
        ),
    ),
]

# The stored databases.

_SIXTY_YEARS = 60 * 365 * 86400
_FILTERS = (
    "SameHostFilter,DifferentHostFilter,SameRackFilter,DifferentRackFilter,JsonFilter,"
    "SimpleCIDRAffinityFilter,ComputeCapabilitiesFilter,ImagePropertiesFilter"
)
# No claim, heartbeat, failure or decision lapses, so the output does not depend on today's date.
LASTING = {
    "DEFAULT": {"service_down_time": _SIXTY_YEARS},
    "scheduler": {"claim_ttl": _SIXTY_YEARS, "decision_ttl": _SIXTY_YEARS},
    "filter_scheduler": {"build_failure_ttl": _SIXTY_YEARS, "enabled_filters": _FILTERS},
}
_SOLVER = {"driver": "solver"}
_NO_TIME = {"pulp_solver_timeout_seconds": 0.001}

_GPUS = {"CUSTOM_GPU": {"total": 16, "min_unit": 2, "max_unit": 8, "step_size": 2}}
_RESIDENTS = [
    guest("old", project_id="shop", request=REQUIREMENTS),
    guest("pinned", movable=False, **policy("pins", "anti-affinity", max_per_domain=2)),
    guest("mirror", secondary="c2"),
    guest("listed-pending", state="pending"),
    {"uuid": "only-located"},
]
_FLEET = {
    "hosts": [
        EVERY_FIELD | {"instances": _RESIDENTS},
        host("c2", "east", "r1", instances=[guest("mover"), guest("grower"), guest("planned")]),
        host("c3", "east", "r2", traits=["CUSTOM_SSD"], instances=[guest("silent")]),
        host("nœud-🖥", "west", "r3", 32768),
        host("c5", "west", "r4", 32768),
        host("gpu", "west", "r4", inventory=_GPUS),
        *({"host": "ironic", "node": n, "inventory": {"CUSTOM_GOLD": 1}} for n in ("n1", "n2")),
        host("off", "east", "r2"),
        host("dead", "east", "r2", forced_down=True),
        host("retired", "east", "r2", instances=[guest("lost")]),
    ],
    "aggregates": [
        {"name": "fast", "uuid": "fast-id", "hosts": ["C1", "c3"], "metadata": {"ssd": "true"}},
        {"name": "étage", "hosts": ["ironic"], "metadata": {"rack": "r6", "note": "100% 'sûr'"}},
    ],
}
_EAST = {"availability_zone": "east"}
_WEST = {"availability_zone": "west"}
_WEB = policy("web", "anti-affinity", scope="rack") | _WEST

_FILTER_HISTORY = [
    command("fleet import fleet.json", {"fleet.json": _FLEET}),
    command("host disable off --reason défaut"),
    command("host remove retired --force"),
    fleet_call("heartbeat", host="C1"),
    fleet_call("heartbeat", host="nœud-🖥"),
    select("plain", pending=True),
    select("batch", 3, pending=True, project_id="shop", **REQUIREMENTS),
    select("web", 2, **_WEB),
    fleet_call("confirm", instance_uuids=["web-1", "web-2"]),
    select("together", 2, pending=True, **policy("together", "affinity"), **_EAST),
    select("spread", 3, pending=True, **policy("spread", "spread", scope="rack", max_skew=2)),
    select("left", **policy("halves", "partition", scope="zone", partition="left"), **_EAST),
    select("near", 2, **policy("near", "soft-affinity"), **_EAST),
    select("far", 2, **policy("far", "soft-anti-affinity"), **_EAST),
    select("mirrored", 2, pending=True, mirrored=True, **_EAST),
    select("métal-🖥", pending=True, resources={"CUSTOM_GOLD": 1}, project_id="café"),
    select("forced", pending=True, force_hosts=["c1"], force_nodes=["c1.example"]),
    select(
        "hinted",
        pending=True,
        scheduler_hints={"same_rack": "old", "soft_same_host": "old", "different_host": "old"},
        objective="fewest_hosts",
    ),
    select("move", uuids=["mover"], pending=True, ignore_hosts=["c2"], **_EAST),
    select("resize", uuids=["grower"], pending=True, resources={"VCPU": 4}, force_hosts=["c2"]),
    command("relocate planned --claim"),
    select("dry-run", 2, how={"dry_run": True}),
    select("unnamed", how={"instance_uuids": None}, num_instances=2),
    select("released", 2, **_EAST),
    fleet_call("release", instance_uuids=["released-1", "released-2"]),
    select("failed", force_hosts=["c5"]),
    fleet_call("report_build", instance_uuid="failed-1", succeeded=False),
    select("built", **_EAST),
    fleet_call("report_build", instance_uuid="built-1", succeeded=True),
    fleet_call("report_host", host=host("c3", "east", "r2"), complete=True),
    refused("memory", resources={"MEMORY_MB": 70000}),
    refused("room-for-all", 3, resources={"MEMORY_MB": 20000}, **_WEST),
    refused("class", resources={"CUSTOM_NONE": 1}),
    refused("min-unit", resources={"CUSTOM_GPU": 1}, force_hosts=["gpu"]),
    refused("max-unit", resources={"CUSTOM_GPU": 10}, force_hosts=["gpu"]),
    refused("step-size", resources={"CUSTOM_GPU": 3}, force_hosts=["gpu"]),
    refused("trait", required_traits=["CUSTOM_NONE"]),
    refused("forbidden-trait", forbidden_traits=["CUSTOM_SSD"], force_hosts=["c3"]),
    refused("zone", availability_zone="north"),
    refused("disabled", force_hosts=["off"]),
    refused("down", force_hosts=["dead"]),
    refused("ignored", ignore_hosts=["c2"], force_hosts=["c2"]),
    refused("anti-affinity", **_WEB),
    refused("affinity", **policy("together", "affinity"), **_WEST),
    refused(
        "spread", 9, force_hosts=["c2"], **policy("spread", "spread", scope="rack", max_skew=2)
    ),
    refused("partition", **policy("halves", "partition", scope="zone", partition=2), **_EAST),
    refused("same-host", scheduler_hints={"same_host": "nobody"}),
    refused("different-rack", scheduler_hints={"different_rack": ["web-1", "web-2"]}, **_WEST),
    refused("network", scheduler_hints={"build_near_host_ip": "198.51.100.1", "cidr": "/28"}),
    refused("query", scheduler_hints={"query": [">", "$free_ram_mb", 999999]}),
    refused("capability", extra_specs={"capabilities:hypervisor_type": "Xen"}),
    refused("image", image_properties={"hw_architecture": "s390x"}),
    refused("secondary", mirrored=True, ignore_hosts=["nœud-🖥"], **_WEST),
    *NOVA_SELECTIONS,
    refused("nova-retry", nova=nova_spec(retry=retry("c2"), force_hosts=["c2"])),
    cast("update_aggregates", "4.1", aggregates=[aggregate("kept", ["c2"]), aggregate("x", [])]),
    cast("delete_aggregate", "4.1", aggregate=aggregate("x", [])),
    instance_info("c2", "seen"),
]
_TINY = {"resources": {"MEMORY_MB": 6144}, "availability_zone": "lab"}
_SOLVER_HISTORY = [
    command("fleet import lab.json", {"lab.json": {"hosts": LAB}}),
    select("solved", 3, pending=True, **_EAST),
    select("packed", 2, pending=True, objective="fewest_hosts", force_hosts=["c2"]),
    select("mixed", pending=True, count=2, parts=[{}, {"resources": {"VCPU": 2}}], **_EAST),
    select("searched", how={"dry_run": True}, **ONLY_THE_SOLVER_FITS),
    refused("seats", 3, **_TINY),
    refused("seats-for-a-part", **sized(1, 11)),
    refused("roomiest-place", 2, **_TINY, **policy("pair", "affinity")),
    refused("volume", **sized(7, 8, 6)),
    refused("limit", 2, availability_zone="lab", **policy("pair", "anti-affinity", scope="rack")),
    refused("choice-of-hosts", **sized(6, 6, 7)),
]
_WITH_SOLVER = with_options(LASTING, scheduler=_SOLVER)
HISTORY = [
    {"options": LASTING, "steps": _FILTER_HISTORY},
    {"options": _WITH_SOLVER, "steps": _SOLVER_HISTORY},
    {
        "options": with_options(_WITH_SOLVER, solver_scheduler=_NO_TIME),
        "steps": [select("timeout", fails="SolverTimeout", **ONLY_THE_SOLVER_FITS)],
    },
    {
        "options": with_options(LASTING, scheduler={"driver": "chance"}),
        "steps": [select("drawn", pending=True, force_hosts=["c3"])],
    },
]
READINGS = [
    command(line)
    for line in (
        *("fleet export", "host list", "claim list", "claim audit", "status"),
        *("decision list", "decision list --refused", "trace export"),
        *("explain --instance mover", "explain --instance released-1"),
        *("explain --instance métal-🖥-1", "explain req-nova-retry --host c2"),
    )
]

# The calls and commands.

_LOAD = {"metrics": {"load": 0.5}}
_SMALL_FLEET = {
    "hosts": [
        EVERY_FIELD | {"instances": _RESIDENTS[:3]},
        host("c2", "east", "r1", 49152, instances=[], **_LOAD),
        host("c3", "east", "r2", 32768, traits=["CUSTOM_SSD"], instances=[], **_LOAD),
        *(each | _LOAD | {"instances": []} for each in LAB),
    ],
    "aggregates": _FLEET["aggregates"][:1],
}
_LONE_HOST = {"hosts": [host("lone", "east", "r1", instances=[guest("stranded")])]}
_GANETI_POLICY = "128,1,1024,1,1,1|128,1,128,1,0,1;32768,8,1048576,16,8,12|plain,drbd|4.0|32.0"
_GANETI = {
    "cluster.data": (
        "main|uuid-1|preferred||\n\n"
        "a|16384|1024|15360|102400|102400|8|M|uuid-1|2|\n"
        "b|8192|1024|7168|102400|102400|8|N|uuid-1|2|\n\n\n\n"
        f"main|{_GANETI_POLICY}\n"
    ),
    "message.json": {
        "nodegroups": {},
        "nodes": {},
        "instances": {},
        "cluster_tags": [],
        "enabled_hypervisors": ["kvm"],
        "request": {
            "type": "allocate",
            "name": "new",
            "required_nodes": 1,
            "disk_template": "plain",
            "memory": 1024,
            "vcpus": 1,
            "disk_space_total": 1024,
            "disks": [{"size": 1024}],
            "spindle_use": 1,
            "nics": [],
            "tags": [],
        },
    },
}
_TRACE = [
    {"select": {"resources": SMALL, "instance_uuids": ["t1", "t2"]}},
    {"release": ["t1"]},
    {"select": {"resources": {"VCPU": 999}}},
]
_EVERY_RULE = """\
[filter_scheduler]
enabled_filters = {filters},MetricsFilter,IsolatedHostsFilter,AggregateInstanceExtraSpecsFilter,\
AggregateImagePropertiesIsolation,AggregateMultiTenancyIsolation,AggregateTypeAffinityFilter,\
IoOpsFilter,AggregateIoOpsFilter,NumInstancesFilter,AggregateNumInstancesFilter,ComputeFilter
track_instance_changes = false
[solver_scheduler]
scheduler_solver_constraints = TenantRackConstraint,SameRackConstraint
scheduler_solver_costs = AffinityCost,AntiAffinityCost,TenantRackAffinityCost,RamCost
"""
_FLAT = {"return_objects": False, "return_alternates": False}
_RPC = [
    call("ping", "ping", {"arg": {"any": [1]}}, "baseapi", "1.0"),
    select("objects", 2, **policy("web", "anti-affinity")),
    select("no-alternates", how={"return_alternates": False}, **_EAST),
    select("flat", how=_FLAT, **_EAST),
    select("mirrored", mirrored=True, **_EAST),
    select("mirrored-flat", how=_FLAT, mirrored=True, **_EAST),
    select("dry-run", how={"dry_run": True}),
    refused("memory", resources={"MEMORY_MB": 70000}),
    select("invalid", fails="InvalidRequest", colour="red"),
    *NOVA_SELECTIONS,
    select("nova-flat", how=_FLAT, nova=nova_spec()),
    cast("update_aggregates", "4.1", aggregates=[aggregate("kept", ["c2"]), aggregate("x", [])]),
    cast("delete_aggregate", "4.1", aggregate=aggregate("x", [])),
    instance_info("c2", "seen"),
    cast("sync_instance_info", "4.2", host_name="c2", instance_uuids=["synced"]),
    cast("delete_instance_info", "4.2", host_name="c2", instance_uuid="synced"),
    fleet_call("confirm", instance_uuids=["objects-1"]),
    fleet_call("confirm", "InvalidRequest", instance_uuids=["nobody"]),
    fleet_call("revert", instance_uuids=["objects-2"]),
    fleet_call("release", instance_uuids=["no-alternates-1"]),
    fleet_call("report_build", instance_uuid="flat-1", succeeded=True),
    fleet_call("report_host", host=host("c4", "west", "r3"), complete=True, totals_only=True),
    fleet_call("heartbeat", host="c2"),
    fleet_call("explain", request_id="req-objects"),
    fleet_call("explain", request_id="req-no-memory", host="c2"),
    fleet_call("explain", instance_uuid="flat-1", host="c3"),
    fleet_call("explain", instance_uuid="pinned"),
    fleet_call("explain", "InvalidRequest", request_id="req-unknown"),
    fleet_call("capacity", request={"resources": SMALL}, without=["c2"]),
    fleet_call("status"),
]
_COMMANDS = [
    command("demo", random=True),
    command(
        "config check --config-file rules.conf",
        {"rules.conf": _EVERY_RULE.format(filters=_FILTERS)},
    ),
    *map(command, ("db sync", "db purge", "status", "status --rpc", "fleet export")),
    command("fleet import hosts.csv --dry-run", {"hosts.csv": "host,VCPU\nc2,8\nnew,8\n"}),
    command("fleet import fleet.json --prune --force --dry-run"),
    *map(command, ("host disable --rack r5 --reason repair", "host list", "host enable lab1 lab2")),
    command(
        "host report host.json --complete --heartbeat", {"host.json": host("c4", "west", "r3")}
    ),
    *map(command, ("host show c1", "host remove c4 --force", "claim list", "claim audit --fix")),
    *map(command, ("claim confirm mirrored-1", "claim revert nova-boot-1", "claim release flat-1")),
    command("select --vcpus 1 --ram 1G --disk 2 --count 2 --dry-run"),
    command(
        "select request.json --rpc",
        {"request.json": {"resources": SMALL, "mirrored": True, "instance_uuids": ["cli"]}},
    ),
    command("select --vcpus 999", fails=3),
    command("explain req-mirrored --host lab1"),
    command("explain req-unknown", fails=2),
    command("decision list --refused --since 1h --limit 2"),
    command("trace export"),
    command(
        "replay trace.json --fleet fleet.json --compare other.conf --seed 1 --confirm",
        {"trace.json": _TRACE, "other.conf": "[scheduler]\ndriver = solver\n"},
    ),
    command("capacity --ram 8G --count 999 --without c2", fails=3),
    command("evacuate c1 --max-parallel 1 --fleet fleet.json", fails=3),
    command("relocate old --fleet fleet.json"),
    command("rebalance --max-moves 2 --fleet fleet.json"),
    command("rebalance --by ganeti --max-moves 2 --fleet fleet.json"),
    command("fleet check --lose rack --fleet lone.json", {"lone.json": _LONE_HOST}, fails=3),
    command("iallocator -v --mond no -t cluster.data message.json", _GANETI),
]
_LOAD_IT = command("fleet import fleet.json --prune --force", {"fleet.json": _SMALL_FLEET})
CALLS = [
    {"options": LASTING, "steps": [_LOAD_IT, *_RPC, *_COMMANDS]},
    {
        "options": with_options(
            _WITH_SOLVER, solver_scheduler=_NO_TIME, metrics={"weight_setting": "load=1"}
        ),
        "steps": [
            _LOAD_IT,
            select("solved", 2, **_EAST),
            fleet_call("explain", request_id="req-solved"),
            select("timeout", fails="SolverTimeout", **ONLY_THE_SOLVER_FITS),
            fleet_call("report_host", host=host("unmeasured", "east", "r3")),
            select("rule-failed", fails="RuleFailed"),
        ],
    },
]
