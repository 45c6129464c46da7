"""Our configuration options. The sample file is generated from these."""

import math
import socket
from typing import Any

import oslo_messaging
from oslo_config import cfg, types
from oslo_log import log

from scheduler_service import rpcapi
from scheduler_service.conf import nova_options

MULTIPLIER_SUFFIX = "_weight_multiplier"
DRIVER_ALIASES = {
    "filter_scheduler": "filter",
    "caching_scheduler": "filter",
    "chance_scheduler": "chance",
}


class _Finite(types.Float):
    def __call__(self, value: Any) -> Any:
        number = super().__call__(value)
        if number is None or not math.isfinite(number):
            raise ValueError("it must be a finite number")
        return number


def _multiplier(stem: str, default: float, meaning: str, least: float = -1e12) -> cfg.Opt:
    kind = _Finite(min=least, max=1e12)
    return cfg.Opt(stem + MULTIPLIER_SUFFIX, type=kind, default=default, help=meaning)


class Ratios(types.List):
    """A list of name=number, or of name:number."""

    def __call__(self, value: Any) -> Any:
        ratios = {}
        for item in filter(None, super().__call__(value)):
            name, separator, number = item.rpartition("=" if "=" in item else ":")
            if not (name and separator):
                raise ValueError(f"write name=number, not {item}")
            ratios[name.strip()] = _Finite(min=-1e12, max=1e12)(number)
        return [f"{name}={ratio}" for name, ratio in ratios.items()]

    @staticmethod
    def pairs(items: list[str]) -> tuple[tuple[str, float], ...]:
        return tuple(
            (name, float(ratio)) for name, ratio in (item.rsplit("=", 1) for item in items)
        )


def _flag(name: str, meaning: str, default: bool = False) -> cfg.Opt:
    return cfg.BoolOpt(name, default=default, help=meaning)


_DEFAULT = [
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<this machine's name>",
        help="The name under which this daemon listens.",
    ),
    cfg.IntOpt(
        "service_down_time",
        default=60,
        min=1,
        help="Seconds without a heartbeat after which a host is down. "
        "A host that has never sent one is up.",
    ),
    cfg.StrOpt(
        "default_availability_zone",
        default="nova",
        regex=r"^\S",
        help="The zone of the hosts that are in no other.",
    ),
]

_DATABASE: list[cfg.Opt] = [
    cfg.StrOpt(
        "connection",
        secret=True,
        help="An SQLAlchemy URL: sqlite:////path, mysql+pymysql://... or postgresql+psycopg://... "
        "Unset, an SQLite file in the user's data directory is used. "
        "With backend = nova, this is Nova's, and state_connection is ours.",
    ),
]

_SCHEDULER = [
    cfg.StrOpt(
        "driver",
        default="filter",
        ignore_case=True,
        choices=[
            ("chance", "Draw at random among the hosts that the rules allow."),
            ("filter", "Give each instance in turn the best-scoring host, as Nova does."),
            ("solver", "Optimise the whole batch."),
            *((alias, f"Nova's name for {name}.") for alias, name in DRIVER_ALIASES.items()),
        ],
        help="How hosts are chosen.",
    ),
    rpcapi.TOPIC_OPTION,
    cfg.IntOpt("workers", default=1, min=1, max=256, help="The number of worker processes."),
    cfg.StrOpt(
        "metrics_bind",
        regex=r"^(\S*:\d{1,5})?$",
        help="The address:port on which to serve /metrics and /healthz. Unset, neither is served.",
    ),
    cfg.IntOpt(
        "max_attempts",
        default=3,
        min=1,
        max=100,
        help="The most hosts returned for one instance: the choice and its alternates.",
    ),
    cfg.IntOpt(
        "claim_ttl",
        default=1800,
        min=1,
        help="Seconds after which a claim that was never confirmed lapses.",
    ),
    cfg.IntOpt(
        "decision_ttl",
        default=604800,
        min=1,
        help="Seconds for which decisions are kept for explain.",
    ),
    cfg.IntOpt(
        "max_instances_per_request",
        default=10000,
        min=1,
        max=100000,
        help="Larger batches are invalid.",
    ),
    _flag(
        "limit_tenants_to_placement_aggregate",
        "Confine a project to the aggregates whose filter_tenant_id metadata names it, if any do.",
    ),
    _flag(
        "placement_aggregate_required_for_tenants",
        "With limit_tenants_to_placement_aggregate, refuse a project that no aggregate names.",
    ),
    _flag(
        "enable_isolated_aggregate_filtering",
        "Keep an aggregate with trait:NAME=required for the requests that require that trait.",
    ),
    _flag(
        "query_placement_for_image_type_support",
        "Require the COMPUTE_IMAGE_TYPE trait of the image's disk format.",
    ),
    _flag(
        "image_metadata_prefilter",
        "Require the traits for the image's bus, video, network, architecture and IOMMU models.",
    ),
    _flag(
        "query_placement_for_routed_network_aggregates",
        "Routed networks are not supported: this refuses every request that names a network.",
    ),
]

_FILTER_SCHEDULER = [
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
        "The default means all of them.",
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
    _flag(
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
    _multiplier("ram", 1.0, "Weight of free memory. Positive spreads, and negative packs."),
    _multiplier("cpu", 1.0, "Weight of free vCPUs. Positive spreads, and negative packs."),
    _multiplier("disk", 1.0, "Weight of free disk. Positive spreads, and negative packs."),
    _multiplier("io_ops", -1.0, "Weight of I/O load. Negative avoids busy hosts."),
    _multiplier("soft_affinity", 1.0, "Weight of a soft-affinity group's members.", 0),
    _multiplier("soft_anti_affinity", 1.0, "Weight of a soft-anti-affinity group's members.", 0),
    _multiplier("build_failure", 1000000.0, "Weight of the penalty for failed builds."),
    _multiplier("num_instances", 0.0, "Weight of the number of instances. Positive packs."),
    _multiplier("hypervisor_version", 1.0, "Weight of the hypervisor's version."),
    _multiplier("pci", 1.0, "Weight of having few free PCI devices.", 0),
    _multiplier("cross_cell_move", 1000000.0, "Weight of staying in the cell during a move."),
    _multiplier("image_props", 0.0, "Weight of instances with the same image properties."),
]

_METRICS = [
    cfg.Opt(
        "weight_multiplier",
        type=_Finite(min=-1e12, max=1e12),
        default=1.0,
        help="Weight of the metrics' sum.",
    ),
    cfg.Opt("weight_setting", type=Ratios(), default=[], help="metric=ratio pairs to add up."),
    _flag("required", "Fail a request if a candidate lacks one of those metrics.", default=True),
    cfg.Opt(
        "weight_of_unavailable",
        type=_Finite(),
        default=-10000.0,
        help="Otherwise, the sum that such a host gets.",
    ),
]

_SOLVER_SCHEDULER = [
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
        type=_Finite(min=0.001, max=3600),
        default=20,
        help="The most time that the solver spends on one request.",
    ),
]

GROUPS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": _DEFAULT + nova_options.DEFAULT,
    "database": _DATABASE,
    "scheduler": _SCHEDULER + nova_options.SCHEDULER,
    "filter_scheduler": _FILTER_SCHEDULER,
    "metrics": _METRICS,
    "solver_scheduler": _SOLVER_SCHEDULER,
    "api_database": nova_options.API_DATABASE,
    "placement_database": nova_options.PLACEMENT_DATABASE,
    "notifications": nova_options.NOTIFICATIONS,
}

# The solver scheduler's options that are left out on purpose, and what to do instead.
LEFT_OUT = {
    "scheduler_host_solver": "set [scheduler] driver = solver",
    "rack_config": "give racks in the fleet file, or as aggregate metadata",
    "rack_config_prefix": "give racks in the fleet file, or as aggregate metadata",
    **{
        f"{cost}_cost_multiplier": "use scheduler_solver_cost_weights"
        for cost in (
            "ram",
            "vcpu",
            "io_ops",
            "metrics",
            "affinity",
            "anti_affinity",
            "tenant_rack_affinity",
        )
    },
}

# Nova's options that have nothing to steer here. A file may keep them.
WITHOUT_EFFECT = {
    ("api_database", "backend"),
    ("api_database", "connection_parameters"),
    ("database", "backend"),
    ("database", "connection_parameters"),
    ("scheduler", "host_manager"),
    ("scheduler", "max_placement_results"),
    ("scheduler", "periodic_task_interval"),
    ("filter_scheduler", "pci_in_placement"),
    ("filter_scheduler", "track_instance_changes"),
    ("workarounds", "disable_fallback_pcpu_query"),
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return list(GROUPS.items())


def set_library_defaults() -> None:
    oslo_messaging.set_transport_defaults(control_exchange=rpcapi.DEFAULT_EXCHANGE)
    log.set_defaults(default_log_levels=[*log.get_default_log_levels(), "alembic=WARN"])
