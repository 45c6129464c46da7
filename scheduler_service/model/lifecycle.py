"""The life of a claim. Each function reads the state, and returns the changes to make."""

from collections.abc import Container, Iterable, Sequence

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import by_class, fold


def claim(state: State, claims: Iterable[tuple[str, Claim]]) -> Changes:
    """Hold room as pending. That replaces a pending claim, and sits beside a confirmed one."""
    changes = Changes()
    for uuid, pending in claims:
        known = state.instances.get(fold(uuid))
        changes.instances[fold(uuid)] = Instance(uuid, known.confirmed if known else None, pending)
    return changes


def confirm(state: State, uuids: Sequence[str]) -> Changes:
    """Keep the new claim. An instance with none is an error: its room may have gone to another."""
    return Changes(instances={i.key: keep_new(i) for i in find(state, uuids) if i.pending})


def revert(state: State, uuids: Sequence[str], missing_ok: bool) -> Changes:
    return lapse(instance for instance in find(state, uuids, missing_ok) if instance.pending)


def release(state: State, uuids: Sequence[str], missing_ok: bool) -> Changes:
    return Changes(instances={instance.key: None for instance in find(state, uuids, missing_ok)})


def unreported(state: State) -> list[Instance]:
    return [
        each for each in state.instances.values() if each.confirmed and each.confirmed.unreported
    ]


def release_unreported(state: State) -> Changes:
    """As if the host had deleted each. One that was moving away has arrived."""
    gone = {each.key: gone_from(each, host_of(each.claims[0].node)) for each in unreported(state)}
    return Changes(instances=gone)


def lapse(overdue: Iterable[Instance]) -> Changes:
    return Changes(instances={instance.key: _keep_old(instance) for instance in overdue})


def report_build(state: State, uuid: str, succeeded: bool, now: float, ttl: float) -> Changes:
    """A success confirms a first placement and clears the host's failures; a failure adds one."""
    [instance] = find(state, [uuid])
    host = state.hosts[instance.claims[-1].node]
    changes = Changes()
    if not succeeded:
        failures = host.failures(now, ttl) + 1
        changes.hosts[host.key] = structs.replace(host, failed_builds=failures, failed_at=now)
        return changes
    if host.failed_builds:
        changes.hosts[host.key] = structs.replace(host, failed_builds=0, failed_at=0.0)
    if not instance.confirmed:
        changes.instances[instance.key] = keep_new(instance)
    return changes


def keep_new(instance: Instance) -> Instance:
    return Instance(instance.uuid, structs.replace(instance.claims[-1], expires_at=None))


def _keep_old(instance: Instance) -> Instance | None:
    return Instance(instance.uuid, instance.confirmed) if instance.confirmed else None


def seen_running(known: Instance | None, uuid: str, seen: Claim) -> Instance:
    """An instance's claims, once a host has said that it runs there.

    ``seen`` may lack a size, a project or a group. The instance then keeps the ones it had.
    """
    if known is None:
        return Instance(uuid, seen)
    old, new = known.confirmed, known.pending
    if not (old and new):
        return Instance(known.uuid, _as_seen(keep_new(known).claims[0], seen))
    # A moving instance runs at either end, at either size, until the move is settled.
    if seen.node not in (old.node, new.node):
        return Instance(known.uuid, old, _as_seen(new, seen))
    held = next(dict(room) for node, room, _ in known.footprint() if node == seen.node)
    excess = {name: amount for name, amount in seen.resources if amount > held.get(name, 0)}
    end = old if seen.node == old.node else new
    end = structs.replace(end, resources=by_class(dict(end.resources) | excess), unreported=False)
    return (
        Instance(known.uuid, end, new) if seen.node == old.node else Instance(known.uuid, old, end)
    )


def _as_seen(held: Claim, seen: Claim) -> Claim:
    return Claim(
        node=seen.node,
        resources=seen.resources or held.resources,
        project_id=held.project_id if held.group else seen.project_id or held.project_id,
        group=held.group or seen.group,
        requirements=held.requirements.over(seen.requirements),
        movable=held.movable and seen.movable,
        expires_at=held.expires_at,
        call=held.call if held.node == seen.node else None,
        secondary=secondary_after(held, seen),
    )


def secondary_after(held: Claim, news: Claim) -> str | None:
    """An instance that turns up on its secondary has failed over, and the two have swapped."""
    if news.secondary or not held.secondary:
        return news.secondary
    return held.node if host_of(held.secondary) == host_of(news.node) else held.secondary


def unmirrored(instance: Instance, nodes: Container[str]) -> Instance:
    """Without the secondaries that are on these nodes."""
    old, new = (
        structs.replace(claim, secondary=None) if claim and claim.secondary in nodes else claim
        for claim in (instance.confirmed, instance.pending)
    )
    return Instance(instance.uuid, old, new)


def gone_from(instance: Instance, host: str) -> Instance | None:
    """An instance's claims without those on ``host``. A move that loses its source is done."""
    old, new = (
        claim if claim and host_of(claim.node) != fold(host) else None
        for claim in (instance.confirmed, instance.pending)
    )
    if not (old or new):
        return None
    remaining = Instance(instance.uuid, old, new)
    return keep_new(remaining) if instance.confirmed and not old else remaining


def find(state: State, uuids: Sequence[str], missing_ok: bool = False) -> list[Instance]:
    found = []
    for uuid in uuids:
        if instance := state.instances.get(fold(uuid)):
            found.append(instance)
        elif not missing_ok:
            raise InvalidRequest(
                f"instance {uuid} has no claim: it was never placed, was released, or has lapsed"
            )
    return found
