"""Placement's rule of capacity. It always applies."""

from collections.abc import Iterator
from typing import Any

from scheduler_service.model.column import Column
from scheduler_service.model.fleet import stock_of
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.constraints import Capacity, Constraint, Mask
from scheduler_service.rules.scene import Scene, Situation


def capacity(scene: Scene) -> Iterator[Constraint]:
    held = dict(scene.home.resources) if scene.home else {}
    for name, amount in scene.part.resources:
        yield Capacity(
            cause=name,
            key=name,
            domains=scene.fleet.nodes,
            complaint="",
            room=scene.situation.once(_free, name),
            amount=amount,
            held=held.get(name, 0),
            held_in=scene.home_rows,
        )
        yield allotment(scene, name, amount)


def _free(situation: Situation, name: str) -> Ints:
    return situation.fleet.stock(name).capacity - situation.fleet.used(name)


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
