"""Hints that place an instance near others, or away from them."""

from collections.abc import Iterator

from scheduler_service.model.request import Scope
from scheduler_service.model.values import fold
from scheduler_service.rules.constraints import Constraint, Mask
from scheduler_service.rules.scene import Scene


def same(scope: Scope, scene: Scene) -> Iterator[Constraint]:
    """Each of a host's domains must hold a named instance. With none known, no host passes."""
    hint = f"same_{scope}"
    if uuids := scene.part.hints.get(hint):
        domains = scene.fleet.domains(scope)
        rows = scene.situation.locate(uuids)
        allowed = domains.all(domains.count(rows) > 0)
        if not rows:
            yield Mask(hint, allowed, f"cannot meet {hint}, which names no known instance")
        else:
            yield Mask(hint, allowed, f"is outside the {scope}s of the {hint} instances")


def different(scope: Scope, scene: Scene) -> Iterator[Constraint]:
    """None of a host's domains may hold a named instance, other than the one being placed."""
    hint = f"different_{scope}"
    if uuids := scene.part.hints.get(hint):
        domains = scene.fleet.domains(scope)
        own = set(map(fold, scene.part.instance_uuids))
        rows = scene.situation.locate(uuid for uuid in uuids if fold(uuid) not in own)
        allowed = domains.all(domains.count(rows) == 0)
        yield Mask(hint, allowed, f"shares a {scope} with a {hint} instance")
