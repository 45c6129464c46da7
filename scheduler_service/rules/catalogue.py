"""Every rule, under the name by which the configuration knows it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

from scheduler_service.model.values import DISK_GB, MEMORY_MB
from scheduler_service.rules.constraints import Constraint
from scheduler_service.rules.filters import capacity, groups, hints, hosts
from scheduler_service.rules.scene import Scene
from scheduler_service.rules.scores import Measure
from scheduler_service.rules.weighers import groups as soft_groups
from scheduler_service.rules.weighers import load


@dataclass(frozen=True)
class Filter:
    constrain: Callable[[Scene], Iterable[Constraint]]
    hints: tuple[str, ...] = ()  # The hints that it reads.


@dataclass(frozen=True)
class Weigher:
    measure: Callable[[Scene], Measure | None]  # ``None`` when it has nothing to say.
    stem: str  # Of the name of its multiplier.
    sign: int = 1


# A host is counted under the first cause that rejects it. Shortages come last, so that they
# count the hosts that would otherwise have served.
ALWAYS_FIRST = (
    Filter(hosts.unsupported),
    Filter(hosts.named_hosts),
    Filter(hosts.usable),
    Filter(hosts.zone),
    Filter(hosts.traits),
)
ALWAYS_LAST = (Filter(groups.policy), Filter(capacity.capacity))

# Nova's names for what is always on here.
ALWAYS_ON_NAMES = ("ComputeFilter", "ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter")

FILTERS = {
    "SameHostFilter": Filter(partial(hints.same, "host"), ("same_host",)),
    "DifferentHostFilter": Filter(partial(hints.different, "host"), ("different_host",)),
    "SameRackFilter": Filter(partial(hints.same, "rack"), ("same_rack",)),
    "DifferentRackFilter": Filter(partial(hints.different, "rack"), ("different_rack",)),
}

WEIGHERS = {
    "RAMWeigher": Weigher(partial(load.free, MEMORY_MB), "ram"),
    "CPUWeigher": Weigher(load.free_cpus, "cpu"),
    "DiskWeigher": Weigher(partial(load.free, DISK_GB), "disk"),
    "IoOpsWeigher": Weigher(load.io_ops, "io_ops"),
    "ServerGroupSoftAffinityWeigher": Weigher(
        partial(soft_groups.fellow_members, "soft-affinity"), "soft_affinity"
    ),
    "ServerGroupSoftAntiAffinityWeigher": Weigher(
        partial(soft_groups.fellow_members, "soft-anti-affinity"), "soft_anti_affinity"
    ),
    "BuildFailureWeigher": Weigher(load.build_failures, "build_failure", sign=-1),
}
