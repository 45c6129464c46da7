"""Collects all that is wrong with a table, so that it can be put right in one go."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from scheduler_service.exceptions import InvalidRequest, printable
from scheduler_service.formats.quantities import joined

MAX_LISTED = 100

_LINES_NAMED = 5
_LONGEST_VALUE = 80


class Problems:
    """A problem that recurs, such as a missing unit, is listed once with the lines that have it."""

    def __init__(self, row_word: str) -> None:
        self.row_word = row_word
        self._found: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
        self.lines: set[int] = set()

    def add(self, line: int, message: str, title: str = "", value: str = "") -> None:
        self._found[title, message].append((line, value))
        self.lines.add(line)

    def add_twin(self, line: int, subject: str, first_line: int) -> None:
        self.add(line, f"{subject} is listed twice: see {self.place(first_line)}")

    @contextmanager
    def catching(self, line: int) -> Iterator[None]:
        """Take an ``InvalidRequest`` in the block as a problem of this line."""
        try:
            yield
        except InvalidRequest as error:
            self.add(line, str(error))

    def place(self, line: int, title: str = "", value: str = "") -> str:
        """Return a place as messages give it, such as ``line 2, column RAM: 256``."""
        row = f"{self.row_word} {line}" if line else "the keys"
        cell = f"{row}, column {title[:_LONGEST_VALUE]}" if title else row
        return f"{cell}: {value[:_LONGEST_VALUE]}" if value else cell

    def check(self) -> None:
        """Raise ``InvalidRequest`` if there are any problems. Several become the error's notes."""
        keys = sorted(self._found, key=lambda key: self._found[key][0][0])
        listed = [self._worded(*key) for key in keys[:MAX_LISTED]]
        if len(listed) == 1:
            raise InvalidRequest(listed[0])
        if listed:
            cut = f"; these are the first {MAX_LISTED}" * (len(keys) > MAX_LISTED)
            error = InvalidRequest(f"it has {len(keys):,} problems, so nothing was imported{cut}:")
            for problem in listed:
                error.add_note(printable(problem))
            raise error

    def _worded(self, title: str, message: str) -> str:
        (line, value), *others = self._found[title, message]
        names = [str(other) for other, _ in others[:_LINES_NAMED]]
        names += [f"{len(others) - len(names):,} more"] * (len(others) > len(names))
        likewise = f" (also {self.row_word} {joined(names)})" if others else ""
        return f"{self.place(line, title, value)}: {message}{likewise}"
