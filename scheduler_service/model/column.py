"""A column of per-host values that are not plain numbers."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from scheduler_service.model.values import Bools, Floats, Ints, read_only

V = TypeVar("V", bound=Hashable)
R = TypeVar("R")

_REMEMBERED = 128  # Questions come from requests, so their answers must not pile up.


class _Vocabulary(Generic[V]):
    """Numbers the distinct values. It only grows, so successive snapshots can share it."""

    def __init__(self, values: Sequence[V] = ()) -> None:
        self.values = list(values)
        self._codes = {value: code for code, value in enumerate(values)}
        self._answers: LRUCache[Hashable, NDArray[Any]] = LRUCache(_REMEMBERED)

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
            known = self._answers[key] = np.concatenate(
                [known, np.fromiter(fresh, dtype, len(fresh))]
            )
        return known


class Column(Generic[V]):
    """One value for each host, held as a code into the distinct values.

    A question is put once to each distinct value, and the answer is remembered. So a question
    must be a pure, module-level function of the value and of hashable arguments.
    """

    def __init__(self, codes: Ints | None = None, vocabulary: _Vocabulary[V] | None = None) -> None:
        self.codes = read_only(np.empty(0, np.int64) if codes is None else codes)
        self._vocabulary = vocabulary or _Vocabulary()
        self._derived: dict[Hashable, Any] = {}  # An LRU cache costs each decision too much.

    def __getitem__(self, row: int) -> V:
        return self._vocabulary.values[self.codes[row]]

    @property
    def values(self) -> Sequence[V]:
        """What the codes stand for. Some may no longer be in use."""
        return self._vocabulary.values

    def where(self, question: Callable[..., Any], *args: Hashable) -> Bools:
        return self.derive(Column._spread, np.bool_, question, args)

    def among(self, values: Iterable[V]) -> Bools:
        wanted = np.zeros(len(self.values), np.bool_)
        wanted[self._vocabulary.known_codes(values)] = True
        return wanted[self.codes]

    def integers(self, question: Callable[..., Any] = int, *args: Hashable) -> Ints:
        return self.derive(Column._spread, np.int64, question, args)

    def numbers(self, question: Callable[..., Any] = float, *args: Hashable) -> Floats:
        return self.derive(Column._spread, np.float64, question, args)

    def table(self, width: int, question: Callable[..., Any], *args: Hashable) -> Floats:
        """For a question that answers with several numbers. The result is not remembered."""
        return self._spread(np.dtype((np.float64, width)), question, args)

    def objects(self, question: Callable[..., Any], *args: Hashable) -> NDArray[Any]:
        return self.derive(Column._spread, np.object_, question, args)

    def derive(self, build: Callable[..., R], *args: Hashable) -> R:
        """``build(self, *args)``, remembered for as long as this column lasts."""
        key = (build, args)
        try:
            return self._derived[key]
        except KeyError:
            if len(self._derived) >= _REMEMBERED:
                self._derived.clear()
            result = self._derived[key] = build(self, *args)
            return result

    def _spread(self, dtype: Any, question: Callable[..., Any], args: Any) -> NDArray[Any]:
        return read_only(self._vocabulary.answers(dtype, question, args)[self.codes])

    def updated(self, source: Ints | None, rows: Ints, values: Sequence[V]) -> "Column[V]":
        """This column laid out as ``source`` says, with new values in ``rows``."""
        new_codes = [self._vocabulary.code(value) for value in values]
        if source is None and self.codes[rows].tolist() == new_codes:
            return self
        codes = self.codes.copy() if source is None else relaid(self.codes, source, 0)
        codes[rows] = new_codes
        if len(self.values) <= 2 * len(codes) + 16:
            return Column(codes, self._vocabulary)
        in_use, codes = np.unique(codes, return_inverse=True)
        return Column(codes, _Vocabulary([self.values[code] for code in in_use]))


def relaid(array: NDArray[Any], source: Ints, blank: float) -> NDArray[Any]:
    """Row ``i`` of the result is row ``source[i]`` of ``array``, or ``blank`` where that is -1."""
    return np.append(array, np.array(blank, array.dtype))[source]
