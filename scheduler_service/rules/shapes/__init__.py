"""The constraints in which a filter answers. ``base.py`` gives the contract that they keep."""

from scheduler_service.rules.shapes.apart import Apart
from scheduler_service.rules.shapes.at_most import AtMost
from scheduler_service.rules.shapes.base import (
    Constraint,
    Load,
    ModelledShape,
    Shape,
    room_under,
    sift,
)
from scheduler_service.rules.shapes.fit import HARDWARE, Fit
from scheduler_service.rules.shapes.limit import Capacity, Headcount, Limit
from scheduler_service.rules.shapes.local import LocalShape
from scheduler_service.rules.shapes.mask import Mask
from scheduler_service.rules.shapes.pairing import SECONDARY, Pairing
from scheduler_service.rules.shapes.partial import PartialCapacity
from scheduler_service.rules.shapes.share import Share
from scheduler_service.rules.shapes.skew import Skew
from scheduler_service.rules.shapes.together import Together

__all__ = [
    "HARDWARE",
    "SECONDARY",
    "Apart",
    "AtMost",
    "Capacity",
    "Constraint",
    "Fit",
    "Headcount",
    "Limit",
    "Load",
    "LocalShape",
    "Mask",
    "ModelledShape",
    "Pairing",
    "PartialCapacity",
    "Shape",
    "Share",
    "Skew",
    "Together",
    "room_under",
    "sift",
]
