"""Nova's versioned objects. Only the fields named here are ever read, so no secret goes further."""

from typing import Annotated, Any, ClassVar, TypeVar

from msgspec import Meta, Struct, field

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import schema
from scheduler_service.formats.schema import (
    Amount,
    Name,
    Names,
    Positive,
    Table,
    Text,
    Uuids,
    convert,
)

DATA = "nova_object.data"  # This key of a versioned object holds its fields.
_NAME = "nova_object.name"
_Objects = Annotated[list[Any], Meta(max_length=schema.MAX_INSTANCES)]
# Nova passes on whatever keys its users wrote, and ignores those that mean nothing to it.
_AnyKeys = Annotated[dict[Text, Any], Meta(max_length=1000)]


class NovaObject(Struct, kw_only=True):
    """The base of our copies of Nova's objects. Each subclass has the name of Nova's class.

    A nested object is typed ``Any`` until it is passed to ``read`` in its turn.
    """

    # These major versions are accepted. A new minor version only adds fields, which are ignored.
    majors: ClassVar[tuple[str, ...]] = ("1",)


class _Envelope(Struct):
    name: Name = field(name=_NAME)
    version: Annotated[str, Meta(max_length=16)] = field(name="nova_object.version")
    data: dict[str, Any] = field(name=DATA)


class RequestSpec(NovaObject):
    flavor: Any
    image: Any = None
    num_instances: Positive = 1
    instance_uuid: Name | None = None
    project_id: Name | None = None
    user_id: Name | None = None
    availability_zone: Text | None = None
    is_bfv: bool = False
    ignore_hosts: Names | None = None
    force_hosts: Names | None = None
    force_nodes: Names | None = None
    scheduler_hints: _AnyKeys | None = None
    instance_group: Any = None
    requested_destination: Any = None
    retry: Any = None
    numa_topology: Any = None
    pci_requests: Any = None
    network_metadata: Any = None
    requested_networks: Any = None
    requested_resources: Annotated[list[Any], Meta(max_length=1000)] | None = None
    request_level_params: Any = None


class Flavor(NovaObject):
    vcpus: Amount
    memory_mb: Amount
    root_gb: Amount | None = None
    ephemeral_gb: Amount | None = None
    swap: Amount | None = None
    name: Name | None = None
    extra_specs: _AnyKeys | None = None


class ImageMeta(NovaObject):
    id: Text | None = None
    disk_format: Text | None = None
    properties: Any = None


class InstanceGroup(NovaObject):
    uuid: Name | None = None
    policy: Name | None = None
    policies: Names | None = None
    members: Uuids | None = None
    hosts: Uuids | None = None
    rules: Table | None = field(default=None, name="_rules")


class Destination(NovaObject):
    host: Name | None = None
    node: Name | None = None
    cell: Any = None
    allow_cross_cell_move: bool = False
    aggregates: Annotated[list[Text], Meta(max_length=1000)] | None = None
    forbidden_aggregates: Names | None = None


class CellMapping(NovaObject):
    uuid: Name


class SchedulerRetries(NovaObject):
    hosts: Any = None


class ComputeNodeList(NovaObject):
    objects: _Objects


class ComputeNode(NovaObject):
    host: Name
    hypervisor_hostname: Name | None = None


class InstancePCIRequests(NovaObject):
    requests: _Objects = field(default_factory=list)


class InstancePCIRequest(NovaObject):
    spec: Annotated[list[Table], Meta(max_length=1000)] | None = None


class NetworkRequestList(NovaObject):
    objects: _Objects = field(default_factory=list)


class NetworkRequest(NovaObject):
    network_id: Text | None = None
    port_id: Text | None = None


class RequestLevelParams(NovaObject):
    root_required: Names = field(default_factory=list)
    root_forbidden: Names = field(default_factory=list)
    same_subtree: Annotated[list[Names], Meta(max_length=1000)] = field(default_factory=list)


class RequestGroup(NovaObject):
    requester_id: Name | None = None
    resources: schema.ClassTable = field(default_factory=dict)
    required_traits: Names = field(default_factory=list)
    forbidden_traits: Names = field(default_factory=list)
    aggregates: Annotated[list[Names], Meta(max_length=1000)] = field(default_factory=list)
    forbidden_aggregates: Names = field(default_factory=list)
    in_tree: Name | None = None


class InstanceList(NovaObject):
    majors = ("1", "2")
    objects: _Objects


class Instance(NovaObject):
    majors = ("1", "2")
    uuid: Name
    node: Name | None = None
    project_id: Name | None = None
    image_ref: Text | None = None
    flavor: Any = None
    vcpus: Amount | None = None
    memory_mb: Amount | None = None
    root_gb: Amount | None = None
    ephemeral_gb: Amount | None = None
    system_metadata: dict[str, Any] | None = None


class Aggregate(NovaObject):
    name: Name | None = None
    uuid: Name | None = None
    hosts: Annotated[tuple[Name, ...], Meta(max_length=500_000)] | None = None
    metadata: _AnyKeys | None = None


T = TypeVar("T", bound=NovaObject)


def is_object(value: Any) -> bool:
    return isinstance(value, dict) and _NAME in value


def is_a(value: Any, kind: type[NovaObject]) -> bool:
    return is_object(value) and value[_NAME] == kind.__name__


def fields(value: Any, name: str, place: str, majors: tuple[str, ...] = NovaObject.majors) -> Any:
    """Return a versioned object's fields, after checking its name and version.

    Any other value is returned as it is, because old messages hold some objects as plain dicts.
    """
    if not is_object(value):
        return value
    envelope = convert(value, _Envelope, place)
    if envelope.name != name:
        raise InvalidRequest(f"{place}: expected a {name} object, got {envelope.name}")
    major, _, minor = envelope.version.partition(".")
    if major not in majors or not minor.partition(".")[0].isdigit():
        known = " or ".join(f"{number}.x" for number in majors)
        raise InvalidRequest(f"{place}: unknown version {envelope.version} of {name}; use {known}")
    return envelope.data


def read(value: Any, kind: type[T], place: str) -> T:
    """Decode a versioned object. ``place`` is its path in the message, for use in errors."""
    return convert(fields(value, kind.__name__, place, kind.majors), kind, place)


def optional(value: Any, kind: type[T], place: str) -> T | None:
    return None if value is None else read(value, kind, place)


def primitive(name: str, version: str, data: dict[str, Any]) -> dict[str, Any]:
    """Encode fields as a versioned object, in the form that Nova sends."""
    return {
        _NAME: name,
        "nova_object.namespace": "nova",
        "nova_object.version": version,
        DATA: data,
        "nova_object.changes": list(data),
    }
