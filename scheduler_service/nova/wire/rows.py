"""Decodes rows of Nova's databases leniently, so that one odd value cannot disable a whole cell."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import urlsplit

from oslo_utils import netutils

from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest
from scheduler_service.formats import nova_hardware
from scheduler_service.model import hints
from scheduler_service.model.claim import Claim
from scheduler_service.model.group import Group
from scheduler_service.model.hardware import Hardware, HardwareRequest
from scheduler_service.model.host import FREE_DISK_STAT, Host, node_key
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import shared
from scheduler_service.nova.wire import objects, spec

T = TypeVar("T")

_CPU_RATIO, _RAM_RATIO = 4.0, 1.0  # These are Nova's defaults, for a row that has no ratios.


def moment(value: datetime | None) -> float:
    """Convert a UTC time to a Unix timestamp. A missing time counts as long ago."""
    return value.replace(tzinfo=UTC).timestamp() if value else 1.0


def key(host: str | None, node: str | None) -> str | None:
    """Return the key of the node that two columns name, or None if they name no host."""
    return node_key(host, node or host) if host else None


def _json(text: str | None, kind: type[T]) -> T:
    try:
        value = json.loads(text or "")
    except (ValueError, RecursionError):
        return kind()
    return value if isinstance(value, kind) else kind()


def _count(value: Any) -> int:
    return int(value) if str(value).isdecimal() and len(str(value)) < 10 else 0


def _dicts(items: Any) -> list[dict[str, Any]]:
    unwrapped = (item.get(objects.DATA, item) for item in items if isinstance(item, dict))
    return [item for item in unwrapped if isinstance(item, dict)]


def node(row: Any, cell: str, before: Host | None, now: float) -> Host:
    """Convert a row of ``compute_nodes`` to a host. Inventory and traits come from Placement."""
    stats = {name: str(value) for name, value in _json(row.stats, dict).items()}
    io_workload, failures = (_count(stats.pop(n, 0)) for n in ("io_workload", "failed_builds"))
    if row.disk_available_least is not None:
        stats[FREE_DISK_STAT] = str(row.disk_available_least)
    kinds = (k for k in _json(row.supported_instances, list) if isinstance(k, list) and len(k) == 3)
    return Host(
        host=row.host,
        node=row.hypervisor_hostname or row.host,
        uuid=row.uuid,
        cell_uuid=cell,
        io_workload=io_workload,
        failed_builds=failures,
        failed_at=before.failed_at if before and failures <= before.failed_builds else now,
        stats=tuple(map(shared, sorted(stats.items()))),
        hypervisor_type=shared(row.hypervisor_type) or None,
        hypervisor_version=row.hypervisor_version,
        host_ip=row.host_ip and str(row.host_ip),
        supported_instances=shared(tuple(tuple(map(str, kind)) for kind in kinds)),
        cpu_info=shared(json.dumps(_json(row.cpu_info, dict))),
        metrics=_metrics(row.metrics),
    )


def hardware(row: Any) -> Hardware | None:
    """Decode the NUMA cells and devices in a row of ``compute_nodes``, if it has any."""
    ratios = row.cpu_allocation_ratio or _CPU_RATIO, row.ram_allocation_ratio or _RAM_RATIO
    found = nova_hardware.host_hardware(row.numa_topology, row.pci_stats, *ratios)
    return found if found.cells or found.devices or found.malformed else None


def guest(stored_spec: str) -> HardwareRequest | None:
    """Decode what a stored request spec asks of a host's hardware, if anything."""
    fields = _json(stored_spec, dict).get(objects.DATA)
    if not isinstance(fields, dict):
        return None
    try:
        return nova_hardware.guest_request(fields.get("numa_topology"), fields.get("pci_requests"))
    except InvalidRequest:
        return None


def _metrics(text: str | None) -> tuple[tuple[str, float], ...]:
    """Decode a node's metrics. Nova stores 25% as 0.25, but weighs it as the whole number 25."""
    values = {str(m.get("name")): m.get("value") for m in _dicts(_json(text, list))}
    return tuple(
        (name, float(int(value * 100) if name.endswith(".percent") else value))
        for name, value in sorted(values.items())
        if isinstance(value, int | float) and abs(value) < 1e300
    )


def group(uuid: str, policy: Any, rules: str | None) -> Group:
    most = _count(_json(rules, dict).get("max_server_per_host")) if policy == "anti-affinity" else 1
    return Group(uuid, policy, "host", most or 1)


def template(stored_spec: str, settings: Settings, is_running: bool) -> Claim:
    """Return a claim with the size, project, requirements and hints that a moving instance keeps.

    The instance is immovable if it is not running, or its request spec is invalid or unsupported.
    """
    try:
        [part] = spec.decode(_json(stored_spec, dict), ["any"], settings).parts
    except InvalidRequest:
        return Claim("", movable=False)
    is_plain = not part.unsupported
    return Claim(
        "",
        resources=part.resources,
        project_id=part.project_id,
        requirements=part.requirements.storable(),
        movable=is_running and is_plain,
        hints=hints.lasting(part.hints),
    )


def ports(network_info: str | None) -> Iterator[tuple[str, str]]:
    """Yield each of an instance's ports, with a text that is the same for ports on one subnet."""
    for port in _dicts(_json(network_info, list)):
        for network in _dicts([port.get("network")]) if port.get("id") else ():
            subnets = _dicts(network.get("subnets") or ())
            cidrs = [subnet.get("cidr") for subnet in subnets if subnet.get("ips")]
            yield str(port["id"]), f"{network.get('id')} {cidrs}"


def cell_url(template: str, base: str | None, place: str) -> str:
    """Fill in a cell's URL template, such as ``{username}``, from ``[database] connection``."""
    if "{" not in template:
        return template
    try:
        url = urlsplit(base or "")
        parts = url._asdict() | {"path": url.path.lstrip("/")}
        for number, server in enumerate(url.netloc.split(","), 1):
            account, _, address = server.rpartition("@")
            username, _, password = account.partition(":")
            hostname, port = netutils.parse_host_port(address)
            hostname = netutils.escape_ipv6(hostname) if hostname else hostname
            its = {"username": username, "password": password, "hostname": hostname, "port": port}
            parts = its | parts | {f"{name}{number}": value for name, value in its.items()}
        return template.format(**{name: v for name, v in parts.items() if base and v is not None})
    except (ValueError, LookupError, AttributeError):
        raise InvalidConfiguration(
            f"{place}: a template that [database] connection does not fill"
        ) from None
