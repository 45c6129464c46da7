"""A spreadsheet with a row for each host, read into a fleet file's document."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import os_resource_classes

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, quantities, spreadsheet
from scheduler_service.formats.fleet_file import MAX_HOSTS, Amendments
from scheduler_service.formats.spreadsheet import MARKS, Row, Table
from scheduler_service.model.caches import memoized
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU


def _spelt(**spellings: str) -> dict[str, str]:
    """Map every accepted spelling of a column's title to the key that it stands for."""
    return {word: key for key, words in spellings.items() for word in [key.lower(), *words.split()]}


_KEYS = _spelt(
    host="hosts hostname host_name name",
    node="nodename node_name hypervisor_hostname",
    racks="rack",
    availability_zone="zone az",
    traits="trait",
    host_ip="ip ip_address",
    **dict.fromkeys(("enabled", "disabled_reason", "forced_down", "uuid", "cell_uuid"), ""),
    **dict.fromkeys(("hypervisor_type", "hypervisor_version", "pci_devices_free"), ""),
)
_CLASSES = _spelt(VCPU="vcpus cpu cpus", MEMORY_MB="memory ram mem", DISK_GB="disk")
_FIELDS = _spelt(
    allocation_ratio="ratio", total="", reserved="", min_unit="", max_unit="", step_size=""
)
_REMARKS = ("note", "notes", "comment", "comments", "description", "remarks")
_LISTS = {"racks": r"\s*[,;|\n]\s*", "traits": r"[,;|\s]+"}
_RESOURCE = re.compile(rf"(.+?)(?:_({quantities.UNIT}))?(?:_({'|'.join(_FIELDS)}))?")
_SUM = re.compile(r"(grand |sub ?)?(totals?|sum):?", re.IGNORECASE)


class _Column(NamedTuple):
    """What one column of the spreadsheet means."""

    title: str
    key: str  # A key of the host's entry or, if there is a resource class, of its inventory.
    resource_class: str | None = None
    unit: str | None = None


class _Number(NamedTuple):
    """A numeric cell, with its value under each decimal mark that it can be read with."""

    place: str
    readings: dict[str, float]


def find_table(text: str) -> Table | None:
    """Return the table whose heading has a host column and a resource column, if there is one."""

    def is_heading(cells: list[str]) -> bool:
        keys = [_KEYS.get(_words(cell)) for cell in cells]
        return "host" in keys and any(map(_resource, cells))

    return spreadsheet.find_table(text, is_heading)


def document(table: Table | None) -> dict[str, Any]:
    """Convert the result of ``find_table`` to a fleet file's document."""
    if table is None:
        raise InvalidRequest(
            "no heading was found: one of the first rows must have a column named host, "
            "and one for a resource, such as VCPU or MEMORY_MB"
        )
    with files.blaming(f"line {table.heading.line}"):
        columns = _columns(table.heading.cells)
    hosts: list[dict[str, Any]] = []
    for row in _rows_of_hosts(table, columns):
        if len(hosts) == MAX_HOSTS:
            raise InvalidRequest(f"more than the limit of {MAX_HOSTS} hosts")
        hosts.append(_host(row, columns))
    stocks = [stock for host in hosts for stock in host["inventory"].values()]
    mark = _decimal_mark([cell for stock in stocks for cell in stock.values()], table.separator)
    for stock in stocks:
        stock |= {key: cell.readings[mark] for key, cell in stock.items()}
    return {"hosts": hosts}


def _words(title: str) -> str:
    """Normalise a title: ``RAM (GB)`` becomes ``ram_gb``."""
    return "_".join(re.findall(r"[^\W_]+", title[:300].lower()))


def _resource(title: str) -> _Column | None:
    """Return the meaning of a resource's title, such as ``RAM GB`` or ``VCPU ratio``."""
    found = _RESOURCE.fullmatch(_words(title))
    if not found:
        return None
    stem, unit, key = found[1], found[2], _FIELDS[found[3] or "total"]
    if stem in _CLASSES:
        return _Column(title, key, _CLASSES[stem], unit)
    name = "_".join(filter(None, (stem, unit))).upper()
    is_class = name.startswith("CUSTOM_") or name in os_resource_classes.STANDARDS
    return _Column(title, key, name) if is_class else None


def _columns(titles: Sequence[str]) -> list[_Column | None]:
    """Return the meaning of each title, or ``None`` for a column that is ignored."""
    columns: list[_Column | None] = []
    meanings: dict[Any, str] = {}
    for title in titles:
        key = _KEYS.get(_words(title))
        column = _Column(title, key or "") if key or not title else _resource(title)
        if not column and not (title.startswith("#") or _words(title) in _REMARKS):
            raise InvalidRequest(
                f"unknown column {title}: give it a title such as host, rack, VCPU, RAM GB or "
                "CUSTOM_NAME, or put # before it to have it passed over"
            )
        # A # hides a column. But in "# host" it only marks the heading row as a comment.
        if column and title.startswith("#") and key != "host":
            column = None
        if column and title:
            if twin := meanings.get(meaning := (column.key, column.resource_class)):
                raise InvalidRequest(f"the columns {twin} and {title} mean the same")
            meanings[meaning] = title
        columns.append(column)
    return columns


def _rows_of_hosts(table: Table, columns: Sequence[_Column | None]) -> Iterator[Row]:
    """Yield the rows that describe hosts, skipping comments, repeated headings and totals."""
    position = [column and column.key for column in columns].index("host")
    sum_line = None
    for row in table.rows:
        name = "".join(row.cells[position : position + 1])
        first = next(filter(None, row.cells))
        if row.cells == table.heading.cells or (position == 0 and first.startswith("#")):
            continue
        if sum_line:
            raise InvalidRequest(f"line {sum_line}: a row of totals may only be the last")
        if _SUM.fullmatch(name or first):
            sum_line = row.line
        else:
            yield row


def _host(row: Row, columns: Sequence[_Column | None]) -> dict[str, Any]:
    host: dict[str, Any] = {"inventory": Amendments()}
    for position, text in enumerate(row.cells):
        column = columns[position] if position < len(columns) else _Column("", "")
        if not (column and text):
            continue
        if not column.title:
            raise InvalidRequest(f"line {row.line}: {text} is in a column that has no heading")
        if column.resource_class:
            place = f"line {row.line}, column {column.title}: {text}"
            with files.blaming(place):
                cell = _Number(place, _readings(text, column))
            host["inventory"].setdefault(column.resource_class, {})[column.key] = cell
        elif column.key in _LISTS:
            host[column.key] = list(filter(None, re.split(_LISTS[column.key], text)))
        else:
            host[column.key] = text
    if "host" not in host:
        raise InvalidRequest(f"line {row.line}: the host has no name")
    if not host["inventory"]:
        raise InvalidRequest(f"line {row.line}: {host['host']} has no amount of any resource")
    if any(column and column.resource_class for column in columns[len(row.cells) :]):
        raise InvalidRequest(f"line {row.line}: it has fewer cells than the heading")
    return host


@memoized
def _readings(text: str, column: _Column) -> dict[str, float]:
    digits, unit = quantities.split(text)
    is_ratio = column.key == "allocation_ratio"
    if column.resource_class in (MEMORY_MB, DISK_GB) and not (is_ratio or unit or column.unit):
        raise InvalidRequest(
            f"it has no unit: name the column {column.title} MB or {column.title} GB"
        )

    def value(mark: str) -> float | None:
        if (number := spreadsheet.number(digits, mark)) is None:
            return None
        if is_ratio:  # A ratio never has a thousands separator.
            return None if unit or set(digits) & MARKS.keys() - {mark} else float(number)
        return quantities.scaled(number, unit or column.unit, column.resource_class or VCPU)

    values = {mark: value(mark) for mark in MARKS}
    if readings := {mark: each for mark, each in values.items() if each is not None}:
        return readings
    raise InvalidRequest(f"expected a {'' if is_ratio else 'whole '}number, written in full")


def _decimal_mark(cells: Sequence[_Number], separator: str) -> str:
    """Work out whether the table's decimal mark is a point or a comma.

    ``1.500`` may be one and a half, or fifteen hundred. A cell that can be read in only one way,
    such as ``1.5``, settles it for the whole table.
    """
    witnesses = {mark: cell for cell in cells if len(cell.readings) == 1 for mark in cell.readings}
    if len(witnesses) > 1:
        raise InvalidRequest(
            ", but ".join(f"{cell.place} needs {MARKS[mark]}" for mark, cell in witnesses.items())
        )
    for cell in () if witnesses else cells:
        point, comma = cell.readings.values()
        # Where commas are decimal marks, spreadsheets separate cells by something else.
        if point != comma and not (separator == "," and point > comma):
            raise InvalidRequest(
                f"{cell.place} may be in thousands or have decimals: write it without a "
                "thousands separator, or with fewer decimals"
            )
    return next(iter(witnesses), ".")
