"""What the drivers have in common: their contract, and placing a batch one instance at a time."""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from numpy.random import Generator

from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.model.decision import SolverStatus
from scheduler_service.model.reason import Reason
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Bools
from scheduler_service.rules.problem import Demand, Problem, Tally
from scheduler_service.rules.shapes import Load, Shape

Finalists = dict[int, dict[str, float]]  # Each weigher's score, for the best few rows in order.


@dataclass(frozen=True)
class Placed:
    """A driver's answer when every instance of the batch has a host."""

    # For each instance in request order: the rows of its choice, then of its alternates.
    choices: Sequence[Sequence[int]]
    causes: dict[str, int]
    finalists: Finalists = field(default_factory=dict)
    solver: SolverStatus | None = None

    def rows(self, problem: Problem) -> list[list[int]]:
        """Return the chosen rows, grouped by demand."""
        return [[self.choices[position][0] for position in d.positions] for d in problem.demands]


@dataclass(frozen=True)
class Stuck:
    """A driver's answer when no host can take the next instance of ``demand``.

    ``placed`` instances had found a host by then, and ``tally`` holds their loads.
    """

    demand: Demand
    tally: Tally
    placed: int
    timed_out: bool = False
    proof: Reason | None = None


@dataclass(frozen=True)
class Proposal:
    """What a search found. The fleet may have changed since, so it must be checked again."""

    nodes: Sequence[str] = ()  # A node's key for each instance, in request order; or none.
    solver: SolverStatus | None = None
    out_of_time: bool = False
    unpinned: bool = False  # The search did not keep any instance on its current host.


# Slow work, to be run outside the lock. It is passed a function that returns the seconds left.
Search = Callable[[Callable[[], float]], Proposal]


class Driver(Protocol):
    def __call__(
        self, problem: Problem, settings: Settings, rng: Generator, proposal: Proposal | None
    ) -> Placed | Stuck | Search:
        """Place the whole batch, or none of it.

        A driver that returns a search is called again, on a fresh problem, with what that found.
        """


class Picker(Protocol):
    """Chooses among the open hosts of a ``FeasibleHosts``. Each driver has its own way."""

    def pick(self) -> int | None:
        """Return the row for the next instance, or ``None`` if no host is open."""

    def follow(self, row: int) -> None:
        """Take note that an instance has just been placed on ``row``."""

    def runners_up(self, number: int, among: Bools) -> list[int]: ...

    def finalists(self, choice: int) -> Finalists: ...


PickerFactory = Callable[[FeasibleHosts], Picker]


def fill(feasible: FeasibleHosts, picker: Picker) -> Iterator[int]:
    """Take hosts until the demand is met or none is open. Yield each row before it is taken."""
    for _ in range(feasible.demand.count):
        if feasible.rows:
            picker.follow(feasible.rows[-1])
        if (row := picker.pick()) is None:
            return
        yield row
        feasible.take(row)


def place_in_turn(
    problem: Problem, settings: Settings, picker_for: PickerFactory
) -> Placed | Stuck:
    """Place the instances one at a time, in order, and never go back on a choice."""
    tally: Tally = {}
    rows: list[list[int]] = []
    first_view, is_batch = None, problem.count > 1
    for demand in problem.demands:
        feasible = FeasibleHosts(demand, tally)
        picker = picker_for(feasible)
        for row in fill(feasible, picker):
            first_view = first_view or (feasible.causes, picker.finalists(row))
        rows.append(feasible.rows)
        if len(feasible.rows) < demand.count:
            return Stuck(demand, demand.charged(tally, feasible.rows), sum(map(len, rows)))
        if is_batch:
            tally = demand.charged(tally, feasible.rows)
    assert first_view  # A batch is never empty.
    if is_batch:
        return Placed(with_alternates(problem, rows, tally, settings, picker_for), *first_view)
    # A lone instance's alternates stand in for it, so they are ranked without it.
    [[row]] = rows
    cells = problem.fleet["cell"]
    others = cells.where(operator.eq, cells[row]).copy()
    others[row] = False
    return Placed([[row, *picker.runners_up(settings.max_attempts - 1, others)]], *first_view)


def with_alternates(
    problem: Problem,
    rows: Sequence[Sequence[int]],
    tally: Tally,
    settings: Settings,
    picker_for: PickerFactory,
) -> list[list[int]]:
    """Return each choice, followed by the best hosts of its cell that the batch did not take."""
    untaken = ~problem.fleet.mask(row for taken in rows for row in taken)
    cells = problem.fleet["cell"].codes
    choices: list[list[int]] = [[] for _ in range(problem.count)]
    for demand, taken in zip(problem.demands, rows, strict=True):
        picker = picker_for(FeasibleHosts(demand.locally(), tally, taken[-1]))
        wide = [shape for shape in demand.shapes if not shape.is_local]
        spare: dict[Hashable, list[int]] = {}
        for position, row in zip(demand.positions, taken, strict=True):
            location = (cells[row], *(tuple(shape.domains.of(row)) for shape in wide))
            if location not in spare:
                among = untaken & (cells == cells[row])
                for shape in wide:
                    among &= _stand_ins(shape, tally[shape.key], row)
                spare[location] = picker.runners_up(settings.max_attempts - 1, among)
            choices[position] = [row, *spare[location]]
    return choices


def _stand_ins(shape: Shape, load: Load, row: int) -> Bools:
    """Flag the hosts that one instance could have in place of ``row``, if no other moved."""
    others = shape.without(load, row)
    if shape.holds(others):
        return shape.fits(others)
    its_domains = shape.domains.count([row])  # The batch is valid only with an instance in these.
    return shape.fits(others) & (shape.domains.total(its_domains) == its_domains.sum())
