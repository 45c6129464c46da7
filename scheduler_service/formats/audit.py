"""The audit's findings and the groups' health as JSON, with the English for each finding."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from scheduler_service.formats import quantities
from scheduler_service.formats import reasons as wordings
from scheduler_service.model.claim import Instance
from scheduler_service.model.group import Group, GroupKey
from scheduler_service.model.reason import Reason
from scheduler_service.model.state import State
from scheduler_service.model.values import by_class
from scheduler_service.planning import group_health, words
from scheduler_service.planning.audit import KINDS, Finding, audit, in_order
from scheduler_service.planning.group_health import GroupHealth
from scheduler_service.planning.sandbox import Sandbox

_MOST_NAMED = 5
# The remedies for these kinds are commands that take the uuid.
_ABOUT_UUIDS = ("conflict", "leaked_allocation", "missing_allocation")


def report(sandbox: Sandbox) -> dict[str, Any]:
    """Audit the fleet. Return the ``findings``, and ``counts`` of them that has every kind."""
    findings, state = in_order(audit(sandbox) + sandbox.platform.faults(sandbox)), sandbox.state
    counts = Counter(finding.kind for finding in findings)
    return {
        "findings": [_view(finding, state) for finding in findings],
        "counts": {kind: counts[kind] for kind in KINDS},
    }


def _view(finding: Finding, state: State) -> dict[str, Any]:
    known = state.instances
    uuids = [known[key].uuid if key in known else key for key in finding.instances]
    named = uuids if finding.kind in _ABOUT_UUIDS else [_named(known[k]) for k in finding.instances]
    wording = _WORDINGS[finding.kind]
    problem, remedy = wording(_listed(finding.hosts), _listed(named), **finding.facts)
    if finding.is_of_zones:
        remedy = remedy.replace("`rebalance`", "`rebalance --cross-zones`")
    return {
        "kind": finding.kind,
        "message": f"{problem} {remedy}",
        "hosts": list(finding.hosts),
        "instances": uuids,
    }


def _named(instance: Instance) -> str:
    name = instance.claims[-1].name
    return f"{name} ({instance.uuid})" if name else instance.uuid


def _listed(names: Sequence[str]) -> str:
    """Join names as in "a, b and c", giving only a count for those after the first few."""
    shown = list(names)
    if len(names) > _MOST_NAMED + 1:
        shown[_MOST_NAMED:] = [f"{len(names) - _MOST_NAMED} more"]
    return words.joined(shown)


def _host_down(host: str, instances: str) -> tuple[str, str]:
    return (
        f"Host {host} is down, and still holds {instances}.",
        f"Bring it back, or make sure that it is switched off and run `evacuate {host}`.",
    )


def _overfull(host: str, instances: str, excess: dict[str, int]) -> tuple[str, str]:
    return (
        f"Host {host} is overfull by {quantities.sizes(by_class(excess))}.",
        "Run `rebalance` to move instances off it, or correct its inventory.",
    )


def _broken_group(
    hosts: str, instances: str, group: Group, project_id: str | None
) -> tuple[str, str]:
    owner = f" of project {project_id}" if project_id else ""
    fault = {
        "anti-affinity": f"too many of its members share a {group.scope}",
        "affinity": f"its members are not all in one {group.scope}",
        "spread": f"its members are unevenly spread over the {group.scope}s",
        "partition": f"two of its partitions share a {group.scope}",
    }[group.policy]
    return (
        f"Group {group.id}{owner} is {group.description}, but {fault}: {instances}, on {hosts}.",
        "Run `rebalance` to plan the moves that mend it.",
    )


def _misplaced(host: str, instances: str, reasons: dict[str, Reason]) -> tuple[str, str]:
    lacks = ", and ".join(map(wordings.words, reasons.values()))
    return (
        f"Host {host} runs {instances}, which the rules no longer allow: the host {lacks}.",
        "Undo the change to the host or its aggregates, or run `rebalance` to plan the moves.",
    )


def _conflict(hosts: str, instance: str) -> tuple[str, str]:
    return (
        f"Callers and hosts disagree about instance {instance}, which holds room on {hosts}.",
        "Find out where it runs. The hosts' next complete reports settle this, and "
        f"`claim release {instance}` frees the room if the instance is gone.",
    )


def _unreported(host: str, instances: str) -> tuple[str, str]:
    return (
        f"The last complete report of host {host} left out {instances}.",
        "If nothing of that runs there, `claim audit --fix` frees the room.",
    )


def _leaked_allocation(host: str, uuid: str, exists: bool) -> tuple[str, str]:
    if exists:
        return (
            f"Placement holds room on host {host} for server {uuid}, which is not there.",
            f"Free it with `openstack resource provider allocation unset --provider PROVIDER "
            f"{uuid}`, where PROVIDER is the uuid of that host's provider.",
        )
    return (
        f"Placement holds room on host {host} for {uuid}, which is no server and no migration.",
        f"Free it with `openstack resource provider allocation delete {uuid}`.",
    )


def _missing_allocation(host: str, uuid: str) -> tuple[str, str]:
    return (
        f"Server {uuid} is on host {host}, but Placement holds no room for it there.",
        f"Run `nova-manage placement heal_allocations --force --instance {uuid}`.",
    )


_WORDINGS: dict[str, Callable[..., tuple[str, str]]] = {
    "host_down": _host_down,
    "overfull": _overfull,
    "broken_group": _broken_group,
    "misplaced": _misplaced,
    "conflict": _conflict,
    "unreported": _unreported,
    "leaked_allocation": _leaked_allocation,
    "missing_allocation": _missing_allocation,
}


def groups(sandbox: Sandbox, keys: Iterable[GroupKey]) -> Iterator[dict[str, Any]]:
    """Describe each of these groups, working out its health only when it is asked for."""
    return (
        {
            "id": each.group.id,
            "project_id": each.project_id,
            "policy": each.group.policy,
            "scope": each.group.scope,
            "max_per_domain": each.group.max_per_domain,
            "max_skew": each.group.max_skew,
            "health": _health(each),
            "members": len(each.hosts),
            "domains": each.domains,
            "hosts": sorted(set(each.hosts.values())),
            "instances": [sandbox.state.instances[key].uuid for key in sorted(each.hosts)],
        }
        for each in group_health.groups(sandbox, keys)
    )


def _health(each: GroupHealth) -> str:
    if not each.strays:
        return "healthy"
    return "broken" if each.group.is_hard else "unmet"
