"""The types of the replies, for the API's description.

The replies themselves are made in ``formats``, and may have more keys than are listed here. The
tests check real replies against these types.
"""

from typing import Any, Literal

from msgspec import Struct, defstruct

from scheduler_service.model.decision import Operation, SolverStatus
from scheduler_service.planning.plan import Move, Round

Causes = dict[str, int]
Done = dict[str, list[str]]  # What was done, such as "confirmed", and to which instances or hosts.
_Object = dict[str, Any]
_Outcome = Literal["placed", "refused", "timeout", "failed"]


class Problem(Struct):
    """An error, as in RFC 9457. `detail` says what is wrong."""

    type: str
    status: int
    title: str
    detail: str


class Refusal(Problem):
    """No host could take the instances. `causes` counts the hosts that each cause ruled out."""

    request_id: str
    causes: Causes
    deciding_cause: str


class Placement(Struct):
    """Where one instance goes. Only an instance that asked for hardware has an `assignment`."""

    instance_uuid: str | None
    host: str
    nodename: str
    alternates: list[str]
    secondary: str | None
    claim_id: str | None
    assignment: _Object | None = None


class Selection(Struct):
    request_id: str
    placements: list[Placement]
    solver: _Object | None
    warnings: list[str] | None = None


class Reported(Struct):
    reported: str


class Use(Struct):
    capacity: int
    used: int


class Host(Struct):
    """One node of a host."""

    host: str
    node: str
    enabled: bool
    disabled_reason: str | None
    up: bool
    forced_down: bool
    last_heartbeat: str | None
    availability_zone: str
    racks: list[str]
    aggregates: list[str]
    traits: list[str]
    instances: int
    failover_memory_mb: int
    failed_builds: int
    metrics: dict[str, float]
    resources: dict[str, Use]


class Claim(Struct):
    """The room that an instance holds on one node."""

    instance_uuid: str
    host: str
    nodename: str
    state: Literal["confirmed", "pending"]
    expires_at: str | None
    resources: dict[str, int]
    name: str | None
    project_id: str | None
    group: _Object | None
    claim_id: str | None
    disputed: bool
    unreported: bool
    secondary: str | None
    assignment: _Object | None = None


class HostDetail(Struct):
    hosts: list[Host]
    claims: list[Claim]


class Aggregate(Struct):
    name: str
    uuid: str
    hosts: list[str]
    metadata: dict[str, str]


class Group(Struct):
    id: str
    project_id: str | None
    policy: str
    scope: str
    health: Literal["healthy", "unmet", "broken"]
    members: int
    hosts: list[str]
    instances: list[str]


class Size(Struct):
    """A number of instances, and what each of them asks for."""

    count: int
    resources: dict[str, int]


class Decision(Struct):
    request_id: str
    decided_at: str
    outcome: _Outcome
    claimed: bool
    message: str
    causes: Causes
    deciding_cause: str | None
    asked: str
    operation: Operation | None
    dry_run: bool
    instance_uuids: list[str]
    names: list[str]
    project_ids: list[str]
    sizes: list[Size]
    from_hosts: list[str]
    to_hosts: list[str]


class Explanation(Struct):
    """Why a decision was made. An instance that no stored decision placed has no `request_id`."""

    request_id: str | None
    message: str
    outcome: _Outcome | None = None
    request: _Object | None = None
    placements: list[Placement] | None = None
    causes: Causes | None = None
    nearest_miss: _Object | None = None
    finalists: list[_Object] | None = None
    current_hosts: list[str] | None = None
    history: list[Decision] | None = None
    why_not: _Object | None = None


class Totals(Use):
    free: int


class Trouble(Struct):
    kind: str
    message: str


class AuditSummary(Struct):
    audited_at: str
    counts: dict[str, int]


class Status(Struct):
    version: str
    driver: str
    database: str
    hosts: dict[str, int]
    claims: dict[str, int]
    resources: dict[str, Totals]
    zones: dict[str, _Object]
    warnings: list[Trouble]
    audit: AuditSummary | None


class Capacity(Struct):
    """How many more instances fit, and the causes that refuse the next one."""

    fits: int
    causes: Causes
    by: dict[str, int] | None = None


class Unplaced(Struct):
    instance_uuid: str
    name: str | None
    project_id: str | None
    resources: dict[str, int]
    causes: Causes
    advice: str | None = None


class Skipped(Struct):
    host: str
    why: str


class Plan(Struct):
    """A plan, as its command prints it. It is incomplete if any instance is `unplaced`."""

    command: str
    summary: str
    claimed: bool
    unplaced: list[Unplaced]
    moves: list[Move] | None = None
    rounds: list[Round] | None = None  # `maintenance` has these in place of `moves`.
    skipped: list[Skipped] | None = None  # The hosts that `maintenance` leaves out.
    emptied: list[str] | None = None  # The hosts that `consolidate` frees.
    fits_before: int | None = None  # `make-room` has these two.
    fits_after: int | None = None
    solver: SolverStatus | None = None
    goal_met: bool | None = None


class Finding(Trouble):
    hosts: list[str]
    instances: list[str]


class Audit(Struct):
    findings: list[Finding]
    counts: dict[str, int]


def page_of(name: str, entry: Any) -> type:
    """Return the type of a page that lists its entries under this name."""
    meaning = "`next` is the path and query of the next page, or null on the last."
    fields: Any = [(name, list[entry]), ("next", str | None)]
    return defstruct(f"{entry.__name__}Page", fields, namespace={"__doc__": meaning})
