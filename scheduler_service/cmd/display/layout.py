"""Lines up rows of text, and fits them to a terminal without cutting anything short.

If the rows are too wide, columns of sentences are wrapped. If that is not enough, the last columns
move to an indented line under each row. Output to a pipe or a file is left at one line to a row.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len

from scheduler_service.cmd.display import terminal

Row = Sequence[str]

_GAP = "  "
_INDENT = "    "
_NARROWEST_PROSE = 30
_BETWEEN_WORDS = re.compile(r" (?![MGT]iB\b)")  # A unit stays with its number.


def fits(rows: Sequence[Row]) -> bool:
    """Return whether the terminal can show these rows, each on one line."""
    limit = terminal.width()
    return limit is None or _total(_widths(rows)) <= limit


def lines(rows: Sequence[Row], has_heading: bool, numeric: Sequence[bool] = ()) -> Iterator[str]:
    """Yield the rows' lines. The columns that are flagged as ``numeric`` line up on the right."""
    widths, limit = _widths(rows), terminal.width()
    is_squeezed = limit is not None and _total(widths) > limit
    if limit and is_squeezed:
        widths = _squeezed(rows, widths, limit, may_fold=has_heading)
    for number, row in enumerate(rows):
        is_heading = has_heading and number == 0
        styles = ["bold" if is_heading else getattr(cell, "style", None) for cell in row]
        cells = [_wrapped(c, w) if is_squeezed else [c] for c, w in zip(row, widths, strict=False)]
        for pieces in itertools.zip_longest(*cells, fillvalue=""):
            aligned = map(_padded, pieces, widths, styles, numeric or itertools.repeat(False))
            yield _GAP.join(aligned).rstrip()
        if limit and len(widths) < len(row) and not is_heading:
            yield from _folded(rows[0][len(widths) :], row[len(widths) :], limit)


def _widths(rows: Sequence[Row]) -> list[int]:
    return [max(map(cell_len, column)) for column in zip(*rows, strict=True)]


def _total(widths: Sequence[int]) -> int:
    return sum(widths) + len(_GAP) * (len(widths) - 1)


def _squeezed(rows: Sequence[Row], widths: list[int], limit: int, may_fold: bool) -> list[int]:
    """Return the widths of as many leading columns as fit, with the widest wrapped first."""
    least = [
        min(width, max(_NARROWEST_PROSE, *map(cell_len, _BETWEEN_WORDS.split(" ".join(column)))))
        for width, column in zip(widths, zip(*rows, strict=True), strict=True)
    ]
    while may_fold and len(least) > 1 and _total(least) > limit:
        least.pop()
    for cap in range(limit, 0, -1):
        capped = [max(low, min(width, cap)) for low, width in zip(least, widths, strict=False)]
        if _total(capped) <= limit:
            return capped
    return least


def _wrapped(text: str, width: int) -> list[str]:
    return [text] if cell_len(text) <= width else _filled(_BETWEEN_WORDS.split(text), " ", width)


def _filled(items: Iterable[str], gap: str, width: int) -> list[str]:
    filled: list[str] = []
    for item in items:
        if filled and cell_len(filled[-1] + gap + item) <= width:
            filled[-1] += gap + item
        else:
            filled.append(item)
    return filled


def _padded(text: str, width: int, style: str | None, is_numeric: bool) -> str:
    padding, text = " " * (width - cell_len(text)), terminal.painted(text, style)
    return padding + text if is_numeric else text + padding


def _folded(titles: Row, cells: Row, limit: int) -> Iterator[str]:
    room = limit - len(_INDENT)
    pairs = zip(titles, cells, strict=True)
    labelled = (f"{title.lower()}: {cell}" for title, cell in pairs if cell not in ("", "-"))
    pieces = (piece for each in labelled for piece in _wrapped(each, room))
    for line in _filled(pieces, _GAP, room):
        yield _INDENT + terminal.painted(line, "dim")
