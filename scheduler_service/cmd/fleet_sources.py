"""Reads a fleet from JSON, YAML, CSV or Ganeti's text format into a fleet file's document."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scheduler_service.formats import files, hosts_csv
from scheduler_service.formats.fleet_file import MAX_FILE_BYTES
from scheduler_service.ganeti.formats import detection

_JSON = re.compile(r"\s*[{\[]")


@contextmanager
def reading(path: str) -> Iterator[Any]:
    """Yield the file's document. An ``InvalidRequest`` in the block names the file."""
    with files.blaming(path):
        yield _document(path, files.content_of(path, MAX_FILE_BYTES))


def _document(path: str, content: bytes) -> Any:
    if files.is_yaml(path):
        return files.parse(content, as_yaml=True)
    text, is_named_csv = files.text_of(content), path.lower().endswith((".csv", ".tsv"))
    if is_named_csv or not _JSON.match(text):
        if (table := hosts_csv.find_table(text)) or is_named_csv:
            return hosts_csv.document(table)
        if detection.is_text_format(text):
            from scheduler_service.ganeti.formats import fleet  # Slow to import.

            return fleet.document(text)
    return files.parse(text)
