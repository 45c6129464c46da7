"""Hosts, aggregates, instances and trails as they are stored, under the model's field names."""

from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from scheduler_service.backends.sql.formats import (
    Amounts,
    Names,
    Pairs,
    Stored,
    Unreadable,
    known_part,
)
from scheduler_service.backends.sql.hardware_records import (
    StoredAssignment,
    StoredDeviceRequest,
    StoredHardware,
    StoredHardwareRequest,
)
from scheduler_service.model.claim import NEVER, Claim, Instance
from scheduler_service.model.group import Group
from scheduler_service.model.host import Aggregate, Host
from scheduler_service.model.trail import Departure, Trail

FORMAT = 1


class StoredInventory(Stored, frozen=True):
    total: int
    max_unit: int
    reserved: int = 0
    allocation_ratio: float = 1.0
    min_unit: int = 1
    step_size: int = 1


class StoredHost(Stored, frozen=True):
    host: str
    node: str
    uuid: str
    inventory: tuple[tuple[str, StoredInventory], ...] = ()
    cell_uuid: str | None = None
    availability_zone: str | None = None
    racks: Names = ()
    traits: Names = ()
    enabled: bool = True
    forced_down: bool = False
    io_workload: int = 0
    failed_builds: int = 0
    failed_at: float = 0.0
    stats: Pairs = ()
    hypervisor_type: str | None = None
    hypervisor_version: int | None = None
    host_ip: str | None = None
    supported_instances: tuple[tuple[str, str, str], ...] = ()
    cpu_info: str = "{}"
    metrics: tuple[tuple[str, float], ...] = ()
    pci_devices_free: int = 0
    disabled_reason: str | None = None
    cell_disabled: bool = False
    hardware: StoredHardware | None = None
    format: int = 1


class StoredAggregate(Stored, frozen=True):
    name: str
    uuid: str
    hosts: Names = ()
    metadata: Pairs = ()
    format: int = 1


class StoredGroup(Stored, frozen=True):
    id: str
    policy: str
    scope: str = "host"
    max_per_domain: int = 1
    max_skew: int = 1
    partition: str | None = None


def adopt_lone_group(stored: Any) -> None:
    """Move the ``group`` that an earlier release wrote into ``groups``."""
    if stored.group:
        structs.force_setattr(stored, "groups", (stored.group,))
        structs.force_setattr(stored, "group", None)


class StoredRequirements(Stored, frozen=True):
    availability_zone: str | None = None
    flavor_name: str | None = None
    required_traits: Names | None = None
    forbidden_traits: Names | None = None
    extra_specs: Pairs | None = None
    image_properties: Pairs | None = None
    devices: tuple[StoredDeviceRequest, ...] | None = None
    hardware: StoredHardwareRequest | None = None


class StoredClaim(Stored, frozen=True):
    node: str
    resources: Amounts = ()
    project_id: str | None = None
    group: StoredGroup | None = None  # This is only read, from earlier releases' records.
    groups: tuple[StoredGroup, ...] = ()
    requirements: StoredRequirements = StoredRequirements()
    movable: bool = True
    expires_at: float | None = None
    call: str | None = None
    unreported: bool = False
    secondary: str | None = None
    id: str | None = None
    made_at: float | None = None
    seen_at: float | None = None
    doubt: str | None = None
    assignment: StoredAssignment | None = None
    name: str | None = None
    load: float | None = None
    hints: tuple[tuple[str, Names], ...] = ()

    def __post_init__(self) -> None:
        adopt_lone_group(self)


class StoredInstance(Stored, frozen=True):
    uuid: str
    confirmed: StoredClaim | None = None
    pending: StoredClaim | None = None
    disputed: tuple[StoredClaim, ...] = ()
    lapsed_to: str | None = None
    format: int = 1


class StoredDeparture(Stored, frozen=True):
    host: str
    at: float
    ending: str
    call: str | None = None
    in_place: bool = False


class StoredTrail(Stored, frozen=True):
    expires_at: float
    departures: tuple[StoredDeparture, ...] = ()
    calls: Pairs = ()
    refused: Names = ()
    superseded: Names = ()
    last_claim: StoredClaim | None = None
    ignored_reports: int = 0
    format: int = 1


class Reading(NamedTuple):
    record: Any
    is_whole: bool  # If not, a newer release wrote something here that this one would erase.


class Codec:
    """Turns one kind of the model's records into stored text, and back."""

    def __init__(self, model: type, stored: type[Stored]) -> None:
        self.model, self.stored = model, stored
        self._decode = msgspec.json.Decoder(stored).decode

    def encode(self, record: Any) -> str:
        stored = msgspec.convert(record, self.stored, from_attributes=True)
        return msgspec.json.encode(stored).decode()

    def decode(self, body: str) -> Reading:
        try:
            stored: Any = self._decode(body)
            if stored.format <= FORMAT:
                return Reading(msgspec.convert(stored, self.model, from_attributes=True), True)
        except msgspec.DecodeError:
            pass
        try:
            stored = msgspec.convert(
                known_part(msgspec.json.decode(body), self.stored), self.stored
            )
            if stored.format > FORMAT:
                raise Unreadable(f"it has format {stored.format}, and this release reads {FORMAT}")
            return Reading(self._in_part(stored), False)
        except msgspec.DecodeError as error:
            raise Unreadable(str(error)) from None

    def _in_part(self, stored: Any) -> Any:
        return msgspec.convert(stored, self.model, from_attributes=True)


class _InstanceCodec(Codec):
    def _in_part(self, stored: StoredInstance) -> Instance:
        confirmed, pending, *disputed = map(
            _left_alone, (stored.confirmed, stored.pending, *stored.disputed)
        )
        return Instance(
            stored.uuid, confirmed, pending, tuple(filter(None, disputed)), stored.lapsed_to
        )


class _TrailCodec(Codec):
    def _in_part(self, stored: StoredTrail) -> Trail:
        departures = (Departure(*structs.astuple(each)) for each in stored.departures)
        return Trail(NEVER, tuple(departures), stored.calls, stored.refused, stored.superseded)


def _left_alone(stored: StoredClaim | None) -> Claim | None:
    """Return a claim that holds its room, but that this process will neither move nor let lapse."""
    if stored is None:
        return None
    claim = msgspec.convert(
        structs.replace(stored, groups=(), doubt=None), Claim, from_attributes=True
    )
    return structs.replace(
        claim,
        groups=tuple(Group(*structs.astuple(group)) for group in stored.groups),
        movable=False,
        expires_at=None if stored.expires_at is None else NEVER,
        seen_at=NEVER,
    )


CODECS = {
    "hosts": Codec(Host, StoredHost),
    "aggregates": Codec(Aggregate, StoredAggregate),
    "instances": _InstanceCodec(Instance, StoredInstance),
    "trails": _TrailCodec(Trail, StoredTrail),
}
