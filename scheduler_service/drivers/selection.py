"""Takes one request from the state to a decision, and to the claims that it makes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec
from numpy.random import Generator

from scheduler_service.drivers import chance, diagnosis, filter, solver, staying
from scheduler_service.drivers.base import Driver, Placed, Proposal, Search, Stuck
from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Claim
from scheduler_service.model.decision import Decision, Destination, Diagnosis, Placement
from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Request
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import fold
from scheduler_service.rules.problem import Problem, pose
from scheduler_service.rules.rulebook import Rulebook
from scheduler_service.rules.shapes import SECONDARY

_DRIVERS: dict[str, Driver] = {
    "chance": chance.place,
    "filter": filter.place,
    "solver": solver.place,
}


@dataclass(frozen=True)
class Call:
    """A request, with the id that its caller gave it."""

    request_id: str
    request: Request

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is the same for a call and for its repeats."""
        text = msgspec.json.encode([self.request_id, self.request], order="deterministic")
        return hashlib.blake2b(text, digest_size=12).hexdigest()


def select(
    state: State,
    call: Call,
    rulebook: Rulebook,
    now: float,
    rng: Generator,
    proposal: Proposal | None = None,
    findings: Sequence[Findings] = (),
) -> tuple[Decision | Search, Changes]:
    """Return a decision and its changes, or else a slow search that must be run first."""
    settings = rulebook.settings
    problem = pose(state, call.request, rulebook, now, findings)
    driver = _DRIVERS[settings.driver]
    if any(part.prefers_current_host for part in call.request.parts):
        driver = partial(staying.place, driver, state)
    result = driver(problem, settings, rng, proposal)
    heading = (call.request_id, call.fingerprint, now, settings.driver, call.request.storable())
    if isinstance(result, Stuck):
        reasons = diagnosis.of_refusal(state, problem, result)
        decision = Decision(*heading, "timeout" if result.timed_out else "refused", reasons)
        return decision, Changes(decisions=[decision])
    if not isinstance(result, Placed):
        return result, Changes()
    reasons = diagnosis.of_placement(state, problem, result)
    secondaries = _secondaries(problem, result)
    placements = _placements(state, call.request, result.choices, secondaries)
    decision = Decision(*heading, "placed", reasons, placements, result.solver)
    changes = Changes(decisions=[decision])
    if call.request.claims:
        claims = _claims(state, problem, result, secondaries, call, now + settings.claim_ttl)
        changes.update(lifecycle.claim(state, claims))
    return decision, changes


def from_claims(
    state: State, call: Call, claims: Sequence[Claim], driver: str, now: float
) -> Decision:
    """Rebuild a call's answer from the claims that it made. The alternates are lost."""
    row_of = state.fleet.row_of
    placements = _placements(
        state,
        call.request,
        [[row_of[claim.node]] for claim in claims],
        [[row_of[node] for node in claim.nodes[1:]] for claim in claims],
    )
    heading = (call.request_id, call.fingerprint, now, driver, call.request)
    return Decision(*heading, "placed", Diagnosis(len(state.fleet), {}), placements)


def _secondaries(problem: Problem, placed: Placed) -> list[list[int]]:
    """Return, for each instance, the secondary of its choice and then those of its alternates."""
    return [
        [row for each in assignments if (row := each.get(SECONDARY)) is not None]
        for assignments in problem.assignments(placed.choices)
    ]


def _placements(
    state: State,
    request: Request,
    choices: Sequence[Sequence[int]],
    secondaries: Sequence[Sequence[int]],
) -> tuple[Placement, ...]:
    fleet, uuids = state.fleet, request.instance_uuids
    described: dict[tuple[int, int | None], Destination] = {}  # A batch repeats its hosts.

    def destination(row: int, secondary: int | None) -> Destination:
        if (row, secondary) not in described:
            host = state.hosts[fleet.keys[row]]
            mirror = None if secondary is None else fleet["name"][secondary]
            described[row, secondary] = Destination(
                host.host, host.node, host.uuid, host.cell_uuid, fleet["zone"][row], mirror
            )
        return described[row, secondary]

    placements = []
    for position, rows in enumerate(choices):
        mirrors = secondaries[position] if secondaries else ()
        first, *others = map(destination, rows, [*mirrors, *[None] * len(rows)])
        placements.append(Placement(uuids[position] if uuids else None, first, tuple(others)))
    return tuple(placements)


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
