"""Amounts with units, as people write them. As in Nova, a GB is 1,024 MB, and so is a GiB."""

import re
from decimal import Decimal

from scheduler_service.model.values import DISK_GB, MEMORY_MB

UNIT = r"[kmgt](?:i?b)?"
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_OWN_UNITS = {MEMORY_MB: "m", DISK_GB: "g"}
_AMOUNT = re.compile(rf"(.{{1,40}}?)\s?({UNIT})?", re.IGNORECASE)


def split(text: str) -> tuple[str, str | None]:
    """A number's text, and its unit if it has one."""
    found = _AMOUNT.fullmatch(text)
    return (found[1], found[2]) if found else (text, None)


def scaled(number: Decimal, unit: str | None, resource_class: str) -> int | None:
    """In the class's own unit, rounded down. ``None`` if that makes no sense."""
    own = _OWN_UNITS.get(resource_class)
    if unit and not own:
        return None
    powers = _POWERS[unit[0].lower()] - _POWERS[own] if unit and own else 0
    amount = number * Decimal(1024) ** powers
    is_fit = amount == int(amount) or (powers and amount >= 1)
    return int(amount) if is_fit else None
