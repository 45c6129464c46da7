"""The routes for one host: show it, take its reports and heartbeats, switch it, and remove it."""

from typing import Annotated, Any

from msgspec import Meta

from scheduler_service.daemon.http.api import replies
from scheduler_service.daemon.http.api.route import Call, Route
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file
from scheduler_service.formats.schema import Document, Text, convert
from scheduler_service.model.sizes import MAX_REPORT
from scheduler_service.model.values import fold


class _ReportQuery(Document):
    complete: Annotated[bool, Meta(description="The report lists all the host's instances.")] = (
        False
    )
    totals_only: Annotated[bool, Meta(description="Keep the stored ratios and reserves.")] = False
    heartbeat: Annotated[bool, Meta(description="The report is a heartbeat too.")] = False


class _RemovalQuery(Document):
    force: Annotated[bool, Meta(description="Release the claims that the host holds.")] = False


class SwitchesDocument(Document):
    """What an operator may change about a host. A key that is left out keeps its value."""

    enabled: bool | None = None
    disabled_reason: Text | None = None
    forced_down: bool | None = None


def show_host(call: Call) -> dict[str, Any]:
    """Show a host's nodes, and the claims on them."""
    return {"hosts": call.manager.hosts(call.subject), "claims": call.manager.claims(call.subject)}


def report_host(call: Call) -> dict[str, Any]:
    """Add or update a node, from one entry of a fleet file. The entry may leave out `host`."""
    document, query = convert(call.document(), dict[str, Any], "host"), call.query
    entry = fleet_file.decode_host({"host": call.subject} | document)
    if fold(entry.host) != fold(call.subject):
        raise InvalidRequest(f"the path names {call.subject}, but the body names {entry.host}")
    if call.manager.report_host(entry, query.complete, query.totals_only):
        call.log(f"Recorded the report of {entry.host}.")
    if query.heartbeat:
        call.manager.heartbeat(entry.host)
    return {"reported": entry.host}


def switch_host(call: Call) -> dict[str, Any]:
    """Enable or disable a host, or set whether it is forced down."""
    given, hosts = convert(call.document(), SwitchesDocument, "body"), [call.subject]
    if given.disabled_reason is not None and given.enabled is not False:
        raise InvalidRequest("body.disabled_reason: give it only with enabled set to false")
    if given.enabled is None and given.forced_down is None:
        raise InvalidRequest("body: give enabled, forced_down or both")
    done = {}
    if given.enabled is not None:
        call.manager.set_enabled(hosts, given.enabled, given.disabled_reason)
        done[verb := "enabled" if given.enabled else "disabled"] = hosts
        call.log(f"{verb.capitalize()} {call.subject}.")
    if given.forced_down is not None:
        call.manager.set_forced_down(hosts, given.forced_down)
        done[verb := "down" if given.forced_down else "up"] = hosts
        call.log(f"Marked {call.subject} as {verb}.")
    return done


def remove_host(call: Call) -> dict[str, Any]:
    """Remove a host. One that holds claims is removed only by force."""
    call.manager.remove_hosts([call.subject], call.query.force)
    call.log(f"Removed {call.subject}.")
    return {"removed": [call.subject]}


def heartbeat(call: Call) -> dict[str, Any]:
    """Keep a host up for `service_down_time` more seconds."""
    call.manager.heartbeat(call.subject)
    return {"heard": [call.subject]}


ROUTES = [
    Route("GET", "/hosts/{host}", show_host, {200: replies.HostDetail}),
    Route(
        "PUT",
        "/hosts/{host}",
        report_host,
        {200: replies.Reported},
        body=fleet_file.HostDocument,
        example={"host": "kvm-1", "inventory": {"VCPU": 32, "MEMORY_MB": 131072}},
        query=_ReportQuery,
        most_bytes=MAX_REPORT,
    ),
    Route(
        "PATCH",
        "/hosts/{host}",
        switch_host,
        {200: replies.Done},
        body=SwitchesDocument,
        example={"enabled": False, "disabled_reason": "A fan has failed."},
    ),
    Route("DELETE", "/hosts/{host}", remove_host, {200: replies.Done}, query=_RemovalQuery),
    Route("POST", "/hosts/{host}/heartbeat", heartbeat, {200: replies.Done}),
]
