"""The types that our input formats are built from, and the functions that check them.

Each function takes a ``place``, such as ``request.resources``, which starts its error messages.
"""

import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, TypeVar, get_args

import msgspec
import os_resource_classes
import os_traits
from msgspec import Meta, Struct

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import cpu_sets, sizes
from scheduler_service.model.caches import Cache
from scheduler_service.model.hardware import Cpus
from scheduler_service.model.values import YES, Metadata, Resources, by_class, fold, shared

T = TypeVar("T")

MAX_AMOUNT = 2**31 - 1  # As in Placement.
MAX_CLASSES = 64
MAX_ITEMS = 10_000
MAX_INSTANCES = 100_000

_UNSEEN = r"\x00-\x1f\x7f-\x9f\ud800-\udfff"
Name = Annotated[str, Meta(max_length=255, pattern=rf"\A(?!\s)[^{_UNSEEN}]+(?<!\s)\Z")]
Text = Annotated[str, Meta(max_length=4096, pattern=r"\A[^\ud800-\udfff]*\Z")]
Amount = Annotated[int, Meta(ge=0, le=MAX_AMOUNT)]
Positive = Annotated[int, Meta(ge=1, le=MAX_AMOUNT)]
Names = Annotated[list[Name], Meta(max_length=MAX_ITEMS)]
Uuids = Annotated[list[Name], Meta(max_length=MAX_INSTANCES)]
CpuSet = Annotated[str, Meta(max_length=65536)] | int | list[int | str]
# Values are checked one by one, since msgspec would not say which key held the bad one.
Table = Annotated[dict[Name, Any], Meta(max_length=1000)]
# In Nova, the key of an extra spec or of an aggregate's metadata may have a space at either end.
_Key = Annotated[str, Meta(max_length=255, pattern=rf"\A[^{_UNSEEN}]+\Z")]
Labels = Annotated[dict[_Key, Any], Meta(max_length=1000)]
ClassTable = Annotated[dict[Name, Any], Meta(max_length=MAX_CLASSES)]

_NO = ("0", "f", "false", "off", "n", "no")
_CUSTOM_NAME = re.compile(r"CUSTOM_[A-Z0-9_]+")
_NUMERAL = re.compile(r"-?[0-9]{1,4300}")  # Python reads no longer number.
_STANDARD_CLASSES = frozenset(os_resource_classes.STANDARDS)
_STANDARD_TRAITS = frozenset(os_traits.get_traits())
_KNOWN_SIZES = Cache()  # A fleet file repeats a few sizes many times.


class Document(Struct, forbid_unknown_fields=True, kw_only=True):
    """A JSON object in which an unknown key is an error."""


class Flag(int):
    """A boolean, which may also be spelt yes or no, or on or off."""


def _flag(kind: type, value: Any) -> Flag:
    if (word := str(value).strip().lower()) not in YES + _NO:
        raise ValueError("Expected true or false")
    return Flag(word in YES)


@functools.cache
def _box(kind: Any) -> Any:
    """Wrap a type in a struct, for speed: msgspec caches how to read structs, but no other type."""
    return msgspec.defstruct("Box", [("value", kind)], array_like=True)


def convert(value: Any, kind: Any, place: str) -> Any:
    """Return ``value`` as the type ``kind``, or refuse it. Numbers and booleans may be quoted."""
    try:
        return msgspec.convert([value], _box(kind), strict=False, dec_hook=_flag).value
    except (msgspec.ValidationError, UnicodeError) as error:
        problem, _, path = str(error).partition(" - at ")
    if "matching regex" in problem:
        problem = "text is empty, has a space at either end, or holds a control character"
    problem = problem.replace("Object contains unknown field", "unknown key")
    problem = problem.replace("Object missing required field", "missing key")
    path = path.replace("`key` in ", "").strip("`$").removeprefix("[0]")
    raise InvalidRequest(f"{place}{path}: {problem[0].lower()}{problem[1:]}")


def label(value: str | int, place: str) -> str:
    """Return a name that may be given as a number, such as a rack's, as text.

    A number is exported as text, so its digits are accepted even if they are too many for a name.
    """
    return str(value) if _is_numeral(value) else convert(value, Name, place)


def _is_numeral(value: Any) -> bool:
    return isinstance(value, str | int) and bool(_NUMERAL.fullmatch(str(value)))


def choice(text: str, kind: Any, place: str) -> Any:
    """Return the value of the ``Literal`` type ``kind`` that ``text`` spells, ignoring case."""
    for word in (words := get_args(kind)):
        if word == text.lower():
            return word
    raise InvalidRequest(f"{place}: {text} is not one of {', '.join(words)}")


def is_resource_class(name: str) -> bool:
    return name in _STANDARD_CLASSES or bool(_CUSTOM_NAME.fullmatch(name))


def _placement_name(name: str, standard: Collection[str], kind: str, place: str) -> str:
    name = name.upper()
    if name not in standard and not _CUSTOM_NAME.fullmatch(name):
        raise InvalidRequest(f"{place}: unknown {kind} {name}; one of your own starts with CUSTOM_")
    return name


def classes(table: Mapping[str, T], place: str) -> dict[str, T]:
    """Check that a table's keys are resource classes, and return it with them in upper case."""
    names = [_placement_name(name, _STANDARD_CLASSES, "resource class", place) for name in table]
    refuse_twins(names, "resource class", place)
    return dict(zip(names, table.values(), strict=True))


def resources(table: Mapping[str, Any], place: str) -> Resources:
    """Check a table of amounts by resource class, and return those that are above zero."""
    key = repr(table)  # True and 1 are equal, but only 1 is a valid amount.
    if (known := _KNOWN_SIZES.get(key)) is not None:
        return known
    amounts = {
        name: convert(amount, Amount, f"{place}.{name}")
        for name, amount in classes(table, place).items()
    }
    return _KNOWN_SIZES.keep(key, by_class({name: n for name, n in amounts.items() if n}))


def traits(names: Iterable[str], place: str) -> tuple[str, ...]:
    return tuple(sorted({_placement_name(n, _STANDARD_TRAITS, "trait", place) for n in names}))


def cpus(value: Any, place: str) -> Cpus:
    """Return the CPUs that a ``CpuSet`` names."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    try:
        return shared(cpu_sets.parse(",".join(map(str, items))))
    except ValueError as error:
        raise InvalidRequest(f"{place}: {error}") from None


def present(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return a document without its empty values."""
    return {key: value for key, value in document.items() if value}


def metadata(table: Mapping[str, Any], place: str) -> Metadata:
    """Return a table as sorted pairs of text. The values 1 and true become "1" and "true"."""
    pairs = []
    for key, value in sorted(table.items()):
        if not _is_numeral(value):
            value = convert(value, Text | bool | int | float, f"{place}.{key}")
        pairs.append((key, str(value).lower() if isinstance(value, bool) else str(value)))
    return tuple(pairs)


def refuse_twins(names: Iterable[str], kind: str, place: str) -> None:
    """Refuse a list that has the same name twice, in any letter case."""
    seen = set()
    for name in names:
        if fold(name) in seen:
            raise InvalidRequest(f"{place}: {kind} {name} is listed twice")
        seen.add(fold(name))


def check_size(value: Any, place: str, most: int = sizes.MAX_REQUEST) -> None:
    """Refuse a document that is too large, before any time is spent on what it says."""
    sizes.check(sizes.json_size(value), most, f"{place}: as JSON it takes")


def check_extent(value: Any, place: str, max_depth: int, max_values: int) -> None:
    """Refuse free-form JSON that is too deep or too large, before any code recurses into it."""
    level, count = [value], 1
    for _ in range(max_depth + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        count += sum(map(len, containers))
        if count > max_values:
            raise InvalidRequest(f"{place}: more than {max_values} values")
        if not containers:
            return
        level = [item for c in containers for item in (c.values() if isinstance(c, dict) else c)]
    raise InvalidRequest(f"{place}: nested more than {max_depth} deep")
