"""The English for each cause and each weigher, as errors, ``explain`` and the page all show it."""

from collections.abc import Mapping
from typing import NamedTuple

from scheduler_service.formats import quantities


class Wording(NamedTuple):
    lack: str  # The rest of a sentence that starts with "The host".
    advice: str  # What would let such a host take the instance. It is a whole sentence.


def lack(cause: str, plural: bool = False) -> str:
    """Say what is wrong with a host that this cause rejects, as in "is in another zone"."""
    verb, rest = _wording(cause).lack.split(" ", 1)
    return f"{_PLURALS.get(verb, verb) if plural else verb} {rest}"


def meaning(cause: str) -> str:
    """Explain a cause in a sentence, such as: The host is in another zone."""
    return f"The host {lack(cause)}."


def advice(cause: str) -> str:
    """Say in a sentence what would help a request that this cause refused."""
    return _wording(cause).advice


def counted(cause: str, hosts: int) -> str:
    """Say that a cause rejected some hosts, as in "6 are in another zone"."""
    return f"{hosts:,} {lack(cause, plural=hosts != 1)}"


def listed(causes: Mapping[str, int]) -> str:
    """Join the counts of a refusal, as in "1 is disabled and 6 are in another zone"."""
    return quantities.joined([counted(*each) for each in causes.items()])


def weighs(weigher: str) -> str:
    """Say in a sentence what a weigher scores. Its multiplier says whether more is better."""
    return f"It scores {_WEIGHED.get(weigher, 'what the plug-in of that name returns')}."


def _wording(cause: str) -> Wording:
    if cause in _CAUSES:
        return _CAUSES[cause]
    if (feature := cause.removeprefix("unsupported:")) != cause:
        return Wording(f"cannot honour {feature}", f"Ask again without {feature}.")
    if cause.isupper():  # Only a resource class is named in capitals.
        noun = quantities.noun(cause)
        return Wording(
            f"lacks the {noun}", f"Ask for less, delete some instances, or add a host. {_MAKE_ROOM}"
        )
    return Wording(f"is ruled out by {cause}", f"See what the plug-in {cause} requires.")


def _hint(lack: str, name: str) -> Wording:
    return Wording(lack, f"Change the hint {name}, or leave it out.")


def _group(policy: str, advice: str) -> Wording:
    return Wording(f"would break the group's {policy}", advice)


_MAKE_ROOM = "`make-room` looks for moves after which the request would fit."
_PLURALS = {"is": "are", "has": "have", "does": "do", "lacks": "lack"}

# Only a plan gives these causes. It repeats the advice, as that is about the instance itself.
OF_PLANS = {
    "busy": Wording(
        "cannot take a server that is busy",
        "Nova is building, moving or changing this server. Plan again when that has ended.",
    ),
    "unconfirmed": Wording(
        "cannot take a server whose move is unconfirmed",
        "Confirm or revert this server's last resize or migration.",
    ),
    "server_state": Wording(
        "cannot take a server in this state", "Resume, unrescue, reset or offload the server first."
    ),
    "moved_alone": Wording(
        "lacks the servers that this one must stay with",
        "Nova moves one server at a time, and refuses to part this one from its fellows. "
        "Force each of them to the same host, with compute API 2.67 or earlier.",
    ),
    "older_hypervisor": Wording(
        "has an older hypervisor", "Stop the server, so that it can be moved cold."
    ),
}

_CAUSES = OF_PLANS | {
    "no_hosts": Wording("does not exist", "Add hosts to the fleet."),
    "ignore_hosts": Wording(
        "is left out by the request", "Leave fewer hosts out with ignore_hosts."
    ),
    "force_hosts": Wording("is not among the hosts asked for", "Check the names in force_hosts."),
    "force_nodes": Wording("is not among the nodes asked for", "Check the names in force_nodes."),
    "destination": Wording(
        "is not the destination asked for", "Check the destination's name, or name none."
    ),
    "cell": Wording("is in another cell", "Add a host to the instance's cell."),
    "aggregates": Wording(
        "is outside the aggregates asked for", "Add a host to one of those aggregates."
    ),
    "retry": Wording("has been tried already", "Find out why the build failed on those hosts."),
    "disabled": Wording("is disabled", "Enable one of those hosts."),
    "down": Wording("is down", "Bring one of those hosts back up."),
    "availability_zone": Wording("is in another zone", "Check the zone's name, or name none."),
    "traits": Wording(
        "has the wrong traits",
        "Check the traits that the flavor and the image require or forbid.",
    ),
    "tenant_aggregate": Wording(
        "is outside the project's aggregates", "Add a host to one of the project's aggregates."
    ),
    "isolated_aggregate": Wording(
        "is kept for requests with certain traits", "Require the traits that the aggregate names."
    ),
    "routed_networks": Wording(
        "cannot reach a routed network", "Add a host to one of that network's segments."
    ),
    "migration_tags": Wording(
        "does not accept the present host's migration tags",
        "Free a host that has those tags, or list them in a host's accepted_migration_tags.",
    ),
    "capabilities": Wording(
        "does not meet an extra spec", "Compare the flavor's extra specs with the hosts."
    ),
    "image_properties": Wording(
        "cannot run the image", "Check the image's architecture and hypervisor properties."
    ),
    "aggregate_extra_specs": Wording(
        "is in no aggregate that matches the flavor",
        "Compare the flavor's extra specs with the aggregates' metadata.",
    ),
    "image_isolation": Wording(
        "is kept for other images", "Compare the image's properties with the aggregates' metadata."
    ),
    "tenant_isolation": Wording(
        "is kept for other projects", "Add the project to an aggregate's filter_tenant_id."
    ),
    "flavor_affinity": Wording(
        "is kept for other flavors", "Add the flavor to an aggregate's instance_type."
    ),
    "isolated_hosts": Wording(
        "is kept apart from this image", "Check the options isolated_hosts and isolated_images."
    ),
    "io_ops": Wording(
        "is busy with builds or moves", "Try again shortly, or raise max_io_ops_per_host."
    ),
    "num_instances": Wording(
        "is at the limit on instances", "Raise max_instances_per_host, or add a host."
    ),
    "metrics": Wording("does not report a required metric", "Check [metrics] weight_setting."),
    "tenant_racks": Wording(
        "would put the project in too many racks",
        "Raise max_racks_per_tenant, or make room in the project's racks.",
    ),
    "same_host": _hint("has none of the instances that same_host names", "same_host"),
    "different_host": _hint("has an instance that different_host names", "different_host"),
    "same_rack": _hint("is outside the racks that same_rack means", "same_rack"),
    "different_rack": _hint("is in a rack that different_rack rules out", "different_rack"),
    "build_near_host_ip": _hint("is outside the network asked for", "build_near_host_ip"),
    "query": _hint("does not satisfy the query hint", "query"),
    "prefer_current_host": _hint("is not where the instance is now", "prefer_current_host"),
    "affinity": _group(
        "affinity", "Make room beside the group's members, or use soft-affinity instead."
    ),
    "anti-affinity": _group(
        "anti-affinity", "Add a host where the group has no member, or use soft-anti-affinity."
    ),
    "spread": _group("spread", "Make room where the group has fewest members, or raise max_skew."),
    "partition": _group("partitions", "Add a host where the group has no other partition."),
    "providers": Wording(
        "has no providers that Placement offers", "Check the hosts' nested providers in Placement."
    ),
    "devices": Wording(
        "lacks the free devices",
        f"Ask for fewer devices, or add a host that has them. {_MAKE_ROOM}",
    ),
    "numa_topology": Wording(
        "cannot fit the guest in NUMA cells",
        "Ask for fewer pinned CPUs or huge pages, or spread the guest over more cells. "
        + _MAKE_ROOM,
    ),
    "primary": Wording("has the instance's primary", "Add a second host."),
    "secondary": Wording(
        "has no host to mirror the instance on", "Free memory and disk on a second host."
    ),
}

_WEIGHED = {
    "RAMWeigher": "the host's free memory",
    "CPUWeigher": "the host's free vCPUs",
    "DiskWeigher": "the host's free disk",
    "IoOpsWeigher": "how many builds and moves the host is busy with",
    "ServerGroupSoftAffinityWeigher": "how many of the group's members are near the host",
    "ServerGroupSoftAntiAffinityWeigher": "how few of the group's members are near the host",
    "BuildFailureWeigher": "how few builds have failed on the host lately",
    "NumInstancesWeigher": "how many instances the host has",
    "HypervisorVersionWeigher": "how new the host's hypervisor is",
    "PCIWeigher": "how few free devices the host has, to keep them for those who need them",
    "CrossCellWeigher": "whether the host is in the cell that the instance is in now",
    "ImagePropertiesWeigher": "how many of the host's instances have a similar image",
    "MetricsWeigher": "the metrics that the host reports",
    "AffinityCost": "whether the host has the instances that soft_same_host names",
    "AntiAffinityCost": "whether the host lacks the instances that soft_different_host names",
    "TenantRackAffinityCost": "whether the project already uses the host's rack",
    "FragmentationWeigher": "how little of the host's room the instance would leave unusable",
}
