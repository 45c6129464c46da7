"""Edits to the fleet. Each function reads the state, and returns the changes to make."""

import uuid as uuids
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import transitions
from scheduler_service.model.host import (
    DISABLED_TRAIT,
    Aggregate,
    Host,
)
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold

_UUID_NAMESPACE = uuids.UUID("3f0b6c1e-52a7-4d0c-9a59-7c1de1f6a0b4")

V = TypeVar("V")


class NotFound(InvalidRequest):
    """No host, instance or decision has the name that was given."""


def set_enabled(
    state: State, names: Sequence[str], enabled: bool, reason: str | None = None
) -> Changes:
    changes = Changes()
    for host in (node for name in names for node in require_host(state, name)):
        traits = tuple(trait for trait in host.traits if trait != DISABLED_TRAIT or not enabled)
        why = None if enabled else reason or host.disabled_reason
        changes.hosts[host.key] = structs.replace(
            host, enabled=enabled, disabled_reason=why, traits=traits
        )
    return only_news(state, changes)


def set_forced_down(state: State, names: Sequence[str], down: bool) -> Changes:
    changes = Changes()
    for host in (node for name in names for node in require_host(state, name)):
        changes.hosts[host.key] = structs.replace(host, forced_down=down)
    return only_news(state, changes)


def remove_hosts(state: State, names: Sequence[str], force: bool) -> Changes:
    changes = Changes()
    for name in names:
        for host in require_host(state, name):
            changes.hosts[host.key] = None
            residents = state.instances_on(host.key)
            if residents and not force:
                # Releasing an instance that is in conflict would free its other host's room too.
                is_disputed = any(resident.disputed for resident in residents)
                remedy = "wait until hosts' reports agree" if is_disputed else "release them first"
                raise InvalidRequest(
                    f"host {host.host} still holds claims ({len(residents)}): "
                    f"{remedy}, or give --force"
                )
            for resident in residents:
                if current := changes.instances.get(resident.key, resident):
                    current = transitions.unmirrored(current, [host.key])
                    changes.instances[resident.key] = transitions.gone_from(current, name)
    gone = set(map(fold, names))
    for aggregate in state.aggregates.values():
        remaining = tuple(host for host in aggregate.hosts if fold(host) not in gone)
        changes.aggregates[aggregate.name] = structs.replace(aggregate, hosts=remaining)
    return only_news(state, changes)


def require_host(state: State, name: str) -> list[Host]:
    """Return a host's nodes, or raise ``NotFound``."""
    nodes = state.nodes_of(name)
    if not nodes:
        raise NotFound(f"there is no host named {name}")
    return nodes


def hosts_meant(
    state: State,
    hosts: Sequence[str],
    racks: Sequence[str],
    zones: Sequence[str],
    aggregates: Sequence[str],
) -> list[str]:
    """Return the hosts that are named, and then all in these racks, zones and aggregates."""
    if not (hosts or racks or zones or aggregates):
        raise InvalidRequest("name a host, or give a rack, a zone or an aggregate")
    fleet, names = state.fleet, list(hosts)
    for kind, wanted, column, is_in in (
        ("rack", racks, "racks", tuple.__contains__),
        ("zone", zones, "zone", str.__eq__),
        ("aggregate", aggregates, "aggregates", _has_aggregate),
    ):
        for name in wanted:
            rows = np.flatnonzero(fleet[column].where(is_in, name))
            if not len(rows):
                raise InvalidRequest(f"there is no {kind} named {name} that has a host")
            names += [fleet["name"][row] for row in rows.tolist()]
    return list({fold(name): name for name in names}.values())


def _has_aggregate(aggregates: tuple[Aggregate, ...], name: str) -> bool:
    return any(name in (each.name, each.uuid) for each in aggregates)


def new_aggregate(name: str) -> Aggregate:
    return Aggregate(name, made_up_uuid(f"aggregate {name}"))


def made_up_uuid(name: str) -> str:
    """Return a uuid for a record that was given none. One name gets the same in every process."""
    return str(uuids.uuid5(_UUID_NAMESPACE, name))


def only_news(state: State, changes: Changes) -> Changes:
    """Return the changes without the records that the state already has as they are."""

    def news(stored: Mapping[str, V], records: Mapping[str, V | None]) -> dict[str, V | None]:
        return {key: record for key, record in records.items() if record != stored.get(key)}

    return Changes(
        news(state.hosts, changes.hosts),
        news(state.aggregates, changes.aggregates),
        news(state.instances, changes.instances),
        changes.trails,
    )
