"""Reads numbers as spreadsheets in any country write them, and never guesses the decimal mark."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import quantities
from scheduler_service.formats.sheets.problems import Problems
from scheduler_service.model.caches import memoized
from scheduler_service.model.values import DISK_GB, MEMORY_MB

_MARKS = {".": "a decimal point", ",": "a decimal comma"}
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>\d+|[1-9]\d{{0,2}}(?P<gap>[{other}'\u2019\s])\d{{3}}((?P=gap)\d{{3}})*)"
        rf"([{mark}](?P<part>\d+))?(?P<exponent>[eE][+-]?\d{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}

Readings = dict[str, float]  # A cell's value under each decimal mark that it can be read with.


class Number(NamedTuple):
    """A numeric cell, whose value may depend on the table's decimal mark."""

    line: int
    title: str
    text: str
    readings: Readings


@memoized
def amount(text: str, is_numeral: bool, resource_class: str, title_unit: str | None) -> Readings:
    """Read a whole amount of a resource, whose unit may be in the cell or in its column's title."""
    digits, unit = quantities.split(text)
    unit = unit or title_unit
    numbers = _numbers(digits, is_numeral)
    if numbers and resource_class in (MEMORY_MB, DISK_GB) and not unit:
        raise InvalidRequest("it has no unit: add MB or GB to the column's title")
    values = {mark: quantities.scaled(each, unit, resource_class) for mark, each in numbers.items()}
    if readings := {mark: each for mark, each in values.items() if each is not None}:
        return dict(readings)
    raise InvalidRequest("expected a whole number, written in full")


@memoized
def fraction(text: str, is_numeral: bool) -> Readings:
    """Read a ratio or a load, which never has a thousands separator."""
    if readings := {
        mark: float(each)
        for mark, each in _numbers(text, is_numeral).items()
        if is_numeral or not set(text) & _MARKS.keys() - {mark}
    }:
        return readings
    raise InvalidRequest("expected a number, written in full")


def _numbers(text: str, is_numeral: bool) -> dict[str, Decimal]:
    numbers = {mark: _number(text, "." if is_numeral else mark) for mark in _MARKS}
    return {mark: number for mark, number in numbers.items() if number is not None}


def _number(text: str, mark: str) -> Decimal | None:
    """Read a number whose decimal mark is ``mark``, or return ``None`` if it is not one.

    For example, ``1.500`` is 1.5 if the mark is a point, and 1500 if it is a comma.
    """
    found = _NUMBERS[mark].fullmatch(text)
    if not found:
        return None
    whole = re.sub(r"\D", "", found["whole"])
    value = Decimal(f"{whole}.{found['part'] or ''}{found['exponent'] or ''}")
    # Refuse a number such as 2.62E+05: a narrow column is saved as shown, and has lost digits.
    return value if int(value.as_tuple().exponent) <= 0 else None


def decimal_mark(cells: Sequence[Number], separator: str, problems: Problems) -> str:
    """Work out whether the table's decimal mark is a point or a comma.

    ``1.500`` may be one and a half, or fifteen hundred. A cell that can be read in only one way,
    such as ``1.5``, settles it for the whole table.
    """
    witnesses = [cell for cell in cells if len(cell.readings) == 1]
    if witnesses:
        first = witnesses[0]
        [mark], place = first.readings, problems.place(first.line, first.title, first.text)
        for cell in (each for each in witnesses if mark not in each.readings):
            [other] = cell.readings
            message = f"it needs {_MARKS[other]}, but {place} needs {_MARKS[mark]}"
            problems.add(cell.line, message, cell.title, cell.text)
        return mark
    for cell in cells:
        point, comma = cell.readings.values()
        # Where commas are decimal marks, spreadsheets separate cells by something else.
        if point != comma and not (separator == "," and point > comma):
            message = (
                "it may be in thousands or have decimals: write it without a thousands "
                "separator, or with fewer decimals"
            )
            problems.add(cell.line, message, cell.title, cell.text)
    return "."
