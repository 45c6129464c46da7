"""Chooses many moves together, as a mixed-integer program.

It counts moves by host and by *sort* of instance, not one by one. It knows only the rules that can
be put as a set of hosts or as an amount, so the real rules must still judge its answer.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from scheduler_service.drivers.solver.highs import TimedProgram
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.planning.sorts import Scope

Terms = dict[int, list[Any]]  # By row.
_MOST_UNITS = 8


class Transfer(NamedTuple):
    sort: int  # An index into the scope's sorts.
    source: int
    target: int


class MoveProgram(TimedProgram):
    """The moves are made in ``stages``, and a move frees its source only for later stages.

    With no stages, only the final state must be valid. Every real plan is then a solution, so its
    optimum is a bound on them all, though there may be no order in which to make its moves.
    """

    def __init__(self, scope: Scope, stages: int, deadline: Deadline) -> None:
        super().__init__(deadline)
        self.scope, self.stages = scope, stages
        self.departures: Terms = defaultdict(list)
        self._arrivals: Terms = defaultdict(list)
        self._net_departures: list[Terms] = [defaultdict(list) for _ in scope.sorts]
        # Each term of these is an amount and a count.
        self._taken: dict[Hashable, Terms] = defaultdict(lambda: defaultdict(list))
        self._flows: list[list[tuple[dict[int, Any], dict[int, Any]]]] = []
        for _ in range(max(stages, 1)):
            self._add_stage()
        self.moves = self.total(each for own in self.departures.values() for each in own)

    def limit(self, dimension: Hashable, row: int, room: int, *more: tuple[int, Any]) -> None:
        """Keep what the moves so far add to a host within its room, along with any ``more``.

        The solver's first estimate lets half an instance go into a hole of half its size. So the
        limit is repeated in whole units of each size, by mixed-integer rounding. That rules out no
        solution, and makes proofs many times quicker.
        """
        terms = [*self._taken[dimension][row], *more]
        self.require(self.total(amount * count for amount, count in terms) <= room)
        units = sorted({n for n, _ in terms if n > 0 and room % n})
        for unit in units[-_MOST_UNITS:]:
            rest = room % unit
            rounded = (
                (amount // unit + max(amount % unit - rest, 0) / (unit - rest)) * count
                for amount, count in terms
            )
            self.require(self.total(rounded) <= room // unit)

    def empty_if(self, row: int, switch: Any) -> None:
        """If the switch is on, have all of a row's instances leave it, and none arrive."""
        held: Counter[Hashable] = Counter()
        for sort, flows in zip(self.scope.sorts, zip(*self._flows, strict=True), strict=True):
            if count := len(sort.members.get(row, ())):
                self.require(self.total(leaving[row] for leaving, _ in flows) >= count * switch)
                held.update({dimension: n * count for dimension, n in sort.frees.items()})
        for count in self._arrivals[row]:
            self.require(count <= self.most(count) * (1 - switch))
        for dimension in (each for each in held if each in self.scope.rooms):
            # This follows from the rest, but it gives the solver a much closer bound.
            room = max(int(self.scope.rooms[dimension][row]), 0)
            self.limit(dimension, row, room, (room + held[dimension], switch))

    def _add_stage(self) -> None:
        flows = [self._add_flow(number) for number in range(len(self.scope.sorts))]
        filled = set()
        for sort, (_, arriving) in zip(self.scope.sorts, flows, strict=True):
            for dimension, amount in sort.takes.items():
                for row, count in arriving.items():
                    self._taken[dimension][row].append((amount, count))
                    filled.add((dimension, row))

        def limit() -> None:
            for dimension, rooms in self.scope.rooms.items():
                for row in (row for row in self.scope.rows if (dimension, row) in filled):
                    self.limit(dimension, row, max(int(rooms[row]), 0))

        if self.stages:
            limit()
        for sort, (leaving, _) in zip(self.scope.sorts, flows, strict=True):
            for dimension, amount in sort.frees.items():
                for row, count in leaving.items():
                    self._taken[dimension][row].append((-amount, count))
        if not self.stages:
            limit()
        self._flows.append(flows)

    def _add_flow(self, number: int) -> tuple[dict[int, Any], dict[int, Any]]:
        """Add the counts of one sort that leave each host in a stage, and that arrive on each."""
        sort, net = self.scope.sorts[number], self._net_departures[number]
        everyone = sum(map(len, sort.members.values()))
        allowed = sort.allowed if self.stages else sort.conceivable
        leaving, arriving = {}, {}
        for row in self.scope.rows:
            present = len(sort.members.get(row, ()))
            if net[row]:  # An instance may move on from where an earlier stage has put it.
                leaving[row] = self.variable(everyone)
                self.require(leaving[row] + self.total(net[row]) <= present)
            elif present:
                leaving[row] = self.variable(present)
            most = everyone if allowed[row] else 0
            if self.stages == 1:
                rooms = (self.scope.rooms[key][row] // n for key, n in sort.takes.items() if n)
                most = int(min([most, *rooms]))
            if most > 0:
                arriving[row] = self.variable(most)
        for counts, terms, sign in ((leaving, self.departures, 1), (arriving, self._arrivals, -1)):
            for row, count in counts.items():
                terms[row].append(count)
                net[row].append(sign * count)
        self.require(self.total(leaving.values()) == self.total(arriving.values()))
        return leaving, arriving

    def transfers(self) -> Iterator[Sequence[Transfer]]:
        """Yield the solution's moves for each stage."""
        for flows in self._flows:
            found = []
            for number, (leaving, arriving) in enumerate(flows):
                gains = dict.fromkeys([*leaving, *arriving], 0)
                for counts, sign in ((leaving, -1), (arriving, 1)):
                    for row, count in counts.items():
                        gains[row] += sign * round(count.varValue)
                sources, targets = (
                    [row for row, gain in gains.items() for _ in range(sign * gain)]
                    for sign in (-1, 1)
                )
                found += [Transfer(number, *ends) for ends in zip(sources, targets, strict=True)]
            yield found
