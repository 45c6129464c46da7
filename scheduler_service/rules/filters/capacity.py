"""Placement's rule of capacity. It always applies."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from scheduler_service.model import pinning
from scheduler_service.model.caches import memoized
from scheduler_service.model.column import Column
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.gauges import Gauge
from scheduler_service.model.reason import Reason
from scheduler_service.model.stocks import stock_of
from scheduler_service.model.values import DISK_GB, MEMORY_MB, PCPU, VCPU, Bools, Ints
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.shapes import Capacity, Constraint, Limit, Mask, PartialCapacity

_SHORT = Reason("short")


def capacity(context: RuleContext) -> Iterator[Constraint]:
    fleet = context.fleet
    fallback = pinning.fallback(context.resources, context.part.requirements)
    may_fall_back = fallback and not context.settings.disable_fallback_pcpu_query
    falls_back = _without_pcpu(fleet) if may_fall_back else None
    for name, amount in context.resources:
        if fallback and falls_back is not None and name == PCPU:
            yield from _on_some(context, PCPU, amount, ~falls_back)
            yield from _on_some(context, VCPU, dict(fallback)[VCPU], falls_back)
            continue
        yield _capacity(context, name, amount)
        if not fleet["inventory"].derive(_all_allot, name, amount):
            yield allotment(context, name, amount)
    if (offered := context.findings.offered) is not None:
        room = fleet.spread({key: offered[key] for key in offered.keys() & fleet.row_of.keys()})
        complaint = Reason("no_providers")
        yield Limit("providers", id(offered), fleet.nodes, complaint, room)


def _capacity(context: RuleContext, name: str, amount: int) -> Capacity:
    batch, held = context.batch, _held(context, name)
    if name == MEMORY_MB and batch.has_reserves and not context.findings.is_failover:
        room, roomy = batch.once(_less_reserve), None
    else:
        room = batch.read(gauge := _free(name))
        roomy = None if held else batch.at_least(gauge, amount)
    return Capacity(name, name, context.fleet.nodes, _SHORT, room, amount, held, roomy)


@memoized
def _free(name: str) -> Gauge:
    return Gauge(_capacities, (name,), dtype=np.int64)


def _capacities(fleet: Fleet, name: str) -> Ints:
    return fleet.stock(name).capacity


def _without_pcpu(fleet: Fleet) -> Bools | None:
    """Flag the hosts on which a dedicated guest claims VCPU. None means that there are none."""
    flags = fleet["inventory"].where(pinning.lacks_pcpu)
    return flags if flags.any() else None


def _on_some(context: RuleContext, name: str, amount: int, hosts: Bools) -> Iterator[Constraint]:
    capacity, allotted = _capacity(context, name, amount), allotment(context, name, amount)
    yield PartialCapacity(name, name, capacity.domains, _SHORT, capacity, hosts)
    yield Mask(name, allotted.allowed | ~hosts, allotted.complaint)


def _less_reserve(batch: BatchContext) -> Ints:
    return batch.fleet.room(MEMORY_MB)


def _held(context: RuleContext, name: str) -> dict[int, int]:
    """Return how much of a resource a moving instance already holds, by row.

    Its secondary is counted as holding all its memory, though it may keep less free. ``Pairing``
    checks that.
    """
    if not context.home:
        return {}
    nodes = context.home.nodes if name in (MEMORY_MB, DISK_GB) else [context.home.node]
    return {context.fleet.row_of[node]: dict(context.home.resources).get(name, 0) for node in nodes}


def allotment(context: RuleContext, name: str, amount: int) -> Mask:
    """Allow the hosts whose ``min_unit``, ``max_unit`` and ``step_size`` permit this amount."""
    stock = context.fleet.stock(name)

    def complaint(row: int) -> Reason:
        units = {
            key: int(getattr(stock, key)[row]) for key in ("min_unit", "max_unit", "step_size")
        }
        return Reason("allotment", {"resource": name, **units})

    return Mask(name, context.fleet["inventory"].derive(_allots, name, amount), complaint)


def _allots(inventory: Column[Any], name: str, amount: int) -> Bools:
    stock = inventory.derive(stock_of, name)
    allowed = (stock.min_unit <= amount) & (amount <= stock.max_unit)
    return (
        allowed & (amount % stock.step_size == 0) if stock.step_size.max(initial=1) > 1 else allowed
    )


def _all_allot(inventory: Column[Any], name: str, amount: int) -> bool:
    return bool(_allots(inventory, name, amount).all())
