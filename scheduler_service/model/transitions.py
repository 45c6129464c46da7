"""Works out an instance's claims after a change. Other modules decide when to make one."""

from collections.abc import Container

from msgspec import structs

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.values import fold


def left_behind(instance: Instance, node: str) -> tuple[Claim, ...]:
    """Return the disputed claims that remain once the instance is known to have reached a node."""
    elsewhere = (claim for claim in instance.disputed if claim.node != node)
    return tuple(structs.replace(claim, doubt="left") for claim in elsewhere)


def arrived(instance: Instance, now: float | None = None) -> Instance:
    """Return the instance with its newest claim as its confirmed one."""
    newest = instance.claims[-1]
    confirmed = structs.replace(newest, expires_at=None, seen_at=now or newest.seen_at)
    return Instance(instance.uuid, confirmed, None, left_behind(instance, newest.node))


def remaining(instance: Instance, **fields: object) -> Instance | None:
    """Return the instance with these fields changed, or None if it then holds no room.

    If only disputed claims are left, the likeliest of them becomes the confirmed one.
    """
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
    """Return the secondary of an instance that had the claim ``held``, and is now at ``news``.

    An instance that turns up on its secondary has failed over, so the two hosts swap roles.
    """
    if news.secondary or not held.secondary:
        return news.secondary
    return held.node if host_of(held.secondary) == host_of(news.node) else held.secondary


def possibly_deleted(instance: Instance, claims: Container[Claim]) -> Instance:
    """Return the instance with these claims in doubt, so that a later report can remove them."""
    old, new = (
        structs.replace(claim, doubt="deleted") if claim and claim in claims else claim
        for claim in (instance.confirmed, instance.pending)
    )
    return structs.replace(instance, confirmed=old, pending=new)
