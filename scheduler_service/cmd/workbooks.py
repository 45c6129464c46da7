"""Reads the sheets of an .xlsx workbook."""

import io
import os
import resource
import zipfile
from collections.abc import Collection
from typing import Any

import psutil
import python_calamine as calamine

from scheduler_service import forking
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.formats.files import MIB
from scheduler_service.formats.sheets import tables
from scheduler_service.formats.sheets.tables import Row, Sheet

MAX_UNPACKED_BYTES = 1024 * MIB
MAX_MEMORY_BYTES = 2048 * MIB
MAX_CELLS = 20_000_000
MAX_SECONDS = 300

_DAMAGED = "the workbook is damaged or cut short: save it again"
_TOO_LARGE = "delete the sheets that are not needed and any stray cells far from the table"


def is_workbook(content: bytes) -> bool:
    """Return whether a zip file is a workbook. Refuse one that is damaged or unpacks too large."""
    try:
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise InvalidRequest(_DAMAGED) from None
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise InvalidRequest(f"unpacked, it is over the limit of {MAX_UNPACKED_BYTES // MIB} MiB")
    return any(member.filename.lower() == "xl/workbook.xml" for member in members)


def sheets(content: bytes, preferred: Collection[str]) -> list[Sheet]:
    """Return the visible sheets that have a ``preferred`` name or, if none has, all of them.

    A few bytes can ask for any amount of memory, as a cell far down a sheet does, and the library
    may then abort. So a child process reads the workbook, with its memory limited.
    """
    try:
        found = forking.Child(lambda: _confined(content, preferred), MAX_SECONDS).result()
    except (MemoryError, TimeoutError, Unavailable):
        limits = f"{MAX_MEMORY_BYTES // MIB} MiB of memory and {MAX_SECONDS} seconds"
        raise InvalidRequest(f"it cannot be read in {limits}: {_TOO_LARGE}") from None
    return [Sheet(iter(rows), "row", name) for name, rows in found.items()]


def _confined(content: bytes, preferred: Collection[str]) -> dict[str, list[Row]]:
    most = psutil.Process().memory_info().vms + MAX_MEMORY_BYTES
    _, allowed = resource.getrlimit(resource.RLIMIT_AS)
    if allowed == resource.RLIM_INFINITY or most < allowed:
        resource.setrlimit(resource.RLIMIT_AS, (most, allowed))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The library prints a line as it aborts.
    try:
        book = calamine.CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == calamine.SheetTypeEnum.WorkSheet
            and sheet.visible == calamine.SheetVisibleEnum.Visible
        ]
        names = [name for name in names if name.strip().lower() in preferred] or names
        return {name: _rows(book.get_sheet_by_name(name, load_merged_cells=True)) for name in names}
    except (calamine.CalamineError, OSError) as error:
        if "Cell limit" in str(error):
            raise MemoryError from None
        raise InvalidRequest(_DAMAGED) from None


def _rows(sheet: calamine.CalamineSheet) -> list[Row]:
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MAX_CELLS:
        raise InvalidRequest(f"sheet {sheet.name} spans more than {MAX_CELLS} cells: {_TOO_LARGE}")
    grid: list[list[Any]] = [
        [cell.value if isinstance(cell, calamine.CellError) else cell for cell in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    # A cell that is merged over several rows, such as a rack's, is stored only in the first.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return list(tables.rows_of_values(grid, first_line=1))
