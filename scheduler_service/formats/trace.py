"""Reads and writes traces: workloads to replay, with one selection or release on each line."""

import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from msgspec import structs

from scheduler_service import rpcapi
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, request
from scheduler_service.formats.schema import MAX_INSTANCES, Uuids, convert
from scheduler_service.model.hints import HINTS
from scheduler_service.model.history import Event, Release
from scheduler_service.model.host import host_of
from scheduler_service.model.request import Part, Request, Target
from scheduler_service.rules.rulebook import Rulebook

MAX_FILE_BYTES = 1024 * files.MIB
MAX_LINES = 5_000_000
MAX_SELECTED = 10_000_000


class Step(NamedTuple):
    """One action of a trace, with its line number for error messages."""

    line: int
    action: Request | Release


def decode(content: bytes, rulebook: Rulebook) -> list[Step]:
    steps, selected = [], 0
    for number, document in _documents(files.text_of(content)):
        with files.blaming(f"line {number}"):
            action = _action(document, number, rulebook)
            selected += action.count if isinstance(action, Request) else 0
            if selected > MAX_SELECTED:
                raise InvalidRequest(f"a trace may select at most {MAX_SELECTED} instances")
        steps.append(Step(number, action))
    return steps


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InvalidRequest(f"more than the limit of {MAX_LINES} lines")
    if text.lstrip().startswith("["):  # ``trace export --format json`` prints one list.
        yield from enumerate(files.parse(text), 1)
        return
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield number, files.parse(line.rstrip(), line=number)


def _action(document: Any, number: int, rulebook: Rulebook) -> Request | Release:
    keys = list(document) if isinstance(document, dict) else []
    if keys == ["release"]:
        return Release(tuple(convert(document["release"], Uuids, "release")))
    if keys != ["select"]:
        found = f", and not {' and '.join(keys)}" if keys else ""
        raise InvalidRequest(f"expected an object with one key, select or release{found}")
    # Unnamed instances get the same names in every run, without the cost of hashing them.
    names = (f"{number:08}-0000-8000-8000-{position:012}" for position in itertools.count())
    uuids = rpcapi.make_up_uuids(document["select"], names.__next__)
    return request.decode(document["select"], uuids, rulebook)


def encode(events: Iterable[Event]) -> Iterator[dict[str, Any]]:
    """Yield a trace's lines for these events. Skip dry runs, rebuilds and failed requests."""
    for event in events:
        if isinstance(event, Release):
            for first in range(0, len(event.uuids), MAX_INSTANCES):
                yield {"release": list(event.uuids[first : first + MAX_INSTANCES])}
        elif event.request.claims and event.outcome != "failed":
            tried = event.request.nova.tried if event.request.nova else ()
            parts = tuple(_plain(part, tried) for part in event.request.parts)
            plain = structs.replace(event.request, parts=parts)
            yield {"select": request.encode(plain)}


def _plain(part: Part, tried: Iterable[str]) -> Part:
    """Return the plain request's part that comes closest to this one, which may be Nova's."""
    target = part.target or Target()
    specs = dict(part.requirements.extra_specs or ())
    # A replay adds the request groups in the extra specs again, so subtract their resources.
    # Other groups, such as a network port's, stay in the total.
    described = tuple(
        group
        for group in part.request_groups
        if any(key.startswith(f"resources{group.suffix}:") for key in specs)
    )
    return structs.replace(
        part,
        resources=structs.replace(part, request_groups=described).ungrouped_resources,
        target=None,
        force_hosts=(target.host,) if target.host else part.force_hosts,
        force_nodes=(target.node,) if target.node else part.force_nodes,
        ignore_hosts=(*part.ignore_hosts, *map(host_of, tried)),
        hints={name: values for name, values in part.hints.items() if name in HINTS},
    )
