"""The English for each kind of ``Reason``."""

from collections.abc import Callable
from contextlib import suppress

from scheduler_service.formats import quantities
from scheduler_service.formats.quantities import counted
from scheduler_service.model.hardware import ANY_PAGES, LARGE_PAGES, SMALL_PAGES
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


_CANNOT_FIT = "cannot fit the guest: "


def _short(resource: str, amount: int, **_: object) -> str:
    return f"is short of {quantities.amount(resource, amount)}"


def _allotment(resource: str, min_unit: int, max_unit: int, step_size: int, **_: object) -> str:
    least, most, step = (quantities.amount(resource, n) for n in (min_unit, max_unit, step_size))
    limits = [f"at least {least}"] * (min_unit > 1) + [f"at most {most}"]
    return f"gives one instance {' and '.join(limits)}" + f", in steps of {step}" * (step_size > 1)


def _over_capacity(cause: str, needed: int, room: int, **_: object) -> str:
    asked, free = quantities.amount(cause, needed), quantities.amount(cause, room)
    return f"The batch needs {asked}, and the allowed hosts have {free} free."


def _cell_count(has: int, needed: int, **_: object) -> str:
    return f"has {counted(has, 'NUMA cell')}, and needs {needed}"


def _cell_lacks(noun: str, detail: str = "") -> Callable[..., str]:
    def wording(cell: int, free: int, needed: int, **_: object) -> str:
        return f"{_CANNOT_FIT}cell {cell} has {counted(free, noun)}{detail}, and needs {needed}"

    return wording


def _cell_pages(size_kb: int, **facts: object) -> str:
    return _cell_lacks("free page", f" of {size_kb} KiB")(**facts)


def _cell_page_size(cell: int, size_kb: int, **_: object) -> str:
    vague = {SMALL_PAGES: "small pages", LARGE_PAGES: "huge pages", ANY_PAGES: "known pages"}
    return f"{_CANNOT_FIT}cell {cell} has no {vague.get(size_kb, f'pages of {size_kb} KiB')}"


def _devices_short(free: int, needed: int, like: str, slots: int | None, **_: object) -> str:
    devices = counted(free, "device" if slots else "free device") + (f" ({like})" if like else "")
    share = f" with {counted(slots, 'free slot')}" if slots else ""
    return f"has {devices}{share}, and needs {needed}"


_WORDINGS: dict[str, str | Callable[..., str]] = {
    "text": "{text}",
    # What a host lacks. Each is the rest of a sentence that starts with the host's name.
    "unsupported": "cannot honour {feature}",
    "listed": "is in {option}",
    "not_listed": "is not in {option}",
    "not_destination": "is not the {level} asked for",
    "other_cell": "is in another cell",
    "migration_tags": "does not accept an instance from a host with the migration tags {tags}",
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
    "off_networks": "is on no segment of a routed network that was asked for",
    "segment_without_aggregate": (
        "cannot join a routed network whose segment {segment} has no aggregate in Placement"
    ),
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
    "short": _short,
    "allotment": _allotment,
    "no_providers": "has no providers that Placement can fit this on",
    "older_hypervisor": "has an older hypervisor, or one of another kind",
    "moved_alone": "could take it only together with the instances that it is tied to",
    "no_secondary": "has no host that could be its secondary",
    "kept_for_secondaries": "keeps its {resource} for secondaries",
    "hardware_full": "has no room left in its NUMA cells or devices",
    "plugin": "is ruled out by {name}",
    # What a host lacks inside. A cell in these is a NUMA cell.
    "malformed_hardware": "has a NUMA topology or devices that cannot be read: {problem}",
    "guest_too_large": "cannot fit a guest that has {limit}",
    "cell_count": _cell_count,
    "cell_dedicated_cpus": _cell_lacks("free dedicated CPU"),
    "cell_sibling_cpus": _cell_lacks("free dedicated CPU", " with a free sibling thread"),
    "cell_whole_cores": _cell_lacks("free core", " that can be isolated"),
    "cell_cores": _cell_lacks("core", " with a free thread"),
    "cell_shared_cpus": _cell_lacks("shared CPU"),
    "cell_vcpus": _cell_lacks("free shared vCPU"),
    "cell_memory": _CANNOT_FIT + "cell {cell} has {free} MiB of memory free, and needs {needed}",
    "cell_pages": _cell_pages,
    "cell_page_size": _cell_page_size,
    "page_multiple": "cannot make up a guest cell's {mb} MiB from whole pages of {size_kb} KiB",
    "nothing_to_pin": "cannot isolate threads in a guest cell that has no dedicated CPU",
    "networks_far": "has no room in the NUMA cells that the guest's networks are attached to",
    "devices_short": _devices_short,
    "devices_together": "cannot meet all of the guest's requests for devices at once",
    "devices_far": "has no room in the NUMA cells that are near enough to the devices",
    "nova_misses_fit": "has room in its NUMA cells that nova-compute's own search would miss",
    "too_many_ways": "has too many combinations of NUMA cells and devices to search",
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
    "over_capacity": _over_capacity,
    "over_limit": "Under {cause}, there is room for {room} of {needed} instances.",
}
