"""Seeded random fleets, options and requests for the lab. This runs in Nova's environment.

It keeps clear of the cases in which we differ from Nova on purpose.
"""

import json
from dataclasses import replace

from novalab import fleet as lab
from novalab.client import Request
from novalab.settings import WIDE_FILTERS

STEMS = ["ram", "cpu", "disk", "io_ops", "num_instances", "hypervisor_version", "image_props"]
UNSIGNED_STEMS = ["pci", "soft_affinity", "soft_anti_affinity", "build_failure"]
METRICS = ["cpu.user.time", "cpu.frequency"]
MORE_FILTERS = [
    *(
        "SimpleCIDRAffinityFilter",
        "AggregateImagePropertiesIsolation",
        "AggregateTypeAffinityFilter",
    ),
    *(
        "AggregateMultiTenancyIsolation",
        "IsolatedHostsFilter",
        "IoOpsFilter",
        "AggregateIoOpsFilter",
    ),
    *("NumInstancesFilter", "AggregateNumInstancesFilter", "MetricsFilter"),
]
METADATA = [
    *((f"{stem}_weight_multiplier", value) for stem in STEMS for value in ("-2", "0.5", "many")),
    *(("filter_tenant_id", "other"), ("filter_tenant_id2", lab.PROJECT_ID)),
    *(("instance_type", "big, lab.flavor"), ("instance_type", "lab")),
    *(
        ("max_io_ops_per_host", "1"),
        ("max_instances_per_host", "9"),
        ("max_instances_per_host", "x"),
    ),
    *(("os_distro", "debian, fedora"), ("os_distro", "ubuntu"), ("hw_pmu", "True")),
    *(("tier", "gold,silver"), ("tier", "bronze"), ("speed", "10"), ("speed", "40")),
    *(("trait:CUSTOM_LICENSED", "required"), ("metrics_weight_multiplier", "-1")),
]
EXTRA_SPECS = [
    *(("trait:HW_CPU_X86_AVX2", "required"), ("trait:STORAGE_DISK_SSD", "forbidden")),
    *(("trait:CUSTOM_LICENSED", "required"), ("trait:CUSTOM_LICENSED", "maybe")),
    *(("resources:CUSTOM_WIDGET", "3"), ("resources:MEMORY_MB", "60000"), ("resources:VCPU", "0")),
    *(("resources:DISK_GB", "0"), ("resources:VCPU", "lots"), ("resources1:CUSTOM_WIDGET", "2")),
    *(
        ("capabilities:cpu_info:arch", "s!= aarch64"),
        ("capabilities:cpu_info:features", "<all-in> aes sse"),
    ),
    *(("capabilities:hypervisor_version", "= 9000000"), ("capabilities:free_ram_mb", "<= 250000")),
    *(("capabilities:vcpus_total", "<or> 48 <or> 64"), ("capabilities:num_instances", "!= 3")),
    *(
        ("capabilities:host", "<in> 001"),
        ("capabilities:io_workload", "0"),
        ("capabilities:nothing", "1"),
    ),
    *(
        ("aggregate_instance_extra_specs:tier", "<or> gold <or> bronze"),
        ("speed", ">= 25"),
        ("ssd", "true"),
    ),
    *(
        ("hw:watchdog_action", "reset"),
        ("os:secure_boot", "optional"),
        ("hw:sound_model", "virtio"),
    ),
]
IMAGE_PROPERTIES = [
    *(("hw_architecture", "x86_64"), ("hw_architecture", "aarch64"), ("img_hv_type", "kvm")),
    *(("hw_vm_mode", "hvm"), ("img_hv_requested_version", ">=9.0"), ("hw_pmu", "false")),
    *(("os_distro", "debian"), ("os_distro", "ubuntu"), ("os_type", "linux"), ("hw_pmu", "true")),
    *(("trait:STORAGE_DISK_SSD", "required"), ("hw_disk_bus", "virtio")),
]
QUERIES = [
    [">=", "$free_ram_mb", 150000],
    ["and", ["<", "$free_disk_mb", 3000000], [">", "$vcpus_total", 32, 8]],
    ["or", ["=", "$num_instances", 2], ["<=", "$vcpus_used", 12], ["=", "$nothing", 1]],
    ["not", ["in", "$hypervisor_version", 9000000, 1]],
    ["and", ["not", [">", "$num_io_ops", 0]], ["<", "$num_io_ops", 2], "$host"],
    ["in", "$nothing", "$host", "compute-00003", "compute-00006", ""],
    ["=", "$service.disabled", False],
]


def _some(rng, pairs, chance):
    return dict(rng.sample(pairs, rng.randint(1, 2))) if rng.random() < chance else {}


def make_fleet(rng):
    """A fleet, each host's metrics, and each guest's image properties."""
    fleet = lab.make_fleet(rng.randint(8, 60), rng.getrandbits(32))
    hosts = [
        replace(
            host,
            failed_builds=rng.choice([0] * 10 + [1, 3]),
            pci_devices=rng.choice([0, 0, 2, 8]),
            traits=host.traits
            + ["COMPUTE_STORAGE_BUS_VIRTIO", "COMPUTE_SOUND_MODEL_VIRTIO"] * rng.randint(0, 1),
        )
        for host in fleet.hosts
    ]
    names = [host.name for host in hosts]
    extra = [
        lab.Aggregate(
            number,
            lab.stable_uuid("aggregate", number),
            f"extra-{number}",
            dict(rng.sample(METADATA, 3)),
            rng.sample(names, rng.randint(2, len(names) // 2)),
        )
        for number in range(10, 10 + rng.randint(2, 8))
    ]
    metrics = {n: {m: rng.randint(1, 99) for m in METRICS if rng.random() < 0.9} for n in names}
    images = {
        guest.uuid: _some(
            rng, [("os_distro", "debian"), ("os_distro", "ubuntu"), ("os_type", "linux")], 0.7
        )
        for host in hosts
        for guest in host.guests
    }
    return lab.Fleet(hosts, fleet.aggregates + extra), metrics, images


def make_options(rng, fleet):
    """Options by group."""
    names = [host.name for host in fleet.hosts]
    multipliers = {
        stem: round(rng.uniform(-3, 3), 2) for stem in rng.sample(STEMS, rng.randint(0, 5))
    }
    multipliers |= {stem: round(rng.uniform(0, 4), 2) for stem in rng.sample(UNSIGNED_STEMS, 2)}
    switches = [
        "limit_tenants_to_placement_aggregate",
        "enable_isolated_aggregate_filtering",
        "query_placement_for_image_type_support",
        "image_metadata_prefilter",
    ]
    return {
        "scheduler": {
            "max_attempts": rng.randint(1, 5),
            **{s: rng.random() < 0.2 for s in switches},
        },
        "filter_scheduler": {
            "enabled_filters": [*WIDE_FILTERS, *rng.sample(MORE_FILTERS, rng.randint(1, 5))],
            "max_io_ops_per_host": rng.randint(2, 4),
            "max_instances_per_host": rng.randint(6, 9),
            "isolated_hosts": rng.sample(names, 4),
            "isolated_images": rng.choice([[], ["other"], [lab.stable_uuid("image")]]),
            "restrict_isolated_hosts_to_isolated_images": rng.random() < 0.5,
            "image_properties_default_architecture": rng.choice([None, None, "x86_64"]),
            "image_props_weight_setting": rng.choice([[], ["os_distro=3", "hw_pmu=1"]]),
            **{f"{stem}_weight_multiplier": value for stem, value in multipliers.items()},
        },
        "metrics": {
            "weight_setting": rng.choice(
                [[], ["cpu.user.time=-1.5"], ["cpu.user.time=1", "cpu.frequency=0.3"]]
            ),
            "required": False,
            "weight_of_unavailable": rng.choice([-10000.0, 20.0]),
            "weight_multiplier": rng.choice([1.0, -0.5]),
        },
    }


def make_request(rng, fleet, options, may_move):
    size = rng.choice([1, 2, 4, 8, 16, 24])
    usable = [host for host in fleet.hosts if not host.down]
    request = Request(
        count=rng.choice([1, 1, 1, 2, 3, 5, 12]),
        alternates=True,
        vcpus=size,
        memory_mb=size * rng.choice([2048, 4096]),
        root_gb=size * rng.choice([10, 40]),
        ephemeral_gb=rng.choice([0, 0, 100]),
        swap_mb=rng.choice([0, 0, 1536]),
        from_volume=rng.random() < 0.15,
        extra_specs=_some(rng, EXTRA_SPECS, 0.45),
        image_properties=_some(rng, IMAGE_PROPERTIES, 0.45),
        zone=rng.choice([None] * 8 + ["nova", *lab.ZONES]),
        ignore_hosts=rng.choice([None, None, [h.name.upper() for h in rng.sample(fleet.hosts, 3)]]),
    )
    guests = [(host, guest.uuid) for host in fleet.hosts for guest in host.guests]
    hints = [
        {"same_host": [uuid for _, uuid in rng.sample(guests, 4)]},
        {"different_host": [uuid for _, uuid in rng.sample(guests, 4)]},
        {"build_near_host_ip": "10.0.0.9", "cidr": rng.choice(["/28", "/29"])},
        *[{"query": json.dumps(rng.choice(QUERIES))}] * 2,
    ]
    request.hints = rng.choice(hints) if rng.random() < 0.3 else {}
    host, kind = rng.choice(usable), rng.random()
    if may_move:
        request.instance, request.ignore_hosts = host.guests[0].uuid, [host.name]
    elif kind < 0.4:
        _join_group(rng, request, guests)
        if options["filter_scheduler"].get("image_props_weight_multiplier"):
            request.count = 1  # Nova's image weigher crashes on a batch that has a group.
    elif kind < 0.45:
        request.force_hosts = [host.name, rng.choice(usable).name]
    elif kind < 0.5:
        request.destination = {"host": host.name, "node": host.node}
    elif kind < 0.55:
        request.instance, request.ignore_hosts = host.guests[0].uuid, None
        request.force_hosts, request.force_nodes = [host.name], [host.node]
        request.hints = {"_nova_check_type": ["rebuild"]}
    return request


def _join_group(rng, request, guests):
    request.group_policy = rng.choice(
        ["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
    )
    members = rng.sample(
        guests, rng.choice([0, 1, 2] if request.group_policy == "affinity" else [0, 3, 8])
    )
    request.group_members = [uuid for _, uuid in members]
    request.group_hosts = sorted({host.name for host, _ in members})
    if request.group_policy == "anti-affinity" and rng.random() < 0.4:
        request.group_rules = {"max_server_per_host": "2"}
