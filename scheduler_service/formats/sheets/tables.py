"""Turns CSV text, a workbook's cells or a list of JSON objects into rows of text."""

import csv
import datetime
import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from scheduler_service.exceptions import InvalidRequest

MAX_TITLE_ROWS = 50
MAX_COLUMNS = 16_384  # As in Excel.
MAX_KEYS = 256

_SEPARATORS = ",;\t|"
_BORDER = re.compile(r"[-+=:]{3,}")  # As in +----+----+, in a table that a command has printed.


class Numeral(str):
    """A cell that its file stores as a number, so that its decimal mark is known to be a point."""


class Date(str):
    """A cell that its file stores as a date or a time."""


class Row(NamedTuple):
    line: int
    cells: list[str]
    fault: str | None = None  # Why the row could not be split into cells. No row follows it.


class Sheet(NamedTuple):
    """The rows that are not empty. They can be read only once."""

    rows: Iterator[Row]
    row_word: str  # What a message calls a row, as in "line 3".
    name: str = ""  # Only the sheets of a workbook have names.
    separator: str = ""


class Table(NamedTuple):
    """A heading, and the sheet with only the rows below it."""

    rating: int
    heading: Row
    sheet: Sheet


def of_text(text: str) -> list[Sheet]:
    """Return the text as it reads with each separator that it may have."""
    return [Sheet(_csv_rows(text, each), "line", separator=each) for each in _SEPARATORS]


def _csv_rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if len(row) > MAX_COLUMNS:
                raise csv.Error(f"more than the limit of {MAX_COLUMNS} columns")
            cells = [cell.strip() for cell in row]
            if not all(map(_BORDER.fullmatch, filter(None, cells))):
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        yield Row(line, [], f"not valid CSV: {error}")


def of_objects(objects: Sequence[Mapping[Any, Any]]) -> Sheet:
    """Return a sheet with a column for each key. Its heading is entry 0."""
    titles = list(dict.fromkeys(key for each in objects for key in each))
    if len(titles) > MAX_KEYS:
        raise InvalidRequest(f"its entries have more than the limit of {MAX_KEYS} different keys")
    values = ([each.get(title) for title in titles] for each in objects)
    return Sheet(rows_of_values(itertools.chain([titles], values), first_line=0), "entry")


def rows_of_values(rows: Iterable[Sequence[Any]], first_line: int) -> Iterator[Row]:
    for line, values in enumerate(rows, first_line):
        if any(cells := list(map(_cell, values))):
            yield Row(line, cells)


def _cell(value: Any) -> str:
    match value:
        case str() | bool():
            return str(value).strip()
        case int():
            return Numeral(value)
        case float():
            return Numeral(f"{value:.15g}")  # A spreadsheet shows no more digits than these.
        case datetime.date() | datetime.time() | datetime.timedelta():
            return Date(value)
        case list():
            return ", ".join(map(str, value))
    return "" if value is None else str(value)


def find_table(sheet: Sheet, rate: Callable[[list[str]], int]) -> Table | None:
    """Take the first of the top rows that rates highest as the heading. A rating of 0 is none."""
    top = list(itertools.islice(sheet.rows, MAX_TITLE_ROWS + 1))
    ratings = [rate(row.cells) for row in top]
    if not any(ratings):
        return None
    index = ratings.index(best := max(ratings))
    below = itertools.chain(top[index + 1 :], sheet.rows)
    return Table(best, top[index], sheet._replace(rows=below))
