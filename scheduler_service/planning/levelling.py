"""Evens out the hosts' levels, by always relieving the highest host that can be relieved.

A move must lower its source, and leave its target at least the *least gain* below where the source
was. So the highest levels only ever fall, which means that the search ends and never goes back.
"""

import heapq
from collections.abc import Hashable, Sequence

import numpy as np

from scheduler_service.model.values import MEMORY_MB, Bools
from scheduler_service.planning.exits import Exit, exits
from scheduler_service.planning.gauges import Gauge
from scheduler_service.planning.moves import PlanBuilder

_ROUNDING = 1e-9
_NEAR_BEST = 0.7  # A smaller instance is preferred if its move does this share of the most good.


class Levelling:
    """A *pool* is the hosts that may exchange instances: usually those of one zone."""

    def __init__(
        self, builder: PlanBuilder, gauge: Gauge, usable: Bools, least_gain: float
    ) -> None:
        self._builder, self._sandbox, self._gauge = builder, builder.sandbox, gauge
        self._fleet, self._usable, self._least_gain = (
            builder.sandbox.state.fleet,
            usable,
            least_gain,
        )
        self._pools = builder.pools()
        self._summaries: dict[int, tuple[Bools, int, float]] = {}
        # The lowest level that each kind of move was last seen to reach. It spares a pass over all
        # the hosts for each of the many instances that are alike, and that no move would help.
        self._floors: dict[Hashable, float] = {}

    def run(self) -> None:
        """Go round until a round finds no move, even with the earlier moves finished."""
        while self._round() or (self._builder.moves_left and self._builder.end_stage()):
            pass

    def _round(self) -> bool:
        """Visit the hosts from the highest down. Return whether anything moved."""
        levels, rows = self._gauge.levels, np.flatnonzero(self._usable)
        queue = list(zip((-levels[rows]).tolist(), rows.tolist(), strict=True))
        heapq.heapify(queue)
        self._floors, has_moved = {}, False
        while queue and self._builder.moves_left:
            negated, source = heapq.heappop(queue)
            if -negated == levels[source] and (target := self._relieve(source)) is not None:
                has_moved = True
                for row in (source, target):
                    heapq.heappush(queue, (-levels.item(row), row))
                self._sandbox.progress(self._builder.move_count, self._builder.max_moves)
        return has_moved

    def _summary(self, pool: int) -> tuple[Bools, int, float]:
        """Return a pool's hosts, the row of its lowest, and their mean level."""
        if pool not in self._summaries:
            inside, levels = self._usable & (self._pools == pool), self._gauge.levels
            lowest = int(np.where(inside, levels, np.inf).argmin())
            self._summaries[pool] = inside, lowest, float(levels[inside].mean())
        return self._summaries[pool]

    def _relieve(self, source: int) -> int | None:
        """Make the best move off a host, and return the row of its target."""
        gauge, pool = self._gauge, self._pools.item(source)
        _, lowest, mean = self._summary(pool)
        ceiling = gauge.levels[source] - max(self._least_gain - _ROUNDING, _ROUNDING)
        if gauge.levels[lowest] >= ceiling:
            return None
        ways = list(exits(self._builder, self._fleet.keys[source]))
        best, most_good, tried = None, -np.inf, set()
        for good, way in self._in_order(ways, source, lowest, mean):
            if good <= most_good + _ROUNDING:
                break
            if (likeness := self._likeness(way, pool)) not in tried:
                tried.add(likeness)
                target, excess = self._target(way, pool, ceiling)
                if target is not None and good - excess > most_good:
                    best, most_good = (way, target), good - excess
        if best is None:
            return None
        self._move(source, *best, lowest)
        del self._summaries[pool]
        return best[1]

    def _in_order(
        self, ways: Sequence[Exit], source: int, lowest: int, mean: float
    ) -> list[tuple[float, Exit]]:
        """Return the moves that lower a host, each with the good that it would do, the best first.

        Each is judged as if it went to the lowest host. Taking a host below the mean does no
        further good, as it would only have to be filled again. An instance that the plan has moved
        already comes last.
        """
        if not ways:
            return []
        gauge, level = self._gauge, self._gauge.levels[source]
        amounts = np.array(list(map(gauge.amounts, ways)))
        left = gauge.with_each(source, -amounts)
        good = level - np.maximum(left, gauge.with_each(lowest, amounts))
        if level > mean:
            good = np.minimum(good, level - mean)
        again = [self._builder.has_moved(way.key) for way in ways]
        good = (np.minimum(good, _NEAR_BEST * good.max()) - level * np.array(again)).tolist()
        helpful = np.flatnonzero(left < level - _ROUNDING).tolist()
        helpful.sort(
            key=lambda n: (-good[n], ways[n].amounts.get(MEMORY_MB, 0), left[n], ways[n].key)
        )
        return [(good[n], ways[n]) for n in helpful]

    def _likeness(self, way: Exit, pool: int) -> Hashable:
        """Return a value that is equal for the moves that would have the same target."""
        return pool, self._gauge.amounts(way), way.kind, self._sandbox.likeness(way.key, way.claim)

    def _target(self, way: Exit, pool: int, ceiling: float) -> tuple[int | None, float]:
        """Return the allowed host that a move would leave lowest, if that is below the ceiling.

        Also return how much lower a host could have ended if the rules allowed them all.
        """
        builder, amounts = self._builder, self._gauge.amounts(way)
        by_size, by_rules = (pool, amounts), self._likeness(way, pool)
        if max(self._floors.get(kind, 0) for kind in (by_size, by_rules)) > ceiling:
            return None, 0
        after = np.where(self._summary(pool)[0], self._gauge.with_one(amounts), np.inf)
        self._floors[by_size] = after.min()
        if self._floors[by_size] > ceiling or builder.must_wait([way.key]):
            return None, 0
        targets = way.targets(builder)
        self._floors[by_rules] = np.where(targets, after, np.inf).min()
        target = way.best(builder, targets & (after <= ceiling), after)
        return target, 0 if target is None else after[target] - self._floors[by_size]

    def _move(self, source: int, way: Exit, target: int, lowest: int) -> None:
        gauge = self._gauge
        high, low = gauge.levels[[source, lowest]]
        why = f"Its host is {high:.0%} {gauge.adjective}, and the {gauge.lowest} is {low:.0%}."
        gauge.move(gauge.amounts(way), source, target)
        self._builder.take({way.key: way.ends(self._fleet.keys[target])}, why)
