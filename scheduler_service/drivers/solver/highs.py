"""A mixed-integer program that HiGHS solves within a deadline."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import highspy
import pulp

from scheduler_service.drivers.solver.timing import Deadline


class Outcome(NamedTuple):
    is_optimal: bool
    bound: float  # No solution has a higher objective than this.


class _HiGHS(pulp.HiGHS):  # type: ignore[misc]
    """Sets the time limit after the model is loaded. PuLP would not count the loading."""

    def __init__(self, deadline: Deadline) -> None:
        # Feasibility jump costs a small model more than all the rest of its solve.
        super().__init__(msg=False, gapRel=0, gapAbs=1e-9, mip_heuristic_run_feasibility_jump=False)
        self._deadline = deadline
        self._left_before_loading = deadline.seconds_left()

    def callSolver(self, lp: Any) -> None:
        left = self._deadline.seconds_left()
        left -= (self._left_before_loading - left) / 2  # Keep time to read the answer back.
        if left <= 0:
            raise TimeoutError
        lp.solverModel.setOptionValue("time_limit", float(left))
        super().callSolver(lp)


class TimedProgram:
    """Building or solving it raises ``TimeoutError`` if the deadline passes with no solution."""

    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._left_before_building = deadline.seconds_left()
        self._lp = pulp.LpProblem("batch", pulp.LpMaximize)
        self._names = (f"v{number}" for number in itertools.count())

    def variable(self, most: int, whole: bool = True) -> Any:
        self._deadline.check()
        return self._lp.add_variable(
            next(self._names), 0, most, "Integer" if whole else "Continuous"
        )

    def require(self, comparison: Any) -> None:
        self._deadline.check()
        self._lp += comparison

    def most(self, variable: Any) -> int:
        return int(variable.upBound)

    def total(self, terms: Iterable[Any]) -> Any:
        return pulp.lpSum(terms)

    def optimise(self, objective: Any) -> Outcome | None:
        """Give the variables the values that make the objective highest.

        Return ``None`` if it is proved that there is no solution.
        """
        self._lp += objective
        # Handing the model over cannot be interrupted, and takes about as long as building it.
        if 2 * self._deadline.seconds_left() < self._left_before_building:
            raise TimeoutError
        self._lp.solve(_HiGHS(self._deadline))

        # PuLP 3 calls any answer optimal, even at the time limit. HiGHS itself knows better.
        highs = self._lp.solverModel
        status, info = highs.getModelStatus(), highs.getInfo()
        if status == highspy.HighsModelStatus.kInfeasible:
            return None
        is_optimal = status == highspy.HighsModelStatus.kOptimal
        if not is_optimal and status != highspy.HighsModelStatus.kTimeLimit:
            raise RuntimeError(f"HiGHS failed: {highs.modelStatusToString(status)}")
        if info.primal_solution_status != highspy.SolutionStatus.kSolutionStatusFeasible:
            raise TimeoutError
        minimises = highs.getObjectiveSense()[1] == highspy.ObjSense.kMinimize
        return Outcome(is_optimal, info.mip_dual_bound * (-1 if minimises else 1))
