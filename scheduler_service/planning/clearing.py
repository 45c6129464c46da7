"""The greedy way to make room: always move the few instances that free a slot most cheaply.

One move at a time would not do, since often no single move frees a slot.
"""

import heapq
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.claim import Instance
from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Part
from scheduler_service.model.values import Ints, fold
from scheduler_service.planning import capacity
from scheduler_service.planning.mover import Mover, Targets
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.sandbox import Sandbox, largest_first, units
from scheduler_service.planning.slots import Slots

WHY = "Its room is needed for the request."


class Need(NamedTuple):
    """The instance to make room for."""

    part: Part
    findings: Findings
    slots: Slots
    # This counts how many fit by all the rules. It is None if counting the slots is enough.
    fits: Callable[[Sandbox], int] | None


class Clearing:
    def __init__(self, builder: PlanBuilder, need: Need, wanted: float, deadline: Deadline) -> None:
        self._builder, self._sandbox, self._mover = builder, builder.sandbox, Mover(builder)
        self._need, self._slots, self._wanted = need, need.slots, wanted
        self._fleet = builder.sandbox.state.fleet
        # Asking the rules about every host can take minutes, but counting slots is always quick.
        self._deadline = deadline.share(0.7) if need.fits else Deadline()
        self._rooms = self._slots.rooms(builder)
        self._fits = self._count()
        self._stuck: set[Hashable] = set()  # The keys and likenesses of those that found no host.

    def run(self) -> None:
        """Go round the hosts, and again with the moves so far finished, until nothing helps."""
        while self._round() and not self._is_over() and self._builder.end_stage():
            self._stuck.clear()

    def _is_over(self) -> bool:
        return self._fits >= self._wanted or not self._builder.moves_left or self._deadline.passed

    def _round(self) -> bool:
        """Visit the hosts by the moves that a slot may cost there. Return whether any was freed."""
        gains, before = self._slots.gains, self._fits
        rows = np.flatnonzero(self._slots.most).tolist() if self._need.fits else gains
        queue = [(self._hope(row), row) for row in rows]
        heapq.heapify(queue)
        while queue and not self._is_over():
            hope, row = heapq.heappop(queue)
            if not 0 < len(leavers := self._leavers(row)) <= self._builder.moves_left:
                continue
            if (price := len(leavers) / self._gain(row, leavers)) <= hope:
                self._move(row, leavers)
            heapq.heappush(queue, (price, row))
        return self._fits > before

    def _hope(self, row: int) -> float:
        """Return a number of moves for each slot that a host is unlikely to beat."""
        missing, gains = self._wanted - self._fits, self._slots.gains.get(row, {})
        prices = [count / min(gain, max(missing, 1)) for count, gain in gains.items()]
        return min([*prices, 1] if self._need.fits else prices)

    def _gain(self, row: int, leavers: Sequence[Instance]) -> float:
        room, amounts = self._rooms[:, row], self._slots.amounts[:, 0]
        freed = np.sum([self._slots.freed_by(each) for each in leavers], axis=0)
        old, new = (max((each // amounts).min(), 0) for each in (room, room + freed))
        return max(min(new - old, self._wanted - self._fits), 1)

    def _leavers(self, row: int) -> list[Instance]:
        """Return few instances whose leaving would let a host take one more, or else none."""
        node, builder = self._fleet.keys[row], self._builder
        residents = self._sandbox.state.instances_on(node)
        free = [
            each
            for each in residents
            if builder.is_free(each)
            and node in builder.ends(each.key)
            and self._stuck.isdisjoint([each.key, self._mover.likeness(each)])
        ]
        leavers = self._slots.fewest_to_leave(self._rooms[:, row], free)
        if self._need.fits and free:
            with builder.finished():
                leavers = self._by_the_rules(row, leavers, free)
        keys = {each.key for each in leavers}
        return [i for unit in units(free) if any(i.key in keys for i in unit) for i in unit]

    def _by_the_rules(
        self, row: int, likely: list[Instance], free: Sequence[Instance]
    ) -> list[Instance]:
        """Return the ``likely`` if they are enough, or else a set of which each one is needed."""

        def room_without(instances: Sequence[Instance]) -> int:
            undo = self._sandbox.put(dict.fromkeys(each.key for each in instances))
            room = capacity.unbounded(self._sandbox, self._need.part, self._need.findings).room[row]
            self._sandbox.state.apply(undo)
            return int(room)

        now, leavers = room_without([]), largest_first(free)
        if likely and room_without(likely) > now:
            return likely
        if room_without(leavers) <= now:
            return []
        for instance in leavers[::-1]:
            if room_without(rest := [each for each in leavers if each is not instance]) > now:
                leavers = rest
        return leavers

    def _move(self, row: int, leavers: Sequence[Instance]) -> None:
        """Move these if that lets more fit. Otherwise, note one of them that is to stay."""
        builder, slots, first = self._builder, self._slots, largest_first(leavers)[0]
        kept = slots.count(self._rooms) * slots.amounts
        largest = np.max([slots.freed_by(each) for each in leavers], axis=0)[:, None]
        would_lose = (self._rooms - kept < largest).any(axis=0) & kept.any(axis=0)
        is_quick = not self._need.fits and all(map(self._mover.kind, leavers))
        ranks: Ints = (would_lose & (not is_quick)).astype(np.int64)
        targets = Targets(ranks, True, dict(zip(slots.names, kept, strict=True)))
        go_back = None if is_quick else builder.checkpoint()
        left = self._mover.move_off(self._fleet["name"][row], leavers, targets, WHY, searches=False)
        if left:
            self._stuck.update(map(fold, left))
            if is_quick and first.uuid in left:  # Then so will all that are like it.
                self._stuck.add(self._mover.likeness(first))
            return
        rooms, self._rooms = self._rooms, slots.rooms(builder)
        if (fits := self._count()) > self._fits or not go_back:
            self._fits = fits
            self._sandbox.progress(builder.move_count, builder.max_moves)
        else:
            go_back()
            self._rooms = rooms
            self._stuck.add(first.key)

    def _count(self) -> int:
        if not self._need.fits:
            return int(self._slots.count(self._rooms).sum())
        with self._builder.finished():
            return self._need.fits(self._sandbox)
