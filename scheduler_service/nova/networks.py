"""Finds the hosts that can reach a request's routed networks.

A routed network is made of segments, each of which reaches only some hosts. Neutron records a
segment in Placement as a provider with the same uuid, and puts it in an aggregate with its hosts.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.host import Host
from scheduler_service.model.request import Network
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.neutron import NeutronClient
from scheduler_service.nova.placement import PlacementClient, Rejected
from scheduler_service.nova.wire import rows


class Reach(NamedTuple):
    """Where a request's networks let its instances go."""

    providers: frozenset[str] | None = None  # These reach every network. None means anywhere.
    segment_without_aggregate: str | None = None

    def added_to(self, findings: Findings, hosts: Mapping[str, Host]) -> Findings:
        """Return the findings with these facts in them. ``hosts`` is keyed by provider."""
        if self.providers is None:
            return findings
        return findings._replace(
            nodes_on_networks=[host.key for host in map(hosts.get, self.providers) if host],
            segment_without_aggregate=self.segment_without_aggregate,
        )


ANYWHERE = Reach()


def reach(networks: Iterable[Network], neutron: NeutronClient, placement: PlacementClient) -> Reach:
    """Find the providers that are on at least one segment of every network that has segments."""
    choices = set(filter(None, map(neutron.segments, networks)))
    if not choices:
        return ANYWHERE
    aggregates = {}
    for segment in sorted(frozenset.union(*choices)):
        aggregates[segment] = _aggregates_of(segment, placement)
        if not aggregates[segment]:
            return Reach(frozenset(), segment)
    # As in Nova, membership is Placement's. What Nova's API database lists does not count.
    any_of = (
        {uuid for segment in segments for uuid in aggregates[segment]} for segments in choices
    )
    query = [("member_of", f"in:{','.join(sorted(uuids))}") for uuids in any_of]
    members = placement.get("/resource_providers", query)["resource_providers"]
    return Reach(frozenset(provider["uuid"] for provider in members))


def of_servers(cloud: Cloud, uuids: Collection[str]) -> dict[str, frozenset[str]]:
    """Return the keys of the nodes that each server could move to, if its ports restrict it.

    Ports on one subnet are on one segment, so Neutron is asked about only one of them.
    """
    hosts, found = dict(cloud.view.hosts), dict[str, frozenset[str]]()
    of_subnet: dict[Hashable, frozenset[str] | None] = {}
    for uuid, text in (row for cell in cloud.cells for row in cell.network_info(uuids)):
        for port, subnet in rows.ports(text):
            if subnet not in of_subnet:
                try:
                    on_it = reach([Network(port_id=port)], cloud.neutron(), cloud.placement)
                except InvalidRequest:  # Neutron has lost the port, so Nova's move would fail.
                    found[uuid] = frozenset()
                    continue
                nodes = on_it.added_to(NO_FINDINGS, hosts).nodes_on_networks
                of_subnet[subnet] = None if nodes is None else frozenset(nodes)
            if (keys := of_subnet[subnet]) is not None:
                found[uuid] = found[uuid] & keys if uuid in found else keys
    return found


def _aggregates_of(segment: str, placement: PlacementClient) -> list[str]:
    try:
        return list(placement.get(f"/resource_providers/{segment}/aggregates")["aggregates"])
    except Rejected:  # Neutron has not made the segment's provider.
        return []
