"""Weighs what hosts say about instances. Any such message may be late, or come twice.

A message is believed at once if nothing recent could explain it otherwise. If something could, both
hosts hold the room, and the reporting host's claim is *disputed* until later evidence settles it.
Holding too much for a while is safe, and holding too little is not.
"""

import math
from collections.abc import Container

from msgspec import structs

from scheduler_service.model import pinning, transitions
from scheduler_service.model.claim import Claim, Doubt, Instance, larger
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.hardware import Assignment
from scheduler_service.model.host import host_of
from scheduler_service.model.request import Requirements

# One late report, even if it comes twice, does not bring a released instance back.
_REPORTS_TO_RETURN = 3
_LOAD_NOISE = 0.05  # This share of a load, or of one CPU, is too small a change to store.


def seen_running(edits: ClaimEdits, uuid: str, seen: Claim) -> None:
    """Weigh a host's word that it runs an instance. ``seen`` may lack a size, project or group."""
    known = edits.instance(uuid)
    if known and known.fitted():
        host = edits.changes.hosts.get(seen.node) or edits.state.hosts[seen.node]
        seen = pinning.as_claimed(seen, known, host)
    if known is None:
        _seen_without_claim(edits, uuid, seen)
    elif all(claim.node != seen.node for claim in known.holdings):
        _seen_elsewhere(edits, known, seen)
    elif all(claim.node != seen.node for claim in known.claims):
        _seen_in_dispute(edits, known, seen)
    elif known.confirmed and known.pending:
        _seen_moving(edits, known, seen)
    else:
        if known.pending:
            known = transitions.arrived(known, edits.now)
            if _may_be_of_an_earlier_stay(edits, uuid, seen.node):
                known = transitions.possibly_deleted(known, known.claims)
        _seen_at_home(edits, known, seen)


def _may_be_of_an_earlier_stay(edits: ClaimEdits, uuid: str, node: str) -> bool:
    """Return whether an instance has just left this node, or been released wherever it ran."""
    was_released = any(departure.ending == "released" for departure in edits.departures(uuid))
    return was_released or edits.has_left(uuid, node)


def _seen_without_claim(edits: ClaimEdits, uuid: str, seen: Claim) -> None:
    """Give the instance a claim, unless it has just left this host and is not reported often."""
    trail = edits.trail(uuid)
    if edits.has_left(uuid, seen.node) and trail.ignored_reports + 1 < _REPORTS_TO_RETURN:
        edits.note(uuid, ignored_reports=trail.ignored_reports + 1)
        return
    if trail.last_claim:
        seen = _as_seen(structs.replace(trail.last_claim, expires_at=None, secondary=None), seen)
    if edits.has_left(uuid):
        edits.keep_trail(uuid)
        seen = structs.replace(seen, doubt="left")
    edits.put(uuid, Instance(uuid, structs.replace(seen, seen_at=edits.now)))


def _seen_at_home(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Take the size that the instance's own host reports, unless the report may be an old one."""
    [held], uuid = known.claims, known.uuid
    claim = _as_seen(held, seen)
    disputed = tuple(other for other in known.disputed if other.node != held.node)
    if edits.has_left(uuid, held.node):  # The report may be of an earlier size or stay here.
        room = larger(held.resources, claim.resources)
        if room != held.resources and _was_changed_on_purpose(edits, uuid, held.node):
            room, disputed = held.resources, _with_dispute(edits, known, claim, "left")
        else:  # A size that fits the claim outweighs an old report, but not an unconfirmed resize.
            disputed += tuple(
                other
                for other in known.disputed
                if other.node == held.node and (other.doubt != "left" or not seen.resources)
            )
        claim = structs.replace(claim, resources=room, doubt=held.doubt, assignment=held.assignment)
    elif _may_be_of_an_earlier_stay(edits, uuid, held.node) or (
        held.doubt == "left" and edits.departures(uuid)
    ):
        claim = structs.replace(claim, doubt=held.doubt)  # It may be one more late report.
    if claim.doubt == "left":
        edits.keep_trail(uuid)
    if disputed or claim.doubt:
        claim = structs.replace(claim, seen_at=edits.now)
    after = structs.replace(known, confirmed=claim, disputed=disputed)
    if known.lapsed_to == held.node and claim.resources != held.resources:
        after = structs.replace(after, lapsed_to=None)  # The resize went ahead after all.
    has_grown = bool(held.resources) and larger(held.resources, claim.resources) != held.resources
    edits.put(uuid, _without_stale_disputes(edits, after), "reported" if has_grown else None)


def _was_changed_on_purpose(edits: ClaimEdits, uuid: str, node: str) -> bool:
    """Return whether anything but a host's report has recently ended a claim on this node."""
    return any(departure.ending != "reported" for departure in edits.departures(uuid, node))


def _seen_moving(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Hold at least what is reported at one end of a move, and note an arrival at the new end."""
    old, new = known.claims
    undisputed = structs.replace(known, disputed=())
    held = next(dict(room) for node, room, _ in undisputed.footprint() if node == seen.node)
    excess = tuple(pair for pair in seen.resources if pair[1] > held.get(pair[0], 0))
    if excess and edits.has_left(known.uuid, seen.node):  # That may be an earlier size.
        disputed = _with_dispute(edits, known, _as_seen(old, seen), "left")
        known, excess = structs.replace(known, disputed=disputed), ()
    if seen.node == old.node:
        old = structs.replace(old, resources=larger(old.resources, excess), unreported=False)
        if old.doubt == "left":  # Such a claim ends when its host has been silent for a ttl.
            old = structs.replace(old, seen_at=edits.now)
            edits.keep_trail(known.uuid)
    else:
        new = structs.replace(new, resources=larger(new.resources, excess))
    if seen.node != old.node or (seen.node == new.node and seen.resources == new.resources):
        new = structs.replace(new, seen_at=new.seen_at or edits.now)
    edits.put(known.uuid, structs.replace(known, confirmed=old, pending=new))


def _seen_elsewhere(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Believe that the instance has moved if its recent past is quiet, or else open a dispute."""
    uuid, home = known.uuid, known.confirmed
    if not (known.disputed or edits.departures(uuid) or (home and edits.is_recent(home.seen_at))):
        _move(edits, known, seen)
        return
    claim = _as_seen(known.claims[-1], seen)
    if not seen.resources:  # It may be there at either size.
        claim = structs.replace(claim, resources=larger(known.claims[0].resources, claim.resources))
    if home:  # Its own host now has a whole ttl in which to report it.
        home = structs.replace(home, seen_at=edits.now)
    doubt: Doubt = "left" if edits.has_left(uuid, seen.node) else "unexpected"
    disputed = _with_dispute(edits, known, claim, doubt)
    edits.put(uuid, structs.replace(known, confirmed=home, disputed=disputed))


def _seen_in_dispute(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Believe a host that goes on reporting the instance, once its own host has stopped."""
    earlier = next(claim for claim in known.disputed if claim.node == seen.node)
    claim = _as_seen(earlier, seen)
    claim = structs.replace(claim, resources=larger(earlier.resources, claim.resources))
    is_vouched_for = known.pending or edits.is_recent(known.claims[0].seen_at)
    if is_vouched_for or edits.has_left(known.uuid, seen.node):
        disputed = _with_dispute(edits, known, claim, earlier.doubt)
        edits.put(known.uuid, structs.replace(known, disputed=disputed))
    else:
        _move(edits, known, claim)


def _with_dispute(
    edits: ClaimEdits, known: Instance, claim: Claim, doubt: Doubt | None
) -> tuple[Claim, ...]:
    """Return the disputed claims, with one that holds room for what a host has just reported.

    If that node is already in dispute, its claim keeps its doubt and at least its size.
    """
    edits.keep_trail(known.uuid)  # When the trail expires, the dispute is looked at again.
    room = claim.resources
    for earlier in (other for other in known.disputed if other.node == claim.node):
        room, doubt = larger(earlier.resources, room), earlier.doubt
    claim = structs.replace(claim, expires_at=None, secondary=None, id=None, call=None)
    others = (other for other in known.disputed if other.node != claim.node)
    return (*others, structs.replace(claim, resources=room, seen_at=edits.now, doubt=doubt))


def _move(edits: ClaimEdits, known: Instance, seen: Claim) -> None:
    """Believe that the instance's newest claim is on another host than we thought."""
    claim = structs.replace(_as_seen(known.claims[-1], seen), seen_at=edits.now)
    # If it had a claim there that has ended, it may also have left there since it was seen.
    if edits.departures(known.uuid, seen.node) or seen.id:
        claim = structs.replace(claim, doubt="deleted")
    after = structs.replace(known, **{"pending" if known.pending else "confirmed": claim})
    is_still_moving = known.confirmed and known.pending
    edits.put(known.uuid, after if is_still_moving else transitions.arrived(after), "reported")


def _as_seen(held: Claim, seen: Claim) -> Claim:
    """Return a claim for where an instance was seen. A host cannot change whose it is."""
    return structs.replace(
        held,
        node=seen.node,
        resources=seen.resources or held.resources,
        project_id=held.project_id if held.groups else held.project_id or seen.project_id,
        groups=held.groups or seen.groups,
        hints=held.hints or seen.hints,
        requirements=_requirements_as_seen(held.requirements, seen.requirements),
        movable=held.movable and seen.movable,
        name=seen.name or held.name,
        load=_load_as_seen(held.load, seen.load),
        call=held.call if held.node == seen.node else None,
        unreported=False,
        secondary=transitions.secondary_after(held, seen),
        doubt=None,
        # ``rules.assigning`` checks this, and fits a claim that has come to another node.
        assignment=_assignment_as_seen(held, seen),
    )


def _requirements_as_seen(held: Requirements, seen: Requirements) -> Requirements:
    """An instance that asked for its devices by an alias keeps that request, and gains no other."""
    has_devices = held.hardware and held.hardware.devices
    return held.over(structs.replace(seen, devices=None) if has_devices else seen)


def _assignment_as_seen(held: Claim, seen: Claim) -> Assignment | None:
    """Keep an assignment that a report bears out, since it may also hold CPUs that no vCPU uses."""
    kept = held.assignment if held.node == seen.node else None
    if kept and seen.assignment:
        cells = (structs.replace(cell, emulator_cpus=(), idle_cpus=()) for cell in kept.cells)
        if (tuple(cells), {*kept.devices}) == (seen.assignment.cells, {*seen.assignment.devices}):
            return kept
    return seen.assignment or kept


def _load_as_seen(held: float | None, seen: float | None) -> float | None:
    """A load is never quite steady, so keep the stored one rather than write every report."""
    if held is None or seen is None:
        return seen if held is None else held
    return held if math.isclose(held, seen, rel_tol=_LOAD_NOISE, abs_tol=_LOAD_NOISE) else seen


def left_out(edits: ClaimEdits, node: str, listed: Container[str]) -> None:
    """Weigh a node's complete report against the instances whose keys it has not ``listed``.

    The report may have been made before an instance arrived, so by itself it frees nothing. It
    settles a doubt only where other evidence already points the same way.
    """
    for resident in edits.state.instances_on(node):
        if resident.key not in listed and (known := edits.instance(resident.uuid)):
            _not_seen(edits, known, node)


def _not_seen(edits: ClaimEdits, known: Instance, node: str) -> None:
    uuid, home = known.uuid, known.confirmed
    disputed = tuple(
        claim
        for claim in known.disputed
        # A caller's claim that lapsed or was replaced outranks a report that may be older.
        if claim.node != node or (claim.doubt != "left" and edits.departures(uuid, node))
    )
    after = structs.replace(known, disputed=disputed)
    if not home or home.node != node:
        edits.put(uuid, after)
    elif home.doubt == "left" or (home.doubt and not _may_be_early(edits, uuid, home)):
        edits.put(uuid, transitions.remaining(after, confirmed=None, lapsed_to=None))
    elif not known.pending and (rivals := [c for c in disputed if c.doubt == "unexpected"]):
        _move(edits, after, rivals[-1])
    else:
        edits.put(uuid, structs.replace(after, confirmed=structs.replace(home, unreported=True)))


def _may_be_early(edits: ClaimEdits, uuid: str, claim: Claim) -> bool:
    """Return whether a report that arrives now may have been made before the instance arrived."""
    return edits.is_recent(claim.seen_at) or edits.has_left(uuid, claim.node)


def deleted(edits: ClaimEdits, uuid: str, node: str) -> None:
    """Weigh a host's word that it no longer has an instance."""
    known, host = edits.instance(uuid), host_of(node)
    here = [claim for claim in known.holdings if host_of(claim.node) == host] if known else []
    came_back = any(not departure.in_place for departure in edits.departures(uuid, node))
    if known and came_back and any(claim.doubt != "left" for claim in here):
        # The host may mean the earlier stay.
        edits.put(uuid, transitions.possibly_deleted(known, here))
    elif known:
        after, target = transitions.gone_from(known, host), known.pending
        if after and target and known.confirmed in here and target not in here:
            # The move is done, or else the instance was deleted before it began.
            after = transitions.arrived(after, edits.now)
            if target.seen_at is None or edits.departures(uuid, target.node):
                after = transitions.possibly_deleted(after, after.claims)
        edits.put(uuid, after, "deleted")
    edits.depart(uuid, [Claim(node)], "deleted")  # The host's earlier reports may still come.


def forget(edits: ClaimEdits, key: str) -> None:
    """Drop a trail that has expired, and the room that only an old report was holding."""
    if known := edits.instance(key):
        after: Instance | None = _without_stale_disputes(edits, known)
        home = known.confirmed
        if after and home and home.doubt == "left" and not edits.is_recent(home.seen_at):
            after = transitions.remaining(after, confirmed=None, lapsed_to=None)
        edits.put(key, after)
    edits.changes.trails[key] = None


def _without_stale_disputes(edits: ClaimEdits, known: Instance) -> Instance:
    """Drop each disputed claim whose host has fallen silent, if other evidence is against it."""
    vouched_at = known.claims[0].seen_at or 0
    disputed = tuple(
        claim
        for claim in known.disputed
        if edits.is_recent(claim.seen_at)
        or (claim.doubt != "left" and vouched_at <= (claim.seen_at or 0) + edits.ttl)
    )
    return structs.replace(known, disputed=disputed)
