"""Placement's rule of capacity. It always applies."""

from collections.abc import Iterator
from typing import Any

from scheduler_service.model.column import Column
from scheduler_service.model.fleet import stock_of
from scheduler_service.model.values import DISK_GB, MEMORY_MB, Bools, Ints
from scheduler_service.rules.constraints import Capacity, Constraint, Limit, Mask
from scheduler_service.rules.scene import Scene, Situation


def capacity(scene: Scene) -> Iterator[Constraint]:
    for name, amount in scene.part.resources:
        yield Capacity(
            cause=name,
            key=name,
            domains=scene.fleet.nodes,
            complaint="",
            room=scene.situation.once(_room, name),
            amount=amount,
            held=_held(scene, name),
        )
        yield allotment(scene, name, amount)
    if (offered := scene.part.offered) is not None:
        fleet = scene.fleet
        room = fleet.spread({key: offered[key] for key in offered.keys() & fleet.row_of.keys()})
        complaint = "has no providers that Placement can fit this on"
        yield Limit("providers", id(offered), fleet.nodes, complaint, room)


def _room(situation: Situation, name: str) -> Ints:
    return situation.fleet.room(name)


def _held(scene: Scene, name: str) -> dict[int, int]:
    """A secondary may be keeping less memory than this for it. The pairing rule sees to that."""
    if not scene.home:
        return {}
    nodes = scene.home.nodes if name in (MEMORY_MB, DISK_GB) else [scene.home.node]
    return {scene.fleet.row_of[node]: dict(scene.home.resources).get(name, 0) for node in nodes}


def allotment(scene: Scene, name: str, amount: int) -> Mask:
    stock = scene.fleet.stock(name)

    def complaint(row: int) -> str:
        return (
            f"gives {name} only from {stock.min_unit[row]} to {stock.max_unit[row]}, "
            f"in steps of {stock.step_size[row]}"
        )

    return Mask(name, scene.fleet["inventory"].derive(_allots, name, amount), complaint)


def _allots(inventory: Column[Any], name: str, amount: int) -> Bools:
    stock = inventory.derive(stock_of, name)
    return (stock.min_unit <= amount) & (amount <= stock.max_unit) & (amount % stock.step_size == 0)
