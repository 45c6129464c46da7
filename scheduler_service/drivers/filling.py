"""Keeps track of the hosts that can still take an instance, as a demand is placed one by one."""

from collections import Counter

from scheduler_service.rules.constraints import Capacity, Headcount, Limit, Shape
from scheduler_service.rules.problem import Demand, Tally


class Filling:
    """``open`` flags the hosts that can take one more.

    ``weighed`` flags those over which scores are normalised: the open ones and, as in Nova,
    those that only this batch's own use of resources has closed.
    """

    def __init__(self, demand: Demand, tally: Tally, last_row: int | None = None) -> None:
        self.demand = demand
        self.tally = tally  # As it was before this demand.
        self.rows: list[int] = []
        self.open, self.causes = demand.sift(tally)
        self.weighed = self.open.copy()
        self._local: list[Limit] = []
        self._wide: list[Shape] = []
        for shape in demand.shapes:
            if isinstance(shape, Limit) and shape.domains.per_row:
                self._local.append(shape)
            else:
                self._wide.append(shape)
        if tally:
            resources = {limit.key for limit in self._local if isinstance(limit, Capacity)}
            loads = {key: load for key, load in tally.items() if key not in resources}
            for limit in self._local:
                if isinstance(limit, Headcount) and last_row is not None:
                    loads[limit.key] = tally[limit.key] - limit.charged(None, [last_row])
            self.weighed, _ = demand.sift(loads)
        self._taken: Counter[int] = Counter()
        self._loads = [tally.get(shape.key) for shape in self._wide]

    @property
    def is_local(self) -> bool:
        """Whether taking a host affects no other."""
        return not self._wide

    def take(self, row: int) -> None:
        self.rows.append(row)
        if len(self.rows) == self.demand.count:
            return
        self._taken[row] += 1
        for limit in self._local:
            load = self.tally.get(limit.key)
            left = limit.room[row] - (0 if load is None else load[row])
            if left < (self._taken[row] + 1) * limit.amount:
                self.open[row] = False
                if not isinstance(limit, Capacity):
                    self.weighed[row] = False
        for index, shape in enumerate(self._wide):
            self._loads[index] = shape.charged(self._loads[index], [row])
            fits = shape.fits(self._loads[index])
            self.open &= fits
            self.weighed &= fits
