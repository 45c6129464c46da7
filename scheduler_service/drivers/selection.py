"""Takes one request from the state to a decision, and to the claims that it makes."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import msgspec
from numpy.random import Generator

from scheduler_service.drivers import chance, diagnosis, filter, fitted, solver, staying
from scheduler_service.drivers.base import Driver, Placed, Proposal, Search, Stuck
from scheduler_service.model import hints, lifecycle, origins, sharing
from scheduler_service.model.claim import Claim
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.decision import Decision, Destination, Diagnosis, Placement
from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Request
from scheduler_service.model.state import Changes, State
from scheduler_service.rules.problem import Problem, pose
from scheduler_service.rules.rulebook import Rulebook
from scheduler_service.rules.shapes import SECONDARY

_DRIVERS: dict[str, Driver] = {
    "chance": chance.place,
    "filter": filter.place,
    "solver": solver.place,
}
# Claims store their call's fingerprint, so a lone group must still be written as it always was.
_LONE_GROUP = re.compile(rb'"groups":\[(\{(?:"(?:[^"\\]|\\.)*"|[^"}])*\})\]')


@dataclass(frozen=True)
class Call:
    """A request, with the id that its caller gave it."""

    request_id: str
    request: Request
    nonce: str = ""  # This makes the ids of its claims differ from those of any earlier copy.

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is the same for a call and for its repeats."""
        short = sharing.abridged(self.request)
        request = [short.request, short.repeats] if short.saves_much else self.request
        text = msgspec.json.encode([self.request_id, request], order="deterministic")
        if any(part.groups for part in self.request.parts):
            text = _LONE_GROUP.sub(rb'"group":\1', text)
        return hashlib.blake2b(text, digest_size=12).hexdigest()

    def claim_id(self, position: int) -> str:
        return f"{self.fingerprint[:8]}{self.nonce}-{position}"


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
    problem = pose(state, call.request, rulebook, now, findings, is_fleeting=True)
    driver = _DRIVERS[settings.driver]
    if any(part.prefers_current_host for part in call.request.parts):
        driver = partial(staying.place, driver, state)
    result = driver(problem, settings, rng, proposal)
    heading = (call.request_id, call.fingerprint, now, settings.driver, call.request.storable())
    operation, known = origins.of(state, call.request, findings)
    decided = partial(Decision, *heading, operation=operation, origins=known)
    edits = ClaimEdits(state, now, settings.claim_ttl)
    if isinstance(result, Stuck):
        reasons = diagnosis.of_refusal(state, problem, result)
        decision = decided("timeout" if result.timed_out else "refused", reasons)
        edits.changes.decisions.append(decision)
        for uuid in call.request.instance_uuids if call.request.claims else ():
            edits.note_refusal(uuid, call.fingerprint)
        return decision, edits.changes
    if not isinstance(result, Placed):
        return result, Changes()
    reasons = diagnosis.of_placement(state, problem, result)
    decision = decided("placed", reasons, solver=result.solver)
    return conclude(edits, call, problem, decision, result.choices, _secondaries(problem, result))


def conclude(
    edits: ClaimEdits,
    call: Call,
    problem: Problem,
    decision: Decision,
    choices: Sequence[Sequence[int]],
    secondaries: Sequence[Sequence[int]],
) -> tuple[Decision, Changes]:
    """Return the decision with its placements on these rows, and the changes that claim them."""
    ids = [call.claim_id(n) if call.request.claims else None for n in range(problem.count)]
    placements = _placements(edits.state, call.request, choices, secondaries, ids)
    if any(demand.part.requirements.hardware for demand in problem.demands):
        placements = fitted.placements(edits.state, problem, placements, choices)
    decision = msgspec.structs.replace(decision, placements=placements)
    if call.request.claims:
        for uuid, claim in _claims(edits, problem, placements, secondaries, call):
            lifecycle.claim(edits, uuid, claim, call.request_id)
    edits.changes.decisions.append(decision)
    return decision, edits.changes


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
        [claim.id for claim in claims],
    )
    placements = tuple(map(partial(fitted.as_claimed, state), placements, claims))
    heading = (call.request_id, call.fingerprint, now, driver, call.request)
    return Decision(*heading, "placed", Diagnosis(len(state.fleet), {}), placements)


def _secondaries(problem: Problem, placed: Placed) -> list[list[int]]:
    """Return, for each instance, the secondary of its choice and then those of its alternates."""
    if not any(demand.pairing for demand in problem.demands):
        return []  # Otherwise hardware would be assigned here too, for nothing.
    return [
        [row for each in assignments if (row := each.get(SECONDARY)) is not None]
        for assignments in problem.assignments(placed.choices)
    ]


def _placements(
    state: State,
    request: Request,
    choices: Sequence[Sequence[int]],
    secondaries: Sequence[Sequence[int]],
    claim_ids: Sequence[str | None],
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
        placements.append(
            Placement(uuids[position] if uuids else None, first, tuple(others), claim_ids[position])
        )
    return tuple(placements)


def _claims(
    edits: ClaimEdits,
    problem: Problem,
    placements: Sequence[Placement],
    secondaries: Sequence[Sequence[int]],
    call: Call,
) -> Iterator[tuple[str, Claim]]:
    for demand in problem.demands:
        part = demand.part.storable()
        kept_hints = hints.lasting(part.hints)
        for uuid, position in zip(part.instance_uuids, demand.positions, strict=True):
            known = edits.instance(uuid)
            owner = known.claims[0].project_id if known and not part.groups else None
            mirror = secondaries[position] if secondaries else ()
            destination = placements[position].destination
            yield (
                uuid,
                Claim(
                    node=destination.key,
                    resources=destination.resources or part.resources,
                    project_id=part.project_id or owner,
                    groups=part.groups,
                    requirements=part.requirements,
                    movable=known.claims[0].movable if known else True,
                    name=known.claims[0].name if known else None,
                    load=known.claims[0].load if known else None,
                    expires_at=edits.now + edits.ttl,
                    call=call.fingerprint,
                    secondary=problem.fleet.keys[mirror[0]] if mirror else None,
                    id=call.claim_id(position),
                    made_at=edits.now,
                    assignment=destination.assignment,
                    hints=kept_hints,
                ),
            )
