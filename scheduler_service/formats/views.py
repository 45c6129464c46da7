"""Converts hosts, claims and the fleet's totals to the plain JSON that operators see."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np

from scheduler_service.formats import guest_hardware, host_hardware
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.contents import Contents
from scheduler_service.model.fleet import NEVER_SEEN, Fleet
from scheduler_service.model.hardware import Hardware
from scheduler_service.model.host import Aggregate, Host
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import State
from scheduler_service.planning.occupancy import Occupancy
from scheduler_service.rules.filters.hardware import in_use

_HOSTS_NAMED = 10


def timestamp(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def if_ever(moment: float | None) -> str | None:
    """Return the moment as a timestamp, or ``None`` if it is missing or infinite."""
    return None if moment is None or math.isinf(moment) else timestamp(moment)


def totals(state: State, settings: Settings, now: float) -> dict[str, Any]:
    """Return the counts of hosts and claims, and each resource's capacity, use and free room."""
    fleet = state.fleet
    is_up, enabled = fleet.up(now, settings.service_down_time), fleet.enabled()
    up, disabled = int(np.count_nonzero(is_up)), int(np.count_nonzero(~enabled))
    resources = fleet.ledger().totals(is_up & enabled)
    return {
        "hosts": {"total": len(fleet), "up": up, "down": len(fleet) - up, "disabled": disabled},
        "claims": {"confirmed": state.confirmed_claims, "pending": int(fleet.pending.sum())},
        "resources": {
            name: {"capacity": capacity, "used": used, "free": free}
            for name, (capacity, used, free) in resources.items()
        },
    }


def zones(use: Occupancy) -> dict[str, Any]:
    """Return each zone's usable hosts and their room. Room in one zone is no help to another."""
    found: dict[str, Any] = {
        zone: {"usable_hosts": usable, "unusable_hosts": unusable, "resources": {}}
        for zone, (usable, unusable) in sorted(use.hosts_by_zone().items())
    }
    for room in use.room_by_zone():
        figures = {"capacity": room.capacity, "free": room.free, "largest_free": room.largest_free}
        found[room.zone]["resources"][room.resource_class] = figures
    return found


def warnings(fleet: Fleet, settings: Settings, now: float) -> list[dict[str, Any]]:
    """Return a warning for each kind of trouble that hosts have, naming the first few hosts."""
    is_up, overfull = fleet.up(now, settings.service_down_time), fleet.ledger().overfull
    is_silent = fleet.last_seen == NEVER_SEEN
    is_silent &= not is_silent.all()  # A fleet may do without heartbeats altogether.
    troubles = {
        "down": ("Down", ~is_up),
        "overfull": ("Overfull", overfull),
        "never_heard_from": ("Never heard from, so taken to be up", is_up & is_silent),
        "unreadable_hardware": (
            "Unreadable NUMA topology or devices, so given no guest that needs any",
            fleet["hardware"].where(_is_malformed),
        ),
    }
    if settings.backend != "nova" and len(fleet.contents.codes):
        troubles["unassigned"] = (
            "Running an instance for which no cells or devices could be held",
            fleet.contents.where(_has_unassigned),
        )
    found = []
    for kind, (words, flags) in troubles.items():
        rows = np.flatnonzero(flags)
        rows = rows[np.diff(fleet["name"].codes[rows], prepend=-1) != 0]  # One node of each host.
        if shown := [fleet["name"][row] for row in rows[:_HOSTS_NAMED]]:
            more = f" and {len(rows) - len(shown)} more" * (len(rows) > len(shown))
            message = f"{words}: {', '.join(shown)}{more}"
            found.append({"kind": kind, "message": message, "count": len(rows), "hosts": shown})
    return found


def _is_malformed(own: Hardware | None) -> bool:
    return bool(own and own.malformed)


def _has_unassigned(contents: Contents) -> bool:
    return contents.unassigned > 0


def conflicts(state: State) -> list[dict[str, Any]]:
    """Return a warning about the instances on which callers and hosts disagree, if any do."""
    if not (count := len(state.in_doubt)):
        return []
    shown = [state.instances[key] for key in itertools.islice(state.in_doubt, _HOSTS_NAMED)]
    hosts = {
        each.uuid: list(dict.fromkeys(state.hosts[c.node].host for c in each.holdings))
        for each in shown
    }
    named = ", ".join(f"{uuid} (on {' and '.join(names)})" for uuid, names in hosts.items())
    more = f" and {count - len(shown)} more" * (count > len(shown))
    return [
        {
            "kind": "conflict",
            "message": f"Reports conflict about {named}{more}. "
            "The room stays held until later reports agree",
            "count": count,
            "hosts": list(dict.fromkeys(itertools.chain(*hosts.values()))),
            "instances": list(hosts),
        }
    ]


def hosts(
    records: Iterable[Host], fleet: Fleet, settings: Settings, now: float
) -> list[dict[str, Any]]:
    up, enabled = fleet.up(now, settings.service_down_time), fleet.enabled()
    views, instances = [], fleet.instances
    for host in sorted(records, key=lambda host: host.key):
        row = fleet.row_of[host.key]
        views.append(
            {
                "host": host.host,
                "node": host.node,
                "enabled": bool(enabled[row]),
                "disabled_reason": host.disabled_reason,
                "up": bool(up[row]),
                "forced_down": host.forced_down,
                "last_heartbeat": if_ever(fleet.last_seen[row]),
                "availability_zone": fleet["zone"][row],
                "racks": list(fleet["racks"][row]),
                "aggregates": [aggregate.name for aggregate in fleet["aggregates"][row]],
                "traits": list(host.traits),
                "instances": int(instances[row]),
                "failover_memory_mb": int(fleet.reserve[row]),
                "failed_builds": host.failures(now, settings.build_failure_ttl),
                "metrics": dict(host.metrics),
                "resources": {
                    name: {"capacity": inventory.capacity, "used": fleet.used_on(row, name)}
                    for name, inventory in host.inventory
                },
                **(host_hardware.view(in_use(fleet)[row]) if host.hardware else {}),
            }
        )
    return views


def aggregate(record: Aggregate) -> dict[str, Any]:
    return msgspec.structs.asdict(record) | {"metadata": dict(record.metadata)}


def claims(
    instances: Iterable[Instance], records: Mapping[str, Host], nodes: Collection[str]
) -> list[dict[str, Any]]:
    """Return the claims that have their primary or their secondary on one of these nodes."""
    views = [
        claim(instance, held, records)
        for instance in instances
        for held in instance.holdings
        if any(node in nodes for node in held.nodes)
    ]
    return by_host(views)


def by_host(claims: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    return sorted(claims, key=lambda view: (view["host"].lower(), view["instance_uuid"]))


def claim(instance: Instance, claim: Claim, records: Mapping[str, Host]) -> dict[str, Any]:
    return {
        "instance_uuid": instance.uuid,
        "host": records[claim.node].host,
        "nodename": records[claim.node].node,
        "state": "confirmed" if claim.expires_at is None else "pending",
        "expires_at": if_ever(claim.expires_at),
        "resources": dict(claim.resources),
        "name": claim.name,
        "project_id": claim.project_id,
        "group": msgspec.to_builtins(claim.groups[0]) if claim.groups else None,
        "groups": [msgspec.to_builtins(group) for group in claim.groups],
        "claim_id": claim.id,
        "disputed": claim.doubt is not None,
        "unreported": claim.unreported,
        "secondary": claim.secondary and records[claim.secondary].host,
        **guest_hardware.assignment_entry(claim.assignment),
    }
