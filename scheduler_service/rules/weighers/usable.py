"""How much of a host's free room a mix of sizes could use. The rest of that room is *stranded*.

A size with no devices can use the room that its instances would take if they filled the host.

For a size with devices only the devices count, and only if an instance fits. Its *reach*, which is
the free slots of the devices that could serve it, counts once. It counts again as far as the host
has the CPUs and memory to go with it, in the proportions that the size asks for.

The sizes are added up by weight. Every figure is a whole number, so no sum depends on the order in
which NumPy adds it up.
"""

from collections.abc import Sequence

import numpy as np

from scheduler_service.model.census import Mix, Size
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.weighers.bins import SLOTS, WHOLE, Bins, BinTable, Need, needs_of

MOST_STEPS = 16  # At most this many instances, or devices of one, are tried out on a host's bins.

_PLENTY = 2.0**20
_TIE = 2.0**-20  # Free room counts for this much, so that the fuller of two equal choices wins.


class Usable:
    """Measures hosts for one mix, and for placing one of its sizes, which is called ``own``.

    ``prices`` has the worth of a unit of each of ``classes``, and then of each amount of a bin.
    In every array, the hosts are the last axis.
    """

    def __init__(self, mix: Mix, own: Size, classes: Sequence[str], prices: Sequence[int]) -> None:
        sizes = [size for size, _ in mix]
        self._own, self._weights = sizes.index(own), np.array([w for _, w in mix], np.float64)
        self._prices, whole_prices = np.split(np.array(prices, np.float64), [len(classes)])
        self._bin_prices = whole_prices * (np.arange(len(whole_prices)) != WHOLE)
        amounts = [dict(size.resources) for size in sizes]
        self._asked = np.array([[a.get(name, 0) for name in classes] for a in amounts], np.float64)

        numbers: dict[Need, int] = {}
        parts = [[numbers.setdefault(n, len(numbers)) for n in needs_of(s.hardware)] for s in sizes]
        self._needs = needs = list(numbers)
        self._own_needs, most = parts[self._own], max(1, *map(len, parts))
        # The needs of each size, padded with a number that stands for no need at all.
        self._needs_of = np.array([part + [len(needs)] * (most - len(part)) for part in parts])
        self._amounts = np.reshape([n.amounts for n in needs], (len(needs), len(whole_prices)))
        self._times = np.array([need.times for need in needs], np.float64)
        self._spread = np.flatnonzero([need.is_spread and need.times > 1 for need in needs])

        has = (self._needs_of[:, :, None] == np.arange(len(needs))).any(axis=1)
        is_device = np.array([need.device is not None for need in needs], np.bool_)
        inside = self._amounts @ whole_prices * self._times
        worth = self._asked @ self._prices + has @ inside
        self._device_worth = has @ (inside * is_device)
        self._worth = worth * ~(has @ is_device)
        self._need_weights = self._weights @ has
        self._need_worth = self._weights * worth @ has * ~is_device

    @property
    def width(self) -> int:
        """The length of the longest axis, other than those of the bins and the hosts."""
        return max(self._needs_of.size, len(self._needs))

    def costs(self, free: Floats, table: BinTable, states: Ints, counts: Ints) -> Floats:
        """Return the usable room that each host loses for each instance, if it takes ``counts``.

        ``free`` is by class and host. ``states`` says where each host's bins are in ``table``.
        """
        counts = np.minimum(counts, MOST_STEPS) if self._own_needs else counts
        left = np.maximum(free - self._asked[self._own][:, None] * counts, 0)
        spare = self._prices @ free
        if self._needs:
            distinct, places = np.unique(states, return_inverse=True)
            bins, suitable = table.take(distinct, self._needs)
            spare += self._worth_of(bins).sum(axis=0)[places]
            rounds = counts * bool(self._own_needs)
            inside = self._filling(bins, suitable, int(rounds.max()))
            before = self._usable(free, inside[:, :, 0].take(places, axis=2))
            after = self._usable(left, inside[:, :, rounds, places])
        else:
            before, after = self._usable(free, None), self._usable(left, None)
        return (before - after) / counts + _TIE * spare

    def best(self, outcomes: Sequence[Bins]) -> int:
        """Say which of these states of one host has the most usable room in its bins."""
        bins, suitable = BinTable().extended(outcomes).take(np.arange(len(outcomes)), self._needs)
        usable = self._usable_inside(*self._totals(self._held(bins, suitable), bins))
        # Of equal outcomes, the one that took from the fullest bins has the most uneven ones.
        return int(np.lexsort([-np.square(self._worth_of(bins)).cumsum(axis=0)[-1], -usable])[0])

    def _usable(self, free: Floats, inside: Floats | None) -> Floats:
        quotients = _quotients(free, self._asked)
        copies = np.floor(quotients)
        if inside is None:
            return self._weights * self._worth @ copies
        copies = np.minimum(copies, inside[0][self._needs_of].min(axis=1))
        reach = inside[1][self._needs_of].sum(axis=1)
        reach += np.minimum(reach, np.floor(quotients * self._device_worth[:, None]))
        return self._weights @ (copies * self._worth[:, None] + (copies > 0) * reach)

    def _filling(self, bins: Floats, suitable: Bools, rounds: int) -> Floats:
        """Return the copies and the reach of each need, after each number of instances from 0."""
        inside = np.zeros((2, len(self._needs) + 1, rounds + 1, bins.shape[-1]))
        inside[0, -1] = _PLENTY
        held = self._held(bins, suitable)
        for done in range(rounds + 1):
            for need in self._own_needs if done else ():
                allowed = np.ones(bins.shape[1:], np.bool_)
                for _ in range(min(self._needs[need].times, MOST_STEPS)):
                    taken = self._take(need, bins, suitable, held, allowed)
                    allowed[taken] = not self._needs[need].is_spread
            inside[:, :-1, done] = self._totals(held, bins)
        return inside

    def _take(
        self, need: int, bins: Floats, suitable: Bools, held: Floats, allowed: Bools
    ) -> tuple[Ints, Ints]:
        """Take a need once from the best bin of each host. This changes ``bins`` and ``held``."""
        places, hosts = np.nonzero(allowed & (held[need] > 0))
        left = bins[:, places, hosts] - self._amounts[need][:, None]
        left[SLOTS] *= not self._amounts[need, WHOLE]
        left[WHOLE] = 0
        was, now = held[:, places, hosts], self._held(left, suitable[:, places, hosts])
        had = bins[:, places, hosts]
        reach = self._reach(held, bins).sum(axis=1).take(hosts, axis=1)
        reach += self._reach(now, left) - self._reach(was, had)
        most = held[self._spread].take(hosts, axis=2)
        most[:, places, np.arange(len(hosts))] = now[self._spread]
        copies = self._whole(held.sum(axis=1).take(hosts, axis=1) - was + now, most.max(axis=1))
        order = np.lexsort([self._worth_of(had), -self._usable_inside(copies, reach), hosts])
        best = order[np.unique(hosts[order], return_index=True)[1]]
        places, hosts = places[best], hosts[best]
        bins[:, places, hosts], held[:, places, hosts] = left[:, best], now[:, best]
        return places, hosts

    def _held(self, bins: Floats, suitable: Bools) -> Floats:
        """Count how many times each bin could give each need's amounts."""
        return np.floor(_quotients(bins, self._amounts)) * suitable

    def _totals(self, held: Floats, bins: Floats) -> tuple[Floats, Floats]:
        """Return the copies of each need that each host holds, and the room that it can reach."""
        copies = self._whole(held.sum(axis=1), held[self._spread].max(axis=1))
        return copies, self._reach(held, bins).sum(axis=1)

    def _reach(self, held: Floats, bins: Floats) -> Floats:
        return (held > 0) * (bins[SLOTS] * self._bin_prices[SLOTS])

    def _whole(self, total: Floats, most: Floats) -> Floats:
        """Count whole copies. A need that is spread can use its roomiest bin only once for each."""
        times, spread = self._times[:, None], self._spread
        copies = total / times
        copies[spread] = np.minimum(copies[spread], (total[spread] - most) / (times[spread] - 1))
        return np.floor(copies)

    def _usable_inside(self, copies: Floats, reach: Floats) -> Floats:
        return self._need_worth @ copies + self._need_weights @ ((copies > 0) * reach)

    def _worth_of(self, bins: Floats) -> Floats:
        return (self._bin_prices @ bins.reshape(len(bins), -1)).reshape(bins.shape[1:])


def _quotients(free: Floats, asked: Floats) -> Floats:
    """Work out how often each row of ``asked`` goes into ``free``, whose first axis is alike."""
    found = np.full((len(asked), *free.shape[1:]), _PLENTY)
    for n in np.flatnonzero(asked.any(axis=0)):
        rows = np.flatnonzero(asked[:, n])
        some = slice(None) if len(rows) == len(asked) else rows
        amounts = asked[some, n].reshape(-1, *[1] * (free.ndim - 1))
        found[some] = np.minimum(found[some], free[n] / amounts)
    return found
