"""Measures the local machine, for ``host report`` without a file."""

from importlib.util import find_spec
from typing import Any

import psutil

from scheduler_service.exceptions import InvalidConfiguration, InvalidRequest
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU


def describe(name: str, disk_path: str, libvirt_uri: str | None) -> dict[str, Any]:
    """Return this machine as an entry of a fleet file: its totals, and what libvirt knows."""
    try:
        disk = {DISK_GB: psutil.disk_usage(disk_path).total >> 30}
    except OSError as error:
        raise InvalidRequest(f"--disk-path {disk_path}: {error.strerror}") from None
    if libvirt_uri is None:
        totals = {VCPU: psutil.cpu_count(), MEMORY_MB: psutil.virtual_memory().total >> 20}
        return {"host": name, "inventory": totals | disk}
    if not find_spec("libvirt"):
        raise InvalidConfiguration(
            "--libvirt needs the extra named libvirt: pip install 'scheduler_service[libvirt]'"
        )
    from scheduler_service.cmd.machine import hypervisor

    entry = hypervisor.describe(libvirt_uri, disk_path)
    return {"host": name, **entry, "inventory": entry["inventory"] | disk}
