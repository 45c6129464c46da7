"""Weighers of how full, busy and healthy a host is."""

from typing import Any

import numpy as np

from scheduler_service.model.column import Column
from scheduler_service.model.gauges import Gauge
from scheduler_service.model.stocks import stock_of
from scheduler_service.model.values import PCPU, VCPU, Floats, read_only
from scheduler_service.rules import attributes
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.scores import Measure


def free(resource_class: str, context: RuleContext) -> Measure:
    """Measure free memory or disk. As in Nova, the allocation ratio plays no part."""
    return _spare(context, attributes.FREE[resource_class])


def free_cpus(context: RuleContext) -> Measure:
    return _spare(context, _FREE_CPUS)


def _allocatable_cpus(inventory: Column[Any]) -> Floats:
    # Nova counts dedicated CPUs with the shared ones, at the shared ones' ratio.
    shared, dedicated = (inventory.derive(stock_of, name) for name in (VCPU, PCPU))
    return read_only((shared.total + dedicated.total) * shared.allocation_ratio)


_FREE_CPUS = Gauge(lambda fleet, _: fleet["inventory"].derive(_allocatable_cpus), (VCPU, PCPU))


def _spare(context: RuleContext, gauge: Gauge) -> Measure:
    left, amount = context.batch.read(gauge), sum(map(context.step, gauge.counted))
    if context.settings.weigh_by == "amount":
        return Measure(left, context.fleet.nodes, -amount, floor=0)
    whole = gauge.bounds(context.fleet)[0]
    whole = np.where(whole > 0, whole, np.inf)
    return Measure(left / whole, context.fleet.nodes, -amount / whole, floor=0)


def instances(context: RuleContext) -> Measure:
    return Measure(context.fleet.instances, context.fleet.nodes, step=1)


def io_ops(context: RuleContext) -> Measure:
    return Measure(context.batch.read(attributes.IO_LOAD), context.fleet.nodes, step=1, floor=0)


def build_failures(context: RuleContext) -> Measure | None:
    if not context.fleet["failed_builds"].where(bool).any():
        return None
    return Measure(context.batch.once(attributes.recent_failures), context.fleet.nodes)
