"""Our configuration options. The sample file is generated from these."""

import socket

import oslo_messaging
from oslo_config import cfg
from oslo_log import log

from scheduler_service import rpcapi
from scheduler_service.conf import rule_options
from scheduler_service.conf.kinds import Tokens, flag
from scheduler_service.nova import options as nova_options

DRIVER_ALIASES = {
    "filter_scheduler": "filter",
    "caching_scheduler": "filter",
    "chance_scheduler": "chance",
}

_ADDRESS = r"^(\S*:\d{1,5})?$"

_DEFAULT = [
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<this machine's name>",
        help="The name under which the daemon listens, and under which host report sends this "
        "machine's totals.",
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
        help="The database's URL: sqlite:////path, mysql+pymysql://... (which needs the mysql "
        "extra) or postgresql+psycopg://... (the postgresql extra). "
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
    cfg.IntOpt(
        "workers",
        default=1,
        min=1,
        max=256,
        help="The number of worker processes. Each holds the whole fleet in memory.",
    ),
    cfg.StrOpt(
        "metrics_bind",
        regex=_ADDRESS,
        help="The address:port on which to serve /metrics and /healthz. Unset, neither is served.",
    ),
    flag("rpc", "Take calls from the broker. Without it, they come only over HTTP.", default=True),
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
        help="The most instances that one request may ask for.",
    ),
    flag(
        "limit_tenants_to_placement_aggregate",
        "If the filter_tenant_id metadata of any aggregates names a project, keep that project to "
        "their hosts.",
    ),
    flag(
        "placement_aggregate_required_for_tenants",
        "With limit_tenants_to_placement_aggregate, refuse a project that no aggregate names.",
    ),
    flag(
        "enable_isolated_aggregate_filtering",
        "Keep an aggregate with trait:NAME=required for the requests that require that trait.",
    ),
    flag(
        "query_placement_for_image_type_support",
        "Require the trait for the image's disk format, such as COMPUTE_IMAGE_TYPE_QCOW2.",
    ),
    flag(
        "image_metadata_prefilter",
        "Require the traits for the image's bus, video, network, architecture and IOMMU models.",
    ),
    flag(
        "query_placement_for_routed_network_aggregates",
        "Keep an instance to the hosts that can reach its routed networks, asking Neutron with the "
        "[neutron] options. Without backend = nova, a request that names a network is refused.",
    ),
]

_API = [
    cfg.StrOpt(
        "bind",
        regex=_ADDRESS,
        help="The address:port on which to serve the HTTP API and the page. Unset, neither is "
        "served. It needs at least one token.",
    ),
    cfg.Opt(
        "reader_tokens",
        type=Tokens(),
        default=[],
        secret=True,
        help="Secrets that allow whatever changes no claim and no host. "
        "A caller sends one in the header Authorization: Bearer TOKEN.",
    ),
    cfg.Opt(
        "writer_tokens",
        type=Tokens(),
        default=[],
        secret=True,
        help="Secrets that allow every call.",
    ),
    cfg.StrOpt(
        "tls_cert_file",
        help="A PEM file with the API's certificate, and then any intermediate ones. "
        "Unset, the API is plain HTTP, and tokens cross the network unencrypted.",
    ),
    cfg.StrOpt(
        "tls_key_file",
        help="A PEM file with the certificate's unencrypted key, if it is not in tls_cert_file.",
    ),
]

_COMPUTE = [
    flag(
        "packing_host_numa_cells_allocation_strategy",
        "Give a guest the fullest NUMA cells that it fits in, rather than the emptiest. "
        "In a Nova cloud, this must have the value that the compute hosts have.",
    ),
]

_PCI: list[cfg.Opt] = [
    cfg.MultiStrOpt(
        "alias",
        default=[],
        help="A name by which the extra spec pci_passthrough:alias asks for devices, as in "
        '{"name": "a100", "vendor_id": "10de", "product_id": "20b0"}. Give the option once for '
        "each. Requests from Nova do not need it, as Nova's API has looked up their aliases.",
    ),
]

_WORKAROUNDS = [
    flag(
        "disable_fallback_pcpu_query",
        "Keep guests with dedicated CPUs off the hosts that have no PCPU inventory. "
        "Otherwise such a guest is claimed there for VCPU.",
    ),
]

GROUPS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": _DEFAULT + nova_options.DEFAULT,
    "database": _DATABASE + nova_options.TUNING,
    "scheduler": _SCHEDULER + nova_options.SCHEDULER,
    "api": _API,
    "filter_scheduler": rule_options.FILTER_SCHEDULER,
    "compute": _COMPUTE,
    "pci": _PCI,
    "workarounds": _WORKAROUNDS,
    "metrics": rule_options.METRICS,
    "solver_scheduler": rule_options.SOLVER_SCHEDULER,
    "api_database": nova_options.API_DATABASE + nova_options.TUNING,
    "placement_database": nova_options.PLACEMENT_DATABASE + nova_options.TUNING,
    "notifications": nova_options.NOTIFICATIONS,
}

# We leave out these options of Cisco's solver scheduler on purpose. Each says what to use instead.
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

# These options of Nova's have no effect here, but a file may still set them.
WITHOUT_EFFECT = {
    ("api_database", "backend"),
    ("database", "backend"),
    ("scheduler", "host_manager"),
    ("scheduler", "max_placement_results"),
    ("scheduler", "periodic_task_interval"),
    ("filter_scheduler", "track_instance_changes"),
}
# Nova's API and conductor act on these options, and we honour the requests that they then send.
HONOURED_IN_REQUESTS = {("filter_scheduler", "pci_in_placement")}


_OUR_OWN = {
    "scheduler": (
        *("backend", "state_connection", "driver", "topic", "metrics_bind", "rpc"),
        *("claim_ttl", "decision_ttl", "max_instances_per_request"),
    ),
    "api": tuple(option.dest for option in _API),
    "filter_scheduler": ("build_failure_ttl", "weigh_by"),
    "solver_scheduler": tuple(option.dest for option in rule_options.SOLVER_SCHEDULER),
    "placement_database": ("connection",),
}


def is_our_own(group: str, name: str) -> bool:
    """Return whether Nova lacks one of our options, so that only a file meant for us sets it."""
    return name in _OUR_OWN.get(group, ())


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return list(GROUPS.items())


def set_library_defaults() -> None:
    oslo_messaging.set_transport_defaults(control_exchange=rpcapi.DEFAULT_EXCHANGE)
    log.set_defaults(default_log_levels=[*log.get_default_log_levels(), "alembic=WARN"])
