"""Weighers of how full, busy and healthy a host is."""

import numpy as np

from scheduler_service.model.host import forgiven_before
from scheduler_service.model.values import PCPU, VCPU, Floats, Ints
from scheduler_service.rules.scene import Scene, Situation
from scheduler_service.rules.scores import Measure


def free(resource_class: str, scene: Scene) -> Measure:
    """Free memory or disk. As in Nova, the allocation ratio plays no part."""
    step = -dict(scene.part.resources).get(resource_class, 0)
    return Measure(scene.situation.once(_free, resource_class), scene.fleet.nodes, step, floor=0)


def _free(situation: Situation, name: str) -> Ints:
    return situation.fleet.stock(name).unreserved - situation.fleet.used(name)


def free_cpus(scene: Scene) -> Measure:
    asked = dict(scene.part.resources)
    step = -asked.get(VCPU, 0) - asked.get(PCPU, 0)
    return Measure(scene.situation.once(_free_cpus), scene.fleet.nodes, step, floor=0)


def _free_cpus(situation: Situation) -> Floats:
    # Nova counts dedicated CPUs with the shared ones, at the shared ones' ratio.
    fleet = situation.fleet
    total = fleet.stock(VCPU).total + fleet.stock(PCPU).total
    usable = np.multiply(total, fleet.stock(VCPU).allocation_ratio)
    return usable - fleet.used(VCPU) - fleet.used(PCPU)


def io_ops(scene: Scene) -> Measure:
    return Measure(scene.situation.once(io_load), scene.fleet.nodes, step=1, floor=0)


def io_load(situation: Situation) -> Ints:
    return situation.fleet["io_workload"].integers() + situation.fleet.pending


def build_failures(scene: Scene) -> Measure | None:
    if not scene.fleet["failed_builds"].where(bool).any():
        return None
    return Measure(scene.situation.once(_recent_failures), scene.fleet.nodes)


def _recent_failures(situation: Situation) -> Ints:
    fleet = situation.fleet
    forgiven = forgiven_before(situation.now, situation.settings.build_failure_ttl)
    return np.where(fleet["failed_at"].numbers() > forgiven, fleet["failed_builds"].integers(), 0)
