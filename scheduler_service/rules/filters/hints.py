"""Hints that place an instance near others, or away from them."""

import ipaddress
from collections.abc import Iterator

import numpy as np

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.request import Scope
from scheduler_service.model.values import fold
from scheduler_service.rules.constraints import Constraint, Mask
from scheduler_service.rules.scene import Scene

_WORDS = 4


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


def near_address(scene: Scene) -> Iterator[Constraint]:
    hints = scene.part.hints
    if not (address := "".join(hints.get("build_near_host_ip", ()))):
        return
    prefix = "".join(hints.get("cidr", ("24",))).removeprefix("/")
    try:
        network = ipaddress.ip_network(f"{address}/{prefix}", strict=False)
    except ValueError:
        raise InvalidRequest(
            "the hints build_near_host_ip and cidr do not make a network"
        ) from None
    column = scene.fleet["host_ip"]
    inside = np.ones(len(scene.fleet), np.bool_)
    for index in range(_WORDS):
        wanted, bits = (
            _word(str(network.network_address), index),
            _word(str(network.netmask), index),
        )
        inside &= (column.integers(_word, index) & bits) == wanted
    yield Mask("build_near_host_ip", inside, f"has no address in {network}")


def _word(text: str | None, index: int) -> int:
    """A piece of an address that fits an integer column. The last piece is the IP version."""
    try:
        address = ipaddress.ip_address(text or "")
    except ValueError:
        return 0
    if index == _WORDS - 1:
        return 1 if address.version == 4 else 2
    return int(address) >> (48 * index) & (2**48 - 1)
