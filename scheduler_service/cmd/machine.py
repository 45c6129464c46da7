"""Measures the local machine, for ``host report`` without a file."""

from typing import Any

import psutil

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU


def describe(name: str, disk_path: str) -> dict[str, Any]:
    """Return this machine's CPUs, memory and disk as an entry of a fleet file."""
    try:
        disk = psutil.disk_usage(disk_path).total
    except OSError as error:
        raise InvalidRequest(f"--disk-path {disk_path}: {error.strerror}") from None
    memory = psutil.virtual_memory().total
    inventory = {VCPU: psutil.cpu_count(), MEMORY_MB: memory >> 20, DISK_GB: disk >> 30}
    return {"host": name, "inventory": inventory}
