"""The kinds of file that can describe a fleet. Each is read into a fleet file's document."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from scheduler_service.formats import files
from scheduler_service.formats.fleet_file import MAX_FILE_BYTES

# Ganeti's text format has no extension of its own. It has bars where JSON would have begun.
_GANETI = re.compile(rb"[^{\[|]{0,4096}\|")


@contextmanager
def reading(path: str) -> Iterator[Any]:
    with files.blaming(path):
        yield _document(path, files.content_of(path, MAX_FILE_BYTES))


def _document(path: str, content: bytes) -> Any:
    if not files.is_yaml(path) and _GANETI.match(content):
        from scheduler_service.formats.ganeti import fleet

        return fleet.document(files.text_of(content))
    return files.parse(content, files.is_yaml(path))
