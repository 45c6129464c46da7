"""Amounts with units, as people write them. As in Nova, a GB is 1,024 MB, and so is a GiB."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from scheduler_service.model.values import DISK_GB, MEMORY_MB, PCPU, VCPU, Resources
from scheduler_service.planning import words
from scheduler_service.planning.words import counted as counted
from scheduler_service.planning.words import joined as joined

NEARLY_FULL = 0.9
UNIT = r"[kmgt](?:i?b)?"
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_OWN_UNITS = {MEMORY_MB: "m", DISK_GB: "g"}
_COUNTED = {VCPU: "vCPU", PCPU: "dedicated CPU", "PGPU": "GPU", "VGPU": "virtual GPU"}
_MEASURED = {MEMORY_MB: ("memory", "MiB", "GiB"), DISK_GB: ("disk", "GiB", "TiB")}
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


def parse(text: str, resource_class: str, default_unit: str | None = None) -> int:
    """Read an amount as someone typed it, such as ``16G``, or raise ``ValueError``."""
    digits, unit = split(text.strip())
    is_number = re.fullmatch(r"\d{1,12}(\.\d{1,12})?", digits)
    value = scaled(Decimal(digits), unit or default_unit, resource_class) if is_number else None
    if value is None:
        raise ValueError(f"{text} is not a whole amount of {resource_class}")
    return value


def noun(resource_class: str) -> str:
    """Return what people call a resource class, such as "memory" or "vCPUs"."""
    if resource_class in _MEASURED:
        return _MEASURED[resource_class][0]
    return f"{_COUNTED[resource_class]}s" if resource_class in _COUNTED else resource_class


def amount(resource_class: str, number: int) -> str:
    """Write an amount with its unit, and never round it: 1536 MEMORY_MB is "1.5 GiB of memory".

    A large, uneven amount also gets a figure in the larger unit, which is rounded down.
    """
    if resource_class in _COUNTED:
        return counted(number, _COUNTED[resource_class])
    if resource_class not in _MEASURED:
        return f"{number:,} {resource_class}"
    name, unit, larger = _MEASURED[resource_class]
    if number >= 1024 and number % 256 == 0:
        return f"{Decimal(number) / 1024:,} {larger} of {name}"
    roughly = f" ({number * 10 // 1024 / 10:,} {larger})" * (number > 10 * 1024)
    return f"{number:,} {unit}{roughly} of {name}"


def sizes(resources: Resources) -> str:
    """Write an instance's size, as in "2 vCPUs and 4 GiB of memory"."""
    return joined([amount(*each) for each in resources])


def rounded(resource_class: str, number: float) -> str:
    """Write an amount in a unit that suits it, for a table: 16000 of MEMORY_MB is "15.6 GiB"."""
    if resource_class not in _MEASURED:
        return f"{number:,.0f}"
    return "-" * (number < 0) + words.size(abs(number) * (1024 if resource_class == DISK_GB else 1))


def brief(resources: Mapping[str, int]) -> str:
    """Write an instance's size for a table, as in "2 vCPUs, 4 GiB, 40 GiB disk"."""
    return ", ".join(
        rounded(name, number) + " disk" * (name == DISK_GB)
        if name in _MEASURED
        else amount(name, number)
        for name, number in resources.items()
    )


def share(use: Mapping[str, float]) -> float:
    """Return the share of a ``capacity`` that is ``used``."""
    return use["used"] / max(use["capacity"], 1)


def percent(value: float) -> str:
    """Round away from 100%, so that it is shown only for what is exactly full."""
    hundredths = round(100 * value, 6)
    return f"{math.ceil(hundredths) if value > 1 else math.floor(hundredths):,}%"
