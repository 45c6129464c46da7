"""The routes that say how the fleet is, what more would fit, and why a decision was made."""

from typing import Annotated, Any

from msgspec import Meta

from scheduler_service.daemon.http.api import replies
from scheduler_service.daemon.http.api.route import Call, Route
from scheduler_service.formats import plans, request
from scheduler_service.formats.schema import Document, Name
from scheduler_service.planning.capacity import Division


class _ExplainQuery(Document):
    host: Annotated[Name, Meta(description="Also say how this host would fare now.")] | None = None


class _CapacityQuery(Document):
    without: tuple[Name, ...] = ()
    by: Annotated[Division, Meta(description="Also count in each of these.")] | None = None


def status(call: Call) -> dict[str, Any]:
    """Count the hosts, the claims and the free room, and warn of what needs attention."""
    return call.manager.status()


def explain_request(call: Call) -> dict[str, Any]:
    """Explain the latest decision that has this request id."""
    return call.manager.explain(call.subject, None, call.query.host)


def explain_instance(call: Call) -> dict[str, Any]:
    """Say where an instance is, and explain the decision that put it there."""
    return call.manager.explain(None, call.subject, call.query.host)


def capacity(call: Call) -> dict[str, Any]:
    """Count how many more such instances would fit, if the hosts in `without` were lost."""
    asked = call.manager.request(call.document())
    return plans.headroom(call.manager.capacity(asked, call.query.without, call.query.by))


def audit(call: Call) -> dict[str, Any]:
    """Find what is wrong with the fleet, such as overfull hosts and broken groups."""
    return call.manager.fleet_audit()


ROUTES = [
    Route("GET", "/status", status, {200: replies.Status}),
    *(
        Route("GET", path, serve, {200: replies.Explanation}, query=_ExplainQuery)
        for path, serve in [
            ("/decisions/{request_id}", explain_request),
            ("/instances/{uuid}", explain_instance),
        ]
    ),
    Route(
        "POST",
        "/capacity",
        capacity,
        {200: replies.Capacity},
        body=request.RequestDocument,
        example={"resources": {"VCPU": 2, "MEMORY_MB": 4096}},
        query=_CapacityQuery,
        admits_readers=True,
        is_long=True,
    ),
    Route("GET", "/audit", audit, {200: replies.Audit}, is_long=True),
]
