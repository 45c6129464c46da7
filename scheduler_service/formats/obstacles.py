"""What an operator can do about an instance that a plan cannot move."""

from collections.abc import Iterable

_ADVICE = {
    "busy": "Nova is building, moving or changing this server. Plan again when that has ended.",
    "unconfirmed": "Its last resize or migration is waiting. Confirm that, or revert it.",
    "server_state": (
        "Nova cannot move a server in this state. Resume, unrescue, reset or offload it first."
    ),
    "moved_alone": (
        "Nova moves one server at a time, and refuses to part this one from those that it must "
        "share a host with. Force each of them to the same host, with compute API 2.67 or earlier."
    ),
    "older_hypervisor": "Only older hypervisors have room. Stop the server, so that it moves cold.",
}


def advice(causes: Iterable[str]) -> dict[str, str]:
    """Return the key ``advice``, if one of these causes has some."""
    return next(({"advice": _ADVICE[cause]} for cause in causes if cause in _ADVICE), {})
