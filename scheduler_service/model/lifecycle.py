"""The life of a claim, as its caller and the passing of time drive it.

A caller's own call is believed, unless it can be shown to be an old one that has come late. What
hosts say is weighed in ``sightings``.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.model import sizes
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits, no_claim
from scheduler_service.model.host import host_of
from scheduler_service.model.request import Request, Requirements
from scheduler_service.model.state import State
from scheduler_service.model.values import fold

_PROMPT_SECONDS = 1.0  # No caller gives up on a call that is served as soon as this.


class Sender(NamedTuple):
    """What is known of where a call came from, and of how long it may have been waiting."""

    request_id: str | None = None
    received_at: float = math.inf
    # When this process was last frozen, if that has only just ended. The call may be as old.
    frozen: tuple[float, float] = (0.0, 0.0)

    def may_predate(self, claim: Claim, now: float) -> bool:
        if claim.made_at is None:
            return False
        has_waited = now - self.received_at > _PROMPT_SECONDS and self.received_at < claim.made_at
        return has_waited or self.frozen[0] < claim.made_at < self.frozen[1]


OPERATOR = Sender()  # A command acts at once, and is never repeated behind its user's back.


def check_request(edits: ClaimEdits, request: Request, fingerprint: str, sender: Sender) -> None:
    """Refuse a request that would change an instance's owner, or is out of date or too large."""
    written: list[Requirements] = []
    for part in request.parts:
        moving = edits.find(part.instance_uuids, missing_ok=True)
        written += [part.requirements] * (part.count - len(moving))
        for instance in moving:
            written.append(part.requirements.over(instance.claims[0].requirements))
            owner = instance.claims[0].project_id
            if part.project_id and owner and part.project_id != owner and not request.is_rebuild:
                raise InvalidRequest(
                    f"instance {instance.uuid} belongs to another project than {part.project_id}: "
                    "to move or resize it, give its own project_id or none"
                )
            if request.claims:
                _require_current(edits, instance, sender)
                _refuse_superseded(edits, instance, fingerprint)
    if request.claims:
        sizes.check_claims(written)


def _check_size(edits: ClaimEdits, uuids: Sequence[str], kept: int) -> None:
    """Refuse to rewrite too many pending instances. Each keeps its claim at position ``kept``."""
    found = edits.find(uuids, missing_ok=True)
    sizes.check_claims([each.claims[kept].requirements for each in found if each.pending])


def _require_current(edits: ClaimEdits, instance: Instance, sender: Sender) -> None:
    if sender.may_predate(instance.claims[-1], edits.now):
        raise Unavailable(
            f"instance {instance.uuid} got a new claim while this call was waiting, so nothing "
            "was changed: send the call again if it is meant for that claim"
        )


def _refuse_superseded(edits: ClaimEdits, instance: Instance, fingerprint: str) -> None:
    """A request that came to nothing may be tried again, unless a newer one has been granted."""
    if fingerprint in edits.trail(instance.uuid).superseded or any(
        departure.call == fingerprint and departure.ending not in ("reverted", "lapsed")
        for departure in edits.departures(instance.uuid)
    ):
        raise InvalidRequest(
            f"this call has been answered before, and instance {instance.uuid} has had a newer "
            "claim since: to place it again, use a new request id"
        )


def claim(edits: ClaimEdits, uuid: str, pending: Claim, request_id: str | None = None) -> None:
    """Hold room as pending. That replaces a pending claim, and sits beside a confirmed one."""
    known = edits.instance(uuid) or Instance(uuid)
    disputed = _with_pending_if_seen(edits, known)
    edits.put(uuid, Instance(uuid, known.confirmed, pending, disputed), "replaced")
    edits.supersede(uuid, pending.call)
    # A caller may use one request id for everything. Its next confirm is then no repeat.
    calls = edits.trail(uuid).calls
    if any(earlier == request_id for _, earlier in calls):
        edits.note(uuid, calls=tuple(call for call in calls if call[1] != request_id))


def confirm(
    edits: ClaimEdits, uuids: Sequence[str], claim_ids: Sequence[str] | None, sender: Sender
) -> None:
    """Keep each pending claim. If one has lapsed, its room may have gone to another instance."""
    _check_size(edits, uuids, kept=-1)
    for instance in _addressed(edits, "confirm", uuids, claim_ids, sender):
        if instance.pending or instance.claims[0].doubt == "deleted":
            after = arrived(instance, edits.now)
            certain = structs.replace(after.claims[0], doubt=None)
            edits.put(instance.uuid, structs.replace(after, confirmed=certain), "confirmed")


def renew(edits: ClaimEdits, uuids: Sequence[str]) -> None:
    _check_size(edits, uuids, kept=-1)
    for instance in edits.find(uuids):
        _refuse_lapsed(instance)
        if instance.pending:
            renewed = structs.replace(instance.pending, expires_at=edits.now + edits.ttl)
            edits.put(instance.uuid, structs.replace(instance, pending=renewed))


def revert(
    edits: ClaimEdits,
    uuids: Sequence[str],
    claim_ids: Sequence[str] | None,
    sender: Sender,
    missing_ok: bool,
) -> None:
    _check_size(edits, uuids, kept=0)
    for instance in _addressed(edits, "revert", uuids, claim_ids, sender, missing_ok):
        reverted = remaining(instance, pending=None, lapsed_to=None)
        edits.put(instance.uuid, reverted, "reverted")


def release(edits: ClaimEdits, uuids: Sequence[str], sender: Sender, missing_ok: bool) -> None:
    for uuid in uuids:
        if missing_ok and not edits.instance(uuid):  # Some host's report may still be on its way.
            edits.depart(uuid, [Claim("")], "released")
    for instance in _addressed(edits, "release", uuids, None, sender, missing_ok):
        edits.depart(instance.uuid, instance.disputed, "released")
        edits.put(instance.uuid, None, "released")


def report_build(
    edits: ClaimEdits,
    uuid: str,
    succeeded: bool,
    claim_id: str | None,
    sender: Sender,
    failure_ttl: float,
) -> None:
    """A success confirms a first placement and clears the host's failures. A failure adds one."""
    name = "report_success" if succeeded else "report_failure"
    for instance in _addressed(edits, name, [uuid], [claim_id] if claim_id else None, sender):
        host, now = edits.state.hosts[instance.claims[-1].node], edits.now
        failures = 0 if succeeded else host.failures(now, failure_ttl) + 1
        if failures or host.failed_builds:
            failed = {"failed_builds": failures, "failed_at": now if failures else 0.0}
            edits.changes.hosts[host.key] = structs.replace(host, **failed)
        if succeeded and instance.pending:
            running = structs.replace(
                instance, pending=structs.replace(instance.pending, seen_at=now)
            )
            edits.put(uuid, running if instance.confirmed else arrived(instance, now))


def _addressed(
    edits: ClaimEdits,
    name: str,
    uuids: Sequence[str],
    claim_ids: Sequence[str] | None,
    sender: Sender,
    missing_ok: bool = False,
) -> Iterator[Instance]:
    """Yield the instances that a call is about, less those on which it has already had effect."""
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
            _refuse_lapsed(instance)
        if claim_id is None:
            _require_current(edits, instance, sender)
        elif claim_id != instance.claims[-1].id:
            raise InvalidRequest(
                f"{claim_id} is not the latest claim of instance {uuid}: that claim has been "
                "replaced or reverted, or has lapsed, so nothing was changed"
            )
        if sender.request_id:
            edits.note_call(uuid, name, sender.request_id)
        yield instance


def _refuse_lapsed(instance: Instance) -> None:
    if instance.lapsed_to:
        host = host_of(instance.lapsed_to)
        raise InvalidRequest(
            f"the move of instance {instance.uuid} to {host} has lapsed, so that room may have "
            f"gone to another instance. If it is now on {host}, select it again with that host in "
            "force_hosts, and confirm. If not, revert it. Call renew to keep a long move alive"
        )


def lapse(edits: ClaimEdits, instance: Instance) -> None:
    """Drop a pending claim whose time is up. Its room stays held if the instance was seen there."""
    assert instance.pending
    disputed = _with_pending_if_seen(edits, instance)
    lapsed_to = instance.pending.node if instance.confirmed else None
    after = remaining(instance, pending=None, disputed=disputed, lapsed_to=lapsed_to)
    edits.put(instance.uuid, after, "lapsed")


def _with_pending_if_seen(edits: ClaimEdits, instance: Instance) -> tuple[Claim, ...]:
    """Return the disputed claims to keep when a pending claim ends without being settled.

    If the instance was seen at that claim's host, it may well be running there still.
    """
    if not instance.pending or instance.pending.seen_at is None:
        return instance.disputed
    running = structs.replace(
        instance.pending, expires_at=None, secondary=None, seen_at=edits.now, doubt="unexpected"
    )
    return (*_outdated(c for c in instance.disputed if c.node != running.node), running)


def _outdated(disputed: Iterable[Claim]) -> tuple[Claim, ...]:
    """Mark disputed claims as left behind, now that the instance has gone on to a newer claim."""
    return tuple(structs.replace(claim, doubt="left") for claim in disputed)


def arrived(instance: Instance, now: float | None = None) -> Instance:
    """Return the instance with its newest claim as its confirmed one."""
    newest = instance.claims[-1]
    confirmed = structs.replace(newest, expires_at=None, seen_at=now or newest.seen_at)
    disputed = _outdated(claim for claim in instance.disputed if claim.node != newest.node)
    return Instance(instance.uuid, confirmed, None, disputed)


def remaining(instance: Instance, **fields: object) -> Instance | None:
    """Return the instance after it loses claims. If only disputed ones are left, one is kept."""
    after = structs.replace(instance, **fields)
    if after.claims:
        return after
    if not after.disputed:
        return None
    *others, last = sorted(after.disputed, key=lambda claim: claim.doubt != "left")
    return Instance(after.uuid, last, None, tuple(others))


def gone_from(instance: Instance, host: str) -> Instance | None:
    """Return the instance without its claims on a host. A move that loses its source is done."""
    old, new, *disputed = (
        claim if claim and host_of(claim.node) != fold(host) else None
        for claim in (instance.confirmed, instance.pending, *instance.disputed)
    )
    lapsed_to = instance.lapsed_to if old else None
    after = remaining(
        instance,
        confirmed=old,
        pending=new,
        disputed=tuple(filter(None, disputed)),
        lapsed_to=lapsed_to,
    )
    return arrived(after) if after and new and instance.confirmed and not old else after


def unmirrored(instance: Instance, nodes: Container[str]) -> Instance:
    """Return the instance without any secondary that is on one of these nodes."""
    old, new = (
        structs.replace(claim, secondary=None) if claim and claim.secondary in nodes else claim
        for claim in (instance.confirmed, instance.pending)
    )
    return structs.replace(instance, confirmed=old, pending=new)


def secondary_after(held: Claim, news: Claim) -> str | None:
    """An instance that turns up on its secondary has failed over, so the two hosts swap roles."""
    if news.secondary or not held.secondary:
        return news.secondary
    return held.node if host_of(held.secondary) == host_of(news.node) else held.secondary


def unreported(state: State) -> list[Instance]:
    """Return the instances that their host's last complete report left out."""
    return [
        each for each in state.instances.values() if each.confirmed and each.confirmed.unreported
    ]


def release_unreported(edits: ClaimEdits, uuids: Sequence[str]) -> None:
    """Act as if each one's host had deleted it. One that was moving away has then arrived."""
    for instance in edits.find(uuids, missing_ok=True):
        if (claim := instance.confirmed) and claim.unreported:
            edits.put(instance.uuid, gone_from(instance, host_of(claim.node)), "deleted")


def find(state: State, uuids: Sequence[str], missing_ok: bool = False) -> list[Instance]:
    return ClaimEdits(state, 0, 0).find(uuids, missing_ok)
