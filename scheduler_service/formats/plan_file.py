"""Reads the JSON that a plan's command printed, so that the plan can be run."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files
from scheduler_service.formats.schema import Name, convert, refuse_twins
from scheduler_service.model.values import fold
from scheduler_service.planning.options import Bound
from scheduler_service.planning.plan import Move

MAX_FILE_BYTES = 256 * files.MIB
_SAVE_IT = "save a plan with --format json, as in: evacuate HOST --format json > plan.json"

Wave = Sequence[Move]


class SavedRound(NamedTuple):
    """Some hosts to empty, and the moves to make. Only maintenance has more than one round."""

    hosts: Sequence[str]
    waves: Sequence[Wave]


@dataclass(frozen=True)
class SavedPlan:
    id: str  # This is the same for every copy of the plan, however its JSON is laid out.
    command: str
    made_at: str
    rounds: Sequence[SavedRound]
    is_maintenance: bool  # Each round's hosts are worked on, and then take instances again.
    host_uuids: Sequence[tuple[str, str, str]]  # Each is a host, its node and the node's uuid.
    unplaced: frozenset[str]  # These are the keys of the instances that it does not move.
    skipped: Sequence[str]  # These hosts were named for a maintenance, but are in no round.
    is_claimed: bool
    cross_zones: bool
    max_parallel: int | None

    @property
    def moves(self) -> Iterator[Move]:
        return (move for each in self.rounds for wave in each.waves for move in wave)


class _Options(Struct):
    cross_zones: bool = False
    max_parallel: Bound | None = None


class _Host(Struct):
    host: Name
    node: Name
    uuid: Name


class _Skipped(Struct):
    host: Name


class _Unplaced(Struct):
    instance_uuid: Name


class _Round(Struct):
    hosts: list[Name]
    moves: list[Move]


class _Plan(Struct):
    """These are the keys that running needs. The others only describe the plan."""

    command: Name
    made_at: Name
    options: _Options
    hosts: list[_Host]
    unplaced: list[_Unplaced]
    skipped: list[_Skipped] = []
    claimed: bool = False
    closed: list[Name] = []
    moves: list[Move] | None = None
    rounds: list[_Round] | None = None


def read(path: str) -> SavedPlan:
    """Read a file, or standard input if ``path`` is ``-``. An error names the file."""
    with files.blaming(path):
        text = files.text_of(files.content_of(path, MAX_FILE_BYTES))
        if not text.lstrip().startswith("{"):
            problem = "it is not a plan's JSON" if text.strip() else "it is empty"
            raise InvalidRequest(f"{problem}: {_SAVE_IT}")
        return decode(files.parse(text))


def decode(document: dict[str, Any]) -> SavedPlan:
    if not {"command", "options"} <= document.keys():
        raise InvalidRequest(f"it is not a plan that this release made: {_SAVE_IT}")
    plan: _Plan = convert(document, _Plan, "plan")
    if (plan.moves is None) == (plan.rounds is None):
        raise InvalidRequest("plan: it must have either moves or rounds")
    if plan.rounds is None:
        rounds = [SavedRound(plan.closed, _waves(plan.moves or [], "plan.moves"))]
    else:
        refuse_twins((host for each in plan.rounds for host in each.hosts), "host", "plan.rounds")
        rounds = [_round(each, f"plan.rounds[{n}]") for n, each in enumerate(plan.rounds)]
    return SavedPlan(
        id=hashlib.sha256(msgspec.json.encode(plan, order="sorted")).hexdigest()[:12],
        command=plan.command,
        made_at=plan.made_at,
        rounds=rounds,
        is_maintenance=plan.rounds is not None,
        host_uuids=[(each.host, each.node, each.uuid) for each in plan.hosts],
        unplaced=frozenset(fold(each.instance_uuid) for each in plan.unplaced),
        skipped=[each.host for each in plan.skipped],
        is_claimed=plan.claimed,
        cross_zones=plan.options.cross_zones,
        max_parallel=plan.options.max_parallel,
    )


def _round(listed: _Round, place: str) -> SavedRound:
    if not listed.hosts:
        raise InvalidRequest(f"{place}.hosts: a round needs a host")
    return SavedRound(listed.hosts, _waves(listed.moves, f"{place}.moves"))


def _waves(moves: Sequence[Move], place: str) -> list[Wave]:
    for number, move in enumerate(moves):
        if problem := _fault(move, moves[max(number - 1, 0)]):
            raise InvalidRequest(f"{place}[{number}]: {problem}")
    waves: list[Wave] = [list(wave) for _, wave in itertools.groupby(moves, lambda m: m.wave)]
    for wave in waves:
        refuse_twins((m.instance_uuid for m in wave), "instance", f"{place}, wave {wave[0].wave}")
    return waves


def _fault(move: Move, previous: Move) -> str | None:
    try:
        msgspec.json.encode(move)
    except UnicodeError:
        return "it holds text that is not valid Unicode"
    if move.wave < previous.wave:
        return f"wave {move.wave} comes after wave {previous.wave}"
    if move.source_key == move.target_key:
        return f"it goes from {move.source} to the same host"
    if (move.role == "secondary") != (move.how == "mirror"):
        return f"a {move.role} cannot move by {move.how}"
    return None
