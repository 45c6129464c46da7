"""Weighs what hosts say about instances. Any such message may be late, or come twice.

A message is believed at once if nothing recent could explain it otherwise. If something could, both
hosts hold the room, and the reporting host's claim is *disputed* until later evidence settles it.
Holding too much for a while is safe, and holding too little is not.
"""

from collections.abc import Container

from msgspec import structs

from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim, Doubt, Instance, larger
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.host import host_of

# One late report, even if it comes twice, does not bring a released instance back.
_REPORTS_TO_RETURN = 3


def seen_running(edits: ClaimEdits, uuid: str, seen: Claim) -> None:
    """A host says that it runs an instance. ``seen`` may lack a size, a project or a group."""
    known = edits.instance(uuid)
    if known is None:
        _seen_without_claim(edits, uuid, seen)
    elif all(claim.node != seen.node for claim in known.claims):
        _seen_elsewhere(edits, known, seen)
    elif known.confirmed and known.pending:
        _seen_moving(edits, known, seen)
    else:
        if known.pending:
            known = lifecycle.arrived(known, edits.now)
            if _has_left(edits, uuid, seen.node):  # The report may be of an earlier stay here.
                known = _in_doubt(known, known.claims)
        _seen_at_home(edits, known, seen)


def _has_left(edits: ClaimEdits, uuid: str, node: str) -> bool:
    """A lapse does not count, as it says nothing of where the instance is."""
    return any(departure.ending != "lapsed" for departure in edits.departures(uuid, node))


def _seen_without_claim(edits: ClaimEdits, uuid: str, seen: Claim) -> None:
    trail, has_left = edits.trail(uuid), _has_left(edits, uuid, seen.node)
    if has_left and trail.ignored_reports + 1 < _REPORTS_TO_RETURN:
        edits.note(uuid, ignored_reports=trail.ignored_reports + 1)
        return
    if trail.last_claim:
        seen = _as_seen(structs.replace(trail.last_claim, expires_at=None, secondary=None), seen)
    if any(departure.ending != "lapsed" for departure in edits.departures(uuid)):
        edits.note(uuid)
        seen = structs.replace(seen, doubt="left")
    edits.put(uuid, Instance(uuid, structs.replace(seen, seen_at=edits.now)))


def _seen_at_home(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    [held], uuid = known.claims, known.uuid
    claim = _as_seen(held, seen)
    disputed = [other for other in known.disputed if other.node != held.node]
    if _has_left(edits, uuid, held.node):  # The report may be of an earlier size or stay here.
        is_callers = any(each.ending != "reported" for each in edits.departures(uuid, held.node))
        room = larger(held.resources, claim.resources)
        if not seen.resources:
            disputed = list(known.disputed)
        elif is_callers and room != held.resources:
            disputed.append(_disputed(edits, uuid, claim, "left"))
        claim = structs.replace(
            claim, resources=held.resources if is_callers else room, doubt=held.doubt
        )
    elif held.doubt == "left" and edits.departures(uuid):  # It may be one more late report.
        claim = structs.replace(claim, doubt="left")
    if claim.doubt == "left":
        edits.note(uuid)
    if disputed or claim.doubt:
        claim = structs.replace(claim, seen_at=edits.now)
    after = _without_stale_disputes(
        edits, structs.replace(known, confirmed=claim, disputed=tuple(disputed))
    )
    if known.lapsed_to == held.node and claim.resources != held.resources:
        after = structs.replace(after, lapsed_to=None)  # The resize went ahead after all.
    has_grown = bool(held.resources) and larger(held.resources, claim.resources) != held.resources
    edits.put(uuid, after, "reported" if has_grown else None)


def _seen_moving(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Until a move is settled, the instance may be at either end, at either size."""
    old, new = known.claims
    held = next(dict(room) for node, room, _ in known.footprint() if node == seen.node)
    excess = tuple(pair for pair in seen.resources if pair[1] > held.get(pair[0], 0))
    if excess and _has_left(edits, known.uuid, seen.node):  # That may be an earlier size.
        earlier = _disputed(edits, known.uuid, _as_seen(old, seen), "left")
        known, excess = structs.replace(known, disputed=(*known.disputed, earlier)), ()
    if seen.node == old.node:
        old = structs.replace(old, resources=larger(old.resources, excess), unreported=False)
    else:
        new = structs.replace(new, resources=larger(new.resources, excess))
    if seen.node != old.node or (seen.node == new.node and seen.resources == new.resources):
        new = structs.replace(new, seen_at=new.seen_at or edits.now)
    edits.put(known.uuid, structs.replace(known, confirmed=old, pending=new))


def _seen_elsewhere(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    uuid, home = known.uuid, known.confirmed
    earlier = next((claim for claim in known.disputed if claim.node == seen.node), None)
    if earlier:  # It has moved if this host goes on reporting it and its own host has stopped.
        is_vouched_for = known.pending or edits.is_recent(known.claims[0].seen_at)
        is_believed = not (is_vouched_for or _has_left(edits, uuid, seen.node))
    else:
        is_believed = not (
            known.disputed or edits.departures(uuid) or (home and edits.is_recent(home.seen_at))
        )
    claim = _as_seen(earlier or known.claims[-1], seen)
    if earlier:
        claim = structs.replace(claim, resources=larger(earlier.resources, claim.resources))
    if is_believed:
        _move(edits, known, claim if earlier else seen)
        return
    if not (earlier or seen.resources):  # It may be there at any size that it has had.
        claim = structs.replace(claim, resources=larger(known.claims[0].resources, claim.resources))
    doubt: Doubt = "left" if _has_left(edits, uuid, seen.node) else "unexpected"
    others = (other for other in known.disputed if other is not earlier)
    if home and not earlier:  # Its own host now has a whole ttl in which to report it.
        home = structs.replace(home, seen_at=edits.now)
    disputed = (*others, _disputed(edits, uuid, claim, earlier.doubt if earlier else doubt))
    edits.put(uuid, structs.replace(known, confirmed=home, disputed=disputed))


def _disputed(edits: ClaimEdits, uuid: str, claim: Claim, doubt: Doubt | None) -> Claim:
    edits.note(uuid)  # When the trail expires, the dispute is looked at again.
    return structs.replace(
        claim, expires_at=None, secondary=None, id=None, call=None, seen_at=edits.now, doubt=doubt
    )


def _move(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Believe that the instance's newest claim is on another host than we thought."""
    claim = structs.replace(_as_seen(known.claims[-1], seen), seen_at=edits.now)
    if edits.departures(known.uuid, seen.node) or seen.id:  # It may have left there since.
        claim = structs.replace(claim, doubt="deleted")
    after = structs.replace(known, **{"pending" if known.pending else "confirmed": claim})
    is_still_moving = known.confirmed and known.pending
    edits.put(known.uuid, after if is_still_moving else lifecycle.arrived(after), "reported")


def _as_seen(held: Claim, seen: Claim) -> Claim:
    """Return a claim for where an instance was seen. A host cannot change whose it is."""
    return structs.replace(
        held,
        node=seen.node,
        resources=seen.resources or held.resources,
        project_id=held.project_id if held.group else held.project_id or seen.project_id,
        group=held.group or seen.group,
        requirements=held.requirements.over(seen.requirements),
        movable=held.movable and seen.movable,
        call=held.call if held.node == seen.node else None,
        unreported=False,
        secondary=lifecycle.secondary_after(held, seen),
        doubt=None,
    )


def left_out(edits: ClaimEdits, node: str, listed: Container[str]) -> None:
    """A node's complete report names only the ``listed`` keys.

    The report may have been made before an instance arrived, so by itself it frees nothing. It
    settles a doubt only where other evidence already points the same way.
    """
    for known in edits.state.instances_on(node):
        if known.key in listed or not (current := edits.instance(known.uuid)):
            continue
        disputed = tuple(
            claim
            for claim in current.disputed
            # A caller's claim that lapsed or was replaced outranks a report that may be older.
            if claim.node != node or (claim.doubt != "left" and edits.departures(known.uuid, node))
        )
        after, home = structs.replace(current, disputed=disputed), current.confirmed
        if not home or home.node != node:
            edits.put(known.uuid, after)
        elif home.doubt == "left" or (home.doubt and not _may_be_early(edits, known.uuid, home)):
            edits.put(known.uuid, lifecycle.remaining(after, confirmed=None, lapsed_to=None))
        elif not current.pending and (rivals := [c for c in disputed if c.doubt == "unexpected"]):
            _move(edits, after, rivals[-1])
        else:
            marked = structs.replace(home, unreported=True)
            edits.put(known.uuid, structs.replace(after, confirmed=marked))


def _may_be_early(edits: ClaimEdits, uuid: str, claim: Claim) -> bool:
    """Return whether a report that arrives now may have been made before the instance arrived."""
    return edits.is_recent(claim.seen_at) or _has_left(edits, uuid, claim.node)


def deleted(edits: ClaimEdits, uuid: str, node: str) -> None:
    """A node's host says that it no longer has an instance."""
    known, host = edits.instance(uuid), host_of(node)
    here = [claim for claim in known.holdings if host_of(claim.node) == host] if known else []
    came_back = any(not departure.in_place for departure in edits.departures(uuid, node))
    if known and came_back and any(claim.doubt != "left" for claim in here):
        edits.put(uuid, _in_doubt(known, here))  # The host may mean the earlier stay.
    elif known:
        after, target = lifecycle.gone_from(known, host), known.pending
        if after and target and known.confirmed in here and target not in here:
            # The move is done, or else the instance was deleted before it began.
            after = lifecycle.arrived(after, edits.now)
            if target.seen_at is None or edits.departures(uuid, target.node):
                after = _in_doubt(after, after.claims)
        edits.put(uuid, after, "deleted")
    edits.depart(uuid, [Claim(node)], "deleted")  # The host's earlier reports may still come.


def _in_doubt(known: Instance, claims: Container[Claim]) -> Instance:
    """Mark claims whose instance may have been deleted, so that a later report can remove them."""
    old, new = (
        structs.replace(claim, doubt="deleted") if claim and claim in claims else claim
        for claim in (known.confirmed, known.pending)
    )
    return structs.replace(known, confirmed=old, pending=new)


def forget(edits: ClaimEdits, key: str) -> None:
    """Drop a trail that has expired, and the room that only an old report was holding."""
    if known := edits.instance(key):
        after: Instance | None = _without_stale_disputes(edits, known)
        home = known.confirmed
        if after and home and home.doubt == "left" and not edits.is_recent(home.seen_at):
            after = lifecycle.remaining(after, confirmed=None, lapsed_to=None)
        edits.put(key, after)
    edits.changes.trails[key] = None


def _without_stale_disputes(edits: ClaimEdits, known: Instance) -> Instance:
    """A dispute ends if its host has fallen silent, and other evidence is against it."""
    vouched_at = known.claims[0].seen_at or 0
    disputed = tuple(
        claim
        for claim in known.disputed
        if edits.is_recent(claim.seen_at)
        or (claim.doubt != "left" and vouched_at <= (claim.seen_at or 0) + edits.ttl)
    )
    return structs.replace(known, disputed=disputed)
