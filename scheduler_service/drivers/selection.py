"""One request, from the state to a decision and the claims that it makes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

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

_Indexes = tuple[tuple[int, ...], ...]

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
    secondaries = _secondaries(problem, result)
    destinations, choices, mirrors = _listed(state, result.choices, secondaries)
    decision = Decision(*heading, "placed", reasons, destinations, choices, result.solver, mirrors)
    changes = Changes(decisions=[decision])
    if call.request.claims:
        claims = _claims(state, problem, result, secondaries, call, now + settings.claim_ttl)
        changes.update(lifecycle.claim(state, claims))
    return decision, changes


def _secondaries(problem: Problem, placed: Placed) -> list[list[int]]:
    """For each instance, the secondary of its choice and then those of its alternates."""
    if not problem.demands[0].pairing:
        return []
    ledger = problem.ledger(placed.rows(problem))
    chosen = iter(ledger.secondaries)
    secondaries: list[list[int]] = [[] for _ in range(problem.count)]
    for demand in problem.demands:
        assert demand.pairing
        # A lone instance's alternates stand in for it.
        best = cache(partial(demand.pairing.best_secondary, ledger if problem.count > 1 else None))
        for position in demand.positions:
            rows = [next(chosen), *map(best, placed.choices[position][1:])]
            secondaries[position] = [row for row in rows if row is not None]
    return secondaries


def repeated(state: State, call: Call, driver: str, now: float) -> Decision | None:
    """If the call is a repeat, its answer as far as its claims tell it: without alternates."""
    if not call.request.claims:
        return None
    claims = lifecycle.standing_claims(state, call.request.instance_uuids, call.fingerprint)
    if claims is None:
        return None
    row_of = state.fleet.row_of
    destinations, choices, mirrors = _listed(
        state,
        [[row_of[claim.node]] for claim in claims],
        [[row_of[node] for node in claim.nodes[1:]] for claim in claims],
    )
    reasons = Diagnosis(len(state.fleet), {})
    heading = (call.request_id, call.fingerprint, now, driver, call.request)
    return Decision(*heading, "placed", reasons, destinations, choices, secondaries=mirrors)


def _listed(
    state: State, choices: Sequence[Sequence[int]], secondaries: Sequence[Sequence[int]]
) -> tuple[tuple[Destination, ...], _Indexes, _Indexes]:
    """Rows as a decision holds them: each host described once, and indexes to those."""
    index: dict[int, int] = {}
    first, second = (
        tuple(tuple(index.setdefault(row, len(index)) for row in rows) for rows in table)
        for table in (choices, secondaries)
    )
    fleet = state.fleet
    hosts = ((state.hosts[fleet.keys[row]], fleet["zone"][row]) for row in index)
    described = tuple(Destination(h.host, h.node, h.uuid, h.cell_uuid, zone) for h, zone in hosts)
    return described, first, second


def _claims(
    state: State,
    problem: Problem,
    placed: Placed,
    secondaries: Sequence[Sequence[int]],
    call: Call,
    expiry: float,
) -> Iterator[tuple[str, Claim]]:
    for demand in problem.demands:
        part = demand.part.storable()
        for uuid, position in zip(part.instance_uuids, demand.positions, strict=True):
            known = state.instances.get(fold(uuid))
            mirror = secondaries[position] if secondaries else ()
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
                    secondary=problem.fleet.keys[mirror[0]] if mirror else None,
                ),
            )
