"""Formats values, tables and lists of fields. Control characters in any value are escaped."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from scheduler_service.cmd.display import layout
from scheduler_service.cmd.display.terminal import Styled, painted
from scheduler_service.exceptions import printable
from scheduler_service.formats import quantities
from scheduler_service.model.values import DISK_GB, MEMORY_MB

View = Mapping[str, Any]

_TITLES = {MEMORY_MB: "MEMORY", DISK_GB: "DISK"}  # Their amounts are shown with units.


def text(value: Any) -> str:
    if isinstance(value, Styled) and value.isprintable():
        return value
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
    return "-" if value in (None, "") else printable(str(value))


def table(heading: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """Yield a table's lines. On a terminal, the last columns are the first to lose their place."""
    values = list(rows)
    numeric = [all(map(_is_number, column)) for column in zip(*values, strict=True)]
    cells = [list(map(printable, heading)), *(list(map(text, row)) for row in values)]
    return layout.lines(cells, has_heading=True, numeric=numeric)


def _is_number(value: Any) -> bool:
    return value is None or type(value) is int


def fields(view: View) -> Iterator[str]:
    """Yield an aligned line for each key: ``request_id`` becomes ``Request id:`` and its value."""
    rows = [(f"{key.replace('_', ' ').capitalize()}:", text(value)) for key, value in view.items()]
    return layout.lines(rows, has_heading=False)


def warning(message: str) -> str:
    return f"{painted('WARNING', 'yellow')}  {printable(message)}"


def resource_title(resource_class: str) -> str:
    return _TITLES.get(resource_class, resource_class)


def use(resource_class: str, stock: View) -> str:
    """Write how much of a capacity is used, as in ``20/256`` or ``80/248 GiB``."""
    used, capacity = (
        quantities.rounded(resource_class, stock[key]) for key in ("used", "capacity")
    )
    is_same_unit = not stock["used"] or used.partition(" ")[2] == capacity.partition(" ")[2]
    return f"{used.partition(' ')[0] if is_same_unit else used}/{capacity}"


def counts(numbers: Mapping[str, int]) -> str:
    """Join counts of things named in the plural, as in ``2 hosts, 1 claim``."""
    return ", ".join(
        f"{n} {kind.removesuffix('s') if n == 1 else kind}" for kind, n in numbers.items()
    )
