"""Explains whether one host could take one instance now, and how that host ranks."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from scheduler_service.drivers import diagnosis
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.ranking import Ranking
from scheduler_service.model import edits, lifecycle
from scheduler_service.model.decision import Decision, Finalist, NearestMiss
from scheduler_service.model.request import Part
from scheduler_service.model.values import fold
from scheduler_service.planning.sandbox import Sandbox
from scheduler_service.rules import kept_hints


@dataclass(frozen=True)
class HostVerdict:
    """What a host lacks for an instance or, if it fits, how it compares with the other hosts."""

    miss: NearestMiss  # It lacks nothing if the host could take the instance.
    home: str | None  # The host that the instance is on, or bound for.
    candidates: int
    rank: int | None = None  # This is None unless the host fits and the driver weighs hosts.
    # These are the host and its rival: the instance's home if that fits, or else the best host.
    finalists: tuple[Finalist, ...] = ()


def judge(sandbox: Sandbox, decision: Decision | None, uuid: str | None, host: str) -> HostVerdict:
    """Judge a host for an instance, ignoring the room that the instance itself holds.

    With no ``uuid``, the decision's first instance is judged.
    """
    state = sandbox.state
    rows = [state.fleet.row_of[node.key] for node in edits.require_host(state, host)]
    part, home = _part(sandbox, decision, uuid), None
    nova = decision.request.nova if decision else None
    for instance in lifecycle.find(state, part.instance_uuids, missing_ok=True):
        claim = instance.claims[-1]
        home = state.fleet.row_of[claim.node]
        if nova is None:  # A move has inherited what its request left out.
            part = structs.replace(
                part,
                project_id=claim.project_id,
                groups=claim.groups,
                hints=kept_hints.own(instance.uuid, claim, sandbox.knows) | part.hints,
                requirements=claim.requirements,
                mirrored=bool(claim.secondary),
            )
        sandbox.put({instance.key: None})
    [demand] = sandbox.pose([part], nova=nova).demands
    feasible = FeasibleHosts(demand, {})
    ranking, candidates = Ranking(feasible), int(np.count_nonzero(feasible.open))
    totals = ranking.totals
    row = home if home is not None and home in rows else rows[int(totals[rows].argmax())]
    facts = (
        diagnosis.miss(state, demand, {}, row),
        None if home is None else state.fleet["name"][home],
        candidates,
    )
    if not feasible.open[row] or sandbox.configured_driver == "chance":
        return HostVerdict(*facts)
    rival = home if home is not None and feasible.open[home] else int(totals.argmax())
    rank = (
        1 + np.count_nonzero(totals > totals[row]) + np.count_nonzero(totals[:row] == totals[row])
    )
    both = (diagnosis.finalist(state, *each) for each in ranking.breakdowns([row, rival]).items())
    return HostVerdict(*facts, int(rank), tuple(both))


def _part(sandbox: Sandbox, decision: Decision | None, uuid: str | None) -> Part:
    if decision is None:
        assert uuid
        [instance] = lifecycle.find(sandbox.state, [uuid])
        return sandbox.part_for(uuid, instance.claims[-1])
    part = next(
        part
        for part in decision.request.parts
        if uuid is None or fold(uuid) in map(fold, part.instance_uuids)
    )
    uuids = (uuid,) if uuid else part.instance_uuids[:1]
    return structs.replace(part, count=1, instance_uuids=uuids)
