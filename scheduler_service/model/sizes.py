"""Limits on the bytes that one call may bring or write, so that it cannot hold up the others."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.caches import MIB
from scheduler_service.model.hints import KeptHints
from scheduler_service.model.request import Requirements

MAX_REQUEST = 8 * MIB
MAX_REPORT = 16 * MIB
MAX_REQUIREMENTS = MIB
MAX_REPEATED = 32 * MIB  # This bounds what is shared, when it is counted once for each use.

_ORDINARY_REQUIREMENTS = 1024  # Each instance may have this much on top of ``MAX_REPEATED``.
_FEW_INSTANCES = 4  # So few cannot reach the limit, and need not be measured.


def json_size(value: Any) -> int:
    """Return the bytes that a value takes as compact JSON."""
    try:
        return len(msgspec.json.encode(value))
    except (TypeError, ValueError, OverflowError, RecursionError):
        pass
    try:  # The standard library is slower, but it takes broken Unicode and unknown types too.
        return len(json.dumps(value, default=str, skipkeys=True, separators=(",", ":")))
    except (ValueError, RecursionError):
        return 0  # No message can hold such a value, and its decoder will say what is wrong.


def check(size: int, most: int, subject: str) -> None:
    if size > most:
        raise InvalidRequest(f"{subject} {size:,} bytes, and the limit is {most:,}")


def check_claims(claims: Sequence[tuple[Requirements, KeptHints]]) -> None:
    """Refuse to write too much in one call. Each claim stores its own requirements and hints."""
    if len(claims) > _FEW_INSTANCES:
        values = [value for claim in claims for value in claim]
        distinct = dict(zip(map(id, values), values, strict=True))
        most, size = MAX_REPEATED + _ORDINARY_REQUIREMENTS * len(claims), 0
        for key, uses in Counter(map(id, values)).items():
            if (size := size + uses * json_size(distinct[key])) > most:
                raise InvalidRequest(
                    f"the claims of these {len(claims):,} instances would store more than "
                    f"{most:,} bytes of extra specs, image properties, traits and hints: "
                    "name fewer instances in each call"
                )
