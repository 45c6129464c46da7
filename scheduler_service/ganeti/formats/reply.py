"""Answers a request with the reply that hail would give, in hail's words, which scripts match."""

from collections.abc import Iterable
from typing import Any

from scheduler_service.ganeti.formats.message import (
    Allocate,
    AllocateSecondary,
    AllocatorRequest,
    ChangeGroup,
    Evacuate,
    Relocate,
)
from scheduler_service.ganeti.hail.allocation import (
    Allocation,
    Obstacle,
    Options,
    allocate,
    allocate_secondary,
)
from scheduler_service.ganeti.hail.checks import Failure
from scheduler_service.ganeti.hail.dedicated import LostCapacity
from scheduler_service.ganeti.hail.layout import Layout
from scheduler_service.ganeti.hail.moves import Mode, Moved, MoveStep, Stage, Unmoved, evacuate
from scheduler_service.ganeti.hail.records import NO_NODE, Cluster, Instance
from scheduler_service.ganeti.hail.regrouping import change_group, target_groups
from scheduler_service.ganeti.hail.search import SearchResult

_UNCONNECTED = "group {group} is not connected to a network required by instance {instance}"
_OBSTACLES: dict[Obstacle, str] = {
    "network": f"The {_UNCONNECTED}",
    "node count": "Unsupported number of nodes, only one or two  supported",
    "no nodes": "No online nodes",
    "no pairs": "Not enough online nodes",
}
_NO_PAIR = "Can't find any good nodes for relocation: "
_STAGES: dict[Stage, str] = {
    "immovable": "Instances of type {template} cannot be relocated",
    "no secondary": "Instances with disk template '{template}' can't execute change secondary",
    "failover": "{failure}",
    "one node": "Can't find any good node: {by_node}",
    "no pairs": _NO_PAIR + "no nodes available",
    "first failover": _NO_PAIR + "Allocation failed: Failing over to the secondary: {failure}",
    "first mirror": _NO_PAIR + "Allocation failed: Changing secondary to new primary: {failure}",
    "second failover": _NO_PAIR + "Allocation failed: Failing over to new primary: {failure}",
    "second mirror": (
        _NO_PAIR + "Allocation failed: Changing secondary to final secondary: {failure}"
    ),
}


class _Refused(Exception):
    """The request is valid but cannot be met, so the reply's ``success`` is false."""


def answer(cluster: Cluster, request: AllocatorRequest, options: Options) -> dict[str, Any]:
    layout = Layout(cluster)
    result: Any
    try:
        match request:
            case Allocate():
                info, result = _allocate(layout, request, options)
            case Relocate():
                info, result = _relocate(layout, request, options)
            case Evacuate():
                info, result = _evacuate(layout, request, options)
            case ChangeGroup():
                info, result = _change_group(layout, request, options)
            case AllocateSecondary():
                info, result = _allocate_secondary(layout, request.instance, options)
    except _Refused as refusal:
        return {"success": False, "info": f"Request failed: {refusal}", "result": []}
    return {"success": True, "info": f"Request successful: {info}", "result": result}


def _names(cluster: Cluster, rows: tuple[int, ...]) -> list[str]:
    return [cluster.nodes[row].name for row in rows]


def _allocate(layout: Layout, request: Allocate, options: Options) -> tuple[str, list[Any]]:
    cluster, placed, unplaced = layout.cluster, [], []
    if options.only_nodes is None:
        options = options._replace(only_nodes=request.only_nodes)
    for instance, node_count in request.instances:
        allocation = allocate(layout, instance, node_count, request.group, options)
        info = _describe_allocation(cluster, allocation, request.group)
        if allocation.selected is not None:
            nodes = _names(cluster, allocation.instance.nodes)
            if not request.batch:
                return info, nodes
            placed.append([instance.name, nodes])
        elif request.batch and request.group is not None:
            unplaced.append([instance.name, info])
        else:
            raise _Refused(info)
    info = (
        f"{len(unplaced)} instances failed to allocate"
        f" and {len(placed)} were allocated successfully"
    )
    return info, [placed, unplaced]


def _describe_allocation(cluster: Cluster, allocation: Allocation, named_group: int | None) -> str:
    """Return the reply's ``info``: the selected group, and what each group's search found."""
    opening, lines = [], []
    if named_group is None and allocation.selected is not None:
        opening.append(f"Selected group: {cluster.groups[allocation.selected].name}")
    for index, found in allocation.groups.items():
        group = cluster.groups[index]
        names = {"group": group.name, "instance": allocation.instance.name}
        if isinstance(found, SearchResult):
            lines.append(
                f"Group {group.name} ({group.alloc_policy}): {_describe_search(cluster, found)}"
            )
        elif named_group is not None:
            raise _Refused(_OBSTACLES[found].format(**names))
        elif found == "network" and not allocation.dedicated:
            opening.append(_UNCONNECTED.format(**names))
        else:
            lines.append(f"Group {group.name}: error {_OBSTACLES[found].format(**names)}")
    return ", ".join(opening + lines)


def _describe_search(cluster: Cluster, found: SearchResult) -> str:
    failures = {failure.name: found.counts[failure] for failure in Failure if failure}
    reasons = ", ".join(f"{name}: {count}" for name, count in failures.items() if count)
    if found.best is None:
        return f"No valid allocation solutions, failure reasons: {reasons or 'unknown reasons'}"
    cost, nodes = found.best
    score = str(tuple(cost)).replace(" ", "") if isinstance(cost, LostCapacity) else f"{cost:.8f}"
    return (
        f"score: {score}, successes {found.counts[Failure.Nothing]},"
        f" failures {sum(failures.values())} ({reasons})"
        f" for node(s) {'/'.join(_names(cluster, nodes))}"
    )


def _relocate(layout: Layout, request: Relocate, options: Options) -> tuple[str, list[Any]]:
    instance = request.instance
    if request.node_count != 1:
        raise _Refused(f"Exchange {request.node_count} nodes mode is not implemented")
    if not instance.shared and instance.template != "drbd":
        raise _Refused("Can't relocate non-mirrored instances")
    mode: Mode = "primary-only" if instance.shared else "secondary-only"
    if request.sources != [instance.nodes[-1]]:
        raise _Refused(
            "Unsupported request: excluded nodes not equal to instance's"
            f" {mode.removesuffix('-only')}"
            f"({instance.nodes[-1]} versus [{','.join(map(str, request.sources))}])"
        )
    [outcome] = evacuate(layout, [instance], mode, options.strict)
    if isinstance(outcome, Unmoved):
        raise _Refused(_reason(layout.cluster, outcome))
    return "success", _names(layout.cluster, outcome.instance.nodes[-1:])


def _evacuate(layout: Layout, request: Evacuate, options: Options) -> tuple[str, list[Any]]:
    outcomes = evacuate(layout, request.instances, request.mode, options.strict)
    return _describe_moves(layout.cluster, outcomes)


def _change_group(layout: Layout, request: ChangeGroup, options: Options) -> tuple[str, list[Any]]:
    targets = target_groups(layout, request.instances, request.groups)
    outcomes = change_group(layout, request.instances, targets, options)
    no_groups = f"no groups for evacuation: allowed groups was Just {targets}".replace(", ", ",")
    return _describe_moves(layout.cluster, outcomes, no_groups)


def _allocate_secondary(layout: Layout, instance: Instance, options: Options) -> tuple[str, str]:
    if instance.secondary != NO_NODE:
        raise _Refused("Instance already has a secondary")
    found = allocate_secondary(layout, instance, options)
    info = _describe_search(layout.cluster, found)
    if found.best is None:
        raise _Refused(info)
    return info, _names(layout.cluster, found.best.nodes)[1]


def _describe_moves(
    cluster: Cluster, outcomes: Iterable[Moved | Unmoved | Allocation], no_groups: str = ""
) -> tuple[str, list[Any]]:
    """``no_groups`` is the reason to give for an instance that had no group to be tried in."""
    moved, unmoved, jobs = [], [], []
    for outcome in outcomes:
        instance = outcome.instance
        if isinstance(outcome, Moved):
            group = cluster.groups[cluster.nodes[instance.primary].group]
            moved.append([instance.name, group.name, _names(cluster, instance.nodes)])
            jobs.append([_opcode(cluster, instance, step) for step in outcome.steps])
        elif isinstance(outcome, Allocation):
            reason = _describe_allocation(cluster, outcome, None) or no_groups
            unmoved.append([instance.name, reason])
        else:
            unmoved.append([instance.name, _reason(cluster, outcome)])
    info = f"{len(unmoved)} instances failed to move and {len(moved)} were moved successfully"
    return info, [moved, unmoved, jobs]


def _reason(cluster: Cluster, unmoved: Unmoved) -> str:
    return _STAGES[unmoved.stage].format(
        template=unmoved.instance.template,
        failure=unmoved.failures[0][1].name if unmoved.failures else "",
        by_node="".join(
            f" Node {cluster.nodes[row].name} failed: {failure.name};"
            for row, failure in unmoved.failures
        ),
    )


def _opcode(cluster: Cluster, instance: Instance, step: MoveStep) -> dict[str, Any]:
    """Return the Ganeti operation that carries out one step of a move."""
    if step.kind == "mirror":
        return {
            "OP_ID": "OP_INSTANCE_REPLACE_DISKS",
            "instance_name": instance.name,
            "early_release": False,
            "ignore_ipolicy": False,
            "mode": "replace_new_secondary",
            "disks": [],
            "remote_node": cluster.nodes[step.target].name,
        }
    target = {} if step.target == NO_NODE else {"target_node": cluster.nodes[step.target].name}
    if instance.forthcoming:
        return {
            "OP_ID": "OP_INSTANCE_FAILOVER",
            "instance_name": instance.name,
            "shutdown_timeout": 120,
            "ignore_consistency": False,
            **target,
            "ignore_ipolicy": False,
            "cleanup": False,
        }
    return {
        "OP_ID": "OP_INSTANCE_MIGRATE",
        "instance_name": instance.name,
        **target,
        "allow_runtime_changes": False,
        "ignore_ipolicy": False,
        "cleanup": False,
        "allow_failover": True,
        "ignore_hvversions": True,
    }
