"""The text cluster format that Ganeti's htools save and load."""

from collections.abc import Iterator
from typing import Any, Literal, TypeVar

from msgspec import Struct, structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.schema import Name, convert
from scheduler_service.ganeti.formats import common
from scheduler_service.ganeti.formats.common import Positions, Ratio, Size, Spare
from scheduler_service.ganeti.formats.tags import TagRules
from scheduler_service.ganeti.hail.records import (
    AllocPolicy,
    Cluster,
    Instance,
    InstancePolicy,
    Node,
    NodeGroup,
    RunState,
    Spec,
    Template,
)

_Lines = list[tuple[int, str]]
_YesNo = Literal["Y", "N"]
_Row = TypeVar("_Row", bound=Struct)

# The sections in their order, each with the most lines that it may have.
_SECTIONS = {
    "groups": common.MAX_GROUPS,
    "nodes": common.MAX_NODES,
    "instances": common.MAX_INSTANCES,
    "cluster tags": common.MAX_TAGS,
    "policies": common.MAX_GROUPS + 1,
}
_STATES: dict[str, RunState] = {
    "running": "up",
    "ERROR_up": "up",
    "ERROR_wrongnode": "up",
    "ERROR_nodedown": "up",
    "ERROR_nodeoffline": "up",
    "ADMIN_down": "down",
    "ERROR_down": "down",
    "USER_down": "down",
    "ADMIN_offline": "offline",
}
_MEASURES = ("memory", "own_memory", "free_memory", "disk", "free_disk", "cores")


class _GroupRow(Struct):
    name: Name
    uuid: Name
    alloc_policy: AllocPolicy
    tags: str = ""
    networks: str = ""


class _NodeRow(Struct):
    name: Name
    memory: Size | None
    own_memory: Size | None
    free_memory: Spare | None
    disk: Size | None
    free_disk: Spare | None
    cores: Size | None
    offline: Literal["Y", "N", "M"]
    group_uuid: Name
    spindles: Size = 1
    tags: str = ""
    exclusive: _YesNo = "N"
    free_spindles: Size = 0
    reserved_cpus: Size = 1
    speed: Ratio = 1.0


class _InstanceRow(Struct):
    name: Name
    memory: Size
    disk: Size
    vcpus: Size
    status: str
    auto_balance: _YesNo
    primary: Name
    secondary: str
    template: Template
    tags: str = ""
    spindle_use: Size = 1
    spindles: Size | None = None
    forthcoming: _YesNo = "N"


class _PolicyRow(Struct):
    group: str
    standard: str
    ranges: str
    templates: str
    vcpu_ratio: Ratio
    spindle_ratio: Ratio


# The mark that stands for an unknown value in each column that may have one.
_UNKNOWN = {
    _NodeRow: dict.fromkeys(_MEASURES, "?"),
    _InstanceRow: {"spindles": "-"},
}


def parse(text: str) -> Cluster:
    group_lines, node_lines, instance_lines, tag_lines, policy_lines = _sections(text)
    tag_rules = TagRules([line for _, line in tag_lines])
    uuids, names = Positions("group"), Positions("group")
    group_rows = []
    for place, group in _rows(group_lines, _GroupRow, "group"):
        uuids.add(group.uuid, place)
        names.add(group.name, place)
        group_rows.append(group)

    node_names, nodes = Positions("node"), []
    for place, node in _rows(node_lines, _NodeRow, "node"):
        node_names.add(node.name, place)
        nodes.append(_node(node, uuids.find(node.group_uuid, place), tag_rules))

    instance_names, instances = Positions("instance"), []
    for place, instance in _rows(instance_lines, _InstanceRow, "instance"):
        instance_names.add(instance.name, place)
        instances.append(_instance(instance, node_names, tag_rules, place))

    # As in Ganeti, a group with no policy gets the default one, and not the cluster's.
    policies = {
        names.find(row.group, place) if row.group else None: _policy(row, place)
        for place, row in _rows(policy_lines, _PolicyRow, "policy")
    }
    groups = [
        NodeGroup(
            row.name,
            row.uuid,
            row.alloc_policy,
            frozenset(_items(row.networks)),
            policies.get(i, InstancePolicy()),
        )
        for i, row in enumerate(group_rows)
    ]
    return Cluster(groups, nodes, instances)


def _sections(text: str) -> list[_Lines]:
    """Split the text into sections at each blank line. Two in a row enclose an empty section."""
    sections: list[_Lines] = [[] for _ in _SECTIONS]
    limits, current = list(_SECTIONS.items()), 0
    for number, line in enumerate(text.removeprefix("\ufeff").splitlines(), 1):
        if not line.strip():
            current += bool(sections[0])
            continue
        if current >= len(sections):
            raise InvalidRequest(
                f"line {number}: more than {len(sections)} sections; each blank line starts one"
            )
        sections[current].append((number, line.strip()))
        kind, limit = limits[current]
        if len(sections[current]) > limit:
            raise InvalidRequest(f"line {number}: more than {limit} {kind}")
    if not sections[1]:
        raise InvalidRequest("no nodes: they follow the groups, after exactly one blank line")
    return sections


def _rows(lines: _Lines, shape: type[_Row], kind: str) -> Iterator[tuple[str, _Row]]:
    columns, unknown = shape.__struct_fields__, _UNKNOWN.get(shape, {})
    fewest = len(columns) - len(shape.__struct_defaults__)
    for number, line in lines:
        place = f"line {number}: {kind}"
        # Like Ganeti, ignore any columns that a later version has added.
        values = line.split("|", len(columns))
        if len(values) < fewest:
            raise InvalidRequest(
                f"{place}: expected at least {fewest} fields separated by |, got {len(values)}"
            )
        fields: dict[str, Any] = dict(zip(columns, map(str.strip, values), strict=False))
        fields |= {column: None for column, mark in unknown.items() if fields.get(column) == mark}
        yield place, convert(fields, shape, place)


def _items(field: str, separator: str = ",") -> list[str]:
    return [item.strip() for item in field.split(separator)] if field else []


def _node(row: _NodeRow, group: int, tag_rules: TagRules) -> Node:
    measures = {name: getattr(row, name) for name in _MEASURES}
    if None in measures.values():
        return Node(name=row.name, group=group, online=False)
    return Node(
        name=row.name,
        group=group,
        online=row.offline != "Y",
        reserved_cpus=row.reserved_cpus,
        speed=row.speed,
        spindles=row.spindles,
        free_spindles=row.free_spindles,
        exclusive=row.exclusive == "Y",
        **measures,
        **tag_rules.of_node(_items(row.tags)),
    )


def _instance(row: _InstanceRow, nodes: Positions, tag_rules: TagRules, place: str) -> Instance:
    if row.status not in _STATES:
        raise InvalidRequest(f"{place}.status: {row.status} is none of {', '.join(_STATES)}")
    instance = Instance(
        name=row.name,
        template=row.template,
        memory=row.memory,
        vcpus=row.vcpus,
        disk=row.disk,
        disk_sizes=(row.disk,),
        spindle_use=row.spindle_use,
        spindles=row.spindles,
        state=_STATES[row.status],
        forthcoming=row.forthcoming == "Y",
        auto_balance=row.auto_balance == "Y",
        **tag_rules.of_instance(_items(row.tags)),
    )
    names = [row.primary, row.secondary] if row.secondary else [row.primary]
    return structs.replace(instance, **common.node_fields(names, row.template, nodes, place))


def _policy(row: _PolicyRow, place: str) -> InstancePolicy:
    _spec(row.standard, f"{place}.standard")
    specs = [_spec(spec, f"{place}.ranges") for spec in _items(row.ranges, ";")]
    if len(specs) % 2:
        raise InvalidRequest(f"{place}.ranges: a minimum has no maximum; separate them with ;")
    return InstancePolicy(
        tuple(zip(specs[::2], specs[1::2], strict=True)),
        convert(_items(row.templates), frozenset[Template], f"{place}.templates"),
        row.vcpu_ratio,
        row.spindle_ratio,
    )


def _spec(field: str, place: str) -> Spec:
    values = convert(_items(field), list[Size], place)
    if len(values) < len(Spec._fields):
        raise InvalidRequest(f"{place}: a spec is {','.join(Spec._fields)}")
    return Spec(*values[: len(Spec._fields)])
