"""Decodes Nova's ``RequestSpec``, or the two dicts that older callers send, into a request."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct, field, structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import flavors, nova_hardware, schema
from scheduler_service.formats.flavors import Sizing
from scheduler_service.formats.request import check_count
from scheduler_service.formats.schema import Name, Positive, Table, Uuids, convert
from scheduler_service.model import pinning
from scheduler_service.model.group import Group
from scheduler_service.model.hardware import HardwareRequest
from scheduler_service.model.host import node_key
from scheduler_service.model.request import (
    Network,
    NovaSpec,
    Part,
    Request,
    RequestGroup,
    Requirements,
    Target,
)
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU, Metadata, by_class
from scheduler_service.nova.wire import objects
from scheduler_service.nova.wire.objects import optional, read

_PLACE = "spec_obj"
_POLICIES = ("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")
_IMAGE_PREFIXES = ("hw_", "img_", "os_", "trait:")
_HintValue = Annotated[str, Meta(max_length=65535, pattern=r"\A[^\ud800-\udfff]*\Z")] | int | float


class _LegacySpec(Struct):
    instance_properties: Any
    instance_type: Any = None
    image: Any = None
    num_instances: Any = 1


class _LegacyProperties(Struct):
    instance_type: Any = None
    ignore_hosts: Any = None
    force_hosts: Any = None
    force_nodes: Any = None
    scheduler_hints: Any = None
    requested_destination: Any = None
    retry: Any = None
    instance_group: Any = None
    group_uuid: Any = None
    group_policies: Any = field(default_factory=list)
    group_members: Any = None
    group_hosts: Any = None


def from_legacy(request_spec: Any, filter_properties: Any) -> dict[str, Any]:
    """Convert the arguments of RPC version 4.0 to the fields of a ``RequestSpec``."""
    spec = convert(request_spec, _LegacySpec, "request_spec")
    given = convert(filter_properties or {}, _LegacyProperties, "filter_properties")
    place = "request_spec.instance_properties"
    instance = objects.fields(spec.instance_properties, "Instance", place, objects.Instance.majors)
    instance = convert(instance, dict[str, Any], place)
    group = {
        "uuid": given.group_uuid,
        "policies": given.group_policies,
        "members": given.group_members,
        "hosts": given.group_hosts,
    }
    copied = ("project_id", "user_id", "availability_zone", "numa_topology", "pci_requests")
    return {
        **structs.asdict(given),
        **{name: instance.get(name) for name in copied},
        "instance_uuid": instance.get("uuid"),
        "flavor": spec.instance_type or given.instance_type or instance,
        "image": spec.image,
        "num_instances": spec.num_instances,
        "instance_group": given.instance_group or (group if given.group_policies else None),
    }


def decode(
    document: Any, instance_uuids: Any, settings: Settings, dry_run: bool = False, user: Any = None
) -> Request:
    """Convert a ``RequestSpec`` to a request. ``user`` is the user id if the spec names none."""
    schema.check_size([document, instance_uuids], _PLACE)
    spec = read(document, objects.RequestSpec, _PLACE)
    uuids = convert(instance_uuids, Uuids | None, "instance_uuids") or []
    schema.refuse_twins(uuids, "instance", "instance_uuids")
    count = check_count(len(uuids) or spec.num_instances, settings, _PLACE)
    if not uuids and count == 1 and spec.instance_uuid:
        # Nothing is claimed, but an instance that is moving must still not count against itself.
        uuids, dry_run = [spec.instance_uuid], True

    flavor = read(spec.flavor, objects.Flavor, f"{_PLACE}.flavor")
    place = f"{_PLACE}.request_level_params"
    extras = read(spec.request_level_params or {}, objects.RequestLevelParams, place)
    requirements = Requirements(
        availability_zone=convert(
            spec.availability_zone or None, Name | None, f"{_PLACE}.availability_zone"
        ),
        flavor_name=flavor.name,
        required_traits=schema.traits([*extras.root_required, *_port_traits(spec)], place) or None,
        forbidden_traits=schema.traits(extras.root_forbidden, place) or None,
        extra_specs=schema.metadata(flavor.extra_specs or {}, f"{_PLACE}.flavor.extra_specs")
        or None,
        image_properties=_image(spec) or None,
        hardware=_hardware(spec),
    )
    sizing = flavors.size(amounts(flavor, spec.is_bfv), requirements, f"{_PLACE}.flavor")
    hints = _hints(spec.scheduler_hints or {})
    check_type = hints.pop("_nova_check_type", ())
    hints.pop("group", None)
    rebuild = check_type == ("rebuild",)
    if not (sizing.resources or rebuild or sizing.unsupported):
        raise InvalidRequest(f"{_PLACE}.flavor: it asks for no resources")
    # Within a batch, Nova charges a host the flavor's sizes, even if the claim differs from them.
    disk = (flavor.root_gb or 0) + (flavor.ephemeral_gb or 0)
    flavor_sizes = by_class({VCPU: flavor.vcpus, MEMORY_MB: flavor.memory_mb, DISK_GB: disk})
    attached = _request_groups(spec.requested_resources or ())
    total = sum((Counter(dict(g.resources)) for g in attached), Counter(dict(sizing.resources)))
    resources = pinning.preferred(by_class(total), requirements)
    group, members, member_hosts = _group(spec.instance_group)
    part = Part(
        resources=resources,
        count=count,
        instance_uuids=tuple(uuids),
        project_id=spec.project_id,
        requirements=requirements,
        ignore_hosts=tuple(spec.ignore_hosts or ()),
        # Nova asks Placement about the first forced name alone.
        force_hosts=tuple(spec.force_hosts or ())[:1],
        force_nodes=tuple(spec.force_nodes or ())[:1],
        hints=hints,
        unsupported=() if rebuild else _unsupported(spec, sizing, extras, settings),
        target=_target(spec.requested_destination),
        groups=(group,) if group else (),
        request_groups=sizing.groups + attached,
        same_subtree=tuple(map(tuple, extras.same_subtree)),
    )
    nova = NovaSpec(
        user_id=spec.user_id or convert(user or None, Name | None, "context.user_id"),
        rebuild=rebuild,
        checks_forced_hosts=bool(check_type),
        tried=_tried(spec.retry),
        members=members,
        member_hosts=member_hosts,
        flavor_sizes=() if flavor_sizes == resources else flavor_sizes,
        has_network_metadata=bool(requirements.hardware and spec.network_metadata),
        networks=() if rebuild else _networks(spec, settings),
        pci_request_ids=nova_hardware.request_ids(spec.pci_requests) if attached else (),
    )
    return Request((part,), dry_run, nova=nova)


def amounts(flavor: objects.Flavor, volume_backed: bool) -> dict[str, int]:
    """Return a flavor's resources. Swap counts as disk, rounded up to a whole GB."""
    root = 0 if volume_backed else flavor.root_gb or 0
    swap = -(-(flavor.swap or 0) // 1024)
    disk = root + (flavor.ephemeral_gb or 0) + swap
    return {VCPU: flavor.vcpus, MEMORY_MB: flavor.memory_mb, DISK_GB: disk}


def image_properties(given: Mapping[str, Any], place: str) -> Metadata:
    """Return the image properties that Nova knows and that have one value. Ignore the others."""
    single = {key: value for key, value in given.items() if isinstance(value, str | int | float)}
    single = {key: value for key, value in single.items() if len(str(value)) <= 4096}
    traits = convert(given.get("traits_required") or [], schema.Names, f"{place}.traits_required")
    single |= {f"trait:{trait}": "required" for trait in traits}
    pairs = flavors.image_properties(convert(single, Table, place), place)
    return tuple(pair for pair in pairs if pair[0].startswith(_IMAGE_PREFIXES))


def _image(spec: objects.RequestSpec) -> Metadata:
    place = f"{_PLACE}.image"
    image = read(spec.image or {}, objects.ImageMeta, place)
    place += ".properties"
    given = convert(objects.fields(image.properties or {}, "ImageMetaProps", place), Table, place)
    own = {"id": image.id, "disk_format": None if spec.is_bfv else image.disk_format}
    return tuple(sorted([*image_properties(given, place), *((k, v) for k, v in own.items() if v)]))


def _hints(table: Mapping[str, Any]) -> dict[str, tuple[str, ...]]:
    hints = {}
    for name, value in table.items():
        values = value if isinstance(value, list) else [value]
        kind = Annotated[list[_HintValue | None], Meta(max_length=schema.MAX_INSTANCES)]
        values = convert(values, kind, f"{_PLACE}.scheduler_hints.{name}")
        hints[name] = tuple(str(item) for item in values if item not in (None, ""))
    return hints


def _group(document: Any) -> tuple[Group | None, tuple[str, ...], tuple[str, ...]]:
    """Return the group, and the members and hosts that the spec lists for it."""
    place = f"{_PLACE}.instance_group"
    given = optional(document, objects.InstanceGroup, place)
    policy: Any = given and (given.policy or next(iter(given.policies or ()), None))
    if not (given and policy):
        return None, (), ()
    if policy not in _POLICIES:
        raise InvalidRequest(f"{place}: unknown policy {policy}")
    most = (given.rules or {}).get("max_server_per_host", 1) if policy == "anti-affinity" else 1
    members = tuple(given.members or ())
    # A group that comes with no uuid can only be known by its members.
    name = given.uuid or f"group of {min(members, default='none')}"[:255]
    group = Group(name, policy, "host", convert(most, Positive, f"{place}.max_server_per_host"))
    return group, members, tuple(given.hosts or ())


def _target(document: Any) -> Target | None:
    place = f"{_PLACE}.requested_destination"
    given = optional(document, objects.Destination, place)
    if given is None:
        return None
    cell = optional(given.cell, objects.CellMapping, f"{place}.cell")
    return Target(
        host=given.host,
        node=given.node,
        cell=cell.uuid if cell else None,
        may_leave_cell=given.allow_cross_cell_move,
        aggregates=tuple(tuple(any_of.split(",")) for any_of in given.aggregates or ()),
        forbidden_aggregates=tuple(sorted(given.forbidden_aggregates or ())),
    )


def _request_groups(documents: Iterable[Any]) -> tuple[RequestGroup, ...]:
    """Decode the resources that an instance's ports and devices ask for."""
    groups = []
    for index, document in enumerate(documents):
        place = f"{_PLACE}.requested_resources[{index}]"
        given = read(document, objects.RequestGroup, place)
        group = RequestGroup(
            given.requester_id or f"_{index}",
            schema.resources(given.resources, f"{place}.resources"),
            tuple(sorted(given.required_traits)),
            tuple(sorted(given.forbidden_traits)),
            tuple(map(tuple, given.aggregates)),
            tuple(sorted(given.forbidden_aggregates)),
            given.in_tree,
        )
        groups.append(group)
    return tuple(groups)


def _tried(document: Any) -> tuple[str, ...]:
    place = f"{_PLACE}.retry.hosts"
    hosts = read(document or {}, objects.SchedulerRetries, f"{_PLACE}.retry").hosts or []
    if objects.is_object(hosts):
        listed = read(hosts, objects.ComputeNodeList, place).objects
        nodes = [read(node, objects.ComputeNode, place) for node in listed]
        hosts = [(node.host, node.hypervisor_hostname) for node in nodes]
    pairs = convert(hosts, list[tuple[Name, Name | None]], place)
    return tuple(node_key(host, node or host) for host, node in pairs)


def _unsupported(
    spec: objects.RequestSpec,
    sizing: Sizing,
    extras: objects.RequestLevelParams,
    settings: Settings,
) -> tuple[str, ...]:
    asked = {
        "request_groups": spec.requested_resources or extras.same_subtree,
        "routed_networks": settings.backend != "nova" and _networks(spec, settings),
    }
    names = (name for name, needed in asked.items() if needed or name in sizing.unsupported)
    return flavors.unsupported_under(settings, names)


def _hardware(spec: objects.RequestSpec) -> HardwareRequest | None:
    try:
        return nova_hardware.guest_request(
            spec.numa_topology, spec.pci_requests, spec.network_metadata
        )
    except InvalidRequest as error:
        raise InvalidRequest(f"{_PLACE}: {error}") from None


def _port_traits(spec: objects.RequestSpec) -> list[str]:
    """Return the trait that a remote-managed port needs of its host, if there is such a port.

    Nova asks Neutron about each port, but the port's PCI request says the same.
    """
    if not isinstance(spec.pci_requests, dict):  # Older forms date from before such ports.
        return []
    place = f"{_PLACE}.pci_requests"
    listed = read(spec.pci_requests, objects.InstancePCIRequests, place).requests
    tags = (t for each in listed for t in read(each, objects.InstancePCIRequest, place).spec or ())
    is_remote = any(str(each.get("remote_managed")).lower() == "true" for each in tags)
    return ["COMPUTE_REMOTE_MANAGED_PORTS"] if is_remote else []


def _networks(spec: objects.RequestSpec, settings: Settings) -> tuple[Network, ...]:
    """Return the networks that may be routed. The words none and auto name no network."""
    if not settings.query_placement_for_routed_network_aggregates:
        return ()
    place = f"{_PLACE}.requested_networks"
    listed = read(spec.requested_networks or {}, objects.NetworkRequestList, place).objects
    given = (read(each, objects.NetworkRequest, place) for each in listed)
    networks = dict.fromkeys(Network(each.network_id, each.port_id) for each in given)
    return tuple(n for n in networks if n.port_id or n.network_id not in ("none", "auto"))
