"""Weighers of how full, busy and healthy a host is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.values import PCPU, VCPU, Floats
from scheduler_service.rules import attributes
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.scores import Measure


def free(resource_class: str, context: RuleContext) -> Measure:
    """Measure free memory or disk. As in Nova, the allocation ratio plays no part."""
    whole = context.fleet.stock(resource_class).unreserved
    left = context.batch.once(attributes.free, resource_class)
    return _spare(context, left, whole, context.step(resource_class))


def free_cpus(context: RuleContext) -> Measure:
    whole, left = context.batch.once(_cpus)
    return _spare(context, left, whole, context.step(VCPU) + context.step(PCPU))


def _cpus(batch: BatchContext) -> tuple[Floats, Floats]:
    # Nova counts dedicated CPUs with the shared ones, at the shared ones' ratio.
    fleet = batch.fleet
    whole = np.multiply(attributes.cpus(fleet), fleet.stock(VCPU).allocation_ratio)
    return whole, whole - attributes.cpus_used(fleet)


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
