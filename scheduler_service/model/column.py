"""A column of per-host values that are not plain numbers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from scheduler_service.model.caches import MIB, Cache, size_of
from scheduler_service.model.values import Bools, Floats, Ints, read_only

V = TypeVar("V", bound=Hashable)
H = TypeVar("H", bound=Hashable)
R = TypeVar("R")

_CACHED_BYTES_PER_ROW = 1024  # A column may cache this much, on top of a mebibyte.


class _DistinctValues(Generic[V]):
    """Gives each distinct value a code. It only grows, so successive snapshots can share it."""

    def __init__(self, values: Sequence[V] = ()) -> None:
        self.values = list(values)
        self._codes = {value: code for code, value in enumerate(values)}
        self._answers = Cache()
        self.images: dict[Hashable, _DistinctValues[Any]] = {}  # For ``Column.mapped``.
        self.summaries: dict[Hashable, tuple[int, Any]] = {}

    def code(self, value: V) -> int:
        code = self._codes.setdefault(value, len(self.values))
        if code == len(self.values):
            self.values.append(value)
        return code

    def known_codes(self, values: Iterable[V]) -> list[int]:
        return [self._codes[value] for value in values if value in self._codes]

    def answers(self, dtype: Any, question: Callable[..., Any], args: Any) -> NDArray[Any]:
        key = (dtype, question, args)
        known = self._answers.get(key, np.empty(0, dtype))
        if len(known) < len(self.values):
            fresh = [question(value, *args) for value in self.values[len(known) :]]
            added = np.fromiter(fresh, dtype, len(fresh))
            size = added.nbytes + (0 if len(known) else size_of(args))
            size += len(fresh) * size_of(fresh[-1]) if added.dtype.hasobject else 0
            self._answers.budget = MIB + _CACHED_BYTES_PER_ROW * len(self.values)
            known = self._answers.keep(key, np.concatenate([known, added]), size)
        return known


class Column(Generic[V]):
    """One value for each host, stored as an index (a *code*) into a list of the distinct values.

    A *question* is a function of a value, as in ``fleet["enabled"].where(bool)``. It is called once
    for each distinct value, and the answer is cached. So it must be a pure, module-level function,
    and any further arguments must be hashable.
    """

    def __init__(
        self, codes: Ints | None = None, distinct: _DistinctValues[V] | None = None
    ) -> None:
        self.codes = read_only(np.empty(0, np.int64) if codes is None else codes)
        self._distinct = distinct or _DistinctValues()
        self._derived = Cache(MIB + _CACHED_BYTES_PER_ROW * len(self.codes))

    def __getitem__(self, row: int) -> V:
        return self._distinct.values[self.codes[row]]

    @property
    def values(self) -> Sequence[V]:
        """The distinct values, indexed by code. Some may no longer be in use."""
        return self._distinct.values

    def where(self, question: Callable[..., Any], *args: Hashable) -> Bools:
        """Flag the rows for which ``question(value, *args)`` is true."""
        return self.derive(Column._per_row, np.bool_, question, args)

    def among(self, values: Iterable[V]) -> Bools:
        """Flag the rows whose value is one of these."""
        wanted = np.zeros(len(self.values), np.bool_)
        wanted[self._distinct.known_codes(values)] = True
        return wanted[self.codes]

    def integers(self, question: Callable[..., Any] = int, *args: Hashable) -> Ints:
        return self.derive(Column._per_row, np.int64, question, args)

    def numbers(self, question: Callable[..., Any] = float, *args: Hashable) -> Floats:
        return self.derive(Column._per_row, np.float64, question, args)

    def objects(self, question: Callable[..., Any], *args: Hashable) -> NDArray[Any]:
        return self.derive(Column._per_row, np.object_, question, args)

    def mapped(self, convert: Callable[[V], H]) -> "Column[H]":
        """Return a column of ``convert(value)``. Values with equal results then share answers."""
        image = self._distinct.images.setdefault(convert, _DistinctValues())
        return self.derive(Column._mapped, convert, image)

    def _mapped(self, convert: Callable[[V], H], image: _DistinctValues[H]) -> "Column[H]":
        return Column(self._per_row(np.int64, _code_in, (image, convert)), image)

    def derive(self, build: Callable[..., R], *args: Hashable) -> R:
        """Return ``build(self, *args)``, and cache the result on this column."""
        key = (build, args)
        try:
            return self._derived[key]
        except KeyError:
            return self._derived.keep(key, build(self, *args))

    def summary(self, extend: Callable[[R, int, list[V]], R], empty: R) -> R:
        """Return a summary of the distinct values, which later snapshots only have to extend.

        ``extend`` is given the summary so far, the first new value's code, and the new values.
        """
        count, summary = self._distinct.summaries.get(extend, (0, empty))
        if fresh := self._distinct.values[count:]:
            summary = extend(summary, count, fresh)
            self._distinct.summaries[extend] = count + len(fresh), summary
        return summary

    def _per_row(self, dtype: Any, question: Callable[..., Any], args: Any) -> NDArray[Any]:
        return read_only(self._distinct.answers(dtype, question, args)[self.codes])

    def updated(self, source: Ints | None, rows: Ints, values: Sequence[V]) -> "Column[V]":
        """Return this column with new values in ``rows``.

        If ``source`` is given, the rows are first rearranged as in ``relaid``.
        """
        new_codes = [self._distinct.code(value) for value in values]
        if source is None and self.codes[rows].tolist() == new_codes:
            return self
        codes = self.codes.copy() if source is None else relaid(self.codes, source, 0)
        codes[rows] = new_codes
        if len(self.values) <= 2 * len(codes) + 16:
            return Column(codes, self._distinct)
        in_use, codes = np.unique(codes, return_inverse=True)
        return Column(codes, _DistinctValues([self.values[code] for code in in_use]))


def _code_in(value: V, image: _DistinctValues[H], convert: Callable[[V], H]) -> int:
    return image.code(convert(value))


def relaid(array: NDArray[Any], source: Ints, blank: float) -> NDArray[Any]:
    """Row ``i`` of the result is row ``source[i]`` of ``array``, or ``blank`` where that is -1."""
    return np.append(array, np.array(blank, array.dtype))[source]
