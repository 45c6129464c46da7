"""What a command returns."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from scheduler_service.cmd import exits
from scheduler_service.exceptions import printable


@dataclass(frozen=True)
class Result:
    document: Any  # For --format json. An iterator is a list.
    lines: Callable[[], Iterable[str]]  # For --format table.
    status: int = exits.DONE
    is_edit: bool = False


def done(message: str, **document: Any) -> Result:
    return Result(document, lambda: [printable(message)], is_edit=True)
