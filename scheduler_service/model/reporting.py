"""The changes that a host's own report asks for."""

import dataclasses
from collections.abc import Mapping

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import measured, sightings
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.host import (
    RACK_KEY,
    ZONE_KEY,
    metadata_values,
    node_key,
)
from scheduler_service.model.listing import (
    HostEntry,
    claim_on,
    stored_node,
    unnamed_node,
    updated_host,
)
from scheduler_service.model.membership import check_policies
from scheduler_service.model.state import State
from scheduler_service.model.twins import twins_of
from scheduler_service.model.values import PCPU, VCPU, fold


def has_totals(state: State, name: str, totals: Mapping[str, object]) -> bool:
    """Return whether a host of one node is stored with these totals. Any thread may ask this."""
    host = state.hosts.get(node_key(name, name))
    if host is None:
        return False
    stored: dict[str, object] = {resource: stock.total for resource, stock in host.inventory}
    if measured.sets_cpus_aside(host) and PCPU not in totals:
        stored[VCPU] = totals.get(VCPU)
    return all(type(total) is int and stored.get(each) == total for each, total in totals.items())


def report_host(edits: ClaimEdits, entry: HostEntry, complete: bool, totals_only: bool) -> None:
    """Record what a host says of itself, leaving alone what is an operator's to set."""
    state, now = edits.state, edits.now
    if twin := next(twins_of(state.fleet, entry.host), None):
        raise InvalidRequest(
            f"host {entry.host} looks like another name for the stored host {twin}: report it as "
            f"{twin} (the option host sets a machine's name), or import a file that lists both "
            "if they are different machines"
        )
    aggregates = state.aggregates_of(entry.host)
    if unnamed_node(state, entry.host):
        entry = dataclasses.replace(entry, node=None)  # It is that node, not a second one.
    if totals_only:
        entry = measured.as_amendment(entry, stored_node(state, entry))
    fields = dict(entry.fields)
    known = stored_node(state, entry) or next(iter(state.nodes_of(entry.host)), None)
    if known:
        fields.pop("enabled", None)
        fields.pop("disabled_reason", None)
        fields.pop("forced_down", None)
    if (known and known.racks) or metadata_values(aggregates, RACK_KEY):
        fields.pop("racks", None)
    if (known and known.availability_zone) or metadata_values(aggregates, ZONE_KEY):
        fields.pop("availability_zone", None)
    host = updated_host(state, entry, fields, now)

    if host != state.hosts.get(host.key):
        edits.changes.hosts[host.key] = host
    keys = set()
    for listed in entry.instances:
        key = fold(listed.uuid)
        if listed.pending:
            raise InvalidRequest(f"instance {listed.uuid} is pending: a report lists what runs")
        if key in keys:
            raise InvalidRequest(f"instance {listed.uuid} is listed twice")
        seen = claim_on(
            host, listed, lambda name: next((n.key for n in state.nodes_of(name)), None)
        )
        if totals_only and (held := state.instances.get(key)):
            seen = measured.with_other_classes(seen, held)
        keys.add(key)
        sightings.seen_running(edits, listed.uuid, seen)
    if complete:
        sightings.left_out(edits, host.key, keys)
    check_policies(state, edits.changes)
