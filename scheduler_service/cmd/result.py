"""What a command returns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from scheduler_service.cmd import exits
from scheduler_service.exceptions import printable


@dataclass(frozen=True)
class Result:
    """A command's output in each format, and its exit status."""

    document: Any  # For --format json. An iterator is printed as a list.
    lines: Callable[[], Iterable[str]]  # For the other formats.
    status: int = exits.DONE
    is_edit: bool = False  # The command changed the fleet, which --fleet does not store.
    notes: Sequence[str] = ()  # These go to standard error, after the output.


def done(message: str, warnings: Sequence[str] = (), /, **document: Any) -> Result:
    """Return the result of a command that changed something, and has one line to say about it."""
    document |= {"warnings": warnings} if warnings else {}
    return Result(document, lambda: [printable(message)], is_edit=True, notes=warned(warnings))


def warned(warnings: Iterable[str]) -> list[str]:
    """Return warnings as notes."""
    return [f"Warning: {each}" for each in warnings]
