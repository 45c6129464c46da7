"""The names of the scheduler hints, and which of them a claim keeps for later moves."""

from collections.abc import Container, Mapping

from scheduler_service.model.group import Scope
from scheduler_service.model.values import fold

KeptHints = tuple[tuple[str, tuple[str, ...]], ...]  # Each hint's name and values, in name order.

STAY_HINT = "prefer_current_host"  # This one is about a single call, so it is not kept.
TOGETHER_HINTS = ("same_host", "same_rack")
APART_HINTS = ("different_host", "different_rack")
SCOPES: dict[str, Scope] = {
    "same_host": "host",
    "different_host": "host",
    "same_rack": "rack",
    "different_rack": "rack",
}
LASTING_HINTS = (
    *SCOPES,
    *("soft_same_host", "soft_different_host"),
    *("build_near_host_ip", "cidr", "query"),
)
HINTS = (STAY_HINT, *LASTING_HINTS)


def lasting(hints: Mapping[str, tuple[str, ...]]) -> KeptHints:
    """Return the hints that a claim keeps. An empty one says nothing beyond its own batch."""
    if not hints:
        return ()
    return tuple(sorted(pair for pair in hints.items() if pair[0] in LASTING_HINTS and pair[1]))


def named_by(hints: KeptHints, among: Container[str] = SCOPES) -> set[str]:
    """Return the keys of the instances that the hard hints name, or only those ``among`` them."""
    return {fold(uuid) for hint, uuids in hints if hint in among for uuid in uuids}
