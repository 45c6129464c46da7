"""Our configuration options. The sample file is generated from these."""

import math
import socket
from typing import Any

import oslo_messaging
from oslo_config import cfg, types
from oslo_log import log

from scheduler_service import rpcapi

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
        "Unset, an SQLite file in the user's data directory is used.",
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
    cfg.IntOpt("workers", default=1, min=1, max=1, help="The number of worker processes."),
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
]

_FILTER_SCHEDULER = [
    cfg.ListOpt(
        "enabled_filters",
        default=[
            "ComputeFilter",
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
    _multiplier("ram", 1.0, "Weight of free memory. Positive spreads, and negative packs."),
    _multiplier("cpu", 1.0, "Weight of free vCPUs. Positive spreads, and negative packs."),
    _multiplier("disk", 1.0, "Weight of free disk. Positive spreads, and negative packs."),
    _multiplier("io_ops", -1.0, "Weight of I/O load. Negative avoids busy hosts."),
    _multiplier("soft_affinity", 1.0, "Weight of a soft-affinity group's members.", 0),
    _multiplier("soft_anti_affinity", 1.0, "Weight of a soft-anti-affinity group's members.", 0),
    _multiplier("build_failure", 1000000.0, "Weight of the penalty for failed builds."),
]

_SOLVER_SCHEDULER = [
    cfg.Opt(
        "pulp_solver_timeout_seconds",
        type=_Finite(min=0.001, max=3600),
        default=20,
        help="The most time that the solver spends on one request.",
    ),
]

GROUPS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": _DEFAULT,
    "database": _DATABASE,
    "scheduler": _SCHEDULER,
    "filter_scheduler": _FILTER_SCHEDULER,
    "solver_scheduler": _SOLVER_SCHEDULER,
}


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return list(GROUPS.items())


def set_library_defaults() -> None:
    oslo_messaging.set_transport_defaults(control_exchange=rpcapi.DEFAULT_EXCHANGE)
    log.set_defaults(default_log_levels=[*log.get_default_log_levels(), "alembic=WARN"])
