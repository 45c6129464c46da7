"""What standard output can show: its width and its colours. A pipe or a file has neither."""

import os
import shutil
import sys

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}


class Styled(str):
    """Text for a table's cell, with the style that it has on a terminal."""

    __slots__ = ("style",)
    style: str | None


def styled(text: str, style: str | None) -> Styled:
    cell = Styled(text)
    cell.style = style
    return cell


def width() -> int | None:
    """Return the terminal's width, or None if the output goes elsewhere."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def painted(text: str, style: str | None) -> str:
    """Add a style's escape codes, if this is a terminal whose user has not asked for none."""
    if not (style and text and sys.stdout.isatty()):
        return text
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        return text
    return f"\x1b[{_CODES[style]}m{text}\x1b[0m"
