"""Plans the fewest moves after which a request fits, or the most that fit for some moves."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from scheduler_service.drivers.solver.answer import OPTIMAL
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.request import Request
from scheduler_service.model.values import Ints
from scheduler_service.planning import capacity, improving, shares, sorts, words
from scheduler_service.planning.capacity import Supply
from scheduler_service.planning.clearing import WHY, Clearing, Need
from scheduler_service.planning.improving import Attempt, Goal
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import RoomOptions
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.sandbox import Sandbox, quietly
from scheduler_service.planning.slots import Slots
from scheduler_service.rules.shapes import room_under

if TYPE_CHECKING:
    from scheduler_service.planning.move_program import MoveProgram

_UNLIMITED = 2**51


def make_room(sandbox: Sandbox, options: RoomOptions, request: Request, supply: Supply) -> Plan:
    if len(request.parts) > 1:
        raise InvalidRequest(
            "make-room plans for one kind of instance: ask about each part by itself"
        )
    says_count = any(options.request.get(key) for key in ("num_instances", "instance_uuids"))
    count = options.count or (request.count if says_count or options.max_moves is None else None)
    deadline, goal = Deadline(sandbox.countdown()), _Room(sandbox, options, request, supply, count)
    if goal.before >= goal.wanted:
        best, status = goal.finish(goal.builder()), OPTIMAL
    else:
        best, status = improving.improved(goal, goal.greedy(deadline), deadline)
    gains = list(goal.in_words(best, status == OPTIMAL))
    fits = {"fits_before": goal.before, "fits_after": best.gain}
    return improving.reported(best, status, gains, **fits, goal_met=best.gain >= (count or 1))


class _Room(Goal):
    """The gain is how many instances fit, as ``capacity`` counts them."""

    def __init__(
        self,
        sandbox: Sandbox,
        options: RoomOptions,
        request: Request,
        supply: Supply,
        count: int | None,
    ) -> None:
        super().__init__(sandbox, options, count or math.inf)
        self._request, self._supply, [part] = request, supply, request.parts
        self.before = self._fits(sandbox)
        if self.before < self.wanted:
            self._supply = self._supply_after_moves()
        builder = PlanBuilder(sandbox, options, scored=False)
        self._demand = demand = capacity.unbounded(sandbox, part, self._supply.findings)
        self._dimensions = sorts.dimensions(demand)
        own = [each for each in self._dimensions if each.key in dict(part.resources)]
        if not own:
            raise InvalidRequest("make-room needs a request for some of the hosts' own resources")
        amounts, rooms = {str(each.key): each.amount for each in own}, [each.room for each in own]
        self._slots = slots = Slots(builder, self._most_slots(builder), amounts, rooms)
        is_simple = len(own) == len(demand.shapes) and (slots.before == demand.room).all()
        self._has_plain_rules = not (
            sandbox.state.fleet.standby.by_primary or sandbox.sees_residents
        )
        is_simple &= self._has_plain_rules and not (part.groups or part.hints or supply.at_once)
        self._need = Need(part, self._supply.findings, slots, None if is_simple else self._fits)

    def _most_slots(self, builder: PlanBuilder) -> Ints:
        """Return a bound on each host's slots, from the rules that amounts do not express."""
        demand, sandbox = self._demand, self.sandbox
        if sandbox.sees_residents or any(s.is_local and not s.dimensions() for s in demand.shapes):
            sandbox = sandbox.fork()
            movable = filter(builder.is_free, sandbox.state.instances.values())
            sandbox.put(dict.fromkeys(each.key for each in movable))
            demand = capacity.unbounded(sandbox, demand.part, self._supply.findings)
        inside = [each for each in demand.shapes if each.is_local and not each.dimensions()]
        most = room_under(inside, _UNLIMITED) if inside else _UNLIMITED
        return sorts.conceivable(demand) * most

    def _supply_after_moves(self) -> Supply:
        """Return what Placement would offer, as far as can be told without making the moves.

        Where it offers a host less than the host's totals allow, that limit is taken to stay.
        """
        findings = self._supply.findings
        if (offered := findings.offered) is None:
            return self._supply
        keys = self.sandbox.state.fleet.keys
        lifted = findings._replace(offered=dict.fromkeys(keys, _UNLIMITED))
        by_totals = capacity.unbounded(self.sandbox, self._request.parts[0], lifted).room.tolist()
        limits = {
            key: offered.get(key, 0) if offered.get(key, 0) < most else _UNLIMITED
            for key, most in zip(keys, by_totals, strict=True)
        }
        hopeful = Supply(findings._replace(offered=limits))
        is_pool_full = (
            capacity.count(self.sandbox, self._request, (), None, hopeful).fits > self.before
        )
        return self._supply if is_pool_full else hopeful

    def _fits(self, sandbox: Sandbox) -> int:
        progress, sandbox.progress = sandbox.progress, quietly
        fits = capacity.count(sandbox, self._request, (), None, self._supply).fits
        sandbox.progress = progress
        return fits

    def greedy(self, deadline: Deadline) -> Attempt:
        Clearing(builder := self.builder(), self._need, self.wanted, deadline).run()
        return self.finish(builder)

    def finish(self, builder: PlanBuilder) -> Attempt:
        plan = builder.finish({}, ())
        return Attempt(plan, self._fits(builder.sandbox) if plan.moves else self.before)

    def is_plainly_best(self, attempt: Attempt) -> bool:
        moves = len(attempt.plan.moves)
        if attempt.gain >= self.wanted and moves <= 1:
            return True
        if not (self._has_plain_rules and self.is_modelled):
            return False
        if attempt.gain >= self.wanted:
            return self._slots.most_after(moves - 1) < self.wanted
        return self._slots.most_after(self.budget) <= attempt.gain

    @property
    def is_modelled(self) -> bool:
        return self._supply.findings.offered is None

    def promising_rows(self) -> Iterable[int]:
        gains = self._slots.gains
        sources = sorted(gains, key=lambda row: min(n / gain for n, gain in gains[row].items()))
        levels = shares.fullness(self.sandbox.state.fleet) + (self._slots.before > 0)
        targets = np.argsort(
            np.where(self.sandbox.usable(), levels, np.inf), kind="stable"
        ).tolist()
        return itertools.chain.from_iterable(zip(sources, targets, strict=False))

    def formulate(self, program: "MoveProgram") -> Any:
        before, gains, added = self._slots.before, self._slots.gains, []
        for row in program.scope.rows:
            had, own = int(before[row]), gains.get(row, {})
            if program.stages and had > self._demand.room[row]:
                had, own = int(self._demand.room[row]), {}  # Amounts are not what it lacks.
            if not (had or own):
                continue
            slots = program.variable(most := had + max(own.values(), default=0))
            for dimension in self._dimensions:
                room, terms = int(dimension.room[row]), [(dimension.amount, slots)]
                if room < 0:  # An overfull host may stay so, unless it is to have a slot.
                    program.require(slots <= most * (switch := program.variable(1)))
                    terms.append((-room, switch))
                program.limit(dimension.key, row, max(room, 0), *terms)
            # Without this, the solver's bound would add up the fractions of slots on all hosts.
            for per_move, count, gain in _tangents(own):
                left = program.total(program.departures[row])
                program.require(slots - had <= gain + per_move * (left - count))
            added.append(slots - had)
        return program.total(added) + (self.before if program.stages else int(before.sum()))

    def attempt_from(self, program: "MoveProgram") -> Attempt | None:
        builder, why = self.builder(), dict.fromkeys(program.scope.rows, WHY)
        return self.finish(builder) if improving.carry_out(builder, program, why) else None

    def in_words(self, best: Attempt, is_proved: bool) -> Iterator[str]:
        fit = f"{words.counted(best.gain, 'such instance')} fit{'s' * (best.gain == 1)}"
        within = " within the limit on moves" * (self.budget < math.inf)
        if not best.plan.moves and best.gain:
            yield f"{fit} already."
        elif best.plan.moves:
            yield f"After the moves, {fit}, up from {self.before:,}."
        if best.gain >= self.wanted:
            if best.plan.moves:
                yield (
                    "No plan does that in fewer moves."
                    if is_proved
                    else "A shorter plan may exist."
                )
        elif not best.gain and not self._slots.most_after(math.inf):
            yield "No host could take such an instance, even with every movable instance gone."
        else:
            more = "more" if best.gain else "such an instance"
            none = "No plan could" if is_proved else "No way was found to"
            yield f"{none} make room for {more}{within}."
        if best.plan.moves and self._supply.findings.offered is not None:
            yield "This counts on hosts' totals, so check it with `capacity` after the moves."


def _tangents(gains: dict[int, int]) -> Iterator[tuple[float, int, int]]:
    """Yield the lines that lie just above a host's gains, each as a slope and a point on it."""
    count = gain = 0
    while later := [(g - gain) / (n - count) for n, g in gains.items() if n > count]:
        yield (slope := max(later)), count, gain
        count = list(gains)[len(gains) - len(later) + later.index(slope)]
        gain = gains[count]
