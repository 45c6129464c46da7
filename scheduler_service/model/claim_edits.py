"""Collects changes to instances' claims, and keeps each instance's trail in step with them."""

from collections.abc import Sequence
from typing import Any

from msgspec import structs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.request import Requirements
from scheduler_service.model.sizes import json_size
from scheduler_service.model.state import Changes, State
from scheduler_service.model.trail import Departure, Ending, Trail
from scheduler_service.model.values import fold

_MOST_REMEMBERED = 32  # This bounds the departures, and the calls, in one instance's trail.
_MOST_REMEMBERED_BYTES = 16 * 1024


class ClaimEdits:
    """Reads the state as it would be after the changes so far. The state itself is not touched.

    ``ttl`` is both how long a pending claim lasts, and how late a message is taken to be at most.
    """

    def __init__(self, state: State, now: float, ttl: float) -> None:
        self.state, self.now, self.ttl = state, now, ttl
        self.changes = Changes()

    def instance(self, uuid: str) -> Instance | None:
        key = fold(uuid)
        return self.changes.instances.get(key, self.state.instances.get(key))

    def find(self, uuids: Sequence[str], missing_ok: bool = False) -> list[Instance]:
        found = [self.instance(uuid) for uuid in uuids]
        if not missing_ok and None in found:
            raise no_claim(uuids[found.index(None)])
        return list(filter(None, found))

    def trail(self, uuid: str) -> Trail:
        key = fold(uuid)
        return self.changes.trails.get(key, self.state.trails.get(key)) or Trail(self.now)

    def is_recent(self, moment: float | None) -> bool:
        """Return whether a message that was sent before this moment could still arrive."""
        return moment is not None and moment > self.now - self.ttl

    def departures(self, uuid: str, node: str | None = None) -> list[Departure]:
        """Return an instance's recent departures, from a node's host or from any."""
        return [
            departure
            for departure in self.trail(uuid).departures
            if self.is_recent(departure.at)
            and (node is None or departure.host in (host_of(node), ""))
        ]

    def has_left(self, uuid: str, node: str | None = None) -> bool:
        """Return whether an instance has recently left a node's host, or any host.

        A resize in place counts. A lapse does not, as it says nothing of where the instance is.
        """
        return any(departure.ending != "lapsed" for departure in self.departures(uuid, node))

    def put(self, uuid: str, after: Instance | None, ending: Ending | None = None) -> None:
        """Replace an instance's claims, and remember those that end as departures."""
        before = self.instance(uuid)
        if after != before:
            self.changes.instances[fold(uuid)] = after
        if before and ending:
            kept = [_identity(claim) for claim in after.claims] if after else []
            ended = [claim for claim in before.claims if _identity(claim) not in kept]
            self.depart(uuid, ended, ending, in_place=_stays_put(before, after))
        if before and not after:
            self.note(uuid, last_claim=_remembered(before.claims[0]), ignored_reports=0)

    def depart(
        self, uuid: str, claims: Sequence[Claim], ending: Ending, in_place: bool = False
    ) -> None:
        new = [
            Departure(host_of(claim.node), self.now, ending, claim.call, in_place)
            for claim in claims
        ]
        if new:
            self.note(uuid, departures=(*self.departures(uuid), *new)[-_MOST_REMEMBERED:])

    def note_call(self, uuid: str, name: str, request_id: str) -> None:
        self.note(uuid, calls=(*self.trail(uuid).calls, (name, request_id))[-_MOST_REMEMBERED:])

    def note_refusal(self, uuid: str, call: str) -> None:
        self.note(uuid, refused=_latest([*self.trail(uuid).refused, call]))

    def supersede(self, uuid: str, call: str | None) -> None:
        """Remember that every request for an instance before this one is out of date."""
        trail = self.trail(uuid)
        earlier = [*trail.superseded, *trail.refused, *(d.call for d in self.departures(uuid))]
        if earlier:
            outdated = [each for each in earlier if each and each != call]
            self.note(uuid, refused=(), superseded=_latest(outdated))

    def keep_trail(self, uuid: str) -> None:
        """Keep an instance's trail, unchanged, for another ``ttl``."""
        self.note(uuid)

    def note(self, uuid: str, **fields: Any) -> None:
        """Change an instance's trail, and keep it for another ``ttl``."""
        trail = structs.replace(self.trail(uuid), expires_at=self.now + self.ttl, **fields)
        self.changes.trails[fold(uuid)] = trail


def no_claim(uuid: str) -> InvalidRequest:
    return InvalidRequest(
        f"instance {uuid} has no claim: it was never placed, was released, or has lapsed"
    )


def _remembered(claim: Claim) -> Claim:
    """Return an ended claim without any large requirements, as no host's room limits them now."""
    needs = claim.requirements
    if json_size(needs) <= _MOST_REMEMBERED_BYTES:
        return claim
    names = Requirements(needs.availability_zone, needs.flavor_name)
    return structs.replace(claim, requirements=names)


def _stays_put(before: Instance, after: Instance | None) -> bool:
    """Return whether an instance is confirmed on one node throughout, and has no room elsewhere."""
    if not (before.confirmed and after and after.confirmed):
        return False
    return len({claim.node for claim in (*before.holdings, after.confirmed)}) == 1


def _latest(calls: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(calls))[-_MOST_REMEMBERED:]


def _identity(claim: Claim) -> tuple[Any, ...]:
    return claim.node, claim.resources, claim.id
