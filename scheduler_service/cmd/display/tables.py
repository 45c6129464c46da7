"""Formats values, tables and lists of fields. Control characters in any value are escaped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from scheduler_service.exceptions import printable

View = Mapping[str, Any]


def text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".")
    if isinstance(value, Mapping):
        if value.keys() == {"capacity", "used"}:
            return f"{value['used']}/{value['capacity']}"
        value = [f"{key}={text(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(text, value)) or "-"
    return "-" if value is None else printable(str(value))


def _aligned(rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [[text(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def table(heading: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    return _aligned([heading, *rows])


def fields(view: View) -> Iterator[str]:
    """Yield an aligned line for each key: ``request_id`` becomes ``Request id:`` and its value."""
    return _aligned(
        (f"{key.replace('_', ' ').capitalize()}:", value) for key, value in view.items()
    )


def counts(numbers: Mapping[str, int]) -> str:
    """Join counts of things named in the plural, as in ``2 hosts, 1 claim``."""
    return ", ".join(
        f"{n} {kind.removesuffix('s') if n == 1 else kind}" for kind, n in numbers.items()
    )
