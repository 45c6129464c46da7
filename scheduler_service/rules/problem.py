"""A request after the rules have been applied to it: arrays that a driver can work on."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, cast

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.domains import Rows
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.membership import PolicyCheck
from scheduler_service.model.request import Part, Request
from scheduler_service.model.state import State
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules.context import BatchContext, RuleContext
from scheduler_service.rules.pieces import split
from scheduler_service.rules.rulebook import Rulebook
from scheduler_service.rules.scores import Score
from scheduler_service.rules.shapes import (
    SECONDARY,
    Constraint,
    Load,
    ModelledShape,
    Pairing,
    Shape,
    room_under,
    sift,
)
from scheduler_service.rules.shapes.solving import Use

MAX_DEMANDS = 1000

# The load of each constraint and score, by key: what the batch has placed so far.
Tally = Mapping[Hashable, Load]
# What an instance is given beside its host, by each shape's ``assigns``. ``None`` means nothing.
Assignment = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Demand:
    """Some instances of a request that every rule treats alike, with those rules' answers."""

    part: Part
    positions: Sequence[int]  # The index of each instance in the request.
    constraints: Sequence[Constraint]
    scores: Sequence[Score]

    @property
    def count(self) -> int:
        return len(self.positions)

    @cached_property
    def shapes(self) -> list[Shape]:
        return [shape for constraint in self.constraints for shape in constraint.shapes]

    @property
    def models(self) -> list[ModelledShape]:
        """The shapes of a demand that has been relaxed, all of which the solver can model."""
        return cast("list[ModelledShape]", self.shapes)

    @cached_property
    def room(self) -> Ints:
        """How many of these instances each host could take, if it took nothing else."""
        return room_under(self.constraints, self.count)

    @property
    def use(self) -> Use:
        return Use(self.count, self.room)

    @property
    def pairing(self) -> Pairing | None:
        """The shape that assigns secondaries, for plans that choose a secondary themselves.

        Every demand has one if the batch makes or moves a mirrored instance.
        """
        return cast("Pairing | None", next((s for s in self.shapes if s.key == SECONDARY), None))

    def under(self, constraints: Sequence[Constraint]) -> "Demand":
        return Demand(self.part, self.positions, constraints, self.scores)

    def without(self, key: Hashable) -> "Demand":
        """Return this demand without one shape, which the caller then checks in its own way."""
        return self.under([rule for rule in self.constraints if rule.key != key])

    def locally(self) -> "Demand":
        """Return this demand with only the rules that judge each host by itself."""
        return self.under([rule for rule in self.constraints if rule.is_local])

    def relaxed(self) -> "Demand":
        """Return this demand as the solver can model it. That is itself if the model is exact."""
        rules = [each for rule in self.constraints for each in rule.relaxed(self.count)]
        return self if rules == list(self.constraints) else self.under(rules)

    def sift(self, tally: Tally) -> tuple[Bools, dict[str, int]]:
        """Flag the hosts that can take one more instance, and count the rest by cause."""
        return sift([v for rule in self.constraints for v in rule.verdicts(tally.get(rule.key))])

    def charged(self, tally: Tally, rows: Rows) -> Tally:
        """Return the tally after one instance has gone to each of ``rows``."""
        after = dict(tally)
        for shape in self.shapes:
            after[shape.key] = shape.charged(tally.get(shape.key), rows)
        for score in self.scores:
            after[score.key] = score.measure.charged(tally.get(score.key), rows)
        return after


@dataclass(frozen=True, eq=False)
class Problem:
    """All that a driver needs to place a *batch*, which is the instances of one request."""

    fleet: Fleet
    demands: Sequence[Demand]
    ignored_hints: tuple[str, ...]
    fewest_hosts: bool

    @property
    def count(self) -> int:
        return sum([len(demand.positions) for demand in self.demands])

    @cached_property
    def costly(self) -> Bools:
        """Flags the empty hosts if the objective is to use the fewest hosts, and else none."""
        return (self.fleet.instances == 0) & self.fewest_hosts

    def tally(self, rows: Sequence[Rows]) -> Tally:
        """Return the loads of a batch that gives each demand these rows."""
        tally: Tally = {}
        for demand, taken in zip(self.demands, rows, strict=True):
            tally = demand.charged(tally, taken)
        return tally

    def relaxed(self) -> "Problem":
        """Return this problem as the solver can model it. That is itself if the model is exact."""
        demands = [demand.relaxed() for demand in self.demands]
        return self if demands == list(self.demands) else replace(self, demands=demands)

    def allows(self, rows: Sequence[Rows]) -> bool:
        """Return whether a batch that gives each demand these rows is whole and is allowed."""
        tally = self.tally(rows)
        return all(
            len(taken) == demand.count
            and all(rule.allows(tally.get(rule.key), taken) for rule in demand.constraints)
            for demand, taken in zip(self.demands, rows, strict=True)
        )

    def assignments(self, choices: Sequence[Sequence[int]]) -> list[list[Assignment]]:
        """Return what the shapes assign on each of the rows in ``choices``, in the same layout.

        ``choices`` has, for each instance in request order, its chosen row and then its alternates.
        The list is empty if no shape assigns anything, which is the usual case.
        """
        assigning = [(s, s.assigns, d) for d in self.demands for s in d.shapes if s.assigns]
        if not assigning:
            return []
        found: list[list[Assignment]] = [[{} for _ in rows] for rows in choices]
        tally: dict[Hashable, Load] = {}
        for shape, name, demand in assigning:
            for position in demand.positions:
                load, row = tally.get(shape.key), choices[position][0]
                found[position][0][name] = assigned = shape.assign(load, row)
                tally[shape.key] = shape.charged_with(load, row, assigned)
        for shape, name, demand in assigning:
            # A lone instance's alternates stand in for it. Any other's must fit beside the batch.
            assign = cache(partial(shape.assign, tally[shape.key] if self.count > 1 else None))
            for position in demand.positions:
                for row, assignment in zip(choices[position][1:], found[position][1:], strict=True):
                    assignment[name] = assign(row)
        return found


def pose(
    state: State,
    request: Request,
    rulebook: Rulebook,
    now: float,
    findings: Sequence[Findings] = (),
    is_fleeting: bool = False,
) -> Problem:
    """Apply the rules to a request.

    A problem stays valid for good, unless it ``is_fleeting``. Such a problem is quicker to pose, as
    it uses the state's own gauges, but it holds only until the state next changes.
    """
    pieces = list(split(state, request, rulebook.settings))
    if len(pieces) > MAX_DEMANDS:
        raise InvalidRequest(f"a request may have at most {MAX_DEMANDS} parts and moving instances")
    settings = rulebook.settings
    parts = [piece.part for piece in pieces]
    batch = BatchContext(state, settings, now, parts, request.nova, is_fleeting)
    policies = PolicyCheck(state, batch.instance_keys)
    demands, ignored = [], set()
    for number, part, positions, home in pieces:
        for group in part.groups:
            policies.admit(part.project_id, group)
        context = RuleContext(batch, part, home, findings[number] if findings else NO_FINDINGS)
        demands.append(Demand(part, positions, *rulebook.apply(context)))
        ignored.update(rulebook.ignored_hints(context))
    if len(demands) > 1:
        _agree(demands)
    if request.objective and settings.driver != "solver":
        ignored.add("objective")
    fewest = (request.objective or settings.objective) == "fewest_hosts"
    fewest &= not request.is_rebuild  # A rebuild takes no room.
    return Problem(batch.fleet, demands, tuple(sorted(ignored)), fewest)


def _agree(demands: Sequence[Demand]) -> None:
    """Let the shapes that share a key settle what they must have in common."""
    sharing: dict[Hashable, list[Shape]] = defaultdict(list)
    for shape in (shape for demand in demands for shape in demand.shapes):
        sharing[shape.key].append(shape)
    for peers in sharing.values():
        peers[0].agree(peers)
