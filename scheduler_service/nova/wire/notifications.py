"""The payloads of nova-scheduler's notifications, made from the ``RequestSpec`` as it came."""

from collections.abc import Mapping
from typing import Any

from scheduler_service.nova.wire import objects

_DATA = "nova_object.data"
_OF_THE_SPEC = (
    "ignore_hosts instance_uuid project_id user_id availability_zone num_instances scheduler_hints"
)
_OF_A_FLAVOR = (
    "flavorid memory_mb vcpus root_gb ephemeral_gb name swap rxtx_factor vcpu_weight disabled "
    "is_public extra_specs projects description"
)
_OF_AN_IMAGE = (
    "id name status visibility protected checksum owner size virtual_size container_format "
    "disk_format created_at updated_at tags direct_url min_ram min_disk"
)
_OF_A_GROUP = "uuid name user_id project_id policies members hosts policy"
_SECRET_PROPERTY = "hw_ephemeral_encryption_secret_uuid"


def _fields(value: Any) -> Mapping[str, Any]:
    value = value.get(_DATA) if objects.is_object(value) else value
    return value if isinstance(value, dict) else {}


def _picked(fields: Mapping[str, Any], names: str) -> dict[str, Any]:
    return {name: fields.get(name) for name in names.split()}


def _payload(name: str, version: str, data: dict[str, Any]) -> dict[str, Any]:
    payload = objects.primitive(f"{name}Payload", version, data)
    del payload["nova_object.changes"]
    return payload


def legacy(document: Any) -> dict[str, Any]:
    """Build the payload of an unversioned notification from a ``RequestSpec``."""
    spec = _fields(document)
    image, flavor = dict(_fields(spec.get("image"))), _fields(spec.get("flavor"))
    if "properties" in image:
        image["properties"] = _fields(image["properties"])
    instance = _picked(spec, "numa_topology project_id user_id availability_zone")
    instance |= _picked(flavor, "root_gb ephemeral_gb memory_mb vcpus")
    instance |= {"pci_requests": _fields(spec.get("pci_requests")) or None}
    request_spec = {
        "num_instances": spec.get("num_instances", 1),
        "image": image,
        "instance_properties": instance | {"uuid": spec.get("instance_uuid")},
        "instance_type": flavor,
    }
    return {"request_spec": request_spec}


def versioned(document: Any) -> dict[str, Any]:
    """Build the payload of a versioned notification from a ``RequestSpec``.

    NUMA topologies and PCI devices are left out, because a request that has any is refused.
    """
    spec = _fields(document)
    nested = {
        "flavor": lambda flavor: _payload("Flavor", "1.4", _picked(flavor, _OF_A_FLAVOR)),
        "image": _image,
        "instance_group": _group,
        "requested_destination": _destination,
        "retry": _retry,
        "pci_requests": lambda _: _payload(
            "InstancePCIRequests", "1.0", _picked(spec, "instance_uuid") | {"requests": []}
        ),
    }
    data = _picked(spec, _OF_THE_SPEC) | {"numa_topology": None}
    for name, build in nested.items():
        data[name] = build(_fields(spec[name])) if spec.get(name) else None
    for name in ("force_hosts", "force_nodes"):
        data[name] = next(iter(spec.get(name) or ()), None)
    data["security_groups"] = [
        group.get("uuid") or group.get("name") for group in _listed(spec.get("security_groups"))
    ]
    return _payload("RequestSpec", "1.1", data)


def _listed(value: Any) -> list[Mapping[str, Any]]:
    items = _fields(value).get("objects")
    return list(map(_fields, items)) if isinstance(items, list) else []


def _image(image: Mapping[str, Any]) -> dict[str, Any]:
    properties = {
        k: v for k, v in _fields(image.get("properties")).items() if k != _SECRET_PROPERTY
    }
    data = _picked(image, _OF_AN_IMAGE) | {
        "properties": _payload("ImageMetaProps", "1.20", properties)
    }
    return _payload("ImageMeta", "1.0", data)


def _group(group: Mapping[str, Any]) -> dict[str, Any]:
    data = _picked(group, _OF_A_GROUP) | {"rules": group.get("_rules") or {}}
    return _payload("ServerGroup", "1.1", data)


def _destination(destination: Mapping[str, Any]) -> dict[str, Any]:
    data = {name: destination[name] for name in ("host", "node") if destination.get(name)}
    if cell := _fields(destination.get("cell")):  # The cell's URLs are secret, so leave them out.
        data["cell"] = _payload("CellMapping", "2.0", _picked(cell, "uuid name disabled"))
    return _payload("Destination", "1.0", data | _picked(destination, "aggregates"))


def _retry(retry: Mapping[str, Any]) -> dict[str, Any]:
    hosts = [node.get("hypervisor_hostname") for node in _listed(retry.get("hosts"))]
    return _payload("SchedulerRetries", "1.0", _picked(retry, "num_attempts") | {"hosts": hosts})
