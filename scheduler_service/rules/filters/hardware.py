"""NUMA cells, pinned CPUs, huge pages and devices. The rule always applies."""

from collections.abc import Iterator
from typing import Any

from scheduler_service.model.column import Column
from scheduler_service.model.contents import Contents
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.hardware import Hardware
from scheduler_service.model.reason import Reason
from scheduler_service.rules import fitting
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import HARDWARE, Constraint, Fit
from scheduler_service.rules.shapes.fit import DEVICES, NUMA_TOPOLOGY

_BARE = Hardware()
_FULL = Reason("hardware_full")


def fit(context: RuleContext) -> Iterator[Constraint]:
    if not (request := context.part.requirements.hardware):
        return
    if context.batch.is_from_nova and context.batch.nova.skips_filters(context.part):
        return  # Nova leaves a forced host to its nova-compute.
    fleet, pack = context.fleet, context.settings.packing_host_numa_cells_allocation_strategy
    cause = NUMA_TOPOLOGY if request.cells else DEVICES
    yield Fit(cause, HARDWARE, fleet.nodes, _FULL, in_use(fleet), request, pack)


def in_use(fleet: Fleet) -> Column[Hardware]:
    """Return each host's hardware, with its claims' assignments in use.

    Only a host whose hardware or assignments have changed is worked out again.
    """
    if len(fleet.contents.codes):
        return fleet.contents.mapped(_consumed)
    return fleet["hardware"].mapped(_or_bare)


def _consumed(contents: Contents) -> Hardware:
    own = _or_bare(contents.hardware)
    return fitting.consumed(own, *contents.assignments) if contents.assignments else own


def _or_bare(hardware: Any) -> Hardware:
    return hardware or _BARE
