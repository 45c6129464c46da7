"""Edits to one aggregate."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.edits import NotFound, new_aggregate, require_host
from scheduler_service.model.host import RACK_KEY, ZONE_KEY, Aggregate, Host, metadata_values
from scheduler_service.model.listing import MAX_RACKS_PER_HOST
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import Metadata, fold

MAX_KEYS = 1000  # A fleet file holds no more, and an export must load again.


class Edit(NamedTuple):
    """Changes to an aggregate, which is created if there is none of this name."""

    name: str
    add: Sequence[str] = ()
    remove: Sequence[str] = ()
    metadata: Metadata = ()  # An empty value removes its key.


def amended(state: State, edit: Edit) -> Aggregate:
    old = state.aggregates.get(edit.name) or new_aggregate(edit.name)
    hosts = {fold(host): host for host in old.hosts}
    if both := set(map(fold, edit.add)) & set(map(fold, edit.remove)):
        raise InvalidRequest(f"host {min(both)} cannot be both added and removed")
    for name in edit.remove:
        if not hosts.pop(fold(name), None):  # Removing twice is harmless, but a typo is an error.
            require_host(state, name)
    for name in edit.add:
        hosts.setdefault(fold(name), require_host(state, name)[0].host)
    removed = {key for key, value in edit.metadata if not value}
    pairs = sorted(p for p in dict(old.metadata + edit.metadata).items() if p[0] not in removed)
    if len(pairs) > MAX_KEYS:
        raise InvalidRequest(f"an aggregate may have at most {MAX_KEYS} keys")
    new = structs.replace(old, hosts=tuple(hosts.values()), metadata=tuple(pairs))
    if dict(pairs).keys() & {ZONE_KEY, RACK_KEY}:
        for node in (node for name in hosts for node in state.nodes_of(name)):
            others = (each for each in state.aggregates_of(node.host) if each.name != new.name)
            check_places(node, (*others, new))
    return new


def remove(state: State, name: str) -> Changes:
    if name not in state.aggregates:
        raise NotFound(f"there is no aggregate named {name}")
    return Changes(aggregates={name: None})


def check_places(host: Host, aggregates: tuple[Aggregate, ...]) -> None:
    """Refuse aggregates that would put a host in two zones, or in too many racks."""
    zones = {host.availability_zone or "", *metadata_values(aggregates, ZONE_KEY)} - {""}
    if len(zones) > 1:
        raise InvalidRequest(f"host {host.host} is in two zones: {', '.join(sorted(zones))}")
    if len({*host.racks, *metadata_values(aggregates, RACK_KEY)}) > MAX_RACKS_PER_HOST:
        raise InvalidRequest(f"host {host.host} is in more than {MAX_RACKS_PER_HOST} racks")
