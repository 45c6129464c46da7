"""Keeps the answers that rules give alike to all requests of one outline.

A request's *outline* is what many requests share: its requirements and its target, and which of its
optional fields are empty. Each rule is tried once on a context that holds only the outline, the
settings and the fleet's columns. If that is enough for the rule, its answer is kept until a column
that it read changes. A rule that reaches for anything else, such as the time, the room in use or
the project, is stopped, and is then run for each request. So a rule declares nothing, and a kept
answer cannot depend on something that is not watched.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from scheduler_service.exceptions import InvalidRequest, RuleFailed
from scheduler_service.model.column import Column
from scheduler_service.model.fleet import Fleet
from scheduler_service.rules.context import RuleContext

R = TypeVar("R")

MOST_BYTES = 8 * 2**20
_LONGEST_OUTLINE = 16 * 2**10  # In characters. Nothing is kept for a longer one.
_BYTES_A_CHARACTER = 16  # This allows for short strings, and for the reasons that quote them.
_BYTES_AN_ANSWER = 2048  # What an answer takes beside its arrays.


class _NotInOutline(BaseException):
    """Stops a rule. It is no ``Exception``, so that a rule's own handler lets it pass."""


def _withheld(*_: object) -> NoReturn:
    raise _NotInOutline


class _Only:
    """Has these attributes, and stops a rule that asks for any other."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    __getattr__ = _withheld


class _FleetOutline(_Only, Fleet):
    """A fleet with no usage and no heartbeats, which notes the columns that are read."""

    read: set[str]
    all_columns: Mapping[str, Column[Any]]

    def __getitem__(self, column: str) -> Column[Any]:
        self.read.add(column)
        return self.all_columns[column]


class _ContextOutline(_Only, RuleContext):
    home = property(_withheld)  # type: ignore[assignment]


def _outline(context: RuleContext) -> Hashable:
    """Return a key that determines all that ``Trial`` shows to a rule, apart from the fleet."""
    part, batch, findings = context.part, context.batch, context.findings
    return (
        (part.requirements, part.target, part.unsupported),
        (not part.group, not part.ignore_hosts, not part.force_hosts, not part.force_nodes),
        (not part.hints, batch.has_hints, batch.skips_filters(part), batch.nova.rebuild),
        (not batch.nova.tried, not findings.rejecting_nodes, findings.offered is None),
    )


def _if_empty(source: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if not (value := getattr(source, name))}


class Trial:
    """Tries rules on the outline of one request."""

    def __init__(self, context: RuleContext) -> None:
        part, batch, findings, fleet = context.part, context.batch, context.findings, context.fleet
        self.columns_read: set[str] = set()
        self.size = 0
        self._fleet = _FleetOutline(
            keys=fleet.keys, row_of=fleet.row_of, all_columns=fleet.columns, read=set()
        )
        self._context = _ContextOutline(
            fleet=self._fleet,
            settings=batch.settings,
            batch=_Only(
                fleet=self._fleet,
                settings=batch.settings,
                has_hints=batch.has_hints,
                nova=_Only(rebuild=batch.nova.rebuild, **_if_empty(batch.nova, "tried")),
            ),
            part=_Only(
                requirements=part.requirements,
                target=part.target,
                cell=part.cell,
                unsupported=part.unsupported,
                **_if_empty(part, "group", "ignore_hosts", "force_hosts", "force_nodes", "hints"),
            ),
            findings=_Only(
                **_if_empty(findings, "rejecting_nodes"),
                **({"offered": None} if findings.offered is None else {}),
            ),
        )

    def answer(self, rule: Callable[[RuleContext], list[R]]) -> list[R] | None:
        """Return a rule's answers, or ``None`` if it must be run for each request."""
        self._fleet.read.clear()
        try:
            answers = rule(self._context)
        except (_NotInOutline, InvalidRequest, RuleFailed):
            return None  # An error is raised again, in its turn, when the rule is run.
        self.columns_read |= self._fleet.read
        self.size += sum(_BYTES_AN_ANSWER + _array_bytes(answer) for answer in answers)
        return answers


def _array_bytes(value: object) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    return sum(map(_array_bytes, vars(value).values())) if hasattr(value, "__dict__") else 0


class _Entry(NamedTuple):
    prepared: Any
    columns_read: set[str]
    size: int


@dataclass
class _Generation:
    """The entries that hold for one set of columns."""

    keys: Sequence[str] = ()
    columns: Mapping[str, Column[Any]] = field(default_factory=dict)
    entries: dict[Hashable, _Entry] = field(default_factory=dict)
    size: int = 0

    def following(self, fleet: Fleet) -> "_Generation":
        if fleet.keys is not self.keys:
            return _Generation(fleet.keys, fleet.columns)
        changed = {name for name, column in self.columns.items() if fleet[name] is not column}
        entries = {
            outline: entry
            for outline, entry in self.entries.copy().items()
            if changed.isdisjoint(entry.columns_read)
        }
        size = sum(entry.size for entry in entries.values())
        return _Generation(fleet.keys, fleet.columns, entries, size)


class Outlines:
    """What has been prepared for each outline, in at most ``MOST_BYTES``.

    Threads may share it, even for different states, because an entry never changes and is only ever
    added to the generation of its own columns.
    """

    def __init__(self) -> None:
        self._generation = _Generation()

    def prepared(self, context: RuleContext, prepare: Callable[[RuleContext, Trial], R]) -> R:
        fleet, generation = context.fleet, self._generation
        if fleet.columns is not generation.columns:
            generation = self._generation = generation.following(fleet)
        outline = _outline(context)
        if entry := generation.entries.get(outline):
            return cast("R", entry.prepared)
        trial = Trial(context)
        prepared, length = prepare(context, trial), len(repr(outline))
        size = trial.size + _BYTES_AN_ANSWER + _BYTES_A_CHARACTER * length
        if length <= _LONGEST_OUTLINE and size <= MOST_BYTES:
            if generation.size + size > MOST_BYTES:
                generation = self._generation = _Generation(fleet.keys, fleet.columns)
            generation.entries[outline] = _Entry(prepared, trial.columns_read, size)
            generation.size += size
        return prepared
