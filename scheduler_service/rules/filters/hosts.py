"""Rules on a host's name, state, zone and traits. They always apply."""

from collections.abc import Iterable, Iterator

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import Bools, fold
from scheduler_service.rules.constraints import Constraint, Mask
from scheduler_service.rules.scene import Scene, Situation


def unsupported(scene: Scene) -> Iterator[Constraint]:
    for name in scene.part.unsupported:
        yield Mask(f"unsupported:{name}", scene.fleet.mask([]), f"cannot honour {name}")


def named_hosts(scene: Scene) -> Iterator[Constraint]:
    fleet, part = scene.fleet, scene.part
    if part.ignore_hosts:
        yield Mask("ignore_hosts", ~hosts_named(fleet, part.ignore_hosts), "is in ignore_hosts")
    if part.force_hosts:
        yield Mask("force_hosts", hosts_named(fleet, part.force_hosts), "is not in force_hosts")
    if part.force_nodes:
        yield Mask("force_nodes", nodes_named(fleet, part.force_nodes), "is not in force_nodes")


def hosts_named(fleet: Fleet, names: Iterable[str]) -> Bools:
    return fleet.mask(row for name in names for row in fleet.rows_of_host(name))


def nodes_named(fleet: Fleet, names: Iterable[str]) -> Bools:
    return fleet["folded_nodename"].among(map(fold, names))


def usable(scene: Scene) -> Iterator[Constraint]:
    yield Mask("disabled", scene.fleet["enabled"].where(bool), "is disabled")
    yield Mask("down", scene.situation.once(_up), "is down")


def _up(situation: Situation) -> Bools:
    return situation.fleet.up(situation.now, situation.settings.service_down_time)


def zone(scene: Scene) -> Iterator[Constraint]:
    zones = scene.fleet["zone"]
    if wanted := scene.part.requirements.availability_zone:
        yield Mask(
            "availability_zone",
            zones.among([wanted]),
            lambda row: f"is in zone {zones[row]}, not {wanted}",
        )


def traits(scene: Scene) -> Iterator[Constraint]:
    column, asked = scene.fleet["traits"], scene.part.requirements
    required, forbidden = asked.required_traits or (), asked.forbidden_traits or ()
    if required or forbidden:
        yield Mask(
            "traits",
            ~column.where(_wrong_traits, required, forbidden),
            lambda row: _wrong_traits(column[row], required, forbidden),
        )


def _wrong_traits(
    held: tuple[str, ...], required: tuple[str, ...], forbidden: tuple[str, ...]
) -> str:
    missing = [f"lacks trait {trait}" for trait in required if trait not in held]
    return ", ".join(missing + [f"has trait {trait}" for trait in forbidden if trait in held])
