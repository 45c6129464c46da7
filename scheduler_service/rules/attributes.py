"""A host's figures, and the names by which extra specs and queries ask for them."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.column import Column
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.gauges import Gauge
from scheduler_service.model.host import FREE_DISK_STAT, forgiven_before
from scheduler_service.model.journal import PENDING
from scheduler_service.model.values import DISK_GB, MEMORY_MB, PCPU, VCPU, Ints, Metadata
from scheduler_service.rules.context import BatchContext, RuleContext

_UNREPORTED = 2**62


def _unreserved(fleet: Fleet, name: str) -> Ints:
    return fleet.stock(name).unreserved


def _reported_disk(fleet: Fleet) -> Ints | None:
    return fleet["stats"].derive(_disk_if_reported)


def _reported_load(fleet: Fleet, _: str) -> Ints:
    return fleet["io_workload"].integers()


# What is neither reserved nor used, without applying the allocation ratio.
FREE = {
    MEMORY_MB: Gauge(_unreserved, (MEMORY_MB,)),
    DISK_GB: Gauge(_unreserved, (DISK_GB,), ceiling=_reported_disk),
}
IO_LOAD = Gauge(_reported_load, (PENDING,), sign=1)


def free(batch: BatchContext, name: str) -> Ints:
    return batch.read(FREE[name]).astype(np.int64)


def _disk_if_reported(stats: Column[Any]) -> Ints | None:
    amounts = stats.integers(_free_disk_stat)
    return amounts if (amounts < _UNREPORTED).any() else None


def _free_disk_stat(stats: Metadata) -> int:
    text = dict(stats).get(FREE_DISK_STAT, "")
    return int(text) if re.fullmatch(r"-?\d{1,10}", text) else _UNREPORTED


def cpus(fleet: Fleet) -> Ints:
    return fleet.stock(VCPU).total + fleet.stock(PCPU).total


def cpus_used(fleet: Fleet) -> Ints:
    return fleet.used(VCPU) + fleet.used(PCPU) if PCPU in fleet.usage else fleet.used(VCPU)


def io_load(batch: BatchContext) -> Ints:
    return batch.read(IO_LOAD).astype(np.int64)


def recent_failures(batch: BatchContext) -> Ints:
    fleet = batch.fleet
    forgiven = forgiven_before(batch.now, batch.settings.build_failure_ttl)
    return np.where(fleet["failed_at"].numbers() > forgiven, fleet["failed_builds"].integers(), 0)


class Figure(NamedTuple):
    values: NDArray[Any]
    step: int = 0  # What each instance of the request adds.


def _free_disk(context: RuleContext) -> Figure:
    return Figure(1024 * free(context.batch, DISK_GB), -1024 * context.step(DISK_GB))


def _used_disk(context: RuleContext) -> Figure:
    stock = context.fleet.stock(DISK_GB)
    return Figure(1024 * (stock.total - stock.unreserved + context.fleet.used(DISK_GB)))


# Each of these works out a figure from a rule's context. The names are Nova's.
FIGURES: dict[str, Callable[[RuleContext], Figure]] = {
    "free_ram_mb": lambda c: Figure(free(c.batch, MEMORY_MB), -c.step(MEMORY_MB)),
    "free_disk_mb": _free_disk,
    "disk_mb_used": _used_disk,
    "total_usable_ram_mb": lambda c: Figure(c.fleet.stock(MEMORY_MB).total),
    "total_usable_disk_gb": lambda c: Figure(c.fleet.stock(DISK_GB).total),
    "vcpus_total": lambda c: Figure(cpus(c.fleet)),
    "vcpus_used": lambda c: Figure(cpus_used(c.fleet), c.step(VCPU) + c.step(PCPU)),
    "num_instances": lambda c: Figure(c.fleet.instances, 1),
    "num_io_ops": lambda c: Figure(io_load(c.batch), 1),
    "io_workload": lambda c: Figure(io_load(c.batch)),
    "failed_builds": lambda c: Figure(recent_failures(c.batch)),
    "cpu_allocation_ratio": lambda c: Figure(c.fleet.stock(VCPU).allocation_ratio),
    "ram_allocation_ratio": lambda c: Figure(c.fleet.stock(MEMORY_MB).allocation_ratio),
    "disk_allocation_ratio": lambda c: Figure(c.fleet.stock(DISK_GB).allocation_ratio),
}

# Nova's other names for a host's attributes, and the columns that hold them.
COLUMNS = {
    "host": "name",
    "nodename": "nodename",
    "hypervisor_hostname": "nodename",
    "uuid": "uuid",
    "cell_uuid": "cell",
    "host_ip": "host_ip",
    "hypervisor_type": "hypervisor_type",
    "hypervisor_version": "hypervisor_version",
    "supported_instances": "supported_instances",
    "cpu_info": "cpu_info",
    "stats": "stats",
}


def resolve(path: tuple[str, ...]) -> tuple[str, ...]:
    """Return the plain form of a path. Nova has several paths to a figure or a host's name."""
    if len(path) == 2 and path[0] == "stats" and path[1] in FIGURES:
        return path[1:]
    return ("host",) if path == ("service", "host") else path


def walk(value: Any, column: str, keys: tuple[str, ...]) -> Any:
    """Return what lies at ``keys`` within a column's value, or ``None``. JSON text is parsed."""
    if column == "stats":
        value = dict(value)
    elif column == "supported_instances":
        value = [list(triple) for triple in value]
    for key in keys:
        if isinstance(value, str):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                return None
        value = value.get(key) if isinstance(value, dict) else None
    return value
