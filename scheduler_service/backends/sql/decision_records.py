"""Decisions as they are stored. They are never rewritten, so every older format is still read."""

from contextlib import suppress
from typing import Any

import msgspec
from msgspec import structs

from scheduler_service.backends.sql.fleet_records import (
    StoredGroup,
    StoredRequirements,
    adopt_lone_group,
)
from scheduler_service.backends.sql.formats import Amounts, Names, Stored, Unreadable, known_part
from scheduler_service.backends.sql.hardware_records import StoredAssignment
from scheduler_service.model import sharing
from scheduler_service.model.decision import Decision, Destination, Placement

FORMAT = 2

_FIRST_FIELDS = ("host", "nodename", "uuid", "cell_uuid", "availability_zone")


class StoredTarget(Stored, frozen=True):
    host: str | None = None
    node: str | None = None
    cell: str | None = None
    may_leave_cell: bool = False
    aggregates: tuple[Names, ...] = ()
    forbidden_aggregates: Names = ()


class StoredRequestGroup(Stored, frozen=True):
    suffix: str
    resources: Amounts = ()
    required_traits: Names = ()
    forbidden_traits: Names = ()
    aggregates: tuple[Names, ...] = ()
    forbidden_aggregates: Names = ()
    in_tree: str | None = None


class StoredPart(Stored, frozen=True):
    resources: Amounts
    count: int = 1
    instance_uuids: Names = ()
    project_id: str | None = None
    requirements: StoredRequirements = StoredRequirements()
    group: StoredGroup | None = None  # This is only read, from earlier releases' records.
    groups: tuple[StoredGroup, ...] = ()
    ignore_hosts: Names = ()
    force_hosts: Names = ()
    force_nodes: Names = ()
    hints: dict[str, Names] = msgspec.field(default_factory=dict)
    unsupported: Names = ()
    target: StoredTarget | None = None
    mirrored: bool | None = None
    request_groups: tuple[StoredRequestGroup, ...] = ()
    same_subtree: tuple[Names, ...] = ()

    def __post_init__(self) -> None:
        adopt_lone_group(self)


class StoredNetwork(Stored, frozen=True):
    network_id: str | None = None
    port_id: str | None = None


class StoredNovaSpec(Stored, frozen=True):
    user_id: str | None = None
    rebuild: bool = False
    checks_forced_hosts: bool = False
    tried: Names = ()
    members: Names = ()
    member_hosts: Names = ()
    flavor_sizes: Amounts = ()
    has_network_metadata: bool = False
    networks: tuple[StoredNetwork, ...] = ()
    pci_request_ids: tuple[str | None, ...] = ()


class StoredRequest(Stored, frozen=True):
    parts: tuple[StoredPart, ...]
    dry_run: bool = False
    objective: str | None = None
    nova: StoredNovaSpec | None = None


class StoredReason(Stored, frozen=True):
    kind: str
    facts: dict[str, Any] = msgspec.field(default_factory=dict)


class StoredNearestMiss(Stored, frozen=True):
    host: str
    nodename: str
    lacks: dict[str, StoredReason]
    shortfall: dict[str, int]


class StoredFinalist(Stored, frozen=True):
    host: str
    nodename: str
    score: float
    scores: dict[str, float]


class StoredObstacle(Stored, frozen=True):
    cause: str
    hosts: int = 0
    rejected: int = 0
    needed: int = 0
    most_free: int = 0
    largest: int = 0
    sole_causes: dict[str, int] = msgspec.field(default_factory=dict)


class StoredDiagnosis(Stored, frozen=True):
    hosts: int
    causes: dict[str, int]
    placed: int = 0
    nearest_miss: StoredNearestMiss | None = None
    finalists: tuple[StoredFinalist, ...] = ()
    ignored_hints: Names = ()
    proof: StoredReason | None = None
    error: str | None = None
    obstacle: StoredObstacle | None = None


class StoredSolverStatus(Stored, frozen=True):
    status: str
    gap: float | None


class StoredDestination(Stored, frozen=True):
    host: str
    nodename: str
    uuid: str
    cell_uuid: str | None
    availability_zone: str
    secondary: str | None = None
    allocation: str | None = None
    assignment: StoredAssignment | None = None
    ratios: tuple[float, float] | None = None
    resources: Amounts = ()


class StoredOrigin(Stored, frozen=True):
    instance_uuid: str
    host: str | None = None
    name: str | None = None
    project_id: str | None = None


class StoredDecision(Stored, frozen=True):
    request_id: str
    call: str
    decided_at: float
    driver: str
    request: StoredRequest
    outcome: str
    diagnosis: StoredDiagnosis
    solver: StoredSolverStatus | None = None
    operation: str | None = None
    origins: tuple[StoredOrigin, ...] = ()
    # A batch repeats its hosts, so each is described once. For each instance, ``choices`` has the
    # positions in ``destinations`` of its host and then of its alternates.
    destinations: tuple[StoredDestination, ...] = ()
    choices: tuple[tuple[int, ...], ...] = ()
    claim_ids: tuple[str | None, ...] = ()
    # A large value that parts share is stored once. Each entry has a part's position, a field that
    # was left out of it, and the position of the part that has the value.
    repeats: tuple[tuple[int, str, int], ...] = ()
    format: int = 1


_decode = msgspec.json.Decoder(StoredDecision).decode


def encode(decision: Decision) -> str:
    positions: dict[Destination, int] = {}
    choices = tuple(
        tuple(positions.setdefault(each, len(positions)) for each in placement.choices)
        for placement in decision.placements
    )
    request, repeats, _ = sharing.abridged(decision.request)
    stored = structs.replace(
        msgspec.convert(
            structs.replace(decision, request=request), StoredDecision, from_attributes=True
        ),
        destinations=tuple(
            msgspec.convert(each, StoredDestination, from_attributes=True) for each in positions
        ),
        choices=choices,
        claim_ids=tuple(placement.claim_id for placement in decision.placements),
        repeats=repeats,
        format=FORMAT,
    )
    return msgspec.json.encode(stored).decode()


def decode(body: str) -> Decision:
    try:
        stored = _current(body)
        decision = msgspec.convert(stored, Decision, from_attributes=True)
    except msgspec.DecodeError as error:
        raise Unreadable(str(error)) from None
    hosts = [
        msgspec.convert(each, Destination, from_attributes=True) for each in stored.destinations
    ]
    unnamed = [None] * len(stored.choices)
    uuids, ids = decision.request.instance_uuids or unnamed, stored.claim_ids or unnamed
    placements = (
        Placement(uuids[number], hosts[first], tuple(hosts[i] for i in others), ids[number])
        for number, (first, *others) in enumerate(stored.choices)
    )
    request = sharing.restored(decision.request, stored.repeats)
    return structs.replace(decision, request=request, placements=tuple(placements))


def _current(body: str) -> StoredDecision:
    with suppress(msgspec.ValidationError):
        if (stored := _decode(body)).format == FORMAT:
            return stored
    document = msgspec.json.decode(body)
    if (number := document.get("format", 1)) > FORMAT:
        raise Unreadable(f"it has format {number}, and this release reads {FORMAT}")
    if number == 1:
        _upgrade_first_format(document)
    return msgspec.convert(known_part(document, StoredDecision), StoredDecision)


def _upgrade_first_format(decision: dict[str, Any]) -> None:
    """Format 1 kept Nova's extras in the part, reasons as English, and hosts in parallel lists."""
    part, diagnosis = decision["request"]["parts"][0], decision["diagnosis"]
    if part.get("self_contained"):
        decision["request"]["nova"] = part | {
            "checks_forced_hosts": part.get("filter_forced", False),
            "flavor_sizes": part.get("weighed_as") or (),
        }
    if part.get("rebuild"):  # No other operation was recorded.
        decision["operation"] = "rebuild"
    if proof := diagnosis.get("proof"):
        diagnosis["proof"] = _text_reason(proof)
    if miss := diagnosis.get("nearest_miss"):
        miss["lacks"] = {cause: _text_reason(text) for cause, text in miss["lacks"].items()}
    hosts, mirrors, allocations = (
        decision.get(name, ()) for name in ("destinations", "secondaries", "allocations")
    )
    destinations: list[dict[str, Any]] = []
    for number, indexes in enumerate(decision.get("choices", ())):
        described = [dict(zip(_FIRST_FIELDS, hosts[index], strict=True)) for index in indexes]
        for entry, index in zip(described, mirrors[number] if mirrors else (), strict=False):
            entry["secondary"] = hosts[index][0]
        for entry, text in zip(described, allocations[number] if allocations else (), strict=False):
            entry["allocation"] = text
        indexes[:] = range(len(destinations), len(destinations) + len(described))
        destinations += described
    decision["destinations"] = destinations


def _text_reason(text: str) -> dict[str, Any]:
    return {"kind": "text", "facts": {"text": text}}
