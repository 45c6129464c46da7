"""Recognises the format of a file of hosts or of instances, and has the right module read it."""

import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, fleet_file
from scheduler_service.formats.sheets import hosts, instances, records, tables
from scheduler_service.formats.sheets.records import Loaded
from scheduler_service.formats.sheets.tables import Sheet, Table
from scheduler_service.ganeti.formats import detection
from scheduler_service.model.fleet import Fleet

_JSON = re.compile(r"\s*(\{|\[\s*([]{\[\"\d]|$))")
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_BINARY = (b"%PDF", b"\x1f\x8b", b"\x89PNG", b"\xff\xd8\xff", b"SQLite format")

_HOST_FORMATS = (
    "Hosts can be read from CSV or an .xlsx workbook, with a column named Host and one for a "
    "resource such as VCPU; from RVTools' vHost or openstack hypervisor list --long; from a fleet "
    "file in JSON, or in YAML if its name ends in .yaml; and from Ganeti's text format"
)
_INSTANCE_FORMATS = (
    "Instances can be read from CSV, an .xlsx workbook or a JSON or YAML list, with columns named "
    "Name or UUID, Host, and a size such as vCPUs; and from RVTools' vInfo. The instances of a "
    "fleet file are read by fleet import"
)


class _Opened(NamedTuple):
    sheets: list[Sheet]  # Where a table may be.
    text: str = ""  # Text that is neither JSON nor YAML.
    document: Any = None  # JSON or YAML that is not a list of rows.


@contextmanager
def reading(path: str) -> Iterator[Loaded]:
    """Yield the hosts that a file lists. An ``InvalidRequest`` in the block names the file."""
    with files.blaming(path):
        yield _hosts(path)


@contextmanager
def reading_instances(path: str, fleet: Fleet) -> Iterator[Loaded]:
    """Yield the instances that a file lists, on the hosts of this fleet."""
    with files.blaming(path):
        sheets = _opened(path, instances.SHEET_NAMES, _INSTANCE_FORMATS).sheets
        if not (table := records.best_table(sheets, instances.rate, "instances")):
            raise InvalidRequest(f"no heading was found. {_INSTANCE_FORMATS}")
        yield _loaded(table, lambda table: instances.load(table, fleet))


def tell(loaded: Loaded) -> None:
    """Say how a file was read, for a command whose own output is about something else."""
    for remark in loaded.remarks():
        print(remark, file=sys.stderr)


def _hosts(path: str) -> Loaded:
    sheets, text, document = _opened(path, hosts.SHEET_NAMES, _HOST_FORMATS)
    if document is not None:
        return Loaded(fleet_file.decode(document))
    table = records.best_table(sheets, hosts.rate, "hosts")
    is_complete = table and table.rating >= records.COMPLETE
    if not (is_complete or _is_named_csv(path)) and detection.is_text_format(text):
        from scheduler_service.ganeti.formats import fleet  # Slow to import.

        return Loaded(fleet_file.decode(fleet.document(text)))
    if not is_complete and text and path.lower().endswith(".json"):
        return Loaded(fleet_file.decode(files.parse(text)))  # This says where the JSON goes wrong.
    if not table:
        raise InvalidRequest(f"no heading was found. {_HOST_FORMATS}")
    return _loaded(table, hosts.load)


def _loaded(table: Table, load: Callable[[Table], Loaded]) -> Loaded:
    with files.blaming(f"sheet {table.sheet.name}") if table.sheet.name else nullcontext():
        return load(table)


def _opened(path: str, sheet_names: Collection[str], formats: str) -> _Opened:
    """Open a file by what it holds. A refusal ends with the ``formats`` that can be read."""
    content = files.content_of(path, fleet_file.MAX_FILE_BYTES)
    if content.startswith(_ZIP):
        from scheduler_service.cmd import workbooks  # Slow to import.

        if workbooks.is_workbook(content):
            return _Opened(workbooks.sheets(content, sheet_names))
    if content.startswith(_OLD_OFFICE):
        problem = "it is an old .xls workbook, or has a password: save it as .xlsx without one"
        raise InvalidRequest(f"{problem}. {formats}")
    if content.startswith((_ZIP, *_BINARY)):
        raise InvalidRequest(f"its format cannot be read. {formats}")
    if files.is_yaml(path):
        document = files.parse(content, as_yaml=True)
    else:
        try:
            text = files.text_of(content)
        except InvalidRequest as error:
            raise InvalidRequest(f"{error}. {formats}") from None
        if _is_named_csv(path) or not _JSON.match(text):
            return _Opened(tables.of_text(text), text)
        document = files.parse(text)
    if isinstance(document, list) and all(isinstance(each, dict) for each in document):
        return _Opened([tables.of_objects(document)])
    return _Opened([], document=document)


def _is_named_csv(path: str) -> bool:
    return path.lower().endswith((".csv", ".tsv"))
