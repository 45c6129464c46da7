"""What a method of solving returns, unless it has proved that the batch cannot fit."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler_service.model.decision import SolverStatus

OPTIMAL = SolverStatus("optimal", 0.0)

BatchRows = Sequence[Sequence[int]]  # For each demand, a row for each instance.


class Answer(NamedTuple):
    rows: BatchRows
    status: SolverStatus


def feasible(value: float, bound: float) -> SolverStatus:
    """Return the status of an answer that is not proved best.

    Its gap is the distance from its value to a bound on the optimum, as a share of the larger of
    the two.
    """
    return SolverStatus("feasible", float(abs(bound - value) / (max(abs(bound), abs(value)) or 1)))
