"""Weighers of how full, busy and healthy a host is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.column import Column
from scheduler_service.model.stocks import stock_of
from scheduler_service.model.values import PCPU, VCPU, Floats, read_only
from scheduler_service.rules import attributes
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.scores import Measure


def free(resource_class: str, context: RuleContext) -> Measure:
    """Measure free memory or disk. As in Nova, the allocation ratio plays no part."""
    whole = context.fleet.stock(resource_class).unreserved
    left = context.batch.once(attributes.free, resource_class)
    return _spare(context, left, whole, context.step(resource_class))


def free_cpus(context: RuleContext) -> Measure:
    whole = context.fleet["inventory"].derive(_allocatable_cpus)
    left = context.batch.once(_cpus_left)
    return _spare(context, left, whole, context.step(VCPU) + context.step(PCPU))


def _allocatable_cpus(inventory: Column[Any]) -> Floats:
    # Nova counts dedicated CPUs with the shared ones, at the shared ones' ratio.
    shared, dedicated = (inventory.derive(stock_of, name) for name in (VCPU, PCPU))
    return read_only((shared.total + dedicated.total) * shared.allocation_ratio)


def _cpus_left(batch: BatchContext) -> Floats:
    return batch.fleet["inventory"].derive(_allocatable_cpus) - attributes.cpus_used(batch.fleet)


def _spare(context: RuleContext, left: NDArray[Any], whole: NDArray[Any], amount: int) -> Measure:
    if context.settings.weigh_by == "amount":
        return Measure(left, context.fleet.nodes, -amount, floor=0)
    whole = np.where(whole > 0, whole, np.inf)
    return Measure(left / whole, context.fleet.nodes, -amount / whole, floor=0)


def instances(context: RuleContext) -> Measure:
    return Measure(context.fleet.instances, context.fleet.nodes, step=1)


def io_ops(context: RuleContext) -> Measure:
    return Measure(context.batch.once(attributes.io_load), context.fleet.nodes, step=1, floor=0)


def build_failures(context: RuleContext) -> Measure | None:
    if not context.fleet["failed_builds"].where(bool).any():
        return None
    return Measure(context.batch.once(attributes.recent_failures), context.fleet.nodes)
