"""A request put to the rules: arrays, which a driver can work on without the state."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.domains import Rows
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.membership import PolicyCheck
from scheduler_service.model.request import Part, Request
from scheduler_service.model.state import State
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.constraints import Constraint, Shape, Skew, room_under, sift
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.filters.mirrors import Pairing, PairingLoad
from scheduler_service.rules.pieces import split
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


def pose(
    state: State,
    request: Request,
    rulebook: Rulebook,
    now: float,
    findings: Sequence[Findings] = (),
) -> Problem:
    """Put a request to the rules. If there are ``findings``, there are some for each part."""
    pieces = list(split(state, request))
    if len(pieces) > MAX_DEMANDS:
        raise InvalidRequest(f"a request may have at most {MAX_DEMANDS} parts and moving instances")
    settings = rulebook.settings
    batch = BatchContext(state, settings, now, [piece.part for piece in pieces], request.nova)
    policies = PolicyCheck(state, batch.instance_keys)
    demands, ignored = [], set()
    for number, part, positions, home in pieces:
        if part.group:
            policies.admit(part.project_id, part.group)
        context = RuleContext(batch, part, home, findings[number] if findings else NO_FINDINGS)
        demands.append(
            Demand(part, positions, rulebook.constraints(context), rulebook.scores(context))
        )
        ignored.update(rulebook.ignored_hints(context))
    _agree_on_skews(demands)
    if request.objective and settings.driver != "solver":
        ignored.add("objective")
    fewest = (request.objective or settings.objective) == "fewest_hosts"
    fewest &= not request.is_rebuild  # A rebuild takes no room.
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
