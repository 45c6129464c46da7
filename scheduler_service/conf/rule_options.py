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
        help="The filters that every driver obeys. Capacity, host state, zones, traits and group "
        "policies bind whether or not they are listed.",
    ),
    cfg.MultiStrOpt(
        "available_filters",
        default=["nova.scheduler.filters.all_filters"],
        help="Checked, but not needed: built-in and installed filters are always available.",
    ),
    cfg.ListOpt(
        "weight_classes",
        default=["nova.scheduler.weights.all_weighers"],
        help="The weighers that score hosts for the filter and solver drivers. "
        "The default means all of Nova's.",
    ),
    cfg.IntOpt(
        "host_subset_size",
        default=1,
        min=1,
        help="The filter driver draws among this many of the best hosts.",
    ),
    cfg.BoolOpt(
        "shuffle_best_same_weighed_hosts",
        default=False,
        help="Draw among the hosts that tie for the best score, rather than go by name.",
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
            ("amount", "As Nova does, which fills large hosts first."),
            ("share", "As a share of the host's capacity."),
        ],
        help="How free memory, CPUs and disk are weighed.",
    ),
    cfg.IntOpt("max_io_ops_per_host", default=8, min=0, max=2**31, help="For IoOpsFilter."),
    cfg.IntOpt(
        "max_instances_per_host", default=50, min=1, max=2**31, help="For NumInstancesFilter."
    ),
    cfg.StrOpt(
        "image_properties_default_architecture",
        help="For ImagePropertiesFilter: the architecture of images that name none.",
    ),
    cfg.ListOpt("isolated_images", default=[], help="For IsolatedHostsFilter: image ids."),
    cfg.ListOpt("isolated_hosts", default=[], help="The only hosts for isolated_images."),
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
        help="What follows that prefix.",
    ),
    cfg.Opt(
        "image_props_weight_setting",
        type=Ratios(),
        default=[],
        help="For ImagePropertiesWeigher: property=weight pairs. Unset, each property weighs 1.",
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
        help="Weight of the metrics' sum.",
    ),
    cfg.Opt("weight_setting", type=Ratios(), default=[], help="metric=ratio pairs to add up."),
    flag("required", "Fail a request if a candidate lacks one of those metrics.", default=True),
    cfg.Opt(
        "weight_of_unavailable",
        type=Finite(),
        default=-10000.0,
        help="Otherwise, the sum that such a host gets.",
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
        help="What the solver optimises, unless the request says.",
    ),
    cfg.ListOpt(
        "scheduler_solver_constraints",
        default=[],
        help="More filters for every driver, by Nova's names or the solver scheduler's.",
    ),
    cfg.ListOpt("scheduler_solver_costs", default=[], help="More weighers, likewise."),
    cfg.Opt(
        "scheduler_solver_cost_weights",
        type=Ratios(),
        default=[],
        help="name:weight pairs, each of which replaces a weigher's multiplier.",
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
        help="The most time that the solver spends on one request.",
    ),
]
