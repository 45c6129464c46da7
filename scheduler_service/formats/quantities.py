"""Amounts with units, as people write them. As in Nova, a GB is 1,024 MB, and so is a GiB."""

import re
from decimal import Decimal

from scheduler_service.model.values import DISK_GB, MEMORY_MB

UNIT = r"[kmgt](?:i?b)?"
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_OWN_UNITS = {MEMORY_MB: "m", DISK_GB: "g"}
_AMOUNT = re.compile(rf"(.{{1,40}}?)\s?({UNIT})?", re.IGNORECASE)


def split(text: str) -> tuple[str, str | None]:
    """Split an amount into its number and its unit, if any: ``16G`` gives ``("16", "G")``."""
    found = _AMOUNT.fullmatch(text)
    return (found[1], found[2]) if found else (text, None)


def scaled(number: Decimal, unit: str | None, resource_class: str) -> int | None:
    """Convert an amount to its class's own unit: 16 with the unit G is 16384 of MEMORY_MB.

    A converted amount is rounded down. Return ``None`` if the class takes no unit, if a conversion
    leaves a fraction below 1, or if an amount that needs no conversion is not whole.
    """
    own = _OWN_UNITS.get(resource_class)
    if unit and not own:
        return None
    powers = _POWERS[unit[0].lower()] - _POWERS[own] if unit and own else 0
    amount = number * Decimal(1024) ** powers
    is_fit = amount == int(amount) or (powers and amount >= 1)
    return int(amount) if is_fit else None
