"""Writes a batch without repeating the large values that its parts have in common."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from scheduler_service.model.caches import MIB
from scheduler_service.model.request import Part, Request

_OF_REQUIREMENTS = ("required_traits", "forbidden_traits", "extra_specs", "image_properties")
_OF_PARTS = ("ignore_hosts", "force_hosts", "force_nodes", "hints", "request_groups")
_SMALL_BYTES = 128  # A reference to a smaller value would save next to nothing.

# A part's position, one of its fields, and the position of an earlier part with the same value.
Repeat = tuple[int, str, int]


class Abridged(NamedTuple):
    request: Request  # The fields that ``repeats`` names are empty here.
    repeats: tuple[Repeat, ...] = ()
    saved_bytes: int = 0

    @property
    def saves_much(self) -> bool:
        return self.saved_bytes > MIB


def abridged(request: Request) -> Abridged:
    if len(request.parts) == 1:
        return Abridged(request)
    parts, repeats, saved = list(request.parts), [], 0
    for name in _OF_REQUIREMENTS + _OF_PARTS:
        for position, first, size in _repeats(request.parts, name):
            parts[position] = _with(parts[position], name, _value(Part(()), name))
            repeats.append((position, name, first))
            saved += size
    return Abridged(structs.replace(request, parts=tuple(parts)), tuple(repeats), saved)


def restored(request: Request, repeats: Iterable[Repeat]) -> Request:
    """Undo ``abridged``. The parts then share each repeated value in memory."""
    parts = list(request.parts)
    for position, name, first in repeats:
        if name in _OF_REQUIREMENTS + _OF_PARTS:  # A newer release may know of more fields.
            parts[position] = _with(parts[position], name, _value(parts[first], name))
    return structs.replace(request, parts=tuple(parts))


def _repeats(parts: Iterable[Part], name: str) -> Iterator[tuple[int, int, int]]:
    """Yield each part that repeats a large value, the first part that has it, and its size."""
    texts: dict[int, bytes] = {}  # Parts often hold the very same object, which is encoded once.
    firsts: dict[bytes, int] = {}
    for position, part in enumerate(parts):
        if value := _value(part, name):
            if id(value) not in texts:
                texts[id(value)] = msgspec.json.encode(value, order="deterministic")
            text = texts[id(value)]
            if len(text) > _SMALL_BYTES and (first := firsts.setdefault(text, position)) < position:
                yield position, first, len(text)


def _value(part: Part, name: str) -> Any:
    return getattr(part.requirements if name in _OF_REQUIREMENTS else part, name)


def _with(part: Part, name: str, value: Any) -> Part:
    if name in _OF_REQUIREMENTS:
        name, value = "requirements", structs.replace(part.requirements, **{name: value})
    return structs.replace(part, **{name: value})
