"""A limit on a host's instances that may differ from one demand to another."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from scheduler_service.model.domains import Rows
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.shapes.base import Constraint, Load
from scheduler_service.rules.shapes.local import LocalShape

MOST = 2**32  # No batch is as large as this.
_WHOLE = 1 + 1e-12  # A whole host, with a margin for rounding that is far less than 1 / MOST.


@dataclass(frozen=True, eq=False)
class Share(LocalShape):
    """Each instance uses ``1 / allowance`` of its host, and the shares must not exceed the whole.

    Suppose that a host allows four small instances or two large ones. It then also allows two small
    and one large. An instance with an infinite allowance uses nothing, and always fits.
    The load is the share of each host that the batch has used.
    """

    allowance: Floats  # By host: a whole number up to ``MOST``, or infinity.
    candidates: Bools  # The hosts that the other rules leave. Only their allowances matter.
    # By host: the largest allowance of the limited demands that could go there. ``agree`` sets it.
    _largest: list[Ints] = field(default_factory=list, init=False)

    def fits(self, load: Load) -> Bools:
        if load is None:
            return self.allowance >= 1
        return np.isinf(self.allowance) | (load + self._share(1, self.allowance) <= _WHOLE)

    def fits_after(self, load: Load, row: int, taken: int) -> bool:
        allowance, used = self.allowance[row], 0 if load is None else load[row]
        return allowance >= 1 and used + (taken + 1) / allowance <= _WHOLE

    def charged(self, load: Load, rows: Rows) -> Floats:
        added = self._share(self.domains.count(rows), self.allowance)
        return added if load is None else load + added

    def bulk_load(self, rows: Ints, counts: Ints) -> Floats:
        return self._share(self.domains.count(rows, counts), self.allowance)

    def holds(self, load: Load) -> bool:
        return bool((load <= _WHOLE).all())

    def room_for(self, count: int) -> Ints:
        return np.minimum(self.allowance, max(count, MOST)).astype(np.int64)

    def agree(self, peers: Sequence["Share"]) -> None:
        limited = [peer for peer in peers if np.isfinite(peer.allowance[peer.candidates]).any()]
        if limited:
            largest = functools.reduce(
                np.maximum, (p.room_for(MOST) * p.candidates for p in limited)
            )
            for peer in limited:
                peer._largest[:] = [largest]

    def relaxed(self, count: int) -> Sequence[Constraint]:
        """Also limit all the demands to the largest allowance, which is exact if they agree."""
        if not self._largest:
            return super().relaxed(count)
        [largest] = self._largest
        shared = self._limit(self.key, largest)
        if (self.room_for(count) == largest)[self.candidates].all():
            return (shared,)
        return (shared, *super().relaxed(count))

    @staticmethod
    def _share(instances: Ints | int, allowance: Floats) -> Floats:
        """Where none is allowed, one instance counts as two whole hosts."""
        return instances / np.maximum(allowance, 0.5)
