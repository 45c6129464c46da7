"""An instance's recent past, by which a message that comes late is recognised."""

from typing import Literal

from msgspec import Struct

from scheduler_service.model.claim import Claim

# What ended a claim: a later request, a call of that name, time, or a message from a host.
Ending = Literal["replaced", "confirmed", "reverted", "released", "lapsed", "reported", "deleted"]


class Departure(Struct, frozen=True, omit_defaults=True, gc=False):
    """The end of a claim. A resize in place is a departure too, from the old size."""

    host: str  # The name is in lower case. It is empty if the host is not known.
    at: float
    ending: Ending
    call: str | None = None  # This is the fingerprint of the call that had made the claim.
    in_place: bool = False  # The instance stayed on the host, and only its size may have changed.


class Trail(Struct, frozen=True, omit_defaults=True, gc=False):
    """This is kept for ``claim_ttl`` after it last changed, even if the instance is gone."""

    expires_at: float
    departures: tuple[Departure, ...] = ()
    calls: tuple[tuple[str, str], ...] = ()  # The name and request id of each call that settled it.
    # These are fingerprints of requests: those refused since the last claim was made, and those
    # that a newer claim has put out of date.
    refused: tuple[str, ...] = ()
    superseded: tuple[str, ...] = ()
    last_claim: Claim | None = None  # This is kept once the instance is gone, in case it returns.
    ignored_reports: int = 0  # How often it has been reported since it went.
