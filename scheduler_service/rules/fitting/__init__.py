"""Fits a guest inside a host: on its NUMA cells, CPUs, memory pages and devices.

Everything here is a pure function of the types in ``model.hardware``. Where a function takes
``pack``, that is Nova's ``packing_host_numa_cells_allocation_strategy``: it tries the fullest
cells first, rather than the emptiest.
"""

from scheduler_service.rules.fitting.search import alternatives, copies, fit
from scheduler_service.rules.fitting.survey import Survey, room
from scheduler_service.rules.fitting.use import consumed, free_slots, reduced

__all__ = [
    "Survey",
    "alternatives",
    "consumed",
    "copies",
    "fit",
    "free_slots",
    "reduced",
    "room",
]
