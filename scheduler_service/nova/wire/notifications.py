"""The payloads of nova-scheduler's notifications, made from the ``RequestSpec`` as it came."""

from collections.abc import Mapping
from typing import Any

from scheduler_service.nova.wire import objects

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
_OF_A_NUMA_CELL = (
    "id cpuset pcpuset cpuset_reserved memory pagesize cpu_pinning_raw cpu_policy cpu_thread_policy"
)
_OF_A_PCI_REQUEST = "count spec alias_name request_id numa_policy"
_SECRET_PROPERTY = "hw_ephemeral_encryption_secret_uuid"


def _fields(value: Any) -> Mapping[str, Any]:
    value = value.get(objects.DATA) if objects.is_object(value) else value
    return value if isinstance(value, dict) else {}


def _unwrapped(value: Any, listed: str) -> dict[str, Any] | None:
    """Return an object's fields, with those of each object in its field ``listed``."""
    fields = _fields(value)
    return {**fields, listed: _listed(fields, listed)} if fields else None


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
    instance = _picked(spec, "project_id user_id availability_zone")
    instance |= _picked(flavor, "root_gb ephemeral_gb memory_mb vcpus")
    instance["numa_topology"] = _unwrapped(spec.get("numa_topology"), "cells")
    instance["pci_requests"] = _unwrapped(spec.get("pci_requests"), "requests")
    request_spec = {
        "num_instances": spec.get("num_instances", 1),
        "image": image,
        "instance_properties": instance | {"uuid": spec.get("instance_uuid")},
        "instance_type": flavor,
    }
    return {"request_spec": request_spec}


def versioned(document: Any) -> dict[str, Any]:
    """Build the payload of a versioned notification from a ``RequestSpec``."""
    spec = _fields(document)
    owner = _picked(spec, "instance_uuid")
    nested = {
        "flavor": lambda flavor: _payload("Flavor", "1.4", _picked(flavor, _OF_A_FLAVOR)),
        "image": _image,
        "instance_group": _group,
        "requested_destination": _destination,
        "retry": _retry,
        "numa_topology": lambda topology: _numa_topology({**owner, **topology}),
        "pci_requests": lambda requests: _pci_requests({**owner, **requests}),
    }
    data = _picked(spec, _OF_THE_SPEC)
    for name, build in nested.items():
        data[name] = build(_fields(spec[name])) if spec.get(name) else None
    for name in ("force_hosts", "force_nodes"):
        data[name] = next(iter(spec.get(name) or ()), None)
    data["security_groups"] = [
        group.get("uuid") or group.get("name") for group in _listed(spec.get("security_groups"))
    ]
    return _payload("RequestSpec", "1.1", data)


def _listed(value: Any, name: str = "objects") -> list[Mapping[str, Any]]:
    items = _fields(value).get(name)
    return list(map(_fields, items)) if isinstance(items, list) else []


def _numa_topology(topology: Mapping[str, Any]) -> dict[str, Any]:
    cells = list(map(_numa_cell, _listed(topology, "cells")))
    data = _picked(topology, "instance_uuid emulator_threads_policy") | {"cells": cells}
    return _payload("InstanceNUMATopology", "1.0", data)


def _numa_cell(cell: Mapping[str, Any]) -> dict[str, Any]:
    data = _picked(cell, _OF_A_NUMA_CELL) | {"cpu_topology": None}
    if cpus := _fields(cell.get("cpu_topology")):
        data["cpu_topology"] = _payload(
            "VirtCPUTopology", "1.0", _picked(cpus, "sockets cores threads")
        )
    return _payload("InstanceNUMACell", "1.2", data)


def _pci_requests(requests: Mapping[str, Any]) -> dict[str, Any]:
    listed = [
        _payload("InstancePCIRequest", "1.1", _picked(each, _OF_A_PCI_REQUEST))
        for each in _listed(requests, "requests")
    ]
    data = _picked(requests, "instance_uuid") | {"requests": listed}
    return _payload("InstancePCIRequests", "1.0", data)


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
