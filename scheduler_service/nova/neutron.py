"""Neutron's HTTP API, which says what segments a port or a network has."""

from typing import Any, TypeVar
from urllib.parse import quote

from msgspec import Struct

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.request import Network
from scheduler_service.nova.client import ServiceClient

T = TypeVar("T")


class _Address(Struct):
    subnet_id: str


class _Port(Struct):
    network_id: str
    fixed_ips: list[_Address]


class _Subnet(Struct):
    id: str
    segment_id: str | None = None  # Without the segment extension, Neutron leaves this out.


class _Link(Struct):
    rel: str


class _Extension(Struct):
    alias: str


class NeutronClient(ServiceClient):
    """Calls Neutron with the ``[neutron]`` options."""

    name, service_type = "Neutron", "network"
    needed_by = "[scheduler] query_placement_for_routed_network_aggregates"

    def has_segment_extension(self) -> bool:
        extensions = self._field(self._get("extensions"), "extensions", list[_Extension])
        return _Extension("segment") in extensions

    def segments(self, network: Network) -> frozenset[str]:
        """Return the segments through which an instance could join a network, if it has any."""
        return frozenset(filter(None, (subnet.segment_id for subnet in self._subnets(network))))

    def _subnets(self, network: Network) -> list[_Subnet]:
        if not network.port_id:
            return self._subnets_of(network.network_id) if network.network_id else []
        port = self._show("port", network.port_id, _Port)
        if port.fixed_ips:  # A port's addresses are all on one segment, so the first will do.
            return [self._show("subnet", port.fixed_ips[0].subnet_id, _Subnet)]
        return self._subnets_of(port.network_id)

    def _subnets_of(self, network_id: str) -> list[_Subnet]:
        found: dict[str, _Subnet] = {}
        marker = None
        while True:
            body = self._get("subnets", network_id=network_id, marker=marker)
            listed = self._field(body, "subnets", list[_Subnet])
            page = [each for each in listed if each.id not in found]
            found |= {subnet.id: subnet for subnet in page}
            links = self._field(body, "subnets_links", list[_Link] | None) or ()
            if not page or _Link("next") not in links:
                return list(found.values())
            marker = page[-1].id

    def _show(self, name: str, uuid: str, kind: type[T]) -> T:
        found: T = self._field(self._get(f"{name}s/{quote(uuid, safe='')}"), name, kind)
        return found

    def _get(self, path: str, **query: str | None) -> Any:
        return self._call("GET", f"/v2.0/{path}", {}, params=query)

    def _rejection(self, status: int, body: Any) -> InvalidRequest | None:
        error = body["NeutronError"] if status == 404 else None
        if error and error["type"] in ("PortNotFound", "SubnetNotFound"):
            return InvalidRequest(f"Neutron answered {status}: {error['message']}")
        return None
