"""Makes, confirms and ends claims, as their callers ask and as time passes.

A caller is believed, unless ``late_calls`` shows that its call is out of date. What hosts say is
weighed in ``sightings``.
"""

from collections.abc import Sequence

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import late_calls, sizes
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.hints import KeptHints, lasting
from scheduler_service.model.host import host_of
from scheduler_service.model.late_calls import Sender
from scheduler_service.model.request import Request, Requirements
from scheduler_service.model.state import State
from scheduler_service.model.transitions import arrived, gone_from, left_behind, remaining


def check_request(edits: ClaimEdits, request: Request, fingerprint: str, sender: Sender) -> None:
    """Refuse a request that would change an instance's owner, or is out of date or too large."""
    written: list[tuple[Requirements, KeptHints]] = []
    for part in request.parts:
        moving = edits.find(part.instance_uuids, missing_ok=True)
        hints = lasting(part.hints)
        written += [(part.requirements, hints)] * (part.count - len(moving))
        for instance in moving:
            home = instance.claims[0]
            written.append((part.requirements.over(home.requirements), hints + home.hints))
            owner = home.project_id
            if part.project_id and owner and part.project_id != owner and not request.is_rebuild:
                raise InvalidRequest(
                    f"instance {instance.uuid} belongs to another project than {part.project_id}: "
                    "to move or resize it, give its own project_id or none"
                )
            if request.claims:
                late_calls.require_current(edits, instance, sender)
                late_calls.refuse_superseded(edits, instance, fingerprint)
    if request.claims:
        late_calls.refuse_broken_batch(edits, request.instance_uuids, fingerprint)
        sizes.check_claims(written)


def _check_size(edits: ClaimEdits, uuids: Sequence[str], kept: int) -> None:
    """Refuse to rewrite too many pending instances. Each keeps its claim at position ``kept``."""
    found = edits.find(uuids, missing_ok=True)
    claims = (each.claims[kept] for each in found if each.pending)
    sizes.check_claims([(claim.requirements, claim.hints) for claim in claims])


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
    """Make each instance's newest claim its confirmed one, and free the room that it moved from."""
    _check_size(edits, uuids, kept=-1)
    for instance in late_calls.addressed(edits, "confirm", uuids, claim_ids, sender):
        if instance.pending or instance.claims[0].doubt == "deleted":
            after = arrived(instance, edits.now)
            certain = structs.replace(after.claims[0], doubt=None)
            edits.put(instance.uuid, structs.replace(after, confirmed=certain), "confirmed")


def confirm_lapsed(edits: ClaimEdits, uuid: str, nodes: Sequence[str]) -> None:
    """Record that a move whose claim had lapsed was made after all, even if that overfills a host.

    ``nodes`` are the keys of the instance's primary, and of its secondary if it has one.
    """
    [instance] = edits.find([uuid])
    if instance.lapsed_to == nodes[0] and all(node in edits.state.hosts for node in nodes):
        home, secondary = instance.claims[0], next(iter(nodes[1:]), None)
        kept = home.assignment if home.node == nodes[0] else None
        there = structs.replace(home, node=nodes[0], secondary=secondary, assignment=kept, id=None)
        edits.put(uuid, arrived(structs.replace(instance, pending=there), edits.now), "confirmed")


def renew(edits: ClaimEdits, uuids: Sequence[str]) -> None:
    """Give each pending claim a whole ``ttl`` from now."""
    _check_size(edits, uuids, kept=-1)
    for instance in edits.find(uuids):
        late_calls.refuse_lapsed(instance)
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
    """Drop each pending claim. An instance that was moving keeps its confirmed one."""
    _check_size(edits, uuids, kept=0)
    for instance in late_calls.addressed(edits, "revert", uuids, claim_ids, sender, missing_ok):
        reverted = remaining(instance, pending=None, lapsed_to=None)
        edits.put(instance.uuid, reverted, "reverted")


def release(edits: ClaimEdits, uuids: Sequence[str], sender: Sender, missing_ok: bool) -> None:
    """Free all the room that each instance holds."""
    for uuid in uuids:
        if missing_ok and not edits.instance(uuid):  # Some host's report may still be on its way.
            last = edits.trail(uuid).last_claim
            edits.depart(uuid, [Claim(last.node if last else "")], "released")
    for instance in late_calls.addressed(edits, "release", uuids, None, sender, missing_ok):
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
    """Count a failed build against its host, or clear the count and confirm a first placement."""
    name = "report_success" if succeeded else "report_failure"
    claim_ids = [claim_id] if claim_id else None
    for instance in late_calls.addressed(edits, name, [uuid], claim_ids, sender):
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
    return (*left_behind(instance, running.node), running)


def unreported(state: State) -> list[Instance]:
    """Return the instances that their host's last complete report left out."""
    return [
        each for each in state.instances.values() if each.confirmed and each.confirmed.unreported
    ]


def release_unreported(edits: ClaimEdits, uuids: Sequence[str]) -> None:
    """Free each unreported instance's room on its host. One that was moving has then arrived."""
    for instance in edits.find(uuids, missing_ok=True):
        if (claim := instance.confirmed) and claim.unreported:
            edits.put(instance.uuid, gone_from(instance, host_of(claim.node)), "deleted")


def find(state: State, uuids: Sequence[str], missing_ok: bool = False) -> list[Instance]:
    """Look instances up as the calls above do. Nothing is edited, so the times do not matter."""
    return ClaimEdits(state, 0, 0).find(uuids, missing_ok)
