"""The nodes as columns, and what they would become with an instance more or less.

Every function here broadcasts. Given all the nodes, it answers for each as if it alone changed.
"""

from typing import Any, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail.records import Instance
from scheduler_service.planning.score import PLANNED, Components


class Use(NamedTuple):
    free_memory: Any
    free_disk: Any
    free_spindles: Any  # Counts only under exclusive storage,
    spindle_use: Any  # and this only without it.
    vcpus: Any


class Nodes(NamedTuple):
    online: Any
    memory: Any
    disk: Any
    cores: Any
    speed: Any
    spindles: Any
    exclusive: Any
    spindle_limit: Any
    vcpu_ratio: Any
    now: Use
    planned: Use  # Once the stopped instances have started and the forthcoming ones exist.
    primaries: Any
    copies: Any
    reserve: Any
    at_risk: Any  # Fails N+1.


def take(columns: Any, rows: Any) -> Any:
    """Some rows of ``Nodes``. An array of rows gives a copy."""
    return columns._make([take(c, rows) if isinstance(c, Use) else c[rows] for c in columns])


def put(columns: Any, row: int, values: Any) -> None:
    for column, value in zip(columns, values, strict=True):
        if isinstance(column, Use):
            put(column, row, value)
        else:
            column[row] = value


def with_primary(nodes: Nodes, instance: Instance, count: int = 1) -> Nodes:
    """A ``count`` of -1 takes it away."""

    def running(use: Use, memory: int) -> Use:
        return _with_disks(nodes, use, instance, count)._replace(
            free_memory=use.free_memory - count * memory,
            vcpus=use.vcpus + count * instance.counted_vcpus,
        )

    planned = running(nodes.planned, instance.memory)
    if instance.forthcoming:
        return nodes._replace(planned=planned)
    now = running(nodes.now, instance.running_memory)
    return nodes._replace(
        now=now,
        planned=planned,
        primaries=nodes.primaries + count,
        copies=nodes.copies + count,
        at_risk=now.free_memory <= nodes.reserve,
    )


def with_secondary(nodes: Nodes, instance: Instance, reserve: Any, count: int = 1) -> Nodes:
    """``reserve`` is the memory that the node must keep free afterwards."""
    planned = _with_disks(nodes, nodes.planned, instance, count)
    if instance.forthcoming:
        return nodes._replace(planned=planned)
    return nodes._replace(
        now=_with_disks(nodes, nodes.now, instance, count),
        planned=planned,
        copies=nodes.copies + count,
        reserve=reserve,
        at_risk=nodes.now.free_memory <= reserve,
    )


def _with_disks(nodes: Nodes, use: Use, instance: Instance, count: int) -> Use:
    if instance.spindles is not None:
        use = use._replace(free_spindles=use.free_spindles - count * instance.spindles)
    elif count > 0:  # It might need any number, so it overfills the node.
        use = use._replace(free_spindles=np.full_like(use.free_spindles, -1))
    if not instance.uses_disk:
        return use
    return use._replace(
        free_disk=use.free_disk - count * instance.disk,
        spindle_use=use.spindle_use + count * instance.spindle_use * ~nodes.exclusive,
    )


def share(part: Any, whole: Any, of_nothing: float = 0.0) -> Any:
    return np.where(whole > 0, part / np.where(whole > 0, whole, 1), of_nothing)


def secondary_terms(nodes: Nodes) -> Components:
    """The terms of the score that a secondary changes."""
    terms = {
        "reserve": nodes.reserve * share(nodes.online, nodes.memory),
        "copies": nodes.copies,
        "at_risk": nodes.at_risk * (nodes.copies * nodes.online),
        "offline_copies": nodes.copies * ~nodes.online,
    }
    storage = np.where(nodes.exclusive, nodes.spindles, nodes.disk)
    for prefix, use in (("", nodes.now), (PLANNED, nodes.planned)):
        free_storage = np.where(nodes.exclusive, use.free_spindles, use.free_disk)
        terms[prefix + "free_disk"] = share(free_storage, storage, of_nothing=1.0)
        terms[prefix + "spindles"] = share(use.spindle_use, nodes.spindle_limit)
    return terms


def terms(nodes: Nodes) -> Components:
    """All the terms of the score but those that come from tags."""
    found = {
        **secondary_terms(nodes),
        "primaries": nodes.primaries,
        "offline_primaries": nodes.primaries * ~nodes.online,
    }
    for prefix, use in (("", nodes.now), (PLANNED, nodes.planned)):
        found[prefix + "free_memory"] = share(use.free_memory, nodes.memory)
        found[prefix + "cpu"] = share(use.vcpus, nodes.cores) / nodes.speed
    return found
