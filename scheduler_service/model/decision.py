"""What was decided, and why."""

from typing import Literal, NamedTuple

from msgspec import Struct

from scheduler_service.model.hardware import Assignment
from scheduler_service.model.host import node_key
from scheduler_service.model.reason import Reason
from scheduler_service.model.request import Request
from scheduler_service.model.values import Resources, fold

# What a request does. An instance that has no confirmed claim is created, and any other is moved,
# or resized if its size changes. Only Nova asks for a rebuild.
Operation = Literal["create", "move", "resize", "rebuild"]


class Destination(Struct, frozen=True, omit_defaults=True):
    """A node that an instance may be built on, with what the instance would be given there."""

    host: str
    nodename: str
    uuid: str
    cell_uuid: str | None
    availability_zone: str
    secondary: str | None = None  # The host that would mirror the instance.
    allocation: str | None = None  # The providers that Placement offered, as JSON.
    assignment: Assignment | None = None
    ratios: tuple[float, float] | None = None  # The CPU and RAM ratios of the cells assigned.
    resources: Resources = ()  # What is claimed here, if that is not what the request says.

    @property
    def key(self) -> str:
        return node_key(self.host, self.nodename)


class Placement(Struct, frozen=True):
    """Where one instance goes, and where it could go instead if the build fails there."""

    instance_uuid: str | None
    destination: Destination
    alternates: tuple[Destination, ...] = ()
    claim_id: str | None = None  # A dry run claims nothing, and neither does an alternate.

    @property
    def choices(self) -> tuple[Destination, ...]:
        return (self.destination, *self.alternates)


class Finalist(Struct, frozen=True):
    """One of the best-scoring hosts, with its total score and each weigher's part of it."""

    host: str
    nodename: str
    score: float
    scores: dict[str, float]  # What each weigher added.


class NearestMiss(Struct, frozen=True):
    """The host that came closest to fitting, and what it lacks."""

    host: str
    nodename: str
    lacks: dict[str, Reason]  # The key is each cause that rejects this host.
    shortfall: dict[str, int]  # By resource class.


class Obstacle(Struct, frozen=True, omit_defaults=True):
    """The cause that decided a refusal, and the figures that show it."""

    cause: str
    hosts: int = 0  # How many hosts were still suitable when the cause was applied.
    rejected: int = 0  # How many of those it rejects. Other resources may account for the rest.
    # These are set if the cause is a resource class. They describe the suitable hosts.
    needed: int = 0
    most_free: int = 0
    largest: int = 0  # The most that one of them could give an instance if it were empty.
    sole_causes: dict[str, int] = {}  # For each cause, the hosts that nothing else rejects.

    @property
    def is_too_large(self) -> bool:
        return self.largest < self.needed


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """Explains a decision. ``causes`` counts the hosts that each cause rejected.

    It describes the fleet as it was for the first instance of a placed batch, or for the instance
    that was refused.
    """

    hosts: int
    causes: dict[str, int]
    placed: int = 0  # How many instances had found a host before the refused one.
    nearest_miss: NearestMiss | None = None
    finalists: tuple[Finalist, ...] = ()
    ignored_hints: tuple[str, ...] = ()
    proof: Reason | None = None  # Why no other choice of hosts would have fitted a batch either.
    error: str | None = None  # What kept a request that failed from being decided.
    obstacle: Obstacle | None = None


class SolverStatus(Struct, frozen=True):
    """Says whether the solver proved its answer to be the best."""

    status: Literal["optimal", "feasible"]
    gap: float | None  # The most by which the answer can miss the optimum, as a share of it.


class Origin(Struct, frozen=True, omit_defaults=True):
    """What the fleet knew of an instance when a request named it."""

    instance_uuid: str
    host: str | None = None  # The host of its confirmed claim.
    name: str | None = None
    project_id: str | None = None


class Subject(NamedTuple):
    """An instance that a decision is about, with all that the history can find it by."""

    instance_uuid: str | None
    name: str | None
    project_id: str | None


class Decision(Struct, frozen=True, omit_defaults=True):
    """The outcome of one request: the hosts that were chosen, or why none was."""

    request_id: str
    call: str  # This fingerprint of the call lets a repeated call be recognized.
    decided_at: float
    driver: str
    request: Request
    outcome: Literal["placed", "refused", "timeout", "failed"]
    diagnosis: Diagnosis
    placements: tuple[Placement, ...] = ()  # They are in the order of the request's instances.
    solver: SolverStatus | None = None
    operation: Operation | None = None  # It is not known if the request failed before a decision.
    origins: tuple[Origin, ...] = ()  # A new instance has none.

    @property
    def subjects(self) -> list[Subject]:
        """The request's instances, or one subject for each part if it names none."""
        known = {origin.instance_uuid: origin for origin in self.origins}
        return [
            Subject(uuid, origin.name, part.project_id or origin.project_id)
            if (origin := known.get(uuid or ""))
            else Subject(uuid, None, part.project_id)
            for part in self.request.parts
            for uuid in part.instance_uuids or [None]
        ]

    @property
    def deciding_cause(self) -> str | None:
        """The cause that decided a refusal. If none was stored, it is the last one listed."""
        if self.outcome != "refused":
            return None
        obstacle = self.diagnosis.obstacle
        return obstacle.cause if obstacle else next(reversed(self.diagnosis.causes), "no_hosts")

    def host_of(self, uuid: str) -> str | None:
        named = (p for p in self.placements if fold(p.instance_uuid or "") == fold(uuid))
        return next((placement.destination.host for placement in named), None)
