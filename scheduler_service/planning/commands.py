"""The commands that make plans. The command line, the HTTP API and the page all use this table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from scheduler_service.planning import evacuation, maintenance, rebalancing
from scheduler_service.planning.options import (
    HostsOptions,
    MaintenanceOptions,
    PlanOptions,
    RebalanceOptions,
    RelocateOptions,
)
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.sandbox import Sandbox


class Command(NamedTuple):
    options: type[PlanOptions]
    planner: Callable[[Sandbox, Any], Plan]  # It is given an instance of ``options``.
    counts: str  # What the planner counts when it reports its progress.


COMMANDS = {
    "evacuate": Command(HostsOptions, evacuation.evacuate, "instances"),
    "relocate": Command(RelocateOptions, evacuation.relocate, "instances"),
    "rebalance": Command(RebalanceOptions, rebalancing.rebalance, "moves"),
    "maintenance": Command(MaintenanceOptions, maintenance.maintain, "hosts"),
}
