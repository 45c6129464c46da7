"""Plans the moves that empty the most hosts, so that they can be switched off."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model import edits
from scheduler_service.model.values import Floats
from scheduler_service.planning import improving, losses, shares, words
from scheduler_service.planning.improving import Attempt, Goal
from scheduler_service.planning.mover import Mover, Targets
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import ConsolidateOptions
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.sandbox import Sandbox, quietly

if TYPE_CHECKING:
    from scheduler_service.planning.move_program import MoveProgram

_WHY = "Its host is being emptied, to be switched off."
_MOST_FAILURES = 20  # After this many in a row, a pool is taken to be full.
_RETREAT = 0.03  # The share of a pool's emptied hosts to give back, if too little is spare.


def consolidate(sandbox: Sandbox, options: ConsolidateOptions) -> Plan:
    goal = _EmptyHosts(sandbox, options)
    best, status = improving.improved(goal, goal.greedy(), Deadline(sandbox.countdown()))
    gains = list(goal.in_words(best, status.status == "optimal"))
    is_met = best.gain >= (options.hosts or 0)
    return improving.reported(best, status, gains, emptied=best.plan.closed, goal_met=is_met)


class _Candidate(NamedTuple):
    """A host that might be emptied."""

    name: str
    rows: range
    pool: int
    moves: int  # The fewest moves that could empty it.
    cost: Floats  # How much less its pool then has free, of each of ``shares.CLASSES``.


class _EmptyHosts(Goal):
    """A host that is empty already is given no instance, and is not counted as a gain.

    A *pool* is the hosts that may exchange instances, such as those of one zone.
    """

    options: ConsolidateOptions

    def __init__(self, sandbox: Sandbox, options: ConsolidateOptions) -> None:
        super().__init__(sandbox, options, options.hosts or math.inf)
        builder = PlanBuilder(sandbox, options, scored=False)
        fleet, mover, self._pools = sandbox.state.fleet, Mover(builder), builder.pools()
        self._fleet, self._usable = fleet, sandbox.usable()
        self._capacity, used = shares.capacities(fleet), shares.amounts_used(fleet)
        costs = np.where(self._usable, np.maximum(self._capacity, used), used)
        is_up = fleet.up(sandbox.now, sandbox.rulebook.settings.service_down_time)
        self._idle, self._pinned, self._in_use = list[str](), list[str](), 0
        self._switches: list[tuple[_Candidate, Any]] = []  # Those of the latest program.
        self._candidates: list[_Candidate] = []
        for name in dict.fromkeys(fleet["name"][row] for row in range(len(fleet))):
            rows, residents = fleet.rows_of_host(name), mover.residents(name)
            self._in_use += bool(residents)
            if not residents:
                self._idle += [name] * bool(self._usable[rows].any())
            elif not all(map(builder.is_free, residents)):
                self._pinned.append(name)
            elif is_up[rows[0]]:
                # A mirrored instance fails over, and then its mirror moves.
                mirrored = (i.claims[0] for i in residents if i.claims[0].secondary)
                moves = len(residents) + sum(fleet.row_of[c.node] in rows for c in mirrored)
                pool, cost = self._pools.item(rows[0]), costs[:, rows].sum(axis=1)
                self._candidates.append(_Candidate(name, rows, pool, moves, cost))
        self._is_open = self._usable & ~fleet.mask(
            r for n in self._idle for r in fleet.rows_of_host(n)
        )
        self._levels = shares.fullness(fleet)
        self._spare = self._free_by_pool(used)

    def _free_by_pool(self, used: Floats) -> Floats:
        """Return how much of each class each pool can give up, going by totals alone."""

        def by_pool(operation: np.ufunc, amounts: Floats) -> Floats:
            totals = np.zeros((self._pools.max(initial=0) + 1, len(amounts)))
            operation.at(totals, self._pools, amounts.T)
            return totals

        free = (self._capacity - used).clip(0)
        spare = by_pool(np.add, free * self._is_open)
        if self.options.keep_spare:  # The hardest loss is that of the largest host.
            largest = by_pool(np.maximum, self._capacity * self._usable)
            spare = np.minimum(spare, by_pool(np.add, free * self._usable) - largest)
        return spare

    def builder(self) -> PlanBuilder:
        builder = super().builder()
        builder.sandbox.disable(self._idle)
        return builder

    def greedy(self) -> Attempt:
        """Empty hosts in turn. While that leaves too little to lose a host, empty fewer."""
        quotas: dict[int, int] = {}
        while True:
            builder, emptied = self._empty_in_turn(quotas)
            attempt = self._finish(builder, emptied)
            if not (exposed := self._exposed_pools(builder) if emptied else set()):
                return attempt
            counts = Counter(each.pool for each in emptied)
            for pool in exposed & counts.keys() or counts.keys():
                quotas[pool] = counts[pool] - math.ceil(counts[pool] * _RETREAT)

    @cached_property
    def _order(self) -> list[_Candidate]:
        """The cheapest hosts come first or, if room will run out before moves do, the smallest."""
        scale = shares.reciprocal(self._capacity.sum(axis=1))
        cheapest = sorted(self._candidates, key=lambda c: (c.moves, self._levels[c.rows[0]]))
        smallest = sorted(cheapest, key=lambda c: round(4 * math.log2(c.cost @ scale + 1e-12)))
        return max(cheapest, smallest, key=lambda order: len(self._affordable(order, {})))

    def _affordable(
        self, order: Iterable[_Candidate], quotas: Mapping[int, int]
    ) -> list[_Candidate]:
        """Return the hosts that could be emptied in this order, if only totals mattered."""
        tally, chosen = _Tally(self._spare, quotas), list[_Candidate]()
        moves_left = self.budget
        for each in order:
            if len(chosen) < self.wanted and each.moves <= moves_left and tally.admits(each):
                chosen.append(each)
                tally.add(each)
                moves_left -= each.moves
        return chosen

    def _empty_in_turn(self, quotas: Mapping[int, int]) -> tuple[PlanBuilder, list[_Candidate]]:
        builder, tally = self.builder(), _Tally(self._spare, quotas)
        mover, emptied, failures = Mover(builder), list[_Candidate](), Counter[int]()
        hoped = self._affordable(self._order, quotas)
        ranks = self._fleet.mask(row for each in hoped for row in each.rows).astype(np.int64)
        targets = Targets(ranks, packs=True)
        for each in self._order:
            is_in_reach = len(emptied) < self.wanted and each.moves <= builder.moves_left
            if is_in_reach and failures[each.pool] < _MOST_FAILURES and tally.admits(each):
                if mover.empty(each.name, targets, _WHY, searches=False)[0] is None:
                    failures[each.pool] += 1
                    ranks[each.rows] = 0
                else:
                    failures[each.pool] = 0
                    emptied.append(each)
                    tally.add(each)
                    self.sandbox.progress(len(emptied), max(len(hoped), len(emptied)))
        return builder, emptied

    def _finish(self, builder: PlanBuilder, emptied: Sequence[_Candidate]) -> Attempt:
        state = builder.sandbox.state
        state.apply(edits.set_enabled(state, self._idle, True))
        plan = replace(builder.finish({}, ()), closed=sorted(each.name for each in emptied))
        return Attempt(plan, len(emptied))

    def _exposed_pools(self, builder: PlanBuilder) -> set[int]:
        """Return the pools with a host that could be lost before the plan, but not after it."""
        if not self.options.keep_spare:
            return set()
        names = self._indispensable(builder.sandbox)
        names = names and names - self._indispensable_before
        return {self._pools.item(self._fleet.rows_of_host(name)[0]) for name in names}

    @cached_property
    def _indispensable_before(self) -> set[str]:
        return self._indispensable(self.sandbox.fork())

    def _indispensable(self, sandbox: Sandbox) -> set[str]:
        sandbox.progress = quietly
        return {loss.name for loss in losses.failing(sandbox, "host", self.options.cross_zones)}

    def is_plainly_best(self, attempt: Attempt) -> bool:
        cheapest = sorted(each.moves for each in self._candidates)
        if attempt.gain >= self.wanted:
            return len(attempt.plan.moves) == sum(cheapest[: attempt.gain])
        return attempt.gain == len(cheapest) or sum(cheapest[: attempt.gain + 1]) > self.budget

    def promising_rows(self) -> Iterable[int]:
        sources = (row for each in self._order for row in each.rows)
        targets = np.argsort(np.where(self._is_open, self._levels, np.inf), kind="stable").tolist()
        return itertools.chain.from_iterable(zip(sources, targets, strict=False))

    @property
    def is_modelled(self) -> bool:
        return not self.options.keep_spare

    def formulate(self, program: "MoveProgram") -> Any:
        scope, present = program.scope, Counter[int]()
        for sort in scope.sorts:
            present.update({row: len(keys) for row, keys in sort.members.items()})
        within = [c for c in self._candidates if c.moves == sum(present[row] for row in c.rows)]
        self._switches = [(each, program.variable(1)) for each in within]
        by_row = {row: switch for each, switch in self._switches for row in each.rows}
        for row, switch in by_row.items():
            program.empty_if(row, switch)
        for row in scope.rows if program.stages == 1 else ():  # No other move could help.
            program.require(
                program.total(program.departures[row]) <= present[row] * by_row.get(row, 0)
            )
        for pool in sorted({each.pool for each in within}) if self.options.keep_spare else ():
            for line, spare in enumerate(self._spare[pool].tolist()):
                costs = (float(c.cost[line]) * on for c, on in self._switches if c.pool == pool)
                program.require(program.total(costs) <= max(spare, 0))
        return program.total(switch for _, switch in self._switches)

    def attempt_from(self, program: "MoveProgram") -> Attempt | None:
        builder, emptied = self.builder(), [c for c, on in self._switches if on.varValue > 0.5]
        builder.sandbox.disable([each.name for each in emptied])
        why = {row: _WHY for each in emptied for row in each.rows}
        if not improving.carry_out(builder, program, why):
            return None
        attempt = self._finish(builder, emptied)
        return None if self._exposed_pools(builder) else attempt

    def in_words(self, best: Attempt, is_proved: bool) -> Iterator[str]:
        wanted, in_use = self.options.hosts, words.counted(self._in_use, "host")
        limits = ["the limit on moves"] * (self.budget < math.inf)
        limits += ["the room that is kept spare"] * self.options.keep_spare
        within = f", given {words.joined(limits)}" * bool(limits)
        if best.gain:
            yield f"The plan empties {words.hosts(best.plan.closed)}, of {in_use} in use."
        if wanted and best.gain >= wanted:
            yield "No plan does that in fewer moves." if is_proved else "A shorter plan may exist."
        elif is_proved:
            yield f"No plan could empty {'more' if best.gain else 'a host'}{within}."
        else:
            yield f"No way was found to empty {'more' if best.gain else 'a host'}{within}."
        if self._pinned:
            yield (
                f"An instance that is pending, or may not move, keeps {words.hosts(self._pinned)} "
                "in use."
            )
        if self._idle:
            yield f"Nothing runs on {words.hosts(self._idle)} already."
        if self.options.keep_spare and best.gain:
            yield "Any other host that the fleet could lose before, it can still lose."


class _Tally:
    """What each pool can still give up, as hosts are chosen."""

    def __init__(self, spare: Floats, quotas: Mapping[int, int]) -> None:
        self._spare, self._quotas = spare.copy(), dict(quotas)

    def admits(self, host: _Candidate) -> bool:
        is_roomy = (host.cost <= self._spare[host.pool].clip(0)).all()
        return bool(is_roomy) and self._quotas.get(host.pool, 1) > 0

    def add(self, host: _Candidate) -> None:
        self._spare[host.pool] -= host.cost
        if host.pool in self._quotas:
            self._quotas[host.pool] -= 1
