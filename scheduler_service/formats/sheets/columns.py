"""Works out what the titles in a heading mean."""

import difflib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import os_resource_classes

from scheduler_service.formats import quantities
from scheduler_service.formats.sheets.problems import Problems
from scheduler_service.formats.sheets.tables import Row
from scheduler_service.model.values import VCPU

HIDE = "put # before a title to have its column passed over"

_LIKENESS = 0.8  # MEMROY and Memory are more alike than this. Note and Node are less.


class Column(NamedTuple):
    """What one column means."""

    key: str  # A key of the row's record or, if there is a resource class, of its inventory.
    read: Callable[[str], Any] | None = None  # A column of numbers has none.
    resource_class: str | None = None
    unit: str | None = None
    rank: int = 0  # Of two columns that mean the same, the one of lower rank is read.
    title: str = ""

    @property
    def meaning(self) -> tuple[str, str | None]:
        return self.key, self.resource_class


@dataclass(frozen=True)
class Layout:
    """The titles that one kind of table has. They are in the form that ``spelling`` gives."""

    titles: Mapping[str, Column | None]  # None is for a column that is known to be of no use.
    names: Collection[str]  # The keys that name a row.
    fields: Collection[str]  # The fields of an inventory that a column may give.
    without_amounts: str  # What to do if there are no amounts.
    export: str | None = None  # The tool that writes such tables, as a note names it.
    blanks: Collection[str] = ("",)


def _spelt(**spellings: str) -> dict[str, str]:
    """Map every accepted spelling to the key that it stands for."""
    return {word: key for key, words in spellings.items() for word in [key.lower(), *words.split()]}


_CLASSES = _spelt(VCPU="vcpus cpu cpus", MEMORY_MB="memory ram mem", DISK_GB="disk")
_NOUNS = _CLASSES | _spelt(
    VCPU="threads cputhreads logicalcpus logicalprocessors",
    DISK_GB="storage localdisk localstorage",
    PCPU="pcpus dedicatedcpus",
    PGPU="gpu gpus",
    VGPU="vgpus",
    cores="cpucores physicalcores",
)
FIELDS = _spelt(
    allocation_ratio="ratio", total="", reserved="", min_unit="", max_unit="", step_size=""
)
_FIELD_WORDS = FIELDS | _spelt(allocation_ratio="overcommit", reserved="reserve")
_FILLERS = {"allocation", "capacity", "count", "in", "installed", "no", "num", "number", "of"}
_FILLERS |= {"size", "space", "total"}
_HUMP = re.compile(r"(?<=[a-z]{2})(?=[A-Z])")  # MemoryGB has one, and MiB has none.
_PLAIN = re.compile(rf"(.+?)(?:_({quantities.UNIT}))?(?:_({'|'.join(FIELDS)}))?")


def _words(title: str) -> list[str]:
    return re.findall(r"[^\W_]+|%", title[:300].lower())


def spelling(title: str) -> str:
    """Normalise a title: ``RAM (GB)`` becomes ``ram_gb``, and ``# Cores`` becomes ``#cores``."""
    return "#" * title.startswith("#") + "_".join(_words(title))


def plain_resource(title: str) -> Column | None:
    """Read a title that is a resource, then a unit and then a field, as in ``RAM GB reserved``."""
    found = _PLAIN.fullmatch("_".join(_words(title)))
    if not found:
        return None
    stem, unit, key = found[1], found[2], FIELDS[found[3] or "total"]
    if stem in _CLASSES:
        return Column(key, None, _CLASSES[stem], unit)
    name = "_".join(filter(None, (stem, unit))).upper()
    is_class = name.startswith("CUSTOM_") or name in os_resource_classes.STANDARDS
    return Column(key, None, name) if is_class else None


def _worded_resource(title: str) -> Column | None:
    """Read a title with its words in any order, as in ``Reserved RAM (GB)`` or ``NumCpu``."""
    words = [word for word in _words(_HUMP.sub(" ", title)) if word not in _FILLERS]
    units = [word for word in words if re.fullmatch(quantities.UNIT, word)]
    keys = {_FIELD_WORDS[word] for word in words if word in _FIELD_WORDS}
    noun = _NOUNS.get("".join(w for w in words if w not in units and w not in _FIELD_WORDS))
    if not noun or len(units) > 1 or len(keys) > 1:
        return None
    if noun == "cores":
        return None if keys or units else Column("cores", None, VCPU)
    return Column(next(iter(keys), "total"), None, noun, next(iter(units), None))


def meanings(titles: Sequence[str], layout: Layout) -> Iterator[Column | None]:
    """Yield what each title means by itself, or None if it means nothing to us."""
    for position, title in enumerate(titles):
        spelt = spelling(title)
        if spelt in layout.titles:
            column = layout.titles[spelt]
        elif spelt.startswith("#"):
            # A # hides a column. But in "# host" it only marks the heading as a comment.
            column = layout.titles.get(spelt[1:])
            is_name = column and column.key in (layout.names if position == 0 else ["host"])
            column = column._replace(rank=column.rank + 9) if column and is_name else None
        else:
            column = (plain_resource(title) or _worded_resource(title)) if title else None
            column = column if column and column.key in layout.fields else None
        yield column and column._replace(title=title)


def resolved(heading: Row, layout: Layout, problems: Problems) -> list[Column | None]:
    """Return the meaning of each column that is to be read, and note what is ambiguous."""
    columns = list(meanings(heading.cells, layout))
    chosen: dict[Any, Column] = {}
    for column in sorted(filter(None, columns), key=lambda column: column.rank):
        first = chosen.setdefault(column.meaning, column)
        if first is not column and first.rank == column.rank:
            twins = f"the columns {first.title} and {column.title} mean the same"
            problems.add(heading.line, f"{twins}: remove one, or {HIDE}")
    unknown = [title for title, column in zip(heading.cells, columns, strict=True) if not column]
    for title in unknown:
        if like := _misspelt(title, layout, chosen):
            message = f"it may be a misspelling of {like}: correct it, or {HIDE}"
            problems.add(heading.line, message, title)
    cores = chosen.get(("cores", VCPU))
    if cores and ("total", VCPU) not in chosen and any("socket" in spelling(t) for t in unknown):
        message = "it may count the cores of one socket: if it counts them all, call it CPUs"
        problems.add(heading.line, message, cores.title)
    read = [column if column and chosen[column.meaning] is column else None for column in columns]
    if ("host", None) in chosen:
        return read
    return [c._replace(key="host") if c and c.key == "node" else c for c in read]


def _misspelt(title: str, layout: Layout, present: Collection[Any]) -> str | None:
    """Return a title that this one is nearly, if no other column has that meaning."""
    words = _words(title)
    if title.startswith("#") or spelling(title) in layout.titles or len(words) > 4:
        return None
    guesses = difflib.get_close_matches("_".join(words), list(layout.titles), 1, _LIKENESS)
    for index, word in enumerate(words):
        for near in difflib.get_close_matches(word, [*_NOUNS, *_FIELD_WORDS], 1, _LIKENESS):
            guesses.append(" ".join([*words[:index], near, *words[index + 1 :]]))
    found = filter(None, meanings(guesses, layout))
    return next((column.title for column in found if column.meaning not in present), None)
