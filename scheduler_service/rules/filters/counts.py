"""Limits on how many instances a host runs, and builds at once."""

from collections.abc import Iterator

from scheduler_service.model.values import Ints
from scheduler_service.rules import attributes, overrides
from scheduler_service.rules.constraints import Constraint, Limit
from scheduler_service.rules.scene import Scene


def _maximum(scene: Scene, option: str, by_aggregate: bool) -> int | Ints:
    default = getattr(scene.settings, option)
    return overrides.maximum(scene.fleet, option, default) if by_aggregate else default


def io_ops(by_aggregate: bool, scene: Scene) -> Iterator[Constraint]:
    option = "max_io_ops_per_host"
    room = _maximum(scene, option, by_aggregate) - scene.situation.once(attributes.io_load)
    yield Limit("io_ops", (option, by_aggregate), scene.fleet.nodes, f"is at {option}", room)


def instances(by_aggregate: bool, scene: Scene) -> Iterator[Constraint]:
    option = "max_instances_per_host"
    yield Limit(
        cause="num_instances",
        key=(option, by_aggregate),
        domains=scene.fleet.nodes,
        complaint=f"is at {option}",
        room=_maximum(scene, option, by_aggregate) - scene.fleet.instances,
        held=dict.fromkeys(scene.home_rows, 1),
    )
