"""Keeps track of the hosts that can still take an instance, as a demand is placed one by one."""

import numpy as np

from scheduler_service.rules.problem import Demand, Tally
from scheduler_service.rules.shapes import Load, Shape


class FeasibleHosts:
    """The hosts that can take a demand's next instance, kept up to date as hosts are taken.

    ``open`` flags the hosts that can take one more. ``weighed`` flags the hosts over which scores
    are normalised: the open ones and, as in Nova, those that are closed only because this batch has
    used up their resources. A *local* shape judges each host by itself, and a *wide* one spans
    several hosts.
    """

    def __init__(self, demand: Demand, tally: Tally, last_row: int | None = None) -> None:
        self.demand = demand
        self.tally = tally  # The loads before any instance of this demand was placed.
        self.rows: list[int] = []
        self._taken: dict[int, int] = {}
        self._local: list[Shape] = []
        self._wide: dict[Shape, Load] = {}
        for shape in demand.shapes:
            if shape.is_local:
                self._local.append(shape)
            else:
                self._wide[shape] = tally.get(shape.key)
        self.open, self.causes = demand.sift(tally)

        local = demand.locally() if self._wide else demand
        self._open_locally = local.sift(tally)[0] if self._wide else self.open
        loads = dict(tally)
        for shape in self._local if tally else ():
            loads[shape.key] = shape.weighed_load(tally.get(shape.key), last_row)
        self.weighed = self._weighed_locally = (
            local.sift(loads)[0] if tally else self._open_locally.copy()
        )
        self._apply_wide_rules()

    @property
    def is_local(self) -> bool:
        """Whether taking a host affects no other host."""
        return not self._wide

    def tally_now(self) -> Tally:
        """Return the loads after the rows taken so far. The demand must not be fully placed yet."""
        tally = self.demand.locally().charged(self.tally, self.rows)
        return {**tally, **{s.key: load for s, load in self._wide.items() if load is not None}}

    def take(self, row: int) -> None:
        """Place the next instance on ``row``."""
        self.rows.append(row)
        if len(self.rows) == self.demand.count:
            return
        self._taken[row] = self._taken.get(row, 0) + 1
        for shape in self._local:
            if not shape.fits_after(self.tally.get(shape.key), row, self._taken[row]):
                self._open_locally[row] = False
                if not shape.is_weighed_when_full:
                    self._weighed_locally[row] = False
        self._wide = {shape: shape.charged(load, [row]) for shape, load in self._wide.items()}
        self._apply_wide_rules()

    def _apply_wide_rules(self) -> None:
        """Ask the wide shapes afresh, because they can open a host again.

        For example, a rack reopens when the other racks of a spread group catch up with it.
        """
        if self._wide:
            fits = np.logical_and.reduce([shape.fits(load) for shape, load in self._wide.items()])
            self.open, self.weighed = self._open_locally & fits, self._weighed_locally & fits
