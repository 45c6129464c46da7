"""The instances and aggregates in Nova's fanout casts."""

from typing import Any

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import flavors, schema
from scheduler_service.formats.schema import Uuids, convert
from scheduler_service.model.claim import Claim
from scheduler_service.model.request import Requirements
from scheduler_service.model.updates import AggregateUpdate, Sighting
from scheduler_service.model.values import PCPU, VCPU
from scheduler_service.nova.wire import objects, spec
from scheduler_service.nova.wire.objects import read


def instances(document: Any) -> list[Sighting]:
    """Decode the ``Instance`` or ``InstanceList`` that a compute host reports."""
    place = "instance_info"
    if objects.is_a(document, objects.Instance):
        return [_sighting(document, place)]
    listed = read(document, objects.InstanceList, place).objects
    return [_sighting(instance, f"{place}[{index}]") for index, instance in enumerate(listed)]


def uuids(document: Any) -> list[Sighting]:
    """Decode a list of instance uuids, as sightings with no node and no size."""
    return [Sighting(uuid, None, Claim("")) for uuid in convert(document, Uuids, "instance_uuids")]


def _sighting(document: Any, place: str) -> Sighting:
    instance = read(document, objects.Instance, place)
    flavor = objects.optional(instance.flavor, objects.Flavor, f"{place}.flavor") or objects.Flavor(
        vcpus=instance.vcpus or 0,
        memory_mb=instance.memory_mb or 0,
        root_gb=instance.root_gb,
        ephemeral_gb=instance.ephemeral_gb,
    )
    image = {
        key.removeprefix("image_"): value
        for key, value in (instance.system_metadata or {}).items()
        if key.startswith("image_") and key != "image_traits_required"
    }
    needs = Requirements(
        flavor_name=flavor.name,
        extra_specs=schema.metadata(flavor.extra_specs or {}, f"{place}.flavor") or None,
        image_properties=spec.image_properties(image, f"{place}.system_metadata") or None,
    )
    amounts = spec.amounts(flavor, volume_backed=instance.image_ref == "")
    if needs.feature("hw:cpu_policy") == "dedicated":
        emulator = needs.feature("hw:emulator_threads_policy") == "isolate"
        amounts[PCPU] = amounts.pop(VCPU) + emulator
    resources = flavors.size(amounts, needs, f"{place}.flavor").resources
    claim = Claim("", resources, instance.project_id, requirements=needs.storable())
    return Sighting(instance.uuid, instance.node, claim)


def aggregates(document: Any) -> list[AggregateUpdate]:
    listed = document if isinstance(document, list) else [document]
    return [aggregate(entry, f"aggregates[{index}]") for index, entry in enumerate(listed)]


def aggregate(document: Any, place: str = "aggregate") -> AggregateUpdate:
    given = read(document, objects.Aggregate, place)
    if not (given.uuid or given.name):
        raise InvalidRequest(f"{place}: it has neither a uuid nor a name")
    metadata = None if given.metadata is None else schema.metadata(given.metadata, place)
    return AggregateUpdate(given.uuid, given.name, given.hosts, metadata)
