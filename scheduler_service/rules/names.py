"""The names by which rules are configured: Nova's, the solver scheduler's, and plug-ins'."""

import difflib
from collections.abc import Collection, Iterable

from scheduler_service.exceptions import InvalidConfiguration
from scheduler_service.model.settings import Settings
from scheduler_service.rules import catalogue

_ALWAYS_ON = (
    *("AllHostsFilter", "ComputeFilter", "AvailabilityZoneFilter", "RetryFilter"),
    *("RamFilter", "CoreFilter", "DiskFilter"),
    *("ServerGroupAffinityFilter", "ServerGroupAntiAffinityFilter"),
    *("NUMATopologyFilter", "PciPassthroughFilter"),
)

# The options that list rules.
LISTS = (
    *("available_filters", "enabled_filters", "weight_classes"),
    *("scheduler_solver_constraints", "scheduler_solver_costs"),
)


def _as_constraint(name: str) -> str:
    return name.removesuffix("Filter").removesuffix("Constraint") + "Constraint"


_ALIASES = {
    **{_as_constraint(name): name for name in [*catalogue.FILTERS, *_ALWAYS_ON]},
    **dict.fromkeys(["ActiveHostsConstraint", "ActiveHostConstraint"], "ComputeFilter"),
    **dict.fromkeys(["NoConstraint", "NonTrivialSolutionConstraint"], "AllHostsFilter"),
    **dict.fromkeys(["VcpuConstraint", "MaxVcpuAllocationPerHostConstraint"], "CoreFilter"),
    "MaxRamAllocationPerHostConstraint": "RamFilter",
    "MaxDiskAllocationPerHostConstraint": "DiskFilter",
    "NumInstancesPerHostConstraint": "NumInstancesFilter",
    "SimpleCidrAffinityConstraint": "SimpleCIDRAffinityFilter",
    "RamCost": "RAMWeigher",
    "VcpuCost": "CPUWeigher",
    "IoOpsCost": "IoOpsWeigher",
    "MetricsCost": "MetricsWeigher",
}

# These costs prefer a low value and their weighers a high one, so the sign is reversed.
_OPPOSITE_COSTS = ("IoOpsCost",)

_NO_NETWORKS = "the scheduler does not know which networks or volumes a host has in use"
# Rules that are left out on purpose, by the start of their names, with what to do instead.
_LEFT_OUT = {
    **dict.fromkeys(
        ["AggregateRam", "AggregateCore", "AggregateVcpu", "AggregateDisk"],
        "set allocation_ratio in each host's inventory",
    ),
    "Exact": "give each node one unit of a custom resource class",
    "Trusted": "require a trait",
    "TypeAffinity": "use AggregateTypeAffinityFilter",
    **dict.fromkeys(["NumNetworks", "HostNetwork", "RackNetwork", "VolumeAffinity"], _NO_NETWORKS),
}


def filters(settings: Settings, plugins: Collection[str]) -> list[str]:
    """Return the names of the optional filters that are on, in order."""
    known = [*catalogue.FILTERS, *_ALWAYS_ON, *plugins]
    _resolve(
        "[filter_scheduler] available_filters", settings.available_filters, [*known, "all_filters"]
    )
    chosen = [
        *_resolve("[filter_scheduler] enabled_filters", settings.enabled_filters, known),
        *_resolve(
            "[solver_scheduler] scheduler_solver_constraints",
            settings.scheduler_solver_constraints,
            known,
        ),
    ]
    return [name for name in dict.fromkeys(chosen) if name not in _ALWAYS_ON]


def weighers(settings: Settings, plugins: Collection[str]) -> list[str]:
    known = [*catalogue.WEIGHERS, *plugins, "all_weighers"]
    chosen = [
        *_resolve("[filter_scheduler] weight_classes", settings.weight_classes, known),
        *_resolve(
            "[solver_scheduler] scheduler_solver_costs", settings.scheduler_solver_costs, known
        ),
    ]
    expanded = (catalogue.NOVA_WEIGHERS if name == "all_weighers" else [name] for name in chosen)
    return list(dict.fromkeys(name for group in expanded for name in group))


def cost_weights(settings: Settings, enabled: Collection[str]) -> dict[str, float]:
    """Return the multipliers that ``scheduler_solver_cost_weights`` sets, by weigher."""
    place, weights = "[solver_scheduler] scheduler_solver_cost_weights", {}
    for entry, weight in settings.scheduler_solver_cost_weights:
        [name] = _resolve(place, [entry], [*catalogue.WEIGHERS, *enabled])
        if name not in enabled:
            raise InvalidConfiguration(f"{place}: {entry} is off; add it to scheduler_solver_costs")
        weights[name] = -weight if entry.endswith(_OPPOSITE_COSTS) else weight
    return weights


def unknown(settings: Settings, plugins: Collection[str]) -> dict[str, str]:
    """Return a message for every configured entry that names no rule."""
    found = (complaints(option, getattr(settings, option), plugins) for option in LISTS)
    return {entry: message for each in found for entry, message in each.items()}


def complaints(option: str, entries: Iterable[str], plugins: Collection[str]) -> dict[str, str]:
    """Return a message for each of one option's entries that names no rule."""
    known = [*catalogue.FILTERS, *_ALWAYS_ON, *catalogue.WEIGHERS, *plugins]
    messages = {}
    for entry in entries:
        try:
            _resolve(option, [entry], [*known, "all_filters", "all_weighers"])
        except InvalidConfiguration as error:
            messages[entry] = str(error)
    return messages


def _resolve(place: str, entries: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the rules that entries name. As in Nova, an entry may be a dotted path to a name."""
    spellings = {alias: name for alias, name in _ALIASES.items() if name in known}
    spellings |= {name: name for name in known}
    resolved = []
    for entry in entries:
        name = entry.rpartition(".")[2]
        if name not in spellings:
            raise InvalidConfiguration(f"{place}: {_complaint(entry, name, spellings)}")
        resolved.append(spellings[name])
    return resolved


def _complaint(entry: str, name: str, known: Collection[str]) -> str:
    for start, advice in _LEFT_OUT.items():
        if name.startswith(start):
            return f"{name} is left out; {advice}"
    by_folded = {candidate.lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.lower(), by_folded, 1, 0.75)
    return f"unknown rule {entry}" + (f"; did you mean {by_folded[close[0]]}?" if close else "")
