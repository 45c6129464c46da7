"""Improves a greedy plan with the solver, and finds out whether any plan could be better.

A plan is better if it *gains* more, up to what is wanted, or gains as much in fewer moves.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from scheduler_service.drivers.solver.answer import OPTIMAL
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.decision import SolverStatus
from scheduler_service.model.host import node_key
from scheduler_service.planning import sorts
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import ConsolidateOptions, RoomOptions
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.sandbox import Sandbox
from scheduler_service.planning.sorts import Scope

if TYPE_CHECKING:
    from scheduler_service.planning.move_program import MoveProgram, Transfer

_FINAL_STATE = 0
# One stage is quickest, and is nearly always as good. The final state alone then gives a proof.
_STAGES = (1, _FINAL_STATE, 2, 3, 4)


class Attempt(NamedTuple):
    plan: Plan
    gain: int


class Goal(ABC):
    """What a plan is to gain. Each attempt works on its own copy of the sandbox."""

    def __init__(
        self, sandbox: Sandbox, options: ConsolidateOptions | RoomOptions, wanted: float
    ) -> None:
        self.sandbox, self.options, self.wanted = sandbox, options, wanted
        self.budget = math.inf if options.max_moves is None else options.max_moves

    def builder(self) -> PlanBuilder:
        return PlanBuilder(self.sandbox.fork(), self.options, max_moves=self.options.max_moves)

    def merit(self, attempt: Attempt) -> tuple[float, int]:
        return min(attempt.gain, self.wanted), -len(attempt.plan.moves)

    @abstractmethod
    def is_plainly_best(self, attempt: Attempt) -> bool:
        """Return whether a simple count of moves shows that no plan is better."""

    @abstractmethod
    def promising_rows(self) -> Iterable[int]:
        """Return the rows that a better plan is likeliest to use, the likeliest first."""

    @abstractmethod
    def formulate(self, program: "MoveProgram") -> Any:
        """Add the goal to a program, and return the expression of the gain."""

    @abstractmethod
    def attempt_from(self, program: "MoveProgram") -> Attempt | None:
        """Return the plan of a solved program, or None if the rules do not allow it."""

    @property
    def is_modelled(self) -> bool:
        """Whether ``formulate`` allows all that the goal really allows."""
        return True


def improved(goal: Goal, best: Attempt, deadline: Deadline) -> tuple[Attempt, SolverStatus]:
    """Return the best plan that is found by the deadline, and whether it is proved the best.

    The proof is about the moves if the plan gains all that is wanted, and else about the gain.
    """
    if goal.is_plainly_best(best):
        return best, OPTIMAL
    search = _Search(goal, best)
    with suppress(TimeoutError):
        search.run(deadline)
    return search.best, OPTIMAL if search.is_proved else SolverStatus("feasible", None)


class _Search:
    def __init__(self, goal: Goal, best: Attempt) -> None:
        self._goal, self.best, self.is_proved = goal, best, False
        self._lacks_order = False  # Whether a better final state is known, but no way to reach it.
        self._bound: tuple[float, int] | None = None  # No plan has more merit.

    def run(self, deadline: Deadline) -> None:
        if not (rows := self._rows()):
            return
        deadline.check()
        scope = sorts.scope_of(self._goal.builder(), rows)
        may_prove = scope.is_whole and self._goal.is_modelled
        for stages in _STAGES if scope.sorts else (_FINAL_STATE,):
            if stages > 1 and (self._goal.options.claim or not self._lacks_order):
                break
            try:
                is_hopeless = self._solve(scope, stages, deadline.share(0.5 if stages == 1 else 1))
            except TimeoutError:
                if stages != 1:
                    raise
                is_hopeless = False
            self.is_proved = self._goal.is_plainly_best(self.best) or (is_hopeless and may_prove)
            if self.is_proved or is_hopeless:
                break

    def _rows(self) -> list[int]:
        """Return the rows for the solver, or none if the greedy plan alone uses too many."""
        row_of = self._goal.sandbox.state.fleet.row_of
        rows = dict.fromkeys(row_of[node_key(h.host, h.node)] for h in self.best.plan.hosts)
        if len(rows) > sorts.MOST_ROWS:
            return []
        rows |= dict.fromkeys([*self._goal.promising_rows(), *range(len(row_of))])
        return sorted(list(rows)[: sorts.MOST_ROWS])

    def _solve(self, scope: Scope, stages: int, deadline: Deadline) -> bool:
        """Look for a better plan. Return whether the scope is now known to hold none."""
        from scheduler_service.planning.move_program import MoveProgram  # PuLP is slow to import.

        goal, program = self._goal, MoveProgram(scope, stages, deadline)
        movable = sum(len(keys) for sort in scope.sorts for keys in sort.members.values())
        most_moves = int(min(goal.budget, movable * max(stages, 1)))
        gained, fewer = goal.merit(self.best)
        # The objective counts from the best plan's gain, which keeps its numbers small.
        possible = goal.formulate(program) - gained
        extra = program.variable(int(min(goal.wanted - gained, 2**31)))
        program.require(extra <= possible)
        program.require(program.moves <= most_moves)
        objective = (max(most_moves, -fewer) + 1) * extra - program.moves
        program.require(objective >= fewer + 1)
        if gained < goal.wanted:
            program.require(extra >= 1)
        if (outcome := program.optimise(objective)) is None:
            return stages == _FINAL_STATE
        if stages == _FINAL_STATE and outcome.is_optimal:
            self._bound = (gained + round(extra.varValue), -round(program.moves.value()))
        if (found := goal.attempt_from(program)) and goal.merit(found) > goal.merit(self.best):
            self.best = found
        self._lacks_order |= stages == _FINAL_STATE and not found
        merit, bound = goal.merit(self.best), self._bound
        return bound is not None and (merit >= bound or bound[0] <= merit[0] < goal.wanted)


def carry_out(builder: PlanBuilder, program: "MoveProgram", why: dict[int, str]) -> bool:
    """Take a program's moves in an order that the rules allow, and return whether there is one.

    ``why`` has the reasons for leaving some rows. Any other move only makes way for those.
    """
    members = [{row: list(keys) for row, keys in s.members.items()} for s in program.scope.sorts]
    nodes = builder.sandbox.state.fleet.keys

    def left_over(transfers: Sequence["Transfer"]) -> Iterator["Transfer"]:
        for transfer in transfers:
            sort, source, target = transfer
            step = {(key := members[sort][source][0]): (nodes[target],)}
            if builder.must_wait([key]) or not builder.allows(step):
                yield transfer
            else:
                builder.take(step, why.get(source, "Its room is needed for another move."))
                members[sort].setdefault(target, []).append(members[sort][source].pop(0))

    for waiting in program.transfers():
        builder.end_stage()
        while waiting := list(left_over(waiting)):
            if not builder.end_stage():
                return False
    return True


def reported(attempt: Attempt, status: SolverStatus, gains: Sequence[str], **extras: Any) -> Plan:
    return replace(
        attempt.plan, gains=gains, extras={**attempt.plan.extras, **extras, "solver": status}
    )
