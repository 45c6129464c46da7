"""Reads tables as spreadsheets save them: with any separator, title rows, and local numbers."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import NamedTuple

from scheduler_service.exceptions import InvalidRequest

MAX_TITLE_ROWS = 50
MARKS = {".": "a decimal point", ",": "a decimal comma"}

_SEPARATORS = ",;\t|"
_NUMBERS = {
    mark: re.compile(
        rf"(?P<whole>\d+|[1-9]\d{{0,2}}(?P<gap>[{other}'\u2019\s])\d{{3}}((?P=gap)\d{{3}})*)"
        rf"([{mark}](?P<part>\d+))?(?P<exponent>[eE][+-]?\d{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    """A table's heading, and the rows below it, which can be read only once."""

    separator: str
    heading: Row
    rows: Iterator[Row]


def find_table(text: str, is_heading: Callable[[list[str]], bool]) -> Table | None:
    """Find the first row that ``is_heading`` accepts, and return the table that starts there.

    Every separator is tried. The one that finds a heading earliest wins, and in a tie, the one that
    splits it into the most cells.
    """
    tables = []
    for separator in _SEPARATORS:
        rows = _rows(text, separator)
        try:
            top = itertools.islice(rows, MAX_TITLE_ROWS + 1)
            if heading := next((row for row in top if is_heading(row.cells)), None):
                tables.append(Table(separator, heading, rows))
        except InvalidRequest:
            continue  # The text is not valid CSV with this separator.
    return min(tables, key=lambda t: (t.heading.line, -len(t.heading.cells)), default=None)


def _rows(text: str, separator: str) -> Iterator[Row]:
    """Yield the rows that are not empty."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidRequest(f"line {line}: not valid CSV: {error}") from None


def number(text: str, mark: str) -> Decimal | None:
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
