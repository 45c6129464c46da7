"""One request, from the state to a decision and the claims that it makes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
from numpy.random import Generator

from scheduler_service.drivers import chance, diagnosis, filter, solver
from scheduler_service.drivers.base import Driver, Placed, Proposal, Search, Stuck
from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim
from scheduler_service.model.decision import Decision, Destination, Diagnosis
from scheduler_service.model.request import Request
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold
from scheduler_service.rules.problem import Problem, pose
from scheduler_service.rules.rulebook import Rulebook

_DRIVERS: dict[str, Driver] = {
    "chance": chance.place,
    "filter": filter.place,
    "solver": solver.place,
}


@dataclass(frozen=True)
class Call:
    request_id: str
    request: Request

    @cached_property
    def fingerprint(self) -> str:
        """Equal for a call and its repeats."""
        text = msgspec.json.encode([self.request_id, self.request], order="deterministic")
        return hashlib.blake2b(text, digest_size=12).hexdigest()


def select(
    state: State,
    call: Call,
    rulebook: Rulebook,
    now: float,
    rng: Generator,
    proposal: Proposal | None = None,
) -> tuple[Decision | Search, Changes]:
    """Decide, or return the slow search whose proposal is needed first."""
    settings = rulebook.settings
    problem = pose(state, call.request, rulebook, now)
    result = _DRIVERS[settings.driver](problem, settings, rng, proposal)
    heading = (call.request_id, call.fingerprint, now, settings.driver, call.request.storable())
    if isinstance(result, Stuck):
        reasons = diagnosis.of_refusal(state, problem, result)
        decision = Decision(*heading, "timeout" if result.timed_out else "refused", reasons)
        return decision, Changes(decisions=[decision])
    if not isinstance(result, Placed):
        return result, Changes()

    reasons = diagnosis.of_placement(state, problem, result)
    decision = Decision(*heading, "placed", reasons, *_listed(state, result.choices), result.solver)
    changes = Changes(decisions=[decision])
    if call.request.claims:
        claims = _claims(state, problem, result, call, now + settings.claim_ttl)
        changes.update(lifecycle.claim(state, claims))
    return decision, changes


def repeated(state: State, call: Call, driver: str, now: float) -> Decision | None:
    """If the call is a repeat, its answer as far as its claims tell it: without alternates."""
    if not call.request.claims:
        return None
    claims = lifecycle.standing_claims(state, call.request.instance_uuids, call.fingerprint)
    if claims is None:
        return None
    choices = _listed(state, [[state.fleet.row_of[claim.node]] for claim in claims])
    reasons = Diagnosis(len(state.fleet), {})
    heading = (call.request_id, call.fingerprint, now, driver, call.request)
    return Decision(*heading, "placed", reasons, *choices)


def _listed(
    state: State, choices: Sequence[Sequence[int]]
) -> tuple[tuple[Destination, ...], tuple[tuple[int, ...], ...]]:
    """Rows as a decision holds them: each host described once, and indexes to those."""
    index: dict[int, int] = {}
    indexes = tuple(tuple(index.setdefault(row, len(index)) for row in rows) for rows in choices)
    fleet = state.fleet
    hosts = ((state.hosts[fleet.keys[row]], fleet["zone"][row]) for row in index)
    return tuple(
        Destination(h.host, h.node, h.uuid, h.cell_uuid, zone) for h, zone in hosts
    ), indexes


def _claims(
    state: State, problem: Problem, placed: Placed, call: Call, expiry: float
) -> Iterator[tuple[str, Claim]]:
    for demand in problem.demands:
        part = demand.part.storable()
        for uuid, position in zip(part.instance_uuids, demand.positions, strict=True):
            known = state.instances.get(fold(uuid))
            yield (
                uuid,
                Claim(
                    node=problem.fleet.keys[placed.choices[position][0]],
                    resources=part.resources,
                    project_id=part.project_id,
                    group=part.group,
                    requirements=part.requirements,
                    movable=known.claims[0].movable if known else True,
                    expires_at=expiry,
                    call=call.fingerprint,
                ),
            )
