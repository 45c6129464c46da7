"""Reads the JSON message that Ganeti gives an allocator, ignoring the keys that we do not need."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct, field, structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats.schema import Name, convert
from scheduler_service.ganeti.formats import common
from scheduler_service.ganeti.formats.common import Positions, Ratio, Size, Spare
from scheduler_service.ganeti.formats.tags import TagRules
from scheduler_service.ganeti.hail.moves import Mode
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

MAX_BATCH = 10_000

_Tags = Annotated[tuple[str, ...], Meta(max_length=common.MAX_TAGS)]


class Allocate(NamedTuple):
    """A request to place one new instance, or a batch of them."""

    instances: list[tuple[Instance, int]]  # Each with the number of nodes that it needs.
    batch: bool
    group: int | None
    only_nodes: frozenset[str] | None


class Relocate(NamedTuple):
    """A request to replace an instance's secondary or, on shared storage, its primary."""

    instance: Instance
    node_count: int
    sources: list[int]


class Evacuate(NamedTuple):
    """A request to move instances off their primaries, their secondaries, or both."""

    instances: list[Instance]
    mode: Mode


class ChangeGroup(NamedTuple):
    """A request to move instances to one of some node groups or, if none is named, to any other."""

    instances: list[Instance]
    groups: list[int]


class AllocateSecondary(NamedTuple):
    """A request for the secondary of an instance that is being converted to drbd."""

    instance: Instance


AllocatorRequest = Allocate | Relocate | Evacuate | ChangeGroup | AllocateSecondary


class _Spec(Struct, rename="kebab"):
    """A policy's bound. Its fields must stay in the same order as those of ``Spec``."""

    memory_size: Size
    cpu_count: Size
    disk_size: Size
    disk_count: Size
    nic_count: Size
    spindle_use: Size


class _Range(Struct):
    min: _Spec
    max: _Spec


class _Policy(Struct, rename="kebab"):
    minmax: Annotated[list[_Range], Meta(max_length=100)]
    disk_templates: frozenset[Template]
    vcpu_ratio: Ratio
    spindle_ratio: Ratio


class _Group(Struct):
    name: Name
    alloc_policy: AllocPolicy
    ipolicy: _Policy
    networks: frozenset[str] = frozenset()


class _NodeParameters(Struct):
    exclusive_storage: bool
    spindle_count: Size = 1


class _Node(Struct):
    group: str
    offline: bool
    drained: bool
    ndparams: _NodeParameters
    vm_capable: bool = True
    tags: _Tags = ()


class _Measures(Struct, rename={"memory": "total_memory", "disk": "total_disk"}):
    """The figures that only a live node reports, renamed to match the fields of ``Node``."""

    memory: Size
    free_memory: Spare
    disk: Size
    free_disk: Spare
    reserved_cpus: Size
    own_memory: Size = field(name="reserved_memory")
    cores: Size = field(name="total_cpus")


class _WholeSpindles(Struct):
    total_spindles: Size
    free_spindles: Size


class _Disk(Struct, gc=False):
    size: Size
    spindles: Size | None = None


class _Nic(Struct, gc=False):
    network: str | None = None


class _Instance(Struct, kw_only=True):
    memory: Size
    vcpus: Size
    disk_space_total: Size
    disk_template: Template
    disks: Annotated[list[_Disk], Meta(max_length=1000)]
    spindle_use: Size
    nics: tuple[_Nic, ...] = ()
    tags: _Tags = ()
    admin_state: RunState = "up"
    forthcoming: bool = False


class _PlacedInstance(_Instance):
    nodes: Annotated[list[str], Meta(min_length=1)]


class _NewInstance(_Instance):
    name: Name
    required_nodes: int


class _Request(Struct):
    type: str
    group_name: str | None = None
    only_nodes: frozenset[str] | None = field(default=None, name="restrict-to-nodes")


class _Batch(Struct):
    instances: Annotated[list[_NewInstance], Meta(max_length=MAX_BATCH)]


class _Named(Struct):
    name: str


class _Relocation(_Named):
    required_nodes: int
    relocate_from: list[str]


class _Evacuation(Struct):
    instances: Annotated[list[str], Meta(max_length=MAX_BATCH)]
    evac_mode: Mode


class _GroupChange(Struct):
    instances: Annotated[list[str], Meta(max_length=MAX_BATCH)]
    target_groups: Annotated[list[str], Meta(max_length=common.MAX_GROUPS)]


class _Message(Struct):
    # Entries are converted one by one, since msgspec would not say which key held a bad one.
    nodegroups: Annotated[dict[str, Any], Meta(max_length=common.MAX_GROUPS)]
    nodes: Annotated[dict[Name, Any], Meta(max_length=common.MAX_NODES)]
    instances: Annotated[dict[Name, Any], Meta(max_length=common.MAX_INSTANCES)]
    request: dict[str, Any]
    cluster_tags: _Tags
    enabled_hypervisors: list[str]


def decode(
    document: Any, kvm_node_memory: int, cluster: Cluster | None
) -> tuple[Cluster, AllocatorRequest]:
    """Return the message's cluster and request. A given ``cluster`` replaces the message's own.

    KVM does not report reliably how much memory a node needs for itself. So on KVM,
    ``kvm_node_memory`` replaces the reported figure, unless it is 0.
    """
    message = convert(document, _Message, "message")
    tag_rules = TagRules(message.cluster_tags)
    if cluster is None:
        on_kvm = message.enabled_hypervisors[:1] == ["kvm"]
        cluster = _cluster(message, tag_rules, kvm_node_memory if on_kvm else 0)
    return cluster, _request(message.request, cluster, tag_rules)


def _cluster(message: _Message, tag_rules: TagRules, own_memory: int) -> Cluster:
    groups = [_group(uuid, entry) for uuid, entry in message.nodegroups.items()]
    uuids, names = Positions("group", message.nodegroups), Positions("node", message.nodes)
    nodes = [_node(name, entry, uuids, tag_rules) for name, entry in message.nodes.items()]
    if own_memory:
        nodes = [structs.replace(node, own_memory=own_memory) for node in nodes]
    instances = []
    for name, entry in message.instances.items():
        place = f"instance {name}"
        given = convert(entry, _PlacedInstance, place)
        node_fields = common.node_fields(given.nodes, given.disk_template, names, place)
        instances.append(_instance(name, given, tag_rules, **node_fields))
    return Cluster(groups, nodes, instances)


def _group(uuid: str, entry: Any) -> NodeGroup:
    given = convert(entry, _Group, f"group {uuid}")
    rules = given.ipolicy
    ranges = tuple(
        (Spec(*structs.astuple(pair.min)), Spec(*structs.astuple(pair.max)))
        for pair in rules.minmax
    )
    policy = InstancePolicy(ranges, rules.disk_templates, rules.vcpu_ratio, rules.spindle_ratio)
    return NodeGroup(given.name, uuid, given.alloc_policy, given.networks, policy)


def _node(name: str, entry: Any, groups: Positions, tag_rules: TagRules) -> Node:
    place = f"node {name}"
    given = convert(entry, _Node, place)
    live, exclusive = given.vm_capable and not given.offline, given.ndparams.exclusive_storage
    measures = structs.asdict(convert(entry, _Measures, place)) if live else {}
    if not exclusive:
        measures["spindles"] = given.ndparams.spindle_count
    elif live:
        whole = convert(entry, _WholeSpindles, place)
        measures |= {"spindles": whole.total_spindles, "free_spindles": whole.free_spindles}
    return Node(
        name=name,
        group=groups.find(given.group, place),
        online=live and not given.drained,
        exclusive=exclusive,
        **measures,
        **tag_rules.of_node(given.tags),
    )


def _instance(name: str, given: _Instance, tag_rules: TagRules, **node_fields: Any) -> Instance:
    spindles = [disk.spindles for disk in given.disks if disk.spindles is not None]
    return Instance(
        name=name,
        template=given.disk_template,
        memory=given.memory,
        vcpus=given.vcpus,
        disk=given.disk_space_total,
        disk_sizes=tuple(disk.size for disk in given.disks),
        spindle_use=given.spindle_use,
        spindles=sum(spindles) if len(spindles) == len(given.disks) else None,
        state=given.admin_state,
        forthcoming=given.forthcoming,
        networks=frozenset(nic.network for nic in given.nics if nic.network is not None),
        **tag_rules.of_instance(given.tags),
        **node_fields,
    )


def _request(entry: Any, cluster: Cluster, tag_rules: TagRules) -> AllocatorRequest:
    place = "request"
    head = convert(entry, _Request, place)

    def find(
        kind: str, records: Sequence[NodeGroup | Node | Instance], names: list[str]
    ) -> list[int]:
        known, seen = Positions(kind, (record.name for record in records)), Positions(kind)
        for name in names:
            seen.add(name, place)
        return [known.find(name, place) for name in names]

    def allocation(wanted: list[_NewInstance], batch: bool) -> Allocate:
        new = [(_instance(given.name, given, tag_rules), given.required_nodes) for given in wanted]
        group = find("group", cluster.groups, [head.group_name])[0] if head.group_name else None
        return Allocate(new, batch, group, None if batch else head.only_nodes)

    match head.type:
        case "allocate":
            return allocation([convert(entry, _NewInstance, place)], batch=False)
        case "multi-allocate":
            return allocation(convert(entry, _Batch, place).instances, batch=True)
        case "relocate":
            given = convert(entry, _Relocation, place)
            [index] = find("instance", cluster.instances, [given.name])
            sources = find("node", cluster.nodes, given.relocate_from)
            return Relocate(cluster.instances[index], given.required_nodes, sources)
        case "node-evacuate":
            given = convert(entry, _Evacuation, place)
            indexes = find("instance", cluster.instances, given.instances)
            return Evacuate([cluster.instances[index] for index in indexes], given.evac_mode)
        case "change-group":
            change = convert(entry, _GroupChange, place)
            indexes = find("instance", cluster.instances, change.instances)
            names = {group.uuid: group.name for group in cluster.groups}  # Ganeti gives uuids.
            groups = find("group", cluster.groups, [names.get(g, g) for g in change.target_groups])
            return ChangeGroup([cluster.instances[index] for index in indexes], groups)
        case "allocate-secondary":
            [index] = find("instance", cluster.instances, [convert(entry, _Named, place).name])
            return AllocateSecondary(cluster.instances[index])
    raise InvalidRequest(
        f"request: unsupported type {head.type}; the types are allocate, multi-allocate,"
        " allocate-secondary, relocate, node-evacuate and change-group"
    )
