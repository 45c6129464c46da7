"""The options of the filters, the weighers and the solver."""

from oslo_config import cfg

from scheduler_service.conf.kinds import Finite, Ratios, flag, multiplier

FILTER_SCHEDULER = [
    cfg.ListOpt(
        "enabled_filters",
        default=[
            "ComputeFilter",
            "ComputeCapabilitiesFilter",
            "ImagePropertiesFilter",
            "ServerGroupAntiAffinityFilter",
            "ServerGroupAffinityFilter",
            "SameHostFilter",
            "DifferentHostFilter",
            "SameRackFilter",
            "DifferentRackFilter",
        ],
        help="The optional filters, which every driver obeys. Nova's dotted paths work too. "
        "Capacity, host state, zones, traits and group policies apply even if they are not listed.",
    ),
    cfg.MultiStrOpt(
        "available_filters",
        default=["nova.scheduler.filters.all_filters"],
        help="You need not set this, as built-in and installed filters are always available. "
        "Any names in it are checked.",
    ),
    cfg.ListOpt(
        "weight_classes",
        default=["nova.scheduler.weights.all_weighers"],
        help="The weighers that score hosts for the filter and solver drivers. "
        "The default means all of Nova's. Nova's dotted paths work too.",
    ),
    cfg.IntOpt(
        "host_subset_size",
        default=1,
        min=1,
        help="The filter driver picks a host at random from this many of the best.",
    ),
    cfg.BoolOpt(
        "shuffle_best_same_weighed_hosts",
        default=False,
        help="Pick at random among the hosts that tie for the best score, rather than by name.",
    ),
    cfg.IntOpt(
        "build_failure_ttl",
        default=3600,
        min=0,
        help="Seconds after a host's last failed build at which its failures are forgotten. "
        "With 0, only a successful build clears them.",
    ),
    cfg.StrOpt(
        "weigh_by",
        default="amount",
        choices=[
            ("amount", "By the amount that is free, as Nova does. This fills large hosts first."),
            ("share", "By the share of the host that is free, so that small hosts are used too."),
        ],
        help="How free memory, CPUs and disk are weighed.",
    ),
    cfg.IntOpt(
        "max_io_ops_per_host",
        default=8,
        min=0,
        max=2**31,
        help="IoOpsFilter rejects a host that has this many builds and moves under way.",
    ),
    cfg.IntOpt(
        "max_instances_per_host",
        default=50,
        min=1,
        max=2**31,
        help="NumInstancesFilter rejects a host that has this many instances.",
    ),
    cfg.StrOpt(
        "image_properties_default_architecture",
        help="The architecture that ImagePropertiesFilter assumes for an image that names none.",
    ),
    cfg.ListOpt(
        "isolated_images",
        default=[],
        help="The ids of the images that IsolatedHostsFilter keeps to isolated_hosts.",
    ),
    cfg.ListOpt(
        "isolated_hosts", default=[], help="The only hosts on which isolated_images may run."
    ),
    flag(
        "restrict_isolated_hosts_to_isolated_images",
        "Keep every other image off the isolated hosts.",
        default=True,
    ),
    cfg.StrOpt(
        "aggregate_image_properties_isolation_namespace",
        help="AggregateImagePropertiesIsolation reads only the keys with this prefix.",
    ),
    cfg.StrOpt(
        "aggregate_image_properties_isolation_separator",
        default=".",
        help="The character between that prefix and the rest of a key.",
    ),
    cfg.Opt(
        "image_props_weight_setting",
        type=Ratios(),
        default=[],
        help="How much ImagePropertiesWeigher counts each property, as in os_distro=2,os_type=1. "
        "Unset, each property counts 1.",
    ),
    multiplier("ram", 1.0, "Weight of free memory. Positive spreads, and negative packs."),
    multiplier("cpu", 1.0, "Weight of free vCPUs. Positive spreads, and negative packs."),
    multiplier("disk", 1.0, "Weight of free disk. Positive spreads, and negative packs."),
    multiplier("io_ops", -1.0, "Weight of I/O load. Negative avoids busy hosts."),
    multiplier("soft_affinity", 1.0, "Weight of a soft-affinity group's members.", 0),
    multiplier("soft_anti_affinity", 1.0, "Weight of a soft-anti-affinity group's members.", 0),
    multiplier("build_failure", 1000000.0, "Weight of the penalty for failed builds."),
    multiplier("num_instances", 0.0, "Weight of the number of instances. Positive packs."),
    multiplier("hypervisor_version", 1.0, "Weight of the hypervisor's version."),
    multiplier("pci", 1.0, "Weight of having few free PCI devices.", 0),
    multiplier("cross_cell_move", 1000000.0, "Weight of staying in the cell during a move."),
    multiplier("image_props", 0.0, "Weight of instances with the same image properties."),
    multiplier("fragmentation", 1.0, "Weight of stranding little room, if that weigher is on.", 0),
]

METRICS = [
    cfg.Opt(
        "weight_multiplier",
        type=Finite(min=-1e12, max=1e12),
        default=1.0,
        help="Weight of the sum that weight_setting describes.",
    ),
    cfg.Opt(
        "weight_setting",
        type=Ratios(),
        default=[],
        help="The metrics that MetricsWeigher adds up, each with a factor, as in cpu.percent=-1.",
    ),
    flag(
        "required",
        "Fail a request with RuleFailed if a candidate lacks a metric in weight_setting.",
        default=True,
    ),
    cfg.Opt(
        "weight_of_unavailable",
        type=Finite(),
        default=-10000.0,
        help="If required is false, the sum that a host gets when it lacks one of the metrics.",
    ),
]

SOLVER_SCHEDULER = [
    cfg.StrOpt(
        "objective",
        default="weights",
        choices=[
            ("weights", "The best sum of the weighers' scores."),
            ("fewest_hosts", "Take the fewest empty hosts into use."),
        ],
        help="What the solver optimises, unless the request has an objective of its own.",
    ),
    cfg.ListOpt(
        "scheduler_solver_constraints",
        default=[],
        help="More filters for every driver. They may have Nova's names, or those of Cisco's "
        "solver scheduler, such as TenantRackConstraint.",
    ),
    cfg.ListOpt(
        "scheduler_solver_costs",
        default=[],
        help="More weighers for every driver, such as AffinityCost.",
    ),
    cfg.Opt(
        "scheduler_solver_cost_weights",
        type=Ratios(),
        default=[],
        help="Weights that replace the weighers' multipliers, as in RamCost:-1,AffinityCost:5.",
    ),
    cfg.IntOpt(
        "max_racks_per_tenant",
        default=1,
        min=1,
        help="With TenantRackConstraint, the most racks that one project's instances may be in.",
    ),
    cfg.Opt(
        "pulp_solver_timeout_seconds",
        type=Finite(min=0.001, max=3600),
        default=20,
        help="The most seconds that the solver spends on one request. "
        "Keep it below the callers' rpc_response_timeout, which is 60 by default.",
    ),
]
