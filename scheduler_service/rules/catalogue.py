"""Every rule, under the name by which the configuration knows it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from scheduler_service.model.values import DISK_GB, MEMORY_MB
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters import (
    aggregates,
    capabilities,
    capacity,
    counts,
    groups,
    hardware,
    hints,
    hosts,
    images,
    migration,
    query,
    tenants,
    traits,
)
from scheduler_service.rules.scores import Measure
from scheduler_service.rules.shapes import Constraint
from scheduler_service.rules.weighers import fragmentation, load, nearness, properties


@dataclass(frozen=True)
class Filter:
    """A rule that says where instances may go."""

    constrain: Callable[[RuleContext], Iterable[Constraint]]
    hints: tuple[str, ...] = ()  # The hints that it reads.
    on_rebuild: bool = False  # A rebuild stays on its host, and is put only to these filters.
    late: bool = False  # A costly filter runs after the others, on the hosts that they leave.


@dataclass(frozen=True)
class Weigher:
    """A rule that scores the hosts that the filters allow."""

    # This gives ``None`` if it has nothing to say, or a list if it measures, say, each group.
    measure: Callable[[RuleContext], Measure | list[Measure] | None]
    stem: str  # Names its multiplier: "ram" gives ram_weight_multiplier.
    sign: int = 1  # With -1, a lower value is better.
    hints: tuple[str, ...] = ()
    chooses_inside: bool = False  # Its measure also ``prefers`` some of a host's cells and devices.


# A host is counted under the first cause that rejects it. Shortages come last, so that they
# count the hosts that would otherwise have served.
ALWAYS_FIRST = (
    Filter(hosts.unsupported),
    Filter(hosts.named_hosts, on_rebuild=True),
    Filter(hosts.target, on_rebuild=True),
    Filter(hosts.untried),
    Filter(hosts.enabled),
    Filter(hosts.up),
    Filter(hosts.zone),
    Filter(traits.traits),
    Filter(aggregates.project_confinement),
    Filter(aggregates.trait_isolation),
    Filter(hosts.routed_networks),
    Filter(migration.tags),
)
ALWAYS_LAST = (Filter(groups.policy), Filter(capacity.capacity), Filter(hardware.fit))

FILTERS = {
    "SameHostFilter": Filter(partial(hints.same, "host"), ("same_host",)),
    "DifferentHostFilter": Filter(partial(hints.different, "host"), ("different_host",)),
    "SameRackFilter": Filter(partial(hints.same, "rack"), ("same_rack",)),
    "DifferentRackFilter": Filter(partial(hints.different, "rack"), ("different_rack",)),
    "SimpleCIDRAffinityFilter": Filter(hints.near_address, ("build_near_host_ip", "cidr")),
    "JsonFilter": Filter(query.query, ("query",), late=True),
    "ComputeCapabilitiesFilter": Filter(capabilities.capabilities),
    "MetricsFilter": Filter(capabilities.metrics),
    "ImagePropertiesFilter": Filter(images.runnable, on_rebuild=True),
    "IsolatedHostsFilter": Filter(images.isolated, on_rebuild=True),
    "AggregateInstanceExtraSpecsFilter": Filter(aggregates.extra_specs),
    "AggregateImagePropertiesIsolation": Filter(aggregates.image_isolation, on_rebuild=True),
    "AggregateMultiTenancyIsolation": Filter(aggregates.project_isolation),
    "AggregateTypeAffinityFilter": Filter(aggregates.flavor_affinity),
    "IoOpsFilter": Filter(partial(counts.io_ops, False)),
    "AggregateIoOpsFilter": Filter(partial(counts.io_ops, True)),
    "NumInstancesFilter": Filter(partial(counts.instances, False)),
    "AggregateNumInstancesFilter": Filter(partial(counts.instances, True)),
    "TenantRackConstraint": Filter(tenants.rack_limit),
}

# What ``all_weighers`` means.
NOVA_WEIGHERS = {
    "RAMWeigher": Weigher(partial(load.free, MEMORY_MB), "ram"),
    "CPUWeigher": Weigher(load.free_cpus, "cpu"),
    "DiskWeigher": Weigher(partial(load.free, DISK_GB), "disk"),
    "IoOpsWeigher": Weigher(load.io_ops, "io_ops"),
    "ServerGroupSoftAffinityWeigher": Weigher(
        partial(nearness.fellow_members, "soft-affinity"), "soft_affinity"
    ),
    "ServerGroupSoftAntiAffinityWeigher": Weigher(
        partial(nearness.fellow_members, "soft-anti-affinity"), "soft_anti_affinity"
    ),
    "BuildFailureWeigher": Weigher(load.build_failures, "build_failure", sign=-1),
    "NumInstancesWeigher": Weigher(load.instances, "num_instances"),
    "HypervisorVersionWeigher": Weigher(properties.hypervisor_version, "hypervisor_version"),
    "PCIWeigher": Weigher(properties.few_pci_devices, "pci"),
    "CrossCellWeigher": Weigher(properties.own_cell, "cross_cell_move"),
    "ImagePropertiesWeigher": Weigher(properties.like_images, "image_props"),
    "MetricsWeigher": Weigher(properties.metrics, "metrics"),
}

WEIGHERS = NOVA_WEIGHERS | {
    "AffinityCost": Weigher(
        partial(nearness.hinted, "soft_same_host", 1), "soft_same_host", hints=("soft_same_host",)
    ),
    "AntiAffinityCost": Weigher(
        partial(nearness.hinted, "soft_different_host", -1),
        "soft_different_host",
        hints=("soft_different_host",),
    ),
    "TenantRackAffinityCost": Weigher(nearness.own_racks, "tenant_rack_affinity"),
    "FragmentationWeigher": Weigher(
        fragmentation.least_stranding, "fragmentation", chooses_inside=True
    ),
}
