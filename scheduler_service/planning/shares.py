"""How full a host is. That is the used share of whichever resource it has least of to spare."""

import numpy as np

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.values import DISK_GB, MEMORY_MB, PCPU, VCPU, Floats

# Other classes are left out, since a host whose only GPU is taken still has room for most guests.
CLASSES = (VCPU, PCPU, MEMORY_MB, DISK_GB)


def capacities(fleet: Fleet) -> Floats:
    """Return each host's capacity, with a line for each of ``CLASSES``."""
    return np.array([fleet.stock(name).capacity for name in CLASSES], np.float64)


def amounts_used(fleet: Fleet) -> Floats:
    return np.array([fleet.used(name) for name in CLASSES], np.float64)


def reciprocal(total: Floats) -> Floats:
    """Return 1 / total, or 0 for a host that has none of the resource."""
    return np.divide(1, total, out=np.zeros(total.shape), where=total > 0)


def fullness(fleet: Fleet) -> Floats:
    return (amounts_used(fleet) * reciprocal(capacities(fleet))).max(axis=0)
