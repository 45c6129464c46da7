"""``Selection`` objects, and the refusal that Nova's client knows."""

import functools
import json
from typing import Any

from scheduler_service.exceptions import SchedulerError
from scheduler_service.formats.flavors import Sizing
from scheduler_service.model.decision import Decision, Destination

_PLACEMENT_VERSION = "1.36"
# A Selection must name a cell. This is the one of the hosts that the fleet puts in none.
DEFAULT_CELL = "00000000-0000-4000-8000-000000000001"


class NoValidHost(SchedulerError):
    """Nova's client rebuilds this as its own class. From any other module it would not."""

    __module__ = "nova.exception"


def refusal(decision: Decision) -> NoValidHost:
    """Nova shows the text to tenants, so it has no host names and no counts."""
    unsupported = [f"unsupported:{n}" for part in decision.request.parts for n in part.unsupported]
    causes = ", ".join(unsupported or decision.diagnosis.causes) or "no hosts"
    reason = f"Causes: {causes}. Request id: {decision.request_id}."
    return NoValidHost(f"No valid host was found. {reason}", reason=reason, code=500)


def selections(decision: Decision, sizing: Sizing, return_alternates: bool) -> list[Any]:
    rebuild = any(part.rebuild for part in decision.request.parts)
    selection = functools.cache(functools.partial(_selection, None if rebuild else sizing))
    return [
        [selection(destination) for destination in destinations[: None if return_alternates else 1]]
        for _, destinations in decision.selections()
    ]


def _selection(sizing: Sizing | None, destination: Destination) -> dict[str, Any]:
    # What the conductor sends to Placement, should it take this host as an alternate.
    claim = sizing and {
        "allocations": {destination.uuid: {"resources": dict(sizing.resources)}},
        "mappings": {suffix: [destination.uuid] for suffix in sizing.groups},
    }
    limits = dict.fromkeys(["numa_topology", "vcpu", "disk_gb", "memory_mb"])
    data = {
        "compute_node_uuid": destination.uuid,
        "service_host": destination.host,
        "nodename": destination.nodename,
        "cell_uuid": destination.cell_uuid or DEFAULT_CELL,
        "limits": _object("SchedulerLimits", "1.0", limits),
        "allocation_request": json.dumps(claim),
        "allocation_request_version": _PLACEMENT_VERSION if claim else None,
        "availability_zone": destination.availability_zone,
    }
    return _object("Selection", "1.1", data)


def _object(name: str, version: str, data: dict[str, Any]) -> dict[str, Any]:
    return {
        "nova_object.name": name,
        "nova_object.namespace": "nova",
        "nova_object.version": version,
        "nova_object.data": data,
        "nova_object.changes": list(data),
    }
