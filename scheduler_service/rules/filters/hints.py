"""Hints that place an instance near others, or away from them."""

import ipaddress
from collections.abc import Container, Iterator, Mapping, Sequence
from ipaddress import IPv4Network, IPv6Network

import numpy as np

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.group import Scope
from scheduler_service.model.reason import Reason
from scheduler_service.model.request import Part
from scheduler_service.model.values import fold
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.shapes import Apart, Constraint, Limit, Mask, Together

_WORDS = 4  # An address is compared in three pieces of 48 bits, and then by its IP version.


def same(scope: Scope, context: RuleContext) -> Iterator[Constraint]:
    """Each of a host's domains must hold a named instance. With none known, no host passes.

    If the hint names instances of its own batch, they and those that it is for share one domain.
    """
    hint, batch = f"same_{scope}", context.batch
    if not batch.has_hints:
        return
    links = batch.once(_links, hint)
    if not (links or context.part.hints.get(hint)):
        return
    domains, uuids = context.fleet.domains(scope), context.part.hints.get(hint, ())
    complaint = Reason("away_from_hinted", {"scope": scope, "hint": hint})
    named_here = named_in_batch(context.part, hint, batch.instance_keys)
    newcomers = named_here - context.own_keys if context.home or not links else named_here
    if outside := [uuid for uuid in uuids if fold(uuid) not in newcomers]:
        rows = batch.locate(outside)
        if rows or not newcomers:
            reason = complaint if rows else Reason("hinted_unknown", {"hint": hint})
            yield Mask(hint, domains.all(domains.count(rows) > 0), reason, steers=True)
    for named in links:
        if named == named_here or named & context.own_keys:
            yield Together(hint, (hint, named), domains, complaint, np.ones(domains.size, np.bool_))


def different(scope: Scope, context: RuleContext) -> Iterator[Constraint]:
    """None of a host's domains may hold a named instance, other than the one being placed."""
    hint, batch = f"different_{scope}", context.batch
    if not batch.has_hints:
        return
    links = batch.once(_links, hint)
    if not (links or context.part.hints.get(hint)):
        return
    domains, own = context.fleet.domains(scope), context.own_keys
    complaint = Reason("beside_hinted", {"scope": scope, "hint": hint})
    rows = batch.locate(u for u in context.part.hints.get(hint, ()) if fold(u) not in own)
    yield Mask(hint, domains.all(domains.count(rows) == 0), complaint, steers=True)
    for named in links:
        roles = (
            named == named_in_batch(context.part, hint, batch.instance_keys),
            bool(own & named),
        )
        if any(roles):
            # Those that both give the hint and are named by it must avoid even each other.
            label = batch.label(min(own) if all(roles) else roles)
            yield Apart(hint, (hint, named), domains, complaint, label)
        if all(roles):
            yield Limit(hint, object(), domains, complaint, np.ones(domains.size, np.int64))


def named_in_batch(part: Part, hint: str, batch: Container[str]) -> frozenset[str]:
    return frozenset(key for key in map(fold, part.hints.get(hint, ())) if key in batch)


def _links(batch: BatchContext, hint: str) -> list[frozenset[str]]:
    """Return each distinct set of the batch's own instances that this hint names."""
    if len(batch.instance_keys) < 2:
        return []
    named = (named_in_batch(part, hint, batch.instance_keys) for part in batch.parts)
    return [keys for keys in dict.fromkeys(named) if keys]


def hinted_network(hints: Mapping[str, Sequence[str]]) -> IPv4Network | IPv6Network | None:
    if not (address := "".join(hints.get("build_near_host_ip", ()))):
        return None
    prefix = "".join(hints.get("cidr", ("24",))).removeprefix("/")
    try:
        return ipaddress.ip_network(f"{address}/{prefix}", strict=False)
    except ValueError:
        raise InvalidRequest(
            "the hints build_near_host_ip and cidr do not make a network"
        ) from None


def near_address(context: RuleContext) -> Iterator[Constraint]:
    if not (network := hinted_network(context.part.hints)):
        return
    column = context.fleet["host_ip"]
    inside = np.ones(len(context.fleet), np.bool_)
    for index in range(_WORDS):
        wanted, bits = (
            _word(str(network.network_address), index),
            _word(str(network.netmask), index),
        )
        inside &= (column.integers(_word, index) & bits) == wanted
    complaint = Reason("outside_network", {"network": str(network)})
    yield Mask("build_near_host_ip", inside, complaint, steers=True)


def _word(text: str | None, index: int) -> int:
    """Return 48 bits of an address, to fit an integer column. The last word is the IP version."""
    try:
        address = ipaddress.ip_address(text or "")
    except ValueError:
        return 0
    if index == _WORDS - 1:
        return 1 if address.version == 4 else 2
    return int(address) >> (48 * index) & (2**48 - 1)
