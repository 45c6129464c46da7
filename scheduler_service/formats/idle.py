"""Warns of hints and of aggregates' metadata that have no effect, because their rule is off."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from scheduler_service.model.decision import Decision
from scheduler_service.model.host import RACK_KEY, ZONE_KEY, Aggregate
from scheduler_service.model.request import Part
from scheduler_service.rules import catalogue
from scheduler_service.rules.filters.aggregates import PROJECT_KEY
from scheduler_service.rules.rulebook import Rulebook

_MOST_NAMED = 5
_FILTER_OF_KEY = {
    "instance_type": "AggregateTypeAffinityFilter",
    "max_io_ops_per_host": "AggregateIoOpsFilter",
    "max_instances_per_host": "AggregateNumInstancesFilter",
}
_WEIGHER_OF_KEY = {f"{w.stem}_weight_multiplier": name for name, w in catalogue.WEIGHERS.items()}
_RATIOS = ("cpu_allocation_ratio", "ram_allocation_ratio", "disk_allocation_ratio")
_OF_IMAGES = ("hw_", "img_", "os_")
_BY_CHANCE = "the chance driver uses no weigher"


def hints(decision: Decision) -> list[str]:
    """Return a sentence for each of the request's hints that no rule read."""
    return [
        f"The hint {hint} had no effect, because {_why_unread(hint, decision)}."
        for hint in decision.diagnosis.ignored_hints
    ]


def _why_unread(hint: str, decision: Decision) -> str:
    request = decision.request
    if request.is_rebuild:
        return "a rebuild stays on its host"
    for name, weigher in catalogue.WEIGHERS.items():
        if hint in weigher.hints:
            return _BY_CHANCE if decision.driver == "chance" else _weigher_is_off(name)
    for name, rule in catalogue.FILTERS.items():
        if hint in rule.hints:
            checks_forced = request.nova and request.nova.checks_forced_hosts
            is_forced = not checks_forced and any(_forces(part, hint) for part in request.parts)
            return "a forced host skips the filters" if is_forced else _filter_is_off(name)
    return "no rule reads a hint of that name"


def _forces(part: Part, hint: str) -> bool:
    return hint in part.hints and bool(part.force_hosts or part.force_nodes)


def metadata(
    aggregates: Iterable[Aggregate], rulebook: Rulebook, with_labels: bool = False
) -> list[dict[str, Any]]:
    """Return a warning for each key that no rule in force reads, naming the aggregates.

    A key that no rule knows by name may be only a label, so it is left out unless ``with_labels``.
    """
    found: dict[tuple[str, str], list[str]] = defaultdict(list)
    for aggregate in aggregates:
        for key, value in aggregate.metadata:
            if why := _why_idle(key, value, rulebook, with_labels):
                found[key, why].append(aggregate.name)
    return [_warning(key, why, sorted(names)) for (key, why), names in sorted(found.items())]


def _warning(key: str, why: str, names: list[str]) -> dict[str, Any]:
    shown, rest = names[:_MOST_NAMED], len(names) - _MOST_NAMED
    where = f"aggregate{'s' * (len(names) > 1)} {', '.join(shown)}" + f" and {rest} more" * (
        rest > 0
    )
    message = f"The key {key} on {where} has no effect, because {why}."
    return {"kind": "idle_metadata", "message": message, "count": len(names), "aggregates": shown}


def _why_idle(key: str, value: str, rulebook: Rulebook, with_labels: bool) -> str | None:
    settings = rulebook.settings

    def needs(name: str) -> str | None:
        return None if name in rulebook.filters else _filter_is_off(name)

    if key.startswith(PROJECT_KEY):
        is_read = settings.limit_tenants_to_placement_aggregate
        return None if is_read else needs("AggregateMultiTenancyIsolation")
    if key.startswith("trait:") and value == "required":
        is_read = settings.enable_isolated_aggregate_filtering
        return None if is_read else "[scheduler] enable_isolated_aggregate_filtering is false"
    if key in _FILTER_OF_KEY:
        return needs(_FILTER_OF_KEY[key])
    if weigher := _WEIGHER_OF_KEY.get(key):
        if settings.driver == "chance":
            return _BY_CHANCE
        return None if weigher in rulebook.weighers else _weigher_is_off(weigher)
    if key in (ZONE_KEY, RACK_KEY) or rulebook.has_plugins:  # A plug-in may read any key.
        return None
    if key in _RATIOS:
        return "only the allocation_ratio in each host's inventory counts"
    by_flavor = needs("AggregateInstanceExtraSpecsFilter") if with_labels else None
    if by_flavor and key.startswith(_OF_IMAGES):
        return needs("AggregateImagePropertiesIsolation")
    return by_flavor


def _filter_is_off(name: str) -> str:
    return f"{name} is not in [filter_scheduler] enabled_filters"


def _weigher_is_off(name: str) -> str:
    return f"{name} is not in [filter_scheduler] weight_classes"
