"""Our own JSON for the devices that a guest asks for, and for the hardware that it is assigned."""

from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, field

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import schema
from scheduler_service.formats.schema import Amount, CpuSet, Document, Name, Positive, present
from scheduler_service.model import cpu_sets
from scheduler_service.model import hardware as model
from scheduler_service.model.hardware import (
    AssignedCell,
    AssignedDevice,
    Assignment,
    DeviceRequest,
)

_CPU_KEYS = ("pinned_cpus", "emulator_cpus", "idle_cpus")

_Tags = Annotated[dict[Name, schema.Text | None], Meta(max_length=64)]


class DeviceRequestDocument(Document):
    """One entry of a request's ``devices``."""

    type: Name | None = None
    count: Positive = 1
    models: Annotated[list[Name | int], Meta(max_length=256)] | None = None
    slots: Positive | None = None
    numa_policy: Name = "legacy"
    specs: Annotated[list[_Tags], Meta(min_length=1, max_length=64)] | None = None


class _AssignedCellDocument(Document):
    id: Amount
    memory_mb: Amount
    page_size_kb: Positive | None = None
    shared_vcpus: Amount = 0
    pinned_cpus: CpuSet | None = None
    emulator_cpus: CpuSet | None = None
    idle_cpus: CpuSet | None = None


class _AssignedDeviceDocument(Document):
    address: Name
    slots: Positive = 1


class AssignmentDocument(Document):
    """The ``assignment`` of an instance in a fleet file."""

    cells: Annotated[list[_AssignedCellDocument], Meta(max_length=model.MAX_CELLS)] = field(
        default_factory=list
    )
    devices: Annotated[list[_AssignedDeviceDocument], Meta(max_length=model.MAX_DEVICES)] = field(
        default_factory=list
    )


DeviceRequests = Annotated[list[DeviceRequestDocument], Meta(max_length=model.MAX_DEVICE_REQUESTS)]


def decode_devices(documents: Iterable[Any], place: str) -> tuple[DeviceRequest, ...]:
    return tuple(_wanted(given, f"{place}[{index}]") for index, given in enumerate(documents))


def _wanted(given: DeviceRequestDocument, place: str) -> DeviceRequest:
    if given.specs and (given.type or given.models or given.slots):
        raise InvalidRequest(f"{place}: specs cannot be combined with type, models or slots")
    if not (given.specs or given.type):
        raise InvalidRequest(f"{place}: missing key `type`")
    return DeviceRequest(
        given.count,
        schema.choice(given.numa_policy, model.NumaPolicy, f"{place}.numa_policy"),
        given.type,
        tuple(map(str, given.models or ())),
        given.slots,
        tuple(tuple(sorted(spec.items())) for spec in given.specs or ()),
    )


def encode_devices(devices: Iterable[DeviceRequest]) -> list[dict[str, Any]]:
    return [
        present(
            {
                "type": wanted.type,
                "count": wanted.count,
                "models": list(wanted.models),
                "slots": wanted.slots,
                "numa_policy": wanted.numa_policy != "legacy" and wanted.numa_policy,
                "specs": list(map(dict, wanted.specs)),
            }
        )
        for wanted in devices
    ]


def decode_assignment(given: AssignmentDocument | None, place: str) -> Assignment | None:
    if given is None:
        return None
    schema.refuse_twins([str(cell.id) for cell in given.cells], "cell", f"{place}.cells")
    schema.refuse_twins([each.address for each in given.devices], "device", f"{place}.devices")
    cells = tuple(
        AssignedCell(
            cell.id,
            cell.memory_mb,
            cell.page_size_kb,
            cell.shared_vcpus,
            *(schema.cpus(getattr(cell, key), f"{place}.cells[{n}].{key}") for key in _CPU_KEYS),
        )
        for n, cell in enumerate(given.cells)
    )
    return Assignment(cells, tuple(AssignedDevice(d.address, d.slots) for d in given.devices))


def assignment_entry(assignment: Assignment | None) -> dict[str, Any]:
    """Return the key ``assignment`` with its value, or no key if there is no assignment."""
    if assignment is None:
        return {}
    cells = [
        {
            "id": cell.id,
            "memory_mb": cell.memory_mb,
            "page_size_kb": cell.page_size_kb,
            "pinned_cpus": cpu_sets.text(cell.pinned_cpus),
            **present({key: cpu_sets.text(getattr(cell, key)) for key in _CPU_KEYS}),
            **present({"shared_vcpus": cell.shared_vcpus}),
        }
        for cell in assignment.cells
    ]
    devices = [{"address": each.address, "slots": each.slots} for each in assignment.devices]
    return {"assignment": {"cells": cells, "devices": devices}}
