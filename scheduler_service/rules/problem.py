"""A request put to the rules: arrays, which a driver can work on without the state."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import structs
from numpy.typing import NDArray

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.claim import Claim, GroupKey
from scheduler_service.model.domains import Rows
from scheduler_service.model.edits import group_terms
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.request import Part, Request
from scheduler_service.model.state import State
from scheduler_service.model.values import Bools, Ints, fold
from scheduler_service.rules.constraints import Constraint, Shape, Skew, room_under, sift
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.filters.mirrors import Pairing, PairingLoad
from scheduler_service.rules.rulebook import Rulebook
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

    @cached_property
    def shapes(self) -> list[Shape]:
        return [constraint for constraint in self.constraints if isinstance(constraint, Shape)]

    @cached_property
    def room(self) -> Ints:
        """How many of these instances each host could take, if it took nothing else."""
        return room_under(self.constraints, self.count)

    @property
    def pairing(self) -> Pairing | None:
        """Every demand has one if the batch makes or moves a mirrored instance."""
        last = self.constraints[-1]
        return last if isinstance(last, Pairing) else None

    def unpaired(self) -> "Demand":
        rules = [rule for rule in self.constraints if rule is not self.pairing]
        return Demand(self.part, self.positions, rules, self.scores)

    def locally(self) -> "Demand":
        """This demand without the rules by which what goes on one host matters to another."""
        local = [rule for rule in self.constraints if not isinstance(rule, Shape) or rule.is_local]
        return Demand(self.part, self.positions, local, self.scores)

    def sift(self, tally: Tally) -> tuple[Bools, dict[str, int]]:
        """The hosts that can take one more instance, and how many each cause removed."""
        return sift(v for rule in self.constraints for v in rule.verdicts(tally.get(rule.key)))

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
    fewest_hosts: bool

    @property
    def count(self) -> int:
        return sum(demand.count for demand in self.demands)

    @cached_property
    def costly(self) -> Bools:
        """The empty hosts, if the objective counts those."""
        return (self.fleet.instances == 0) & self.fewest_hosts

    def tally(self, rows: Sequence[Rows]) -> Tally:
        """The loads of a batch that gives each demand these rows."""
        tally: Tally = {}
        for demand, taken in zip(self.demands, rows, strict=True):
            tally = demand.charged(tally, taken)
        return tally

    def ledger(self, rows: Sequence[Rows]) -> PairingLoad:
        """Of a batch that has a pairing: which secondaries go with these rows."""
        ledger = None
        for demand, taken in zip(self.demands, rows, strict=True):
            assert demand.pairing
            ledger = demand.pairing.charged(ledger, taken)
        assert ledger
        return ledger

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
    pieces = list(_split(state, request))
    if len(pieces) > MAX_DEMANDS:
        raise InvalidRequest(f"a request may have at most {MAX_DEMANDS} parts and moving instances")
    settings = rulebook.settings
    batch = BatchContext(state, settings, now, [part for part, _, _ in pieces])
    _check_groups(batch)
    demands, ignored = [], set()
    for part, positions, home in pieces:
        context = RuleContext(batch, part, home)
        demands.append(
            Demand(part, positions, rulebook.constraints(context), rulebook.scores(context))
        )
        ignored.update(rulebook.ignored_hints(context))
    _agree_on_skews(demands)
    if request.objective and settings.driver != "solver":
        ignored.add("objective")
    fewest = (request.objective or settings.objective) == "fewest_hosts"
    fewest &= not any(part.rebuild for part in request.parts)  # It takes no room.
    return Problem(batch.fleet, demands, tuple(sorted(ignored)), fewest)


def _agree_on_skews(demands: Sequence[Demand]) -> None:
    """A domain counts for a whole group if it counts for any of its parts."""
    counted: dict[Hashable, Bools] = {}
    for shape in (shape for demand in demands for shape in demand.shapes):
        if isinstance(shape, Skew):
            counted[shape.key] = counted.get(shape.key, shape.counted) | shape.counted
    for shape in (shape for demand in demands for shape in demand.shapes):
        if isinstance(shape, Skew):
            shape.counted[:] = counted[shape.key]


def _split(state: State, request: Request) -> Iterator[tuple[Part, Sequence[int], Claim | None]]:
    """Divide the parts wherever the rules can tell their instances apart.

    A moving instance is alone, as only it may reuse its room. Those that hints name are set aside.
    """
    named_by: dict[str, list[int]] = defaultdict(list)
    lists = {names for part in request.parts for names in part.hints.values()}
    for number, names in enumerate(lists):
        for name in names:
            named_by[fold(name)].append(number)
    start = 0
    for part in request.parts:
        positions = range(start, start + part.count)
        start += part.count
        alike: dict[tuple[int, ...], dict[int, str]] = defaultdict(dict)
        for position, uuid in zip(positions, part.instance_uuids, strict=False):
            instance = state.instances.get(fold(uuid))
            if instance and instance.confirmed:
                yield _move(part, uuid, instance.confirmed), [position], instance.confirmed
            else:
                alike[tuple(named_by.get(fold(uuid), ()))][position] = uuid
        for new in alike.values():
            uuids = tuple(new.values())
            yield structs.replace(part, count=len(new), instance_uuids=uuids), list(new), None
        if not part.instance_uuids:
            yield part, positions, None


def _move(part: Part, uuid: str, home: Claim) -> Part:
    """A move keeps what the request does not restate: project, group, mirror, requirements."""
    mirrored = bool(home.secondary) if part.mirrored is None else part.mirrored
    part = structs.replace(part, count=1, instance_uuids=(uuid,), mirrored=mirrored)
    if part.self_contained:
        return part
    keeps_group = home.group and not part.group
    return structs.replace(
        part,
        project_id=home.project_id if keeps_group else part.project_id or home.project_id,
        group=part.group or home.group,
        requirements=part.requirements.over(home.requirements),
    )


def _check_groups(batch: BatchContext) -> None:
    agreed: dict[GroupKey, str] = {}
    for part in batch.parts:
        if group := part.group:
            key = (part.project_id, group.id)
            if key not in agreed:
                agreed[key] = group_terms(batch.state, key, batch.instance_keys) or group.terms
            if agreed[key] != group.terms:
                raise InvalidRequest(f"group {group.id} is {agreed[key]}, not {group.terms}")
