"""Recognises a call that has already been answered, so that it claims nothing more.

A call is a repeat if an earlier one had the same request id, instances and request, and the claims
that the earlier one made still stand.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from scheduler_service.drivers import selection
from scheduler_service.drivers.selection import Call
from scheduler_service.model.claim import Claim
from scheduler_service.model.decision import Decision
from scheduler_service.model.state import State
from scheduler_service.model.values import fold


class PossibleRepeat(NamedTuple):
    """Every instance of a call has a claim that the same call made, or may have made."""

    call: Call
    nodes: Sequence[set[str]]  # For each instance, the nodes of those claims.
    from_claims: Decision | None  # The answer that the claims alone prove, if they prove one.

    def answer(self, stored: Iterable[Decision]) -> Decision | None:
        """Return the earlier answer, if there was one. A stored one has the alternates too."""
        return next(filter(self._made_the_claims, stored), self.from_claims)

    def _is_same_call(self, decision: Decision) -> bool:
        # The release before claim ids worked out the fingerprints of Nova's requests differently.
        is_older = decision.placements[0].claim_id is None
        is_alike = is_older and decision.request == self.call.request.storable()
        return is_alike or decision.call == self.call.fingerprint

    def _made_the_claims(self, decision: Decision) -> bool:
        if decision.outcome != "placed" or not self._is_same_call(decision):
            return False
        # An earlier copy of the call may have chosen the same hosts, with claims that are gone.
        if self.from_claims and _claim_ids(decision) != _claim_ids(self.from_claims):
            return False
        pairs = zip(decision.placements, self.nodes, strict=True)
        return all(placement.destination.key in nodes for placement, nodes in pairs)


def _may_be_of(call: Call, claim: Claim) -> bool:
    """A claim with no id is Placement's or an older release's, so only the history can tell."""
    return claim.call == call.fingerprint or (claim.call is not None and claim.id is None)


def _claim_ids(decision: Decision) -> list[str | None]:
    return [placement.claim_id for placement in decision.placements]


def possible_repeat(state: State, call: Call, driver: str, now: float) -> PossibleRepeat | None:
    if not call.request.claims:
        return None
    standing = []
    for uuid in call.request.instance_uuids:
        instance = state.instances.get(fold(uuid))
        claims = instance.claims if instance else ()
        if not (made := [claim for claim in claims if _may_be_of(call, claim)]):
            return None
        standing.append(made)
    latest = [claims[-1] for claims in standing]
    is_proved = all(claim.call == call.fingerprint for claim in latest)
    return PossibleRepeat(
        call,
        [{claim.node for claim in claims} for claims in standing],
        selection.from_claims(state, call, latest, driver, now) if is_proved else None,
    )
