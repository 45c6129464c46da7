"""The ``query`` hint: a JSON expression such as ``[">=", "$free_ram_mb", 1024]``."""

import json
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, Ints
from scheduler_service.rules import attributes
from scheduler_service.rules.attributes import Figure
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import Constraint, Limit, Mask

MAX_CHARACTERS = 4096
MAX_DEPTH = 16
MAX_TERMS = 256
MAX_EVALUATIONS = 2048  # The limit on terms times the instances that one host could take.

_COMPARISONS = {
    "=": operator.eq,
    "in": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_OPERATORS = (*_COMPARISONS, "not", "or", "and")


class _Operand(NamedTuple):
    """A value for each host. Where it is not ``known``, Nova leaves the argument out."""

    values: NDArray[Any]
    known: Bools


def query(context: RuleContext) -> Iterator[Constraint]:
    if not (text := "".join(context.part.hints.get("query", ()))):
        return
    (expression, terms), evaluator = parse(text), _Evaluator(context)
    count, other_room = context.part.count, context.room_left()
    # A batch's alternates are ranked as if one more instance were to come.
    questions = count + (count > 1)
    room = np.full(len(context.fleet), questions)
    rows = np.flatnonzero(other_room)
    # A figure such as free memory changes as a host fills, so ask again for each instance.
    for added in range(questions):
        if terms * added > MAX_EVALUATIONS:
            raise _invalid("has too many terms for so many instances on one host")
        passes = evaluator.passes(expression, rows, added)
        room[rows[~passes]] = added
        rows = rows[passes & (other_room[rows] > added)]
        if not (len(rows) and evaluator.changes_with_count):
            break
    if evaluator.changes_with_count and len(context.batch.parts) > 1:
        complaint = Reason("query_in_mixed_batch")
        yield Mask("unsupported:query", context.fleet.mask([]), complaint)
    yield Limit("query", object(), context.fleet.nodes, Reason("query"), room)


def _invalid(problem: str) -> InvalidRequest:
    return InvalidRequest(f"the query hint {problem}")


def parse(text: str) -> tuple[list[Any], int]:
    if len(text) > MAX_CHARACTERS:
        raise _invalid(f"is longer than {MAX_CHARACTERS} characters")
    try:
        expression = json.loads(text)
    except ValueError:
        raise _invalid("is not JSON") from None
    except RecursionError:
        raise _invalid(f"is nested more than {MAX_DEPTH} deep") from None
    if (terms := _count_terms(expression, 1)) > MAX_TERMS:
        raise _invalid(f"has more than {MAX_TERMS} terms")
    return expression, terms


def _count_terms(expression: Any, depth: int) -> int:
    if depth > MAX_DEPTH:
        raise _invalid(f"is nested more than {MAX_DEPTH} deep")
    if not isinstance(expression, list) or (expression and expression[0] not in _OPERATORS):
        raise _invalid(f"must be lists that each start with one of {' '.join(_OPERATORS)}")
    return sum(_count_terms(t, depth + 1) if isinstance(t, list) else 1 for t in expression)


class _Evaluator:
    def __init__(self, context: RuleContext) -> None:
        self._context = context
        self._figures: dict[str, Figure] = {}

    @property
    def changes_with_count(self) -> bool:
        return any(figure.step for figure in self._figures.values())

    def passes(self, expression: list[Any], rows: Ints, added: int) -> Bools:
        if expression[:1] == ["not"]:
            # Only at the top does "not" negate. Lower down it gives a list, which is true.
            expression = ["and", *expression[1:]]
            return ~self._operand(expression, rows, added).values
        return self._operand(expression, rows, added).values.astype(np.bool_)

    def _operand(self, term: Any, rows: Ints, added: int) -> _Operand:
        everywhere = np.ones(len(rows), np.bool_)
        if isinstance(term, str) and term.startswith("$"):
            return self._attribute(tuple(term[1:].split(".")), rows, added)
        if not isinstance(term, list) or not term:
            value = np.empty((), np.object_)
            value[()] = True if term == [] else term
            native = value.astype(np.float64) if _is_small_number(term) else value
            return _Operand(
                np.broadcast_to(native, len(rows)), everywhere & (term not in (None, ""))
            )
        operands = [self._operand(item, rows, added) for item in term[1:]]
        return _Operand(_apply(term[0], operands, len(rows)), everywhere)

    def _attribute(self, path: tuple[str, ...], rows: Ints, added: int) -> _Operand:
        name, *keys = path = attributes.resolve(path)
        everywhere = np.ones(len(rows), np.bool_)
        if name in attributes.FIGURES and not keys:
            if name not in self._figures:
                self._figures[name] = attributes.FIGURES[name](self._context)
            values, step = self._figures[name]
            return _Operand(values[rows] + step * added, everywhere)
        if column := attributes.COLUMNS.get(name):
            values = self._context.fleet[column].objects(attributes.walk, column, tuple(keys))[rows]
            return _Operand(values, np.not_equal(values, np.array(None)))
        # Only hosts that are enabled and up get this far.
        is_flag = path in (("service", "disabled"), ("service", "forced_down"))
        return _Operand(~everywhere, everywhere & is_flag)


def _is_small_number(term: Any) -> bool:
    return isinstance(term, int | float) and abs(term) < 2**53


def _apply(name: str, operands: Sequence[_Operand], size: int) -> Bools:
    if name in _COMPARISONS:
        return _compare(name, operands, size)
    result = np.full(size, name == "and")
    for values, known in operands:
        if name == "and":
            result &= values.astype(np.bool_) | ~known
        else:
            result |= known if name == "not" else values.astype(np.bool_) & known
    return result


def _compare(name: str, operands: Sequence[_Operand], size: int) -> Bools:
    """Compare each host's first known operand with its later ones, of which there must be one."""
    compared, some, every = (
        np.zeros(size, np.bool_),
        np.zeros(size, np.bool_),
        np.ones(size, np.bool_),
    )
    waiting = np.ones(size, np.bool_)
    for index, first in enumerate(operands):
        leads = waiting & first.known
        waiting &= ~leads
        for later in operands[index + 1 :] if leads.any() else ():
            rows = np.flatnonzero(leads & later.known)
            try:
                holds = _COMPARISONS[name](first.values[rows], later.values[rows])
            except TypeError:
                raise _invalid(f"applies {name} to values of different kinds") from None
            compared[rows] = True
            some[rows] |= holds
            every[rows] &= holds
    return some if name == "in" else compared & every
