"""The commands that make plans. The command line, the HTTP API and the page all use this table."""

from collections.abc import Callable
from typing import NamedTuple

from scheduler_service.planning import (
    consolidation,
    evacuation,
    maintenance,
    making_room,
    rebalancing,
)
from scheduler_service.planning.options import (
    ConsolidateOptions,
    HostsOptions,
    MaintenanceOptions,
    PlanOptions,
    RebalanceOptions,
    RelocateOptions,
    RoomOptions,
)
from scheduler_service.planning.plan import Plan


class Command(NamedTuple):
    options: type[PlanOptions]
    # It is given a sandbox and the options. If those have a request, it is also given that request,
    # decoded, and the backend's ``Supply`` for it.
    planner: Callable[..., Plan]
    counts: str  # What the planner counts when it reports its progress.


COMMANDS = {
    "evacuate": Command(HostsOptions, evacuation.evacuate, "instances"),
    "relocate": Command(RelocateOptions, evacuation.relocate, "instances"),
    "rebalance": Command(RebalanceOptions, rebalancing.rebalance, "moves"),
    "maintenance": Command(MaintenanceOptions, maintenance.maintain, "hosts"),
    "consolidate": Command(ConsolidateOptions, consolidation.consolidate, "hosts"),
    "make-room": Command(RoomOptions, making_room.make_room, "moves"),
}
