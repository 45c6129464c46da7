"""Improves a greedy plan with the solver, and finds out whether any plan could be better.

A plan is better if it *gains* more, up to what is wanted, or gains as much in fewer moves.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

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
_MOST_STAGES = 4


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
    """Asks the solver again and again for the fewest moves that beat the best plan so far.

    It finds that there are none much sooner than it finds the most that a budget can gain.
    """

    def __init__(self, goal: Goal, best: Attempt) -> None:
        self._goal, self.best, self.is_proved = goal, best, False

    def run(self, deadline: Deadline) -> None:
        if not (rows := self._rows()):
            return
        deadline.check()
        goal, scope = self._goal, sorts.scope_of(self._goal.builder(), rows)
        with suppress(TimeoutError):  # One stage is quickest, and is nearly always as good.
            self._climb(scope, 1, deadline.share(0.5))
        more_stages = range(2, 2 if goal.options.claim else _MOST_STAGES + 1)
        while not self.is_proved:
            ending, before = self._climb(scope, _FINAL_STATE, deadline), self.best
            self.is_proved |= ending == "none" and scope.is_whole and goal.is_modelled
            for stages in more_stages if ending == "no_order" else ():
                if self.best is before:
                    self._climb(scope, stages, deadline)
            if self.best is before:
                break

    def _rows(self) -> list[int]:
        """Return the rows for the solver, or none if the greedy plan alone uses too many."""
        row_of = self._goal.sandbox.state.fleet.row_of
        rows = dict.fromkeys(row_of[node_key(h.host, h.node)] for h in self.best.plan.hosts)
        if len(rows) > sorts.MOST_ROWS:
            return []
        rows |= dict.fromkeys([*self._goal.promising_rows(), *range(len(row_of))])
        return sorted(list(rows)[: sorts.MOST_ROWS])

    def _climb(
        self, scope: Scope, stages: int, deadline: Deadline
    ) -> Literal["none", "no_order", "no_gain"]:
        """Take better plans while there are any, and return what was wrong with the next one."""
        goal, wins = self._goal, 0
        while not self.is_proved:
            step = 2 ** max(wins - 2, 0)  # Most greedy plans are within two of the best.
            if not (program := self._solved(scope, stages, step, deadline)):
                if step == 1:
                    break
                wins = 0
            elif not (found := goal.attempt_from(program)):
                return "no_order"
            elif goal.merit(found) <= goal.merit(self.best):
                return "no_gain"
            else:
                self.best, self.is_proved, wins = found, goal.is_plainly_best(found), wins + 1
        return "none"

    def _solved(
        self, scope: Scope, stages: int, step: int, deadline: Deadline
    ) -> "MoveProgram | None":
        """Solve for ``step`` more gain or, if no more is wanted, for fewer moves."""
        from scheduler_service.planning.move_program import MoveProgram  # PuLP is slow to import.

        goal, best, program = self._goal, self.best, MoveProgram(scope, stages, deadline)
        program.require(goal.formulate(program) >= min(best.gain + step, goal.wanted))
        most_moves = goal.budget if best.gain < goal.wanted else len(best.plan.moves) - 1
        if most_moves < math.inf:
            program.require(program.moves <= most_moves)
        return program if program.optimise(-program.moves) else None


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
