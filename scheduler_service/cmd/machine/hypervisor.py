"""Asks libvirt what this machine has and what it runs. The connection is read-only."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit
from xml.etree.ElementTree import Element, fromstring

import libvirt

from scheduler_service.cmd.machine import loads
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.formats.libvirt_xml import devices, guests, topology
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU

R = TypeVar("R")

_GONE = (libvirt.VIR_ERR_NO_DOMAIN, libvirt.VIR_ERR_NO_NODE_DEVICE)
_DEVICE_KINDS = (
    libvirt.VIR_CONNECT_LIST_NODE_DEVICES_CAP_PCI_DEV
    | libvirt.VIR_CONNECT_LIST_NODE_DEVICES_CAP_MDEV
)


def describe(uri: str, disk_path: str) -> dict[str, Any]:
    """Return the machine as an entry of a fleet file, with no name and no total of disk."""
    if "://" not in uri or urlsplit(uri).netloc:
        raise InvalidRequest(
            "--libvirt takes the URI of this machine's hypervisor, such as qemu:///system: to "
            "report another machine, run the command there"
        )
    libvirt.registerErrorHandler(lambda *_: None, None)  # It would print each error that it raises.
    try:
        with closing(libvirt.openReadOnly(uri)) as connection:
            return _describe(connection, Path(disk_path).absolute())
    except libvirt.libvirtError as error:
        raise Unavailable(f"libvirt at {uri}: {error}") from None


def _describe(connection: Any, disk_path: Path) -> dict[str, Any]:
    _, memory_mb, cpus, *_ = connection.getInfo()
    cells = topology.cells(fromstring(connection.getCapabilities()))
    cards = devices.Cards(_of_each(connection.listAllDevices(_DEVICE_KINDS), _xml).values())
    domains = connection.listAllDomains()
    busy = loads.measure(partial(_cpu_seconds, domains))

    def instance(domain: Any) -> dict[str, Any]:
        entry = guests.instance(xml := _xml(domain), cells, cards)
        if disk_gb := _disk_gb(domain, xml, disk_path):
            entry["resources"][DISK_GB] = disk_gb
        return entry | {"load": busy.get(entry["uuid"], 0)}

    instances = list(_of_each(domains, instance).values())
    return {
        "inventory": {VCPU: cpus, MEMORY_MB: memory_mb},
        "hypervisor_type": connection.getType(),
        "hypervisor_version": connection.getVersion(),
        "numa": list(map(topology.entry, cells)),
        "devices": cards.entries({cell.id for cell in cells}),
        "instances": instances,
    }


def _xml(thing: Any) -> Element:
    return fromstring(thing.XMLDesc())


def _of_each(things: Iterable[Any], ask: Callable[[Any], R]) -> dict[Any, R]:
    """Ask about each domain or device, and leave out one that has gone since it was listed."""
    answers = {}
    for thing in things:
        try:
            answers[thing] = ask(thing)
        except libvirt.libvirtError as error:
            if error.get_error_code() not in _GONE:
                raise
    return answers


def _cpu_seconds(domains: Iterable[Any]) -> dict[str, float]:
    running = _of_each(domains, lambda domain: domain.isActive() and domain.info())
    return {domain.UUIDString(): info[4] / 1e9 for domain, info in running.items() if info}


def _disk_gb(domain: Any, xml: Element, disk_path: Path) -> int | None:
    """Add up the full sizes of the disks under the path. Return None if one cannot be read."""
    try:
        targets = _targets_under(domain.connect(), xml, disk_path)
        return math.ceil(sum(domain.blockInfo(target)[0] for target in targets) / 2**30)
    except libvirt.libvirtError:
        return None  # The claim then keeps the disk that it holds.


def _targets_under(connection: Any, xml: Element, disk_path: Path) -> Iterator[str]:
    for disk in xml.iterfind("devices/disk[@device='disk']"):
        source, target = disk.find("source"), disk.find("target")
        if source is None or target is None:
            continue
        path = source.get("file")
        if pool := source.get("pool"):
            volumes = connection.storagePoolLookupByName(pool)
            path = volumes.storageVolLookupByName(source.get("volume")).path()
        if path and Path(path).is_relative_to(disk_path):
            yield target.attrib["dev"]
