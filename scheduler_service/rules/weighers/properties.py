"""Weighers of what a host is, and of what runs on it."""

from typing import Any

import numpy as np

from scheduler_service.exceptions import RuleFailed
from scheduler_service.model.column import Column
from scheduler_service.model.hardware import Hardware
from scheduler_service.model.values import Floats
from scheduler_service.rules import fitting, overrides
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.filters import hardware, images
from scheduler_service.rules.filters.capabilities import missing_metric
from scheduler_service.rules.scores import Measure

Ratios = tuple[tuple[str, float], ...]


def _if_varied(column: Column[Any], question: Any) -> Floats | None:
    values = column.numbers(question)
    return values if (values != values[:1]).any() else None


def _fixed(context: RuleContext, column: str, question: Any) -> Measure | None:
    values = context.fleet[column].derive(_if_varied, question)
    return None if values is None else Measure(values, context.fleet.nodes)


def hypervisor_version(context: RuleContext) -> Measure | None:
    return _fixed(context, "hypervisor_version", _or_zero)


def _or_zero(version: int | None) -> int:
    return version or 0


def few_pci_devices(context: RuleContext) -> Measure | None:
    """Keeps the hosts that have devices for the instances that need them."""
    fleet = context.fleet
    if not (has_devices := fleet["hardware"].where(_has_devices)).any():
        return _fixed(context, "pci_devices_free", _scarcity)
    slots = hardware.in_use(fleet).integers(fitting.free_slots)
    free = np.where(has_devices, slots, fleet["pci_devices_free"].integers())
    wanted = context.part.requirements.hardware
    taken = sum(each.count * (each.slots or 1) for each in wanted.devices) if wanted else 0
    step = np.clip(99 - (free - taken), 0, taken).astype(np.float64) if taken else 0.0
    return Measure(100 - np.minimum(free, 99), fleet.nodes, step)


def _has_devices(own: Hardware | None) -> bool:
    return bool(own and own.devices)


def _scarcity(devices: int) -> int:
    return 100 - min(devices, 99)


def own_cell(context: RuleContext) -> Measure | None:
    target = context.part.target
    if not (target and target.cell and target.may_leave_cell):
        return None
    at_home = context.fleet["cell"].among([target.cell])
    return Measure(np.where(at_home, 1, -1), context.fleet.nodes, subject=target.cell)


def like_images(context: RuleContext) -> Measure | None:
    """Counts the image properties that each resident instance shares with the request."""
    wanted = frozenset(images.properties(context.part.requirements.image_properties))
    # A multiplier of zero turns this weigher off, even where an aggregate sets another.
    if not (wanted and context.settings.multipliers["image_props"]):
        return None
    weights = dict(context.settings.image_props_weight_setting)
    raw = np.zeros(len(context.fleet))
    for image, counts in context.batch.state.images.items():
        shared = wanted.intersection(image)
        if weight := sum(weights.get(key, 0.0) for key, _ in shared) if weights else len(shared):
            raw += weight * context.fleet.spread(counts)
    return Measure(raw, context.fleet.nodes, subject=wanted)


def metrics(context: RuleContext) -> Measure | None:
    settings, column = context.settings, context.fleet["metrics"]
    ratios = settings.metrics_weight_setting
    if not ratios:
        return None
    if settings.metrics_required:
        _require(context, tuple(name for name, _ in ratios))
    lacking = column.where(missing_metric, tuple(name for name, ratio in ratios if ratio))
    multiplier = overrides.multiplier(context.fleet, "metrics", settings.multipliers["metrics"])
    penalised = lacking & np.not_equal(0.0 if multiplier is None else multiplier, 0)
    raw = np.where(penalised, settings.metrics_weight_of_unavailable, column.numbers(_sum, ratios))
    return Measure(raw, context.fleet.nodes)


def _sum(reported: Ratios, ratios: Ratios) -> float:
    return sum(dict(reported).get(name, 0.0) * ratio for name, ratio in ratios)


def _require(context: RuleContext, names: tuple[str, ...]) -> None:
    column = context.fleet["metrics"]
    lacking = column.where(missing_metric, names)
    candidates = np.flatnonzero(context.room_left()) if lacking.any() else ()
    if len(candidates) > 1 and lacking[candidates].any():  # A lone host is never weighed.
        row = int(candidates[lacking[candidates].argmax()])
        raise RuleFailed(
            f"MetricsWeigher: host {context.fleet['name'][row]} does not report "
            f"{missing_metric(column[row], names)}; enable MetricsFilter, "
            "or set [metrics] required to false"
        )
