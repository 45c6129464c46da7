"""The hints that bind an instance when it moves, given those that claims have kept."""

from collections.abc import Callable, Iterator

from scheduler_service.model.claim import Claim
from scheduler_service.model.hints import APART_HINTS, SCOPES, TOGETHER_HINTS, named_by
from scheduler_service.model.state import State
from scheduler_service.model.values import fold


def own(uuid: str, claim: Claim, exists: Callable[[str], bool]) -> dict[str, tuple[str, ...]]:
    """Return a claim's hints, except any that would tie it to instances which no longer exist."""
    return {
        hint: values
        for hint, values in claim.hints
        if hint not in TOGETHER_HINTS or any(map(exists, set(map(fold, values)) - {fold(uuid)}))
    }


def of_others(state: State, uuid: str, claim: Claim) -> Iterator[tuple[str, str]]:
    """Yield each hint that names this instance, with the key of the instance that gave it.

    A ``same_…`` hint is left out if the two are apart already, as it then holds nobody back.
    """
    key, row_of = fold(uuid), state.fleet.row_of
    for giver in state.keys_that_name(key):
        theirs = state.instances[giver].claims[0]
        for hint, scope in SCOPES.items():
            if key in named_by(theirs.hints, (hint,)):
                domains = state.fleet.domains(scope)
                here, there = (set(domains.of(row_of[each.node])) for each in (claim, theirs))
                if hint in APART_HINTS or here & there:
                    yield hint, giver


def mutual(
    state: State, uuid: str, claim: Claim, exists: Callable[[str], bool]
) -> dict[str, tuple[str, ...]]:
    """Return an instance's own hints, and the reverse of each hint that names it.

    For example, if A was given ``different_host`` B, then B gets ``different_host`` A.
    """
    hints = own(uuid, claim, exists)
    givers: dict[str, list[str]] = {}
    for hint, giver in of_others(state, uuid, claim):
        givers.setdefault(hint, []).append(giver)
    return hints | {
        hint: tuple(dict.fromkeys([*map(fold, hints.get(hint, ())), *keys]))
        for hint, keys in givers.items()
    }
