"""Reads the rows of a table into records, whether they are hosts or instances."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from scheduler_service.exceptions import InvalidRequest, printable
from scheduler_service.formats import quantities
from scheduler_service.formats.sheets import columns, numbers, tables
from scheduler_service.formats.sheets.columns import Column, Layout
from scheduler_service.formats.sheets.numbers import Number
from scheduler_service.formats.sheets.problems import Problems
from scheduler_service.formats.sheets.tables import Date, Numeral, Row, Sheet, Table
from scheduler_service.model.listing import FleetListing
from scheduler_service.model.values import MEMORY_MB, VCPU

# How well a row would do as the heading. The poorest serves only to say what it lacks.
INCOMPLETE, COMPLETE, PLAIN = 1, 2, 3

_SUM = re.compile(r"(grand |sub ?)?(totals?|sum):?", re.IGNORECASE)
_FORMULA_ERROR = re.compile(r"#(N/A|(REF|VALUE|NUM|NULL|DIV/0|SPILL|CALC)!|NAME\?)")


@dataclass
class Loaded:
    """What a file lists, and what its user should be told of how it was read."""

    listing: FleetListing
    passed_over: list[str] = field(default_factory=list)  # The titles of columns.
    notes: list[str] = field(default_factory=list)

    def remarks(self) -> list[str]:
        """Return the notes, and a sentence that names the columns that were passed over."""
        titles = self.passed_over
        named = f"Passed over {quantities.counted(len(titles), 'column')}: {', '.join(titles)}."
        return list(map(printable, self.notes + [named] * bool(titles)))


@dataclass(slots=True)
class Record:
    line: int
    fields: dict[str, Any]
    stocks: dict[str, dict[str, Any]]  # The fields of each resource class.


def rating(found: Iterable[Column | None], is_complete: Callable[[set[str]], bool]) -> int:
    """Rate a heading by its columns. ``is_complete`` judges the keys that are not of resources."""
    known = list(filter(None, found))
    keys = {column.key for column in known if not column.resource_class}
    if is_complete(keys) and any(column.resource_class for column in known):
        return COMPLETE
    return INCOMPLETE if len({column.meaning for column in known}) > 1 or "host" in keys else 0


def best_table(
    sheets: Iterable[Sheet], rate: Callable[[list[str]], int], noun: str
) -> Table | None:
    """Return the table with the best heading, and of those the earliest and then the widest."""
    found = list(filter(None, (tables.find_table(sheet, rate) for sheet in sheets)))
    rivals = [table.sheet.name for table in found if table.sheet.name and table.rating >= COMPLETE]
    if len(rivals) > 1:
        raise InvalidRequest(
            f"the sheets {quantities.joined(rivals)} all seem to list {noun}: give the one to "
            f"read the name {noun.title()}"
        )
    return max(found, key=lambda t: (t.rating, -t.heading.line, len(t.heading.cells)), default=None)


class Reader:
    """Reads one table, and gathers its problems and the notes for its user."""

    def __init__(self, table: Table, layout: Layout, noun: str, most: int) -> None:
        self._table, self._layout, self._noun, self._most = table, layout, noun, most
        self._titles = list(table.heading.cells)
        self._width = max(number for number, title in enumerate(self._titles, 1) if title)
        self.problems = Problems(table.sheet.row_word)
        self.columns = columns.resolved(table.heading, layout, self.problems)
        self.notes = [f"Read the sheet {table.sheet.name}."] if table.sheet.name else []
        self.notes += [f"Recognised {layout.export}."] if layout.export else []

    @property
    def classes(self) -> set[str]:
        return {c.resource_class for c in self.columns if c and c.resource_class}

    def has(self, *keys: str) -> bool:
        return any(column and column.key in keys for column in self.columns)

    def pass_over(self, *keys: str) -> None:
        self.columns = [None if c and c.key in keys else c for c in self.columns]

    def refuse_heading(self, message: str) -> None:
        self.problems.add(self._table.heading.line, message)

    def records(self) -> list[Record]:
        """Return a record for each row. A cell that has a problem is left out of it."""
        classes = self.classes
        if not self.has("host"):
            self.refuse_heading("no column names the host: give that one the title Host")
        if not classes:
            self.refuse_heading(f"no column gives an amount: {self._layout.without_amounts}")
        if self._table.rating < COMPLETE or not (classes and self.has("host")):
            self.problems.check()  # The rows would only repeat what is wrong with the heading.
        for name in sorted({VCPU, MEMORY_MB} - classes):
            self.notes.append(
                f"No column gives {quantities.noun(name)}, so new {self._noun} have none."
            )
        records = list(map(self._record, self._rows()))
        self._settle_numbers(records)
        return records

    def loaded(self, listing: FleetListing) -> Loaded:
        """Return the result, or raise ``InvalidRequest`` with all the problems."""
        self.problems.check()
        titles = zip(self._titles, self.columns, strict=True)
        return Loaded(listing, [title for title, read in titles if title and not read], self.notes)

    def _rows(self) -> Iterator[Row]:
        """Yield the rows that hold data, and not comments, repeated headings or totals."""
        position = [column and column.key for column in self.columns].index("host")
        has_comments = (first := self.columns[0]) and first.key in self._layout.names
        count, comments, sum_line = 0, 0, None
        for row in self._table.sheet.rows:
            if row.fault:
                self.problems.add(row.line, row.fault)
                break
            opening = next(filter(None, row.cells))
            if row.cells == self._table.heading.cells:
                continue
            if has_comments and opening.startswith("#") and not _FORMULA_ERROR.fullmatch(opening):
                comments += 1
                continue
            if sum_line:
                self.problems.add(sum_line, "a row of totals may only be the last")
            is_sum = _SUM.fullmatch("".join(row.cells[position : position + 1]) or opening)
            sum_line = row.line if is_sum else None
            if not is_sum:
                if (count := count + 1) > self._most:
                    raise InvalidRequest(f"more than the limit of {self._most} {self._noun}")
                yield row
        if comments:
            self.notes.append(f"Passed over {quantities.counted(comments, 'row')} marked with #.")

    def _record(self, row: Row) -> Record:
        record = Record(row.line, {}, {})
        for position, text in enumerate(row.cells):
            if text in self._layout.blanks:
                continue
            if position >= self._width:  # A stray separator may have shifted the row's cells.
                self.problems.add(row.line, "it is in a column that has no title", value=text)
            elif not self._titles[position]:
                self._titles[position] = f"(column {position + 1}, which has no title)"
            elif column := self.columns[position]:
                name = column.resource_class
                into = record.stocks.setdefault(name, {}) if name else record.fields
                try:
                    if (value := _value(row.line, text, column)) is not None:
                        into[column.key] = value
                except InvalidRequest as error:
                    self.problems.add(row.line, str(error).removeprefix(": "), column.title, text)
        if not record.stocks:
            advice = f": {self._layout.without_amounts}" * bool(self._layout.export)
            message = f"it has no amount of any resource{advice}"
            self.problems.add(row.line, message, value=record.fields.get("host", ""))
        elif any(column and column.resource_class for column in self.columns[len(row.cells) :]):
            self.problems.add(row.line, "it has fewer cells than the heading")
        return record

    def _settle_numbers(self, records: Sequence[Record]) -> None:
        cells = [
            (holder, key, cell)
            for record in records
            for holder in (record.fields, *record.stocks.values())
            for key, cell in holder.items()
            if isinstance(cell, Number)
        ]
        found = [cell for _, _, cell in cells]
        mark = numbers.decimal_mark(found, self._table.sheet.separator, self.problems)
        for holder, key, cell in cells:
            holder[key] = cell.readings.get(mark, 0)
        for record in records:
            self._count_cpus(record)

    def _count_cpus(self, record: Record) -> None:
        """Take the cores as the CPUs if no column gives those, and otherwise check the two."""
        threads = 2 if record.fields.pop("hyperthreading", False) else 1
        stock = record.stocks.get(VCPU, {})
        cores = stock.pop("cores", None)
        if cores is not None and stock.setdefault("total", cores * threads) < cores:
            message = (
                "it has fewer CPUs than cores, so that column may count sockets or the threads of "
                f"one core: correct it, or {columns.HIDE}"
            )
            self.problems.add(record.line, message)


def _value(line: int, text: str, column: Column) -> Any:
    if isinstance(text, Date):
        raise InvalidRequest("it is stored as a date: format the column as text, and type it again")
    if text.startswith("#") and _FORMULA_ERROR.fullmatch(text):
        raise InvalidRequest("its formula has failed")
    if column.read:
        return column.read(str(text))
    is_numeral = isinstance(text, Numeral)
    if column.resource_class and column.key != "allocation_ratio":
        readings = numbers.amount(text, is_numeral, column.resource_class, column.unit)
    else:
        readings = numbers.fraction(text, is_numeral)
    return Number(line, column.title, text, readings)
