"""Parsers for the values of flags, to pass to argparse as ``type``."""

import re
import time
from argparse import ArgumentTypeError
from collections.abc import Callable
from datetime import datetime

FOLDER_HELP = "read this folder's .conf files, in name order; may be repeated"

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 604800}


def at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return number


def percent(text: str) -> float:
    """Read a number from 0 to 100, which may be written as in ``2.5%``."""
    if not 0 <= (number := float(text.strip().removesuffix("%"))) <= 100:
        raise ArgumentTypeError("it must be from 0 to 100")
    return number


def amount_of(resource_class: str) -> Callable[[str], int]:
    """Return a parser for an amount of this class, which may have a unit, as in ``16G``."""

    def amount(text: str) -> int:
        from scheduler_service.formats import quantities  # Slow to import, as it loads NumPy.

        try:
            return quantities.parse(text, resource_class)
        except ValueError as error:
            raise ArgumentTypeError(str(error)) from None

    return amount


def moment(text: str) -> float:
    """Convert an age such as ``2h``, or an ISO date and time, to seconds since the epoch.

    A date and time is local unless it names a time zone.
    """
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]+?)s?(?: ago)?", text.strip().lower()):
        for unit, seconds in _SECONDS.items():
            if unit.startswith(age[2]) and not text.lower().endswith("ms"):
                return time.time() - float(age[1]) * seconds
    try:
        return datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise ArgumentTypeError(
            f"{text} is neither an age, as in 30m, 2h or 7d, nor a time, as in 2030-01-31T14:00"
        ) from None


def folder(text: str) -> str:
    """End a folder's name with a slash, which tells it from a file among the sources of options."""
    if not text:
        raise ArgumentTypeError("name a folder")
    return text.rstrip("/") + "/"


def commas(text: str) -> list[str]:
    if not (names := [name.strip() for name in text.split(",") if name.strip()]):
        raise ArgumentTypeError("name at least one")
    return names


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "true", "no", "false"):
        raise ArgumentTypeError(f"{text} is neither yes nor no")
    return text.lower() in ("yes", "true")
