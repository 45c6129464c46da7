"""A request put to the rules: arrays, which a driver can work on without the state."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.claim import Claim, GroupKey
from scheduler_service.model.domains import Rows
from scheduler_service.model.edits import group_terms
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.request import Part, Request
from scheduler_service.model.state import State
from scheduler_service.model.values import Bools, fold
from scheduler_service.rules.constraints import Constraint, Shape
from scheduler_service.rules.rulebook import Rulebook
from scheduler_service.rules.scene import Scene, Situation
from scheduler_service.rules.scores import Score

MAX_DEMANDS = 1000

# The load of each constraint and score, by key: what the batch has placed so far.
Tally = Mapping[Hashable, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Demand:
    """Instances that every rule treats alike."""

    part: Part
    positions: Sequence[int]  # Where they stand in the request.
    constraints: Sequence[Constraint]
    scores: Sequence[Score]

    @property
    def count(self) -> int:
        return len(self.positions)

    @property
    def shapes(self) -> list[Shape]:
        return [constraint for constraint in self.constraints if isinstance(constraint, Shape)]

    def sift(self, tally: Tally) -> tuple[Bools, dict[str, int]]:
        """The hosts that can take one more instance, and how many each cause removed."""
        allowed: Bools | None = None
        causes: dict[str, int] = {}
        for constraint in self.constraints:
            fits = constraint.fits(tally.get(constraint.key))
            before = len(fits) if allowed is None else np.count_nonzero(allowed)
            allowed = fits.copy() if allowed is None else allowed & fits
            if lost := int(before - np.count_nonzero(allowed)):
                causes[constraint.cause] = causes.get(constraint.cause, 0) + lost
        assert allowed is not None  # Some rules are always on.
        return allowed, causes

    def charged(self, tally: Tally, rows: Rows) -> Tally:
        """The tally after one instance has gone to each of ``rows``."""
        after = dict(tally)
        for shape in self.shapes:
            after[shape.key] = shape.charged(tally.get(shape.key), rows)
        for score in self.scores:
            after[score.key] = score.measure.charged(tally.get(score.key), rows)
        return after


@dataclass(frozen=True, eq=False)
class Problem:
    fleet: Fleet
    demands: Sequence[Demand]
    ignored_hints: tuple[str, ...]

    @property
    def count(self) -> int:
        return sum(demand.count for demand in self.demands)

    def tally(self, rows: Sequence[Rows]) -> Tally:
        """The loads of a batch that gives each demand these rows."""
        tally: Tally = {}
        for demand, taken in zip(self.demands, rows, strict=True):
            tally = demand.charged(tally, taken)
        return tally

    def allows(self, rows: Sequence[Rows]) -> bool:
        """Whether a whole batch keeps every rule, in integers."""
        tally = self.tally(rows)
        return all(
            len(taken) == demand.count
            and all(
                rule.holds(tally[rule.key])
                if isinstance(rule, Shape)
                else rule.allowed[taken].all()
                for rule in demand.constraints
            )
            for demand, taken in zip(self.demands, map(list, rows), strict=True)
        )


def pose(state: State, request: Request, rulebook: Rulebook, now: float) -> Problem:
    situation = Situation(state, rulebook.settings, now, request.instance_uuids)
    pieces = list(_split(state, request))
    if len(pieces) > MAX_DEMANDS:
        raise InvalidRequest(f"a request may have at most {MAX_DEMANDS} parts and moving instances")
    _check_groups(situation, [part for part, _, _ in pieces])
    demands, ignored = [], set()
    for part, positions, home in pieces:
        scene = Scene(situation, part, home)
        demands.append(Demand(part, positions, rulebook.constraints(scene), rulebook.scores(scene)))
        ignored.update(rulebook.ignored_hints(scene))
    return Problem(situation.fleet, demands, tuple(sorted(ignored)))


def _split(state: State, request: Request) -> Iterator[tuple[Part, Sequence[int], Claim | None]]:
    """Each moving instance becomes a part of its own, since it alone may reuse its room."""
    start = 0
    for part in request.parts:
        positions = range(start, start + part.count)
        start += part.count
        new = {}
        for position, uuid in zip(positions, part.instance_uuids, strict=False):
            instance = state.instances.get(fold(uuid))
            if instance and instance.confirmed:
                yield _move(part, uuid, instance.confirmed), [position], instance.confirmed
            else:
                new[position] = uuid
        if len(new) == len(part.instance_uuids):
            yield part, positions, None
        elif new:
            uuids = tuple(new.values())
            yield structs.replace(part, count=len(new), instance_uuids=uuids), list(new), None


def _move(part: Part, uuid: str, home: Claim) -> Part:
    """A move keeps the project, group and requirements that the request does not restate."""
    part = structs.replace(part, count=1, instance_uuids=(uuid,))
    if part.self_contained:
        return part
    keeps_group = home.group and not part.group
    return structs.replace(
        part,
        project_id=home.project_id if keeps_group else part.project_id or home.project_id,
        group=part.group or home.group,
        requirements=part.requirements.over(home.requirements),
    )


def _check_groups(situation: Situation, parts: Sequence[Part]) -> None:
    agreed: dict[GroupKey, str] = {}
    for part in parts:
        if group := part.group:
            key = (part.project_id, group.id)
            if key not in agreed:
                agreed[key] = group_terms(situation.state, key, situation.batch) or group.terms
            if agreed[key] != group.terms:
                raise InvalidRequest(f"group {group.id} is {agreed[key]}, not {group.terms}")
