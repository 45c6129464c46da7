"""Ganeti's checks, in Ganeti's order. A candidate is counted under the first check that it fails.

The *hard* checks ask whether the instance physically fits, and always apply. The *soft* checks,
such as N+1, the vCPU ratio and exclusion tags, apply only when ``strict`` is true.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from scheduler_service.ganeti.hail.nodes import Nodes, Use, share
from scheduler_service.ganeti.hail.records import Instance, InstancePolicy, Spec


class Failure(IntEnum):
    """The reasons to refuse a candidate, named and ordered as in hail's replies."""

    Nothing = 0
    FailMem = 1
    FailDisk = 2
    FailCPU = 3
    FailN1 = 4
    FailTags = 5
    FailMig = 6
    FailDiskCount = 7
    FailSpindles = 8


_Checks = Iterator[tuple[Any, Failure]]


def first(*failures: Any) -> Any:
    """Return, for each candidate, the first of these failures that is not ``Nothing``."""
    found = np.int8(Failure.Nothing)
    for failure in reversed(failures):
        found = failure + found * (failure == 0)
    return found


def when(failed: Any, failure: Failure) -> Any:
    """Return ``failure`` where ``failed`` is true, and ``Nothing`` elsewhere."""
    return failed * np.int8(failure)


def _first_failed(checks: _Checks) -> Any:
    return first(*(when(failed, failure) for failed, failure in checks))


def policy(instance: Instance, rules: InstancePolicy, exclusive: bool) -> Failure:
    """Return how the instance breaks an instance policy, or ``Nothing`` if it does not."""
    misfits = [
        _first_failed(_outside(instance, low, -1, exclusive))
        or _first_failed(_outside(instance, high, 1, exclusive))
        for low, high in rules.ranges
    ]
    if misfits and all(misfits):
        return Failure(misfits[0])
    return Failure.Nothing if instance.template in rules.templates else Failure.FailDisk


def _outside(instance: Instance, bound: Spec, side: int, exclusive: bool) -> _Checks:
    """Check the instance against a lower bound (``side`` is -1) or an upper one (1)."""

    def beyond(value: int | None, limit: int) -> bool:
        return value is None or (value - limit) * side > 0

    spindles = instance.spindles if exclusive else instance.spindle_use
    yield beyond(instance.memory, bound.memory), Failure.FailMem
    yield any(beyond(size, bound.disk) for size in instance.disk_sizes), Failure.FailDisk
    yield beyond(instance.vcpus, bound.vcpus), Failure.FailCPU
    yield beyond(spindles, bound.spindles), Failure.FailSpindles
    if instance.template != "diskless":
        yield beyond(len(instance.disk_sizes), bound.disk_count), Failure.FailDiskCount


def primary(before: Nodes, after: Nodes, instance: Instance, clashes: Any, strict: bool) -> Any:
    """Return, for each node, the first check that it fails as the instance's primary.

    ``before`` and ``after`` are the nodes without and with the instance. ``clashes`` counts the
    instance's exclusion tags that each node already has.
    """

    def room(use: Use) -> _Checks:
        yield use.free_memory <= 0, Failure.FailMem
        if instance.uses_disk:
            yield use.free_disk <= 0, Failure.FailDisk
            yield from _spindles(after, use, strict)

    def overcommitted(use: Use) -> Any:
        return share(use.vcpus, after.cores, of_nothing=np.inf) > after.vcpu_ratio

    def checks() -> _Checks:
        if not instance.forthcoming:
            yield from room(after.now)
        if not instance.forthcoming and strict:
            yield after.fails_n1 & ~before.fails_n1, Failure.FailMem
            yield overcommitted(after.now), Failure.FailCPU
            yield clashes > 0, Failure.FailTags
        if strict:
            yield from room(after.planned)
            yield overcommitted(after.planned), Failure.FailCPU

    return np.broadcast_to(_first_failed(checks()), np.shape(before.online))


def secondary(
    before: Nodes, after: Nodes, instance: Instance, strict: bool, ignore_disk: bool = False
) -> Any:
    """Return, for each node, the first check that it fails as the instance's secondary."""

    def room(use: Use) -> _Checks:
        yield instance.template != "drbd", Failure.FailDisk
        yield (use.free_disk <= 0) & (not ignore_disk), Failure.FailDisk
        yield from _spindles(after, use, strict)
        yield (use.free_memory <= instance.standby_memory) & strict, Failure.FailMem

    now = _first_failed(room(after.now)) * (not instance.forthcoming)
    if not strict:
        return now
    newly_fails_n1 = when(after.fails_n1 & ~before.fails_n1, Failure.FailMem)
    return first(now, newly_fails_n1, _first_failed(room(after.planned)))


def _spindles(nodes: Nodes, use: Use, strict: bool) -> _Checks:
    yield nodes.exclusive & (use.free_spindles < 0), Failure.FailSpindles
    if strict:
        yield use.spindle_use > nodes.spindle_limit, Failure.FailDisk
