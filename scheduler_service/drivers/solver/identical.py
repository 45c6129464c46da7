"""Finds the best hosts for a batch of identical instances, under the weights objective.

Suppose that the rules divide the hosts into domains in only one way, with no overlap. Then each
domain has a table of its best worth for each count, and it only remains to share the batch among
the domains. That is the *direct* method. Any other case takes a mixed-integer program (MIP).
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from scheduler_service.drivers.solver import knapsack, pruning
from scheduler_service.drivers.solver.answer import OPTIMAL, Answer, BatchRows, feasible
from scheduler_service.drivers.solver.objective import Objective, rank_within
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes.solving import Window


class IdenticalBatch:
    """A relaxed problem with one demand. ``pruning.py`` defines *kinds* of host, and *slots*."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        [demand] = problem.demands
        self._count = demand.count
        self._objective = objective = Objective(demand)
        self._diminishes = objective.diminishes()
        self._use = demand.use
        splits = {shape: split for shape in demand.models if (split := shape.split(demand.count))}
        self._shapes, self._splits = list(splits), list(splits.values())
        partitions = {split.domains for split in self._splits} | {d for d, _ in objective.pairs}
        self._kinds = pruning.kinds_of(objective.rows, partitions)
        # A row of each kind, through which to ask which domains that kind lies in.
        self._samples = objective.rows[np.unique(self._kinds, return_index=True)[1]]
        tables = [domains.table(self._samples) for domains in partitions]
        intricate = [s for s in self._splits if s.one_of is not None or s.windows]
        self._is_direct = (
            len(tables) <= 1 and len(intricate) <= 1 and all((t == t[0]).all() for t in tables)
        )
        self._domain_of_kind = tables[0][0] if tables else self._samples

    @property
    def is_quick(self) -> bool:
        """Whether solving is a matter of sorting, and can be done under the lock."""
        gathers = any((pair > 0).any() for _, pair in self._objective.pairs)
        sorts = all(split.is_quick for split in self._splits)
        return self._is_direct and self._diminishes and sorts and not gathers

    def solve(self, deadline: Deadline, rival: BatchRows | None = None) -> Answer | None:
        quota = self._quotas()
        if not quota.any():
            return None
        if self._diminishes:
            slots = pruning.best_slots(self._objective, self._kinds, quota)
        else:
            slots = pruning.best_hosts(self._objective, self._kinds, quota, deadline)
        hosts = np.repeat(np.arange(len(slots)), slots)
        worth = self._objective.marginal(hosts, rank_within(hosts))
        if self._is_direct:
            with suppress(knapsack.TooLarge):
                chosen = self._directly(hosts, worth, quota, deadline)
                return None if chosen is None else Answer([self._best_first(chosen)], OPTIMAL)
        return self._by_mip(slots, worth, deadline, rival)

    def _quotas(self) -> Ints:
        """Return the most instances that each kind of host can be given."""
        quota = np.full(len(self._use.room), self._count)
        for shape in self._shapes:
            quota = np.minimum(quota, shape.quota(self._use))
        return np.maximum(quota[self._samples], 0)

    def _directly(self, hosts: Ints, worth: Floats, quota: Ints, deadline: Deadline) -> Ints | None:
        """Return a host for each instance, as an index into the objective's rows."""
        keys = (-worth,) if self._diminishes else ()
        order = np.lexsort((*keys, self._kinds[hosts]))
        hosts, worth, kinds = hosts[order], worth[order], self._kinds[hosts[order]]
        if self._diminishes:
            counts = self._share(kinds, worth, deadline)
            return None if counts is None else hosts[rank_within(kinds) < counts[kinds]]

        offers: list[dict[int, Floats]] = [{} for _ in quota]
        rank = rank_within(hosts)
        starts = np.flatnonzero(rank == 0)
        tables = np.insert(_running_totals(worth, rank), starts, 0)  # Every host's table, joined.
        edges = itertools.pairwise([*(starts + np.arange(len(starts))).tolist(), len(tables)])
        for host, kind, (start, end) in zip(
            hosts[starts].tolist(), kinds[starts].tolist(), edges, strict=True
        ):
            offers[kind][host] = tables[start:end]
        counts = np.array([self._count])
        if self._shapes or len(offers) > 1:
            gains = [
                np.diff(knapsack.best_worths(list(offer.values()), most, deadline))
                for offer, most in zip(offers, quota.tolist(), strict=True)
            ]
            kinds = np.repeat(np.arange(len(gains)), [len(each) for each in gains])
            counts = self._share(kinds, np.concatenate(gains), deadline)
        if counts is None:
            return None
        chosen = []
        for kind in np.flatnonzero(counts):
            taken = knapsack.share(list(offers[kind].values()), counts[kind], deadline)
            chosen.append(np.repeat(list(offers[kind]), taken or 0))
        return np.concatenate(chosen)

    def _share(self, kinds: Ints, gains: Floats, deadline: Deadline) -> Ints | None:
        """Return how many instances each domain gets, given the gain from each one in turn."""
        rank = rank_within(kinds)
        for _, pair in self._objective.pairs:
            gains = gains + pair[self._domain_of_kind[kinds]] * rank
        sizes = np.bincount(kinds, minlength=len(self._samples))
        rationed, ration = np.zeros(len(sizes), np.bool_), 0
        for split in self._splits:
            if split.rationed is not None and split.ration < min(self._count, len(sizes)):
                rationed, ration = split.rationed[self._domain_of_kind], split.ration

        if len(sizes) == 1 or any(split.one_of is not None for split in self._splits):
            totals = np.bincount(kinds, gains * (rank < self._count), len(sizes))
            winner = np.where(sizes >= self._count, totals, -np.inf).argmax()
            only = self._count * (np.arange(len(sizes)) == winner)
            fits = any(
                (low <= only).all() and (only <= high).all() for low, high in self._windows(sizes)
            )
            return only if fits else None
        best, best_worth = None, -np.inf
        for low, high in self._windows(sizes):
            deadline.check()
            counts = _fill(kinds, rank, gains, low, high, self._count, rationed, ration, deadline)
            if counts is not None and (total := gains[rank < counts[kinds]].sum()) > best_worth:
                best, best_worth = counts, total
        return best

    def _windows(self, sizes: Ints) -> Iterator[Window]:
        """Yield each allowed range of counts, as the least and the most for each domain."""
        for split in self._splits:
            if split.windows:
                return split.windows(self._domain_of_kind, sizes)
        return iter([(np.zeros_like(sizes), sizes)])

    def _best_first(self, hosts: Ints) -> list[int]:
        hosts = np.sort(hosts)
        order = np.argsort(-self._objective.marginal(hosts, 0), kind="stable")
        return self._objective.rows[hosts[order]].tolist()

    def _by_mip(
        self, slots: Ints, worth: Floats, deadline: Deadline, rival: BatchRows | None
    ) -> Answer | None:
        from scheduler_service.drivers.solver.mip import Model  # PuLP is slow to import.

        kept = np.flatnonzero(slots)
        model = Model(self._problem, [(self._objective.rows[kept], slots[kept])], deadline)
        model.maximise(np.split(worth, np.cumsum(slots[kept])[:-1]), self._objective.pairs)
        solution = model.solve()
        if solution is None:
            return None
        rivals = [] if solution.is_optimal else rival or []
        rows = max([*solution.rows, *rivals], key=self._objective.worth)
        bound = min(solution.bound, self._objective.ceiling())
        status = OPTIMAL if solution.is_optimal else feasible(self._objective.worth(rows), bound)
        return Answer([self._best_first(np.searchsorted(self._objective.rows, rows))], status)


def _running_totals(gains: Floats, rank: Ints) -> Floats:
    """Return the cumulative sums of ``gains``, starting afresh wherever ``rank`` is 0."""
    totals = np.cumsum(gains)
    return totals - (totals - gains)[np.arange(len(gains)) - rank]


def _fill(
    kinds: Ints,
    rank: Ints,
    gains: Floats,
    low: Ints,
    high: Ints,
    count: int,
    rationed: Bools,
    ration: int,
    deadline: Deadline,
) -> Ints | None:
    """Return the best counts, each from ``low`` to ``high``, that add up to ``count``."""
    if high.sum() < count:
        return None
    if not rationed.any() and (np.diff(gains)[rank[1:] > 0] <= 0).all():
        optional = np.flatnonzero((low[kinds] <= rank) & (rank < high[kinds]))
        best = optional[np.argsort(-gains[optional], kind="stable")[: count - low.sum()]]
        return low + np.bincount(kinds[best], minlength=len(low))

    # Prune domains as hosts are pruned: for each count, only the best few can matter.
    totals = _running_totals(gains, rank)
    free = np.flatnonzero((low[kinds] == 0) & (rank < high[kinds]))
    classes = 2 * rank[free] + rationed[kinds[free]]
    quota = np.repeat(count - np.arange(count), 2)
    quota[1::2] = np.minimum(quota[1::2], ration)
    worthy = free[pruning.leaders(totals[free], classes, quota)]
    kept = np.union1d(np.flatnonzero(low), kinds[worthy])
    tables = []
    for kind, start in zip(kept, np.searchsorted(kinds, kept), strict=True):
        tables.append(np.append(0, gains[start : start + high[kind]].cumsum()))
        tables[-1][: low[kind]] = -np.inf
    shares = knapsack.share(tables, count, deadline, rationed[kept].tolist(), ration)
    return None if shares is None else np.bincount(kept, shares, len(low)).astype(np.int64)
