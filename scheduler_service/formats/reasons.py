"""The English for each kind of ``Reason``."""

from collections.abc import Callable
from contextlib import suppress

from scheduler_service.model.reason import Reason


def words(reason: Reason) -> str:
    """Put a reason into words.

    Another version may have stored a reason that this one does not know. That is shown as its kind
    and its facts, as in "too hot (degrees: 90)".
    """
    with suppress(KeyError, TypeError):
        wording = _WORDINGS[reason.kind]
        return wording(**reason.facts) if callable(wording) else wording.format_map(reason.facts)
    name = reason.kind.replace("_", " ")
    facts = ", ".join(f"{key}: {value}" for key, value in reason.facts.items())
    return f"{name} ({facts})" if facts else name


def _traits(missing: list[str], forbidden: list[str], **_: object) -> str:
    lacks = [f"lacks trait {trait}" for trait in missing]
    return ", ".join(lacks + [f"has trait {trait}" for trait in forbidden])


def _guest_type(wanted: list[str], **_: object) -> str:
    return f"cannot run {' '.join(wanted)} guests"


_WORDINGS: dict[str, str | Callable[..., str]] = {
    "text": "{text}",
    # What a host lacks. Each is the rest of a sentence that starts with the host's name.
    "unsupported": "cannot honour {feature}",
    "listed": "is in {option}",
    "not_listed": "is not in {option}",
    "not_destination": "is not the {level} asked for",
    "other_cell": "is in another cell",
    "other_aggregates": "is not in the aggregates asked for",
    "tried": "has been tried already",
    "disabled": "is disabled",
    "cell_disabled": "is in a disabled cell",
    "down": "is down",
    "other_zone": "is in zone {zone}, not {wanted}",
    "traits": _traits,
    "aggregate_spec": "is in no aggregate whose {key} matches",
    "kept_for_images": "is kept for images with other properties",
    "kept_for_flavors": "is kept for other flavors",
    "kept_for_projects": "is kept for other projects",
    "kept_for_traits": "is kept for requests that require its traits",
    "kept_for_isolated_images": "is kept for isolated images",
    "outside_project_aggregates": "is not in one of the project's aggregates",
    "not_isolated": "is not an isolated host, which the image needs",
    "guest_type": _guest_type,
    "hypervisor_version": "has a hypervisor of another version",
    "address_bits": "has fewer than {bits} address bits",
    "extra_spec": "does not meet the extra spec {key}",
    "missing_metric": "does not report {metric}",
    "at_maximum": "is at {option}",
    "too_many_racks": "would put the project in more racks than max_racks_per_tenant, {most}",
    "query": "does not satisfy the query hint",
    "query_in_mixed_batch": "cannot follow a query on its use through a mixed batch",
    "away_from_hinted": "is outside the {scope}s of the {hint} instances",
    "hinted_unknown": "cannot meet {hint}, which names no known instance",
    "beside_hinted": "shares a {scope} with an instance that {hint} keeps it from",
    "outside_network": "has no address in {network}",
    "group_full": "is in a {scope} with no room for another member of group {group}",
    "away_from_group": "is outside the {scope} of group {group}",
    "group_skewed": "is in a {scope} that has too many members of group {group}",
    "other_partition": "shares a {scope} with another partition of group {group}",
    "short": "is short of {amount} {resource}",
    "allotment": "gives {resource} only from {min_unit} to {max_unit}, in steps of {step_size}",
    "no_providers": "has no providers that Placement can fit this on",
    "no_secondary": "has no host that could be its secondary",
    "kept_for_secondaries": "keeps its {resource} for secondaries",
    "plugin": "is ruled out by {name}",
    # Proofs that a batch cannot fit. Each is a whole sentence.
    "exhausted": "The solver has proved that no choice of hosts fits the whole batch.",
    "hosts_too_small": "The allowed hosts have room for {room} of the {count} instances.",
    "hosts_too_small_for_part": (
        "The allowed hosts have room for {room} of the {count} instances like instance {instance}."
    ),
    "domains_too_small": (
        "Under {cause}, the roomiest place can hold {room} of the {count} instances."
    ),
    "domains_too_small_for_part": (
        "Under {cause}, the roomiest place can hold {room} of the {count} instances "
        "like instance {instance}."
    ),
    "over_capacity": "The batch needs {needed} {cause}, and the allowed hosts have {room} free.",
    "over_limit": "Under {cause}, there is room for {room} of {needed} instances.",
}
