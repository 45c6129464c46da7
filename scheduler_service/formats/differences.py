"""Describes what an import would change, for ``fleet import --dry-run``."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from scheduler_service.formats import fleet_file, views
from scheduler_service.model.claim import Instance
from scheduler_service.model.host import Aggregate, Host, host_of
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold


def described(state: State, changes: Changes) -> list[dict[str, Any]]:
    """Return an entry for each host, aggregate and instance that is added, changed or removed."""
    hosts = filter(None, [*state.hosts.values(), *changes.hosts.values()])
    names = {fold(host.host): host.host for host in hosts}

    def instance(record: Instance) -> tuple[str, dict[str, Any]]:
        first, *move = (
            {
                "host": names[host_of(claim.node)],
                **fleet_file.encode_claim(record.uuid, claim, names),
                "expires_at": views.if_ever(claim.expires_at),
                "unreported": claim.unreported,
            }
            for claim in record.claims
        )
        return record.uuid, first | ({"move": move[0]} if move else {})

    kinds: dict[str, Callable[[Any], tuple[str, dict[str, Any]]]]
    kinds = {"host": _host, "aggregate": _aggregate, "instance": instance}
    entries = []
    for kind, describe in kinds.items():
        stored, listed = getattr(state, f"{kind}s"), getattr(changes, f"{kind}s")
        for key in sorted(listed):
            old, new = stored.get(key), listed[key]
            action = "change" if old and new else "add" if new else "remove"
            fields = dict(_fields(describe(old)[1], describe(new)[1])) if old and new else {}
            name = describe(new or old)[0]
            entries.append({"action": action, "kind": kind, "name": name, "fields": fields})
    return entries


def _host(host: Host) -> tuple[str, dict[str, Any]]:
    name = host.host if host.node == host.host else f"{host.host} ({host.node})"
    return name, fleet_file.encode_host(host)


def _aggregate(aggregate: Aggregate) -> tuple[str, dict[str, Any]]:
    return aggregate.name, msgspec.to_builtins(aggregate) | {"metadata": dict(aggregate.metadata)}


def _fields(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield each field that differs. A nested one has a dotted name, as in ``metadata.ssd``."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from ((f"{key}.{inner}", change) for inner, change in _fields(before, after))
        elif before != after:
            yield key, {"from": before, "to": after}
