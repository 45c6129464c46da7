"""Recognises a caller's call that is a second copy, or that a newer claim has overtaken."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits, no_claim
from scheduler_service.model.host import host_of
from scheduler_service.model.values import fold

_PROMPT_SECONDS = 1.0  # No caller gives up on a call that is served as soon as this.


class Sender(NamedTuple):
    """A call's request id, and the times that show how long the call may have been waiting."""

    request_id: str | None = None
    received_at: float = math.inf
    # These are the start and end of a freeze of this process that has only just ended.
    frozen: tuple[float, float] = (0.0, 0.0)

    def may_predate(self, claim: Claim, now: float) -> bool:
        """Return whether the call may have been sent before this claim was made."""
        if claim.made_at is None:
            return False
        has_waited = now - self.received_at > _PROMPT_SECONDS and self.received_at < claim.made_at
        return has_waited or self.frozen[0] < claim.made_at < self.frozen[1]


OPERATOR = Sender()  # A command acts at once, and is never repeated behind its user's back.


def addressed(
    edits: ClaimEdits,
    name: str,
    uuids: Sequence[str],
    claim_ids: Sequence[str] | None,
    sender: Sender,
    missing_ok: bool = False,
) -> Iterator[Instance]:
    """Yield the instances that the call ``name`` should act on, and remember the call for each.

    An instance is passed over if an earlier copy of the call has already acted on it.
    """
    if claim_ids is not None and len(claim_ids) != len(uuids):
        raise InvalidRequest(
            f"claim_ids: there are {len(claim_ids)}, for {len(uuids)} instances; give one for each"
        )
    for position, uuid in enumerate(uuids):
        if (name, sender.request_id) in edits.trail(uuid).calls:
            continue
        instance, claim_id = edits.instance(uuid), claim_ids[position] if claim_ids else None
        if instance is None:
            if missing_ok and claim_id is None:
                continue
            raise no_claim(uuid)
        if name == "confirm":
            refuse_lapsed(instance)
        if claim_id is None:
            require_current(edits, instance, sender)
        elif claim_id != instance.claims[-1].id:
            raise InvalidRequest(
                f"{claim_id} is not the latest claim of instance {uuid}: that claim has been "
                "replaced or reverted, or has lapsed, so nothing was changed"
            )
        if sender.request_id:
            edits.note_call(uuid, name, sender.request_id)
        yield instance


def refuse_lapsed(instance: Instance) -> None:
    """Refuse to go on with a move that has lapsed, as its room may have been given away."""
    if instance.lapsed_to:
        host = host_of(instance.lapsed_to)
        raise InvalidRequest(
            f"the move of instance {instance.uuid} to {host} has lapsed, so that room may have "
            f"gone to another instance. If it is now on {host}, select it again with that host in "
            "force_hosts, and confirm. If not, revert it. Call renew to keep a long move alive"
        )


def require_current(edits: ClaimEdits, instance: Instance, sender: Sender) -> None:
    """Refuse a call that may have been meant for an earlier claim of the instance."""
    if sender.may_predate(instance.claims[-1], edits.now):
        raise Unavailable(
            f"instance {instance.uuid} got a new claim while this call was waiting, so nothing "
            "was changed: send the call again if it is meant for that claim"
        )


def refuse_superseded(edits: ClaimEdits, instance: Instance, fingerprint: str) -> None:
    """Refuse a copy of an old request, if the instance has been granted a newer one since."""
    if fingerprint in edits.trail(instance.uuid).superseded or any(
        departure.call == fingerprint and departure.ending not in ("reverted", "lapsed")
        for departure in edits.departures(instance.uuid)
    ):
        raise InvalidRequest(
            f"this call has been answered before, and instance {instance.uuid} has had a newer "
            "claim since: to place it again, use a new request id"
        )


def refuse_broken_batch(edits: ClaimEdits, uuids: Sequence[str], fingerprint: str) -> None:
    """Refuse a copy of a request if some of the claims that it made stand, and others have ended.

    Deciding it afresh would take the room from instances that are being built there.
    """
    found = edits.find(uuids, missing_ok=True)
    standing = {each.key for each in found if any(c.call == fingerprint for c in each.claims)}
    for uuid in uuids if standing else ():
        has_ended = any(departure.call == fingerprint for departure in edits.departures(uuid))
        if has_ended and fold(uuid) not in standing:
            raise InvalidRequest(
                f"this call has been answered before, and the claim of instance {uuid} has ended "
                "since: to place it again, ask for it without the others"
            )
