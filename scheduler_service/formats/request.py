"""Reads and writes plain requests: those in our own JSON form, as opposed to Nova's objects."""

import itertools
import json
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, field

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import flavors, guest_hardware, schema
from scheduler_service.formats.files import MIB
from scheduler_service.formats.schema import Document, Name, Names, Positive, Table, Uuids, convert
from scheduler_service.model import pinning, sharing, sizes
from scheduler_service.model.group import Group, Policy, Scope
from scheduler_service.model.hints import HINTS, STAY_HINT, KeptHints, lasting
from scheduler_service.model.request import Objective, Part, Request, Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.rules import guests
from scheduler_service.rules.filters import query
from scheduler_service.rules.filters.hints import hinted_network
from scheduler_service.rules.problem import MAX_DEMANDS
from scheduler_service.rules.rulebook import Rulebook

R = TypeVar("R")

MAX_FILE_BYTES = 16 * MIB
MAX_GROUPS = 16

_OF_THE_WHOLE_BATCH = ("parts", "objective", "instance_uuids")


class GroupDocument(Document):
    """A server group, as a request or a fleet file writes it."""

    id: str | int
    policy: Name
    scope: Name = "host"
    max_per_domain: Positive | None = None
    max_skew: Positive | None = None
    partition: Name | schema.Amount | None = None


GroupDocuments = Annotated[list[GroupDocument], Meta(max_length=MAX_GROUPS)]


class RequirementsDocument(Document):
    """The keys that restrict an instance's hosts, in a request or a fleet file."""

    availability_zone: Name | None = None
    flavor_name: Name | None = None
    required_traits: Names | None = None
    forbidden_traits: Names | None = None
    extra_specs: schema.Labels | None = None
    image_properties: Table | None = None
    devices: guest_hardware.DeviceRequests | None = None


class _PartDocument(RequirementsDocument):
    resources: schema.ClassTable = field(default_factory=dict)
    num_instances: Positive | None = None
    instance_uuids: Uuids | None = None
    project_id: Name | None = None
    ignore_hosts: Names | None = None
    force_hosts: Names | None = None
    force_nodes: Names | None = None
    scheduler_hints: Table | None = None
    group: GroupDocument | None = None
    groups: GroupDocuments | None = None
    mirrored: schema.Flag | None = None


class RequestDocument(_PartDocument):
    parts: Annotated[list[dict[str, Any]], Meta(min_length=1, max_length=MAX_DEMANDS)] | None = None
    objective: Name | None = None


def decode(
    document: Any, instance_uuids: Any, rulebook: Rulebook, dry_run: bool = False
) -> Request:
    """Check a plain request, and return it as a ``Request``.

    ``instance_uuids`` is the RPC call's argument of that name. The instances may be named there, in
    the document, or in both if the two agree.
    """
    is_named_twice = isinstance(document, dict) and document.get("instance_uuids") == instance_uuids
    schema.check_size(document if is_named_twice else [document, instance_uuids], "request")
    given = convert(document, RequestDocument, "request")
    of_call = convert(instance_uuids, Uuids | None, "instance_uuids")
    if given.instance_uuids and of_call and given.instance_uuids != of_call:
        raise InvalidRequest("request.instance_uuids: they differ from the call's instance_uuids")
    uuids = of_call or given.instance_uuids or []

    if given.parts is None:
        given.instance_uuids = uuids
        parts = [_part(given, rulebook, "request", _Fields())]
    else:
        parts = _named(_parts(document, given, rulebook), uuids)
    wish = given.objective
    objective = schema.choice(wish, Objective, "request.objective") if wish else None
    request = Request(tuple(parts), dry_run, objective)
    check_count(request.count, rulebook.settings, "request")
    schema.refuse_twins(request.instance_uuids, "instance", "instance_uuids")
    return request


class _Fields(dict[tuple[str, int], tuple[Any, Any]]):
    """Decodes the fields of a request's parts. One that they share is decoded and held once."""

    def read(
        self, given: Document, key: str, decode: Callable[[Any, str], R], place: str
    ) -> R | None:
        if (value := getattr(given, key)) is None:
            return None
        if (key, id(value)) not in self:  # The value is kept too, so that its id is not reused.
            self[key, id(value)] = value, decode(value, f"{place}.{key}")
        return self[key, id(value)][1]


def _parts(document: dict[str, Any], batch: RequestDocument, rulebook: Rulebook) -> list[Part]:
    """Decode a batch's parts. Each inherits the batch's keys that it does not give itself."""
    shared = {key: sizes.json_size(document[key]) for key in document.keys() - _OF_THE_WHOLE_BATCH}
    owns = batch.parts or []
    repeated = sum(size for own in owns for key, size in shared.items() if key not in own)
    subject = "request.parts: counted once for each part, what they share takes"
    sizes.check(repeated, sizes.MAX_REPEATED, subject)
    parts, fields = [], _Fields()
    for index, own in enumerate(owns):
        given = convert(own, _PartDocument, place := f"request.parts[{index}]")
        for key in shared.keys() - own.keys():
            setattr(given, key, getattr(batch, key))
        parts.append(_part(given, rulebook, place, fields))
    return parts


def _names(names: list[str], place: str) -> tuple[str, ...]:
    return tuple(names)


def _part(given: _PartDocument, rulebook: Rulebook, place: str, fields: _Fields) -> Part:
    uuids = given.instance_uuids or ()
    if uuids and given.num_instances not in (None, len(uuids)):
        raise InvalidRequest(
            f"{place}.num_instances: it is {given.num_instances}, "
            f"but instance_uuids names {len(uuids)}"
        )
    requirements = decode_requirements(given, place, fields)
    amounts = dict(schema.resources(given.resources, f"{place}.resources"))
    sizing = flavors.size(amounts, requirements, f"{place}.extra_specs")
    if not sizing.resources:
        raise InvalidRequest(f"{place}.resources: ask for more than 0 of something")
    try:
        requirements = guests.described(sizing.resources, requirements, rulebook.settings)
    except InvalidRequest as error:
        raise InvalidRequest(f"{place}: {error}") from None
    read_hints = partial(_hints, None if rulebook.has_plugins else HINTS)
    return Part(
        resources=pinning.preferred(sizing.resources, requirements),
        count=len(uuids) or given.num_instances or 1,
        instance_uuids=tuple(uuids),
        project_id=given.project_id,
        requirements=requirements,
        groups=decode_groups(given.group, given.groups, place),
        ignore_hosts=fields.read(given, "ignore_hosts", _names, place) or (),
        force_hosts=fields.read(given, "force_hosts", _names, place) or (),
        force_nodes=fields.read(given, "force_nodes", _names, place) or (),
        hints=fields.read(given, "scheduler_hints", read_hints, place) or {},
        unsupported=flavors.unsupported_under(rulebook.settings, sizing.unsupported),
        request_groups=sizing.groups,
        mirrored=None if given.mirrored is None else bool(given.mirrored),
    )


def _named(parts: list[Part], uuids: Sequence[str]) -> list[Part]:
    """Give the batch's uuids to its parts in order: parts of 2 and 1 get [a, b] and [c]."""
    if not uuids:
        if len({bool(part.instance_uuids) for part in parts}) > 1:
            raise InvalidRequest("request.parts: name the instances of every part, or of none")
        return parts
    if len(uuids) != (count := sum(part.count for part in parts)):
        raise InvalidRequest(
            f"request.parts: they have {count} instances, but instance_uuids names {len(uuids)}"
        )
    remaining, named = iter(uuids), []
    for index, part in enumerate(parts):
        share = tuple(itertools.islice(remaining, part.count))
        if part.instance_uuids not in ((), share):
            raise InvalidRequest(
                f"request.parts[{index}].instance_uuids: they differ from the batch's"
            )
        named.append(msgspec.structs.replace(part, instance_uuids=share))
    return named


def check_count(count: int, settings: Settings, place: str) -> int:
    """Return ``count``, or refuse it if it is above ``max_instances_per_request``."""
    if count > (most := settings.max_instances_per_request):
        raise InvalidRequest(
            f"{place}: {count} instances are more than max_instances_per_request, {most}"
        )
    return count


def decode_kept_hints(table: Mapping[str, Any], place: str) -> KeptHints:
    """Check an instance's hints in a fleet file, so that a bad one cannot stop a later plan."""
    hints = _hints(HINTS, table, place)
    try:
        query.parse("".join(hints.get("query", ())) or "[]")
        hinted_network(hints)
    except InvalidRequest as error:
        raise InvalidRequest(f"{place}: {error}") from None
    return lasting(hints)


def _hints(
    known: Container[str] | None, table: Mapping[str, Any], place: str
) -> dict[str, tuple[str, ...]]:
    """Check a table of hints. If ``known`` is None, a hint may have any name."""
    hints = {}
    for name, value in table.items():
        if known is not None and name not in known:
            raise InvalidRequest(f"{place}: unknown hint `{name}`")
        if name == "query" and isinstance(value, list) and len(value) == 1:
            [value] = value  # Nova and ``explain`` both wrap the query in a list of one.
        if name == "query" and isinstance(value, list):  # The query was given as JSON, not text.
            schema.check_extent(value, f"{place}.query", query.MAX_DEPTH, query.MAX_TERMS)
            value = json.dumps(value, default=str)
        # An empty soft hint names no other instance, so it applies only within the batch.
        if name.startswith("soft_") and value == "":
            value = []
        if name == STAY_HINT:  # ``explain`` wraps this in a list of one, too.
            flag = value[0] if isinstance(value, list) and len(value) == 1 else value
            value = "true" if convert(flag, schema.Flag, f"{place}.{name}") else "false"
        kind = schema.Text if name == "query" else Name | int | Uuids
        values = convert(value, kind, f"{place}.{name}")
        if isinstance(values, int):
            values = convert(str(values), Name, f"{place}.{name}")
        hints[name] = tuple(values) if isinstance(values, list) else (values,)
    return hints


def decode_groups(
    lone: GroupDocument | None, listed: Sequence[GroupDocument] | None, place: str
) -> tuple[Group, ...]:
    """Return the groups that the keys ``group`` and ``groups`` name between them, each once."""
    if not (lone or listed):
        return ()
    documents = {f"{place}.group": lone} if lone else {}
    documents |= {f"{place}.groups[{index}]": each for index, each in enumerate(listed or ())}
    groups: dict[str, Group] = {}
    for where, document in documents.items():
        group = _group(document, where)
        if groups.setdefault(group.id, group) != group:
            raise InvalidRequest(f"{where}: group {group.id} is given twice, and the two differ")
    if len(groups) > MAX_GROUPS:
        raise InvalidRequest(f"{place}: an instance may be in at most {MAX_GROUPS} groups")
    return tuple(groups.values())


def encode_groups(groups: Sequence[Group]) -> dict[str, Any]:
    """Return the key ``group`` for one group, ``groups`` for several, and no key for none."""
    documents = [msgspec.to_builtins(group) for group in groups]
    if len(documents) == 1:
        return {"group": documents[0]}
    return {"groups": documents} if documents else {}


def encode_hints(hints: Iterable[tuple[str, Sequence[str]]]) -> dict[str, Any]:
    table = {name: list(values) for name, values in hints}
    return {"scheduler_hints": table} if table else {}


def _group(given: GroupDocument, place: str) -> Group:
    policy = schema.choice(given.policy, Policy, f"{place}.policy")
    if policy == "partition" and given.partition is None:
        raise InvalidRequest(f"{place}: missing key `partition`")
    owners = {"max_per_domain": "anti-affinity", "max_skew": "spread", "partition": "partition"}
    for key, owner in owners.items():
        if getattr(given, key) is not None and policy != owner:
            raise InvalidRequest(f"{place}.{key}: it applies only to the policy {owner}")
    partition = None if given.partition is None else str(given.partition)
    return Group(
        schema.label(given.id, f"{place}.id"),
        policy,
        schema.choice(given.scope, Scope, f"{place}.scope"),
        given.max_per_domain or 1,
        given.max_skew or 1,
        partition,
    )


def decode_requirements(
    given: RequirementsDocument, place: str, fields: _Fields | None = None
) -> Requirements:
    read = (_Fields() if fields is None else fields).read
    requirements = Requirements(
        availability_zone=given.availability_zone,
        flavor_name=given.flavor_name,
        required_traits=read(given, "required_traits", schema.traits, place),
        forbidden_traits=read(given, "forbidden_traits", schema.traits, place),
        extra_specs=read(given, "extra_specs", schema.metadata, place),
        image_properties=read(given, "image_properties", flavors.image_properties, place),
        devices=read(given, "devices", guest_hardware.decode_devices, place),
    )
    if both := set(requirements.required_traits or ()) & set(requirements.forbidden_traits or ()):
        raise InvalidRequest(f"{place}: trait {min(both)} is both required and forbidden")
    return requirements


def encode_requirements(requirements: Requirements) -> dict[str, Any]:
    document: dict[str, Any] = {}
    fields = msgspec.structs.asdict(requirements)
    if (guest := fields.pop("hardware")) and guest.nova_compute and guest.devices:
        fields["devices"] = guest.devices  # No extra spec tells of a network port's.
    for key, value in fields.items():
        if key == "devices" and value is not None:
            document[key] = guest_hardware.encode_devices(value)
        elif key in ("extra_specs", "image_properties") and value is not None:
            document[key] = dict(value)
        elif value is not None:
            document[key] = list(value) if isinstance(value, tuple) else value
    return document


def encode(request: Request) -> dict[str, Any]:
    """Return a stored request in the form that a caller would write."""
    parts = [_encode_part(part) for part in request.parts]
    document = parts[0] if len(parts) == 1 else {"parts": parts}
    if sharing.abridged(request).saves_much:
        for key in [key for key in parts[0] if key not in _OF_THE_WHOLE_BATCH]:
            if all(key in part for part in parts):  # Otherwise a part would inherit it wrongly.
                document[key] = value = parts[0][key]
                for part in parts:
                    if part[key] == value:
                        del part[key]
    optional = {"rebuild": request.is_rebuild, "objective": request.objective}
    return document | {key: value for key, value in optional.items() if value}


def _encode_part(part: Part) -> dict[str, Any]:
    optional = {
        "instance_uuids": list(part.instance_uuids),
        "project_id": part.project_id,
        **encode_groups(part.groups),
        "ignore_hosts": list(part.ignore_hosts),
        "force_hosts": list(part.force_hosts),
        "force_nodes": list(part.force_nodes),
        "destination": msgspec.to_builtins(part.target),
        "mirrored": part.mirrored,
        **encode_hints(part.hints.items()),
    }
    return {
        "resources": dict(part.resources),
        "num_instances": part.count,
        **encode_requirements(part.requirements),
        **{key: value for key, value in optional.items() if value},
    }
