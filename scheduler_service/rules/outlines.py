"""Keeps the answers that rules give alike to all requests of one outline.

A request's *outline* is what many requests share: its requirements and its target, and which of its
optional fields are empty. Each rule is tried once on a context that holds only the outline, the
settings and the fleet's columns. If that is enough for the rule, its answer is kept until a column
that it read changes. A rule that reaches for anything else, such as the time, the room in use or
the project, is stopped, and is then run for each request. So a rule declares nothing, and a kept
answer cannot depend on something that is not watched.

Where the state's gauges may be used, the outline also has the sizes that are asked for. A rule that
only hands a gauge on, as the rule of capacity does with the free memory, then has its answer kept
too. That answer stays true, because the state updates the gauge's rows in place.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple, NoReturn, TypeVar, cast

import numpy as np

from scheduler_service.exceptions import InvalidRequest, RuleFailed
from scheduler_service.model.column import Column
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.gauges import Gauge
from scheduler_service.rules.context import RuleContext

R = TypeVar("R")

MOST_BYTES = 16 * 2**20
_LONGEST_OUTLINE = 16 * 2**10  # In characters. Nothing is kept for a longer one.
_BYTES_A_CHARACTER = 16  # This allows for short strings, and for the reasons that quote them.
_BYTES_AN_ENTRY = 8192  # What an entry's steps take, beside their arrays.


class _NotInOutline(BaseException):
    """Stops a rule. It is no ``Exception``, so that a rule's own handler lets it pass."""


def _withheld(*_: object) -> NoReturn:
    raise _NotInOutline


class _Only:
    """Has these attributes, and stops a rule that asks for any other."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    __getattr__ = _withheld


class _Sealed(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for a gauge's array, and stops a rule that looks inside it."""

    __array_ufunc__ = __array__ = __getitem__ = __bool__ = __len__ = __getattr__ = _withheld


class _FleetOutline(_Only, Fleet):
    """A fleet with no usage and no heartbeats, which notes the columns that are read."""

    read: set[str]
    all_columns: Mapping[str, Column[Any]]

    def __getitem__(self, column: str) -> Column[Any]:
        self.read.add(column)
        return self.all_columns[column]


class _ContextOutline(_Only, RuleContext):
    home = property(lambda self: self.no_home)


def _outline(context: RuleContext) -> Hashable:
    """Return a key that determines all that ``Trial`` shows to a rule, apart from the fleet."""
    part, batch, findings = context.part, context.batch, context.findings
    return (
        (part.requirements, part.target, part.unsupported),
        (not part.groups, not part.ignore_hosts, not part.force_hosts, not part.force_nodes),
        (not part.hints, batch.has_hints, batch.nova.skips_filters(part), batch.nova.rebuild),
        (not batch.nova.tried, not findings.rejecting_nodes, findings.offered is None),
        (findings.chosen_rows is None, findings.nodes_on_networks is None),
        batch.gauges
        and (
            (part.resources, findings.pooled_classes, batch.nova.flavor_sizes),
            (context.home is None, findings.is_failover, batch.has_reserves),
        ),
    )


def _if_empty(source: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if not (value := getattr(source, name))}


class Trial:
    """Tries rules on the outline of one request."""

    def __init__(self, context: RuleContext) -> None:
        part, batch, findings, fleet = context.part, context.batch, context.findings, context.fleet
        self.columns_read: set[str] = set()
        self.arrays: dict[int, int] = {}  # The bytes of each array in the answers, by its id.
        self._batch, self._is_sealed, self._has_gauge = batch, True, False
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
                **_if_empty(part, "groups", "ignore_hosts", "force_hosts", "force_nodes", "hints"),
            ),
            findings=_Only(
                **_if_empty(findings, "rejecting_nodes"),
                **{
                    name: None
                    for name in ("offered", "chosen_rows", "nodes_on_networks")
                    if getattr(findings, name) is None
                },
            ),
        )
        if batch.gauges:
            self._show_sizes(context)

    def _show_sizes(self, context: RuleContext) -> None:
        shown: Any = self._context
        batch, findings = context.batch, context.findings
        vars(shown).update({} if context.home else {"no_home": None})
        vars(shown.part).update(resources=context.part.resources)
        vars(shown.findings).update(
            pooled_classes=findings.pooled_classes, is_failover=findings.is_failover
        )
        vars(shown.batch.nova).update(flavor_sizes=batch.nova.flavor_sizes)
        vars(shown.batch).update(
            has_reserves=batch.has_reserves, read=self._read, at_least=self._at_least
        )

    def _read(self, gauge: Gauge) -> Any:
        kept = self._batch.gauges and self._batch.gauges.read(gauge)
        self._has_gauge = True
        return _withheld() if kept is None else _Sealed() if self._is_sealed else kept

    def _at_least(self, gauge: Gauge, mark: int) -> Any:
        self._has_gauge = True
        return _Sealed() if self._is_sealed else self._batch.at_least(gauge, mark)

    def answer(self, rule: Callable[[RuleContext], list[R]]) -> list[R] | None:
        """Return a rule's answers, or ``None`` if it must be run for each request."""
        self._fleet.read.clear()
        self._is_sealed, self._has_gauge = True, False
        try:
            answers = rule(self._context)
        except (_NotInOutline, InvalidRequest, RuleFailed):
            return None  # An error is raised again, in its turn, when the rule is run.
        self.columns_read |= self._fleet.read
        for answer in answers:
            self._count_arrays(answer)
        self._is_sealed = False
        return rule(self._context) if self._has_gauge else answers

    def _count_arrays(self, value: object) -> None:
        if isinstance(value, np.ndarray):
            self.arrays[id(value)] = value.nbytes
        for each in vars(value).values() if is_dataclass(value) else ():
            self._count_arrays(each)


class _Entry(NamedTuple):
    prepared: Any
    columns_read: set[str]
    arrays: dict[int, int]
    other_bytes: int


@dataclass
class _Generation:
    """The entries that hold for one set of columns."""

    keys: Sequence[str] = ()
    columns: Mapping[str, Column[Any]] = field(default_factory=dict)
    entries: dict[Hashable, _Entry] = field(default_factory=dict)
    columns_read: set[str] = field(default_factory=set)
    arrays: set[int] = field(default_factory=set)  # Entries share arrays, which count only once.
    size: int = 0

    def add(self, outline: Hashable, entry: _Entry) -> None:
        self.size += entry.other_bytes + sum(
            map(entry.arrays.__getitem__, entry.arrays.keys() - self.arrays)
        )
        self.arrays.update(entry.arrays)
        self.columns_read |= entry.columns_read
        self.entries[outline] = entry  # This comes last, as another thread may be looking.

    def following(self, fleet: Fleet) -> "_Generation":
        """Return a generation with the entries that still hold for this fleet."""
        later = _Generation(fleet.keys, fleet.columns)
        if fleet.keys is not self.keys:
            return later
        entries = self.entries.copy()  # Another thread may add to them.
        changed = {name for name, column in self.columns.items() if fleet[name] is not column}
        if changed.isdisjoint(self.columns_read):
            later.entries, later.size = entries, self.size
            later.arrays, later.columns_read = self.arrays.copy(), self.columns_read.copy()
            return later
        for outline, entry in entries.items():
            if changed.isdisjoint(entry.columns_read):
                later.add(outline, entry)
        return later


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
        if length <= _LONGEST_OUTLINE:
            other_bytes = _BYTES_AN_ENTRY + _BYTES_A_CHARACTER * length
            generation.add(outline, _Entry(prepared, trial.columns_read, trial.arrays, other_bytes))
            if generation.size > MOST_BYTES:
                self._generation = _Generation()
        return prepared
