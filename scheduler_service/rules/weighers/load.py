"""Weighers of how full, busy and healthy a host is."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.values import PCPU, VCPU, Floats
from scheduler_service.rules import attributes
from scheduler_service.rules.scene import Scene, Situation
from scheduler_service.rules.scores import Measure


def free(resource_class: str, scene: Scene) -> Measure:
    """Free memory or disk. As in Nova, the allocation ratio plays no part."""
    whole = scene.fleet.stock(resource_class).unreserved
    left = scene.situation.once(attributes.free, resource_class)
    return _spare(scene, left, whole, scene.part.step(resource_class))


def free_cpus(scene: Scene) -> Measure:
    whole, left = scene.situation.once(_cpus)
    return _spare(scene, left, whole, scene.part.step(VCPU) + scene.part.step(PCPU))


def _cpus(situation: Situation) -> tuple[Floats, Floats]:
    # Nova counts dedicated CPUs with the shared ones, at the shared ones' ratio.
    fleet = situation.fleet
    whole = np.multiply(attributes.cpus(fleet), fleet.stock(VCPU).allocation_ratio)
    return whole, whole - attributes.cpus_used(fleet)


def _spare(scene: Scene, left: NDArray[Any], whole: NDArray[Any], amount: int) -> Measure:
    if scene.settings.weigh_by == "amount":
        return Measure(left, scene.fleet.nodes, -amount, floor=0)
    whole = np.where(whole > 0, whole, np.inf)
    return Measure(left / whole, scene.fleet.nodes, -amount / whole, floor=0)


def instances(scene: Scene) -> Measure:
    return Measure(scene.fleet.instances, scene.fleet.nodes, step=1)


def io_ops(scene: Scene) -> Measure:
    return Measure(scene.situation.once(attributes.io_load), scene.fleet.nodes, step=1, floor=0)


def build_failures(scene: Scene) -> Measure | None:
    if not scene.fleet["failed_builds"].where(bool).any():
        return None
    return Measure(scene.situation.once(attributes.recent_failures), scene.fleet.nodes)
