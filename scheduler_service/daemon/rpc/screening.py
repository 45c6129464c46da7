"""Finds messages that are valid JSON, but that Python cannot safely decode or copy.

oslo.messaging would drop such a message with a traceback, and leave its caller to time out. We keep
its outermost values, which say where the reply goes, and mark it to be refused.
"""

import itertools
import json
import re

REFUSAL_KEY = "scheduler_refusal"
MAX_DEPTH = 200
MAX_DIGITS = 4300  # Python reads no longer number.

_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_STRINGS = re.compile(_STRING, re.DOTALL)
_TOKENS = re.compile(rf"{_STRING}|[0-9]+|.", re.DOTALL)
_BRACKETS = re.compile(r"[][{}]")
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def stand_in(text: str) -> str | None:
    """Return the JSON to read in place of a message, or ``None`` if the message is safe to read."""
    if text.count("[") + text.count("{") <= MAX_DEPTH and not _has_long_number(text):
        return None
    bare = _STRINGS.sub("", text)
    if _has_long_number(bare):
        reason = f"the message has a number of more than {MAX_DIGITS} digits"
    elif _depth(bare) > MAX_DEPTH:
        reason = f"the message is nested more than {MAX_DEPTH} deep"
    else:
        return None
    return json.dumps({**json.loads(_outermost(text)), REFUSAL_KEY: reason})


def _depth(bare: str) -> int:
    return max(itertools.accumulate(map(_STEPS.__getitem__, _BRACKETS.findall(bare)), initial=0))


def _has_long_number(text: str) -> bool:
    return b"0" * (MAX_DIGITS + 1) in text.encode(errors="replace").translate(_DIGITS_TO_ZEROS)


def _outermost(text: str) -> str:
    """Empty every list and object that is inside a JSON object, and cut long numbers short."""
    kept, depth = [], 0
    for token in _TOKENS.findall(text):
        step = _STEPS.get(token, 0)
        if min(depth, depth + step) <= 1:
            kept.append(token[:9] if token.isdigit() else token)
        depth += step
    return "".join(kept)
