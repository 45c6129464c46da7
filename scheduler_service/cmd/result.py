"""What a command returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from scheduler_service.cmd import exits
from scheduler_service.exceptions import printable


@dataclass(frozen=True)
class Result:
    """A command's output in both formats, and its exit status."""

    document: Any  # For --format json. An iterator is printed as a list.
    lines: Callable[[], Iterable[str]]  # For --format table.
    status: int = exits.DONE
    is_edit: bool = False  # The command changed the fleet, which --fleet does not store.


def done(message: str, **document: Any) -> Result:
    """Return the result of a command that changed something, and has one line to say about it."""
    return Result(document, lambda: [printable(message)], is_edit=True)
