"""Why a host was rejected or a batch cannot fit, as data."""

from typing import Any

from msgspec import Struct


class Reason(Struct, frozen=True):
    """A ``kind`` of reason and its particulars, which ``formats/reasons.py`` puts into words.

    An example is ``Reason("short", {"resource": "VCPU", "amount": 2})``. Each fact is a JSON
    scalar or a list of them. Reasons are stored, so a kind keeps its name and its facts for good.
    """

    kind: str
    facts: dict[str, Any] = {}
