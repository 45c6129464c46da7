"""Divides a request into pieces, each of instances that every rule treats alike."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from scheduler_service.model import pinning, secrets
from scheduler_service.model.claim import Claim
from scheduler_service.model.request import Part, Request, Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import State
from scheduler_service.model.values import fold
from scheduler_service.rules import guests, kept_hints


class Piece(NamedTuple):
    part_number: int  # Which of the request's parts it came from.
    part: Part
    positions: Sequence[int]  # Where its instances stand in the request.
    home: Claim | None = None  # The confirmed claim, if this is a moving instance.


def split(state: State, request: Request, settings: Settings) -> Iterator[Piece]:
    """Divide the parts wherever the rules can tell their instances apart.

    A moving instance is a piece by itself, as only it may reuse the room that it holds. Instances
    that a hint names are separated from those that it does not.
    """
    named_by: dict[str, list[int]] = defaultdict(list)
    lists = {names for part in request.parts for names in part.hints.values()}
    for number, names in enumerate(lists):
        for name in names:
            named_by[fold(name)].append(number)
    start = 0
    for number, asked in enumerate(request.parts):
        part, positions = _unsealed(state, asked), range(start, start + asked.count)
        part = _for_fleet(state, part)
        start += part.count
        alike: dict[tuple[int, ...], dict[int, str]] = defaultdict(dict)
        for position, uuid in zip(positions, part.instance_uuids, strict=False):
            instance = state.instances.get(fold(uuid))
            if instance and (home := instance.confirmed):
                move = _move(state, part, uuid, home, inherits=request.nova is None)
                if request.nova is None:
                    move = _refitted(move, part.requirements, home, settings)
                yield Piece(number, _unsealed(state, move), [position], home)
            else:
                alike[tuple(named_by.get(fold(uuid), ()))][position] = uuid
        for new in alike.values():
            piece = structs.replace(part, count=len(new), instance_uuids=tuple(new.values()))
            yield Piece(number, piece, list(new))
        if not part.instance_uuids:
            yield Piece(number, part, positions)


def _move(state: State, part: Part, uuid: str, home: Claim, inherits: bool) -> Part:
    """A move keeps all that the instance was placed under, apart from what it restates."""
    mirrored = bool(home.secondary) if part.mirrored is None else part.mirrored
    part = structs.replace(part, count=1, instance_uuids=(uuid,), mirrored=mirrored)
    if not inherits:
        return part
    keeps_groups = home.groups and not part.groups
    return structs.replace(
        part,
        project_id=home.project_id if keeps_groups else part.project_id or home.project_id,
        groups=part.groups or home.groups,
        hints=kept_hints.own(uuid, home, state.instances.__contains__) | part.hints,
        requirements=part.requirements.over(home.requirements),
    )


def _refitted(move: Part, stated: Requirements, home: Claim, settings: Settings) -> Part:
    """Work out a moving instance's hardware again, if its size or its requirements change."""
    needs = move.requirements
    if not (stated.hardware or home.requirements.hardware):
        return move
    if (move.resources, needs) != (
        pinning.preferred(home.resources, home.requirements),
        home.requirements,
    ):
        needs = guests.described(move.resources, needs, settings)
    resources = pinning.preferred(move.resources, needs)
    return structs.replace(move, resources=resources, requirements=needs)


def _for_fleet(state: State, part: Part) -> Part:
    """Have pinned CPUs claimed as PCPU, however the part states them.

    Where no host describes its hardware, ``resources:PCPU`` by itself is only an amount.
    """
    needs = part.requirements
    if not (wanted := needs.hardware):
        return part
    is_amount = not (wanted.nova_compute or wanted.devices or guests.has_topology(needs))
    if is_amount and not state.fleet["hardware"].where(bool).any():
        return structs.replace(part, requirements=structs.replace(needs, hardware=None))
    return structs.replace(part, resources=pinning.preferred(part.resources, needs))


def _unsealed(state: State, part: Part) -> Part:
    """Restore any requirement that was sealed for storage because it looked like a secret."""
    needs = part.requirements
    if not (secrets.has_sealed(needs.extra_specs) or secrets.has_sealed(needs.image_properties)):
        return part
    tables = [*(a.metadata for a in state.aggregates.values()), *state.fleet["stats"].values]
    texts = {text for table in tables for _, text in table}
    texts |= {item.strip() for text in texts for item in text.split(",")}
    needs = structs.replace(
        needs,
        extra_specs=secrets.unsealed(needs.extra_specs, texts),
        image_properties=secrets.unsealed(needs.image_properties, texts),
    )
    return structs.replace(part, requirements=needs)
