"""Keeps track of the hosts that can still take an instance, as a demand is placed one by one."""

from collections import Counter

import numpy as np

from scheduler_service.rules.problem import Demand, Tally


class FeasibleHosts:
    """``open`` flags the hosts that can take one more.

    ``weighed`` flags those over which scores are normalised: the open ones and, as in Nova,
    those that only this batch's own use of resources has closed.
    """

    def __init__(self, demand: Demand, tally: Tally, last_row: int | None = None) -> None:
        self.demand = demand
        self.tally = tally  # As it was before this demand.
        self.rows: list[int] = []
        self._taken: Counter[int] = Counter()
        self._local = [shape for shape in demand.shapes if shape.is_local]
        self._wide = {shape: tally.get(shape.key) for shape in demand.shapes if not shape.is_local}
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
        """Whether taking a host affects no other."""
        return not self._wide

    def tally_now(self) -> Tally:
        """The loads after the rows taken so far, of a demand that is not yet met."""
        tally = self.demand.locally().charged(self.tally, self.rows)
        return {**tally, **{s.key: load for s, load in self._wide.items() if load is not None}}

    def take(self, row: int) -> None:
        self.rows.append(row)
        if len(self.rows) == self.demand.count:
            return
        self._taken[row] += 1
        for shape in self._local:
            if not shape.fits_after(self.tally.get(shape.key), row, self._taken[row]):
                self._open_locally[row] = False
                if not shape.is_weighed_when_full:
                    self._weighed_locally[row] = False
        self._wide = {shape: shape.charged(load, [row]) for shape, load in self._wide.items()}
        self._apply_wide_rules()

    def _apply_wide_rules(self) -> None:
        """These can open a host again, as when the other racks of a spread group catch up."""
        if self._wide:
            fits = np.logical_and.reduce([shape.fits(load) for shape, load in self._wide.items()])
            self.open, self.weighed = self._open_locally & fits, self._weighed_locally & fits
