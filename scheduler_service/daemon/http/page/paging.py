"""Cuts a long table into numbered pages."""

from typing import Annotated, Any

from litestar.params import QueryParameter

PageNumber = Annotated[int, QueryParameter(name="page", ge=1)]

_ROWS = 50


def paged(items: Any, number: int) -> tuple[Any, dict[str, int]]:
    """Return one page of the items, or the last page if there are too few, and where it lies."""
    number = min(number, max(-(-len(items) // _ROWS), 1))
    start = (number - 1) * _ROWS
    shown = items[start : start + _ROWS]
    paging = {"number": number, "first": start + 1, "last": start + len(shown)}
    return shown, paging | {"total": len(items)}
