"""Reads the JSON and YAML files that users write."""

import json
import re
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, ClassVar

import yaml

from scheduler_service.exceptions import InvalidRequest

MIB = 2**20
MAX_YAML_BYTES = 32 * MIB  # YAML is read about a hundred times more slowly than JSON.
MAX_YAML_VALUES = 10_000_000  # An alias counts as all the values that it stands for.
MAX_YAML_DEPTH = 32


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A YAML loader that reads a value as a number or a boolean only if no spelling is lost.

    YAML 1.1 would read the rack 010 as 8, the rack 1.10 as 1.1, and the zone "no" as false.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        """Refuse a value that does not suit its tag. PyYAML raises all sorts of errors for one."""
        try:
            value = super().construct_object(node, deep)
            if isinstance(value, int):
                str(value)  # Python refuses to write out a number of thousands of digits.
            return value
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            text = node.value[:40] if isinstance(node.value, str) else ""
            problem = f"{text or 'the value'} cannot be read as !!{node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]{0,30}",
    "float": r"-?(0|[1-9][0-9]{0,8})\.(0|[0-9]{0,3}[1-9])",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Prefix any ``InvalidRequest`` from the block with ``place``, such as a path or "line 3"."""
    try:
        yield
    except InvalidRequest as error:
        blamed = InvalidRequest(f"{place}: {error}")
        for note in getattr(error, "__notes__", ()):
            blamed.add_note(note)
        raise blamed from None


@contextmanager
def reading(path: str, max_bytes: int) -> Iterator[Any]:
    """Yield a JSON or YAML file's document. An ``InvalidRequest`` in the block names the file."""
    with blaming(path):
        yield parse(content_of(path, max_bytes), is_yaml(path))


def is_yaml(path: str) -> bool:
    return path.lower().endswith((".yaml", ".yml"))


def content_of(path: str, max_bytes: int) -> bytes:
    """Return the bytes of a file, or of standard input if ``path`` is ``-``."""
    max_bytes = min(max_bytes, MAX_YAML_BYTES) if is_yaml(path) else max_bytes
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InvalidRequest(str(error.strerror)) from None
    if len(content) > max_bytes:
        raise InvalidRequest(f"larger than the limit of {max_bytes // MIB} MiB")
    return content


def text_of(content: bytes) -> str:
    """Decode the bytes as UTF-8, UTF-16 or UTF-32, whichever their first bytes indicate."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidRequest(f"line {line}: not UTF-8 text: save the file as UTF-8") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key} is given twice in one object")
    return members


def parse(
    content: bytes | str,
    as_yaml: bool = False,
    make_object: Callable[[Any], Any] = _object,
    line: int | None = None,
) -> Any:
    """Parse JSON or YAML. If the content is one line of a file, ``line`` is its number."""
    try:
        if as_yaml:
            _check_yaml(content)
            return yaml.load(content, _Loader)
        return json.loads(content, object_pairs_hook=make_object)
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(error.doc.rstrip()) or "Unterminated" in error.msg
        reason = "it ends too soon" if cut_short else error.msg
        place = f"line {line or error.lineno}, column {error.colno}"
        raise InvalidRequest(f"{place}: not valid JSON: {reason}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = f"not valid YAML: {error.problem}"
    except (UnicodeDecodeError, yaml.YAMLError):
        problem = "not UTF-8 text"
    except RecursionError:
        problem = "nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise InvalidRequest(f"line {line}: {problem}" if line else problem)


@dataclass
class _Collection:
    """A YAML mapping or sequence that ``_check_yaml`` is in the middle of."""

    anchor: str | None
    is_mapping: bool
    values_before: int
    children: int = 0
    keys: set[Hashable] = field(default_factory=set)


def _check_yaml(content: bytes | str) -> None:
    """Refuse YAML that repeats a key, is nested too deeply, or has too many values.

    This runs before loading, as the loader keeps the last of two equal keys without a word, and
    recurses without limit.
    """
    stack = [_Collection(None, False, 0)]
    sizes: dict[str | None, int] = {}
    values = 0
    for event in yaml.parse(content, _Loader):
        parent = stack[-1]
        if isinstance(event, yaml.CollectionEndEvent):
            sizes[parent.anchor] = values - stack.pop().values_before
        if not isinstance(event, yaml.NodeEvent):
            continue
        line = f"line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.ScalarEvent) and parent.is_mapping and parent.children % 2 == 0:
            if event.value in parent.keys:
                raise ValueError(f"{line}: the key {event.value} is given twice in one mapping")
            parent.keys.add(event.value)
        parent.children += 1
        if isinstance(event, yaml.CollectionStartEvent):
            stack.append(
                _Collection(event.anchor, isinstance(event, yaml.MappingStartEvent), values)
            )
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(stack) > MAX_YAML_DEPTH:
            raise ValueError(f"{line}: nested more than {MAX_YAML_DEPTH} deep")
        if values > MAX_YAML_VALUES:
            raise ValueError(f"{line}: more than {MAX_YAML_VALUES} values")
