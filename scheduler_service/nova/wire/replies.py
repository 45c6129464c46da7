"""``Selection`` objects, and the refusal that Nova's client knows."""

import functools
import json
from typing import Any

from scheduler_service.exceptions import (
    InvalidRequest,
    RuleFailed,
    SchedulerError,
    SolverTimeout,
    Unavailable,
)
from scheduler_service.formats import causes
from scheduler_service.model.decision import Decision, Destination
from scheduler_service.model.request import Part, Request
from scheduler_service.nova.wire.objects import primitive

PLACEMENT_VERSION = "1.36"
# A Selection must name a cell, so this uuid is used for a host that is in none.
DEFAULT_CELL = "00000000-0000-4000-8000-000000000001"

_FAILURES = (
    (InvalidRequest, "the request is not valid"),
    (RuleFailed, "a filter or a weigher failed"),
    (SolverTimeout, "the solver ran out of time"),
)
_UNFORESEEN = "the scheduler met an error"


class NoValidHost(SchedulerError):
    """A refusal. It claims to be from ``nova.exception`` so that Nova raises its own class."""

    __module__ = "nova.exception"


def refusal(decision: Decision) -> NoValidHost:
    """Build the error for a refusal.

    Nova shows it to tenants, so it omits host names and counts.
    """
    unsupported = [f"unsupported:{n}" for part in decision.request.parts for n in part.unsupported]
    why = f"Causes: {', '.join(unsupported or decision.diagnosis.causes) or 'no hosts'}."
    if decision.diagnosis.nearest_miss and (cause := decision.deciding_cause):
        why = f"The hosts that might have served {causes.lack(cause, plural=True)}. {why}"
    return _no_valid_host(why, decision.request_id)


def failure(error: Exception, request_id: str) -> NoValidHost:
    """Build the error for a request that could not be decided.

    Any other class would leave an evacuation or an unshelve stuck, as the conductor catches none.
    The error's own text may name servers, so tenants are told only its kind.
    """
    if isinstance(error, Unavailable):
        what = f"{error.kwargs.get('service', 'the scheduler')} is unavailable; try again later"
    else:
        what = next((text for kind, text in _FAILURES if isinstance(error, kind)), _UNFORESEEN)
    return _no_valid_host(f"Scheduling failed, though there may be room: {what}.", request_id)


def _no_valid_host(why: str, request_id: str) -> NoValidHost:
    reason = f"{why} Request id: {request_id}."
    return NoValidHost(f"No valid host was found. {reason}", reason=reason, code=500)


def selections(decision: Decision, return_alternates: bool) -> list[Any]:
    """Return a list of ``Selection`` objects for each instance: its host, then any alternates."""
    selection = functools.cache(functools.partial(_selection, decision.request))
    most = None if return_alternates else 1
    return [list(map(selection, each.choices[:most])) for each in decision.placements]


def allocation_request(part: Part, destination: Destination) -> dict[str, Any]:
    """Build the allocation request that Placement would offer on a host with a single provider."""
    provider, resources = destination.uuid, destination.resources or part.resources
    suffixes = [""] * bool(part.ungrouped_resources)
    suffixes += [group.suffix for group in part.request_groups if group.resources]
    return {
        "allocations": {provider: {"resources": dict(resources)}},
        "mappings": {suffix: [provider] for suffix in suffixes},
    }


def dicts(decision: Decision) -> list[dict[str, Any]]:
    """Return the reply for a caller that does not ask for objects."""
    entries = []
    for chosen in (placement.destination for placement in decision.placements):
        numa = _numa_limits(decision.request, chosen)
        limits = {"numa_topology": numa} if numa else {}
        entries.append({"host": chosen.host, "nodename": chosen.nodename, "limits": limits})
    return entries


def _numa_limits(request: Request, destination: Destination) -> dict[str, Any] | None:
    """Without these, nova-compute would check neither the ratios nor the guest's networks."""
    guest = request.parts[0].requirements.hardware
    if not (guest and destination.ratios):
        return None
    cpu, ram = destination.ratios
    data: dict[str, Any] = {"cpu_allocation_ratio": cpu, "ram_allocation_ratio": ram}
    if request.nova and request.nova.has_network_metadata:
        networks = {"physnets": list(guest.physnets), "tunneled": guest.tunneled}
        data["network_metadata"] = primitive("NetworkMetadata", "1.0", networks)
    return primitive("NUMATopologyLimits", "1.1", data)


def _selection(request: Request, destination: Destination) -> dict[str, Any]:
    [part], is_rebuild = request.parts, request.is_rebuild
    # The conductor sends this to Placement if it falls back on the host as an alternate.
    claim = destination.allocation or json.dumps(
        None if is_rebuild else allocation_request(part, destination)
    )
    limits = dict.fromkeys(["numa_topology", "vcpu", "disk_gb", "memory_mb"])
    limits["numa_topology"] = _numa_limits(request, destination)
    data = {
        "compute_node_uuid": destination.uuid,
        "service_host": destination.host,
        "nodename": destination.nodename,
        "cell_uuid": destination.cell_uuid or DEFAULT_CELL,
        "limits": primitive("SchedulerLimits", "1.0", limits),
        "allocation_request": claim,
        "allocation_request_version": None if is_rebuild else PLACEMENT_VERSION,
        "availability_zone": destination.availability_zone,
    }
    return primitive("Selection", "1.1", data)
