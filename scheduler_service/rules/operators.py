"""The operators of extra specs, such as ``>= 4`` and ``<or> a <or> b``."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.values import Bools

_Comparison = Callable[[Any, Any], Any]

_NUMERIC: dict[str, _Comparison] = {
    "=": operator.ge,  # In Nova, "= 4" means four or more.
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
}
_TEXTUAL: dict[str, _Comparison] = {
    "s==": operator.eq,
    "s!=": operator.ne,
    "s<": operator.lt,
    "s<=": operator.le,
    "s>": operator.gt,
    "s>=": operator.ge,
    "<in>": operator.contains,
}


def check(key: str, spec: str) -> None:
    sign, *operands = spec.split() or [""]
    if sign in _NUMERIC and operands and _number(operands[0]) is None:
        raise InvalidRequest(f"extra spec {key}: {sign} needs a number")


def matches(value: str, spec: str) -> bool:
    """A host whose value is not a number fails a numeric test."""
    sign, *operands = spec.split() or [""]
    if sign == "<or>":
        return value in operands[::2]
    if sign == "<all-in>":
        return bool(operands) and all(operand in value for operand in operands)
    if sign in _TEXTUAL:
        return bool(operands) and _TEXTUAL[sign](value, operands[0])
    if sign in _NUMERIC:
        number = _number(value)
        return bool(operands) and number is not None and _NUMERIC[sign](number, float(operands[0]))
    return value == spec


def figures_match(values: NDArray[Any], spec: str) -> Bools:
    sign, *operands = spec.split() or [""]
    if sign in _NUMERIC and operands:
        return _NUMERIC[sign](values, float(operands[0]))
    distinct, codes = np.unique(values, return_inverse=True)
    return np.array([matches(str(value), spec) for value in distinct.tolist()], np.bool_)[codes]


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
