"""What was decided, and why."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from scheduler_service.model.reason import Reason
from scheduler_service.model.request import Request
from scheduler_service.model.values import fold


class Destination(Struct, frozen=True, array_like=True):
    host: str
    nodename: str
    uuid: str
    cell_uuid: str | None
    availability_zone: str


class Finalist(Struct, frozen=True):
    host: str
    nodename: str
    score: float
    scores: dict[str, float]  # What each weigher added.


class NearestMiss(Struct, frozen=True):
    host: str
    nodename: str
    lacks: dict[str, Reason]  # By each cause that rejects this host.
    shortfall: dict[str, int]  # By resource class.


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """The fleet as the first instance of a placed batch saw it, or as the refused one did."""

    hosts: int
    causes: dict[str, int]
    placed: int = 0  # How many instances had found a host before the refused one.
    nearest_miss: NearestMiss | None = None
    finalists: tuple[Finalist, ...] = ()
    ignored_hints: tuple[str, ...] = ()
    proof: Reason | None = None  # Why no other choice of hosts would have fitted a batch either.


class SolverStatus(Struct, frozen=True):
    status: Literal["optimal", "feasible"]
    gap: float | None  # The most by which the answer can miss the optimum, as a share of it.


class Decision(Struct, frozen=True, omit_defaults=True):
    request_id: str
    call: str
    decided_at: float
    driver: str
    request: Request
    outcome: Literal["placed", "refused", "timeout"]
    diagnosis: Diagnosis
    destinations: tuple[Destination, ...] = ()
    # For each instance, its choice and then its alternates, as indexes into ``destinations``.
    choices: tuple[tuple[int, ...], ...] = ()
    solver: SolverStatus | None = None
    # Like ``choices``, if any instance is mirrored: the secondary that goes with each.
    secondaries: tuple[tuple[int, ...], ...] = ()
    # Likewise, if Placement chose the providers: each host's allocation request, as JSON.
    allocations: tuple[tuple[str, ...], ...] = ()

    def selections(self) -> Iterator[tuple[str | None, list[Destination]]]:
        """For each instance in request order: its uuid, and its choice then its alternates."""
        uuids = self.request.instance_uuids
        for position, indexes in enumerate(self.choices):
            yield uuids[position] if uuids else None, [self.destinations[i] for i in indexes]

    def host_of(self, uuid: str) -> str | None:
        named = (hosts for its, hosts in self.selections() if its and fold(its) == fold(uuid))
        return next((choice.host for choice, *_ in named), None)

    def secondaries_of(self, position: int) -> list[str]:
        """The hosts that go with a mirrored instance's choice and alternates."""
        indexes = self.secondaries[position] if self.secondaries else ()
        return [self.destinations[index].host for index in indexes]
