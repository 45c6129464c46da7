"""A resource that an instance takes on some hosts and not on others."""

from dataclasses import dataclass

import numpy as np

from scheduler_service.model.domains import Rows
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.shapes.base import Load
from scheduler_service.rules.shapes.limit import Capacity
from scheduler_service.rules.shapes.local import LocalShape


@dataclass(frozen=True, eq=False)
class PartialCapacity(LocalShape):
    """Applies a ``Capacity`` only to the hosts that are flagged, and shares its load."""

    capacity: Capacity
    applies: Bools

    is_weighed_when_full = True

    def fits(self, load: Load) -> Bools:
        return self.capacity.fits(load) | ~self.applies

    def fits_after(self, load: Load, row: int, taken: int) -> bool:
        return not self.applies[row] or self.capacity.fits_after(load, row, taken)

    def charged(self, load: Load, rows: Rows) -> Ints:
        taken = np.asarray(rows, np.int64)
        return self.capacity.charged(load, taken[self.applies[taken]])

    def bulk_load(self, rows: Ints, counts: Ints) -> Ints:
        return self.capacity.bulk_load(rows, counts) * self.applies

    def holds(self, load: Load) -> bool:
        return self.capacity.holds(load)

    def room_for(self, count: int) -> Ints:
        return np.where(self.applies, self.capacity.room_for(count), count)

    def distance(self, load: Load) -> Floats:
        return self.capacity.distance(load)

    def shortfall(self, load: Load, row: int) -> dict[str, int]:
        return self.capacity.shortfall(load, row)

    def lack(self, load: Load, row: int) -> Reason:
        return self.capacity.lack(load, row)
