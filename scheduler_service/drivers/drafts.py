"""Checks a decision that was made on an earlier snapshot, which is called a *draft*.

A slow decision is drafted without the lock. Under the lock the rules are only asked whether the
draft still holds. If rivals have taken some of its room, just those instances are placed again.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs
from numpy.random import Generator

from scheduler_service.drivers import selection
from scheduler_service.drivers.selection import Call
from scheduler_service.drivers.solver import repair
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.decision import Decision, SolverStatus
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.request import Part, Request
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import Bools, Ints, fold
from scheduler_service.rules.problem import Demand, Problem, Tally, pose
from scheduler_service.rules.rulebook import Rulebook

# Rough costs in milliseconds on 10,000 hosts. They need only tell quick work from slow.
_PER_PIECE, _PER_INSTANCE, _PER_MEMBER, _PER_MIRROR, _PER_PLUGIN_CALL = 0.7, 0.05, 0.15, 4.0, 0.01
_PER_FIT = 0.3


def effort(state: State, request: Request, rulebook: Rulebook) -> float:
    """Estimate how many milliseconds it takes to decide a request, short of a solver's search."""
    known = filter(None, (state.instances.get(fold(uuid)) for uuid in request.instance_uuids))
    homes = [instance.confirmed for instance in known if instance.confirmed]
    is_paired = any(p.mirrored for p in request.parts) or any(home.secondary for home in homes)
    per_piece = _PER_PIECE + rulebook.asks_every_host * _PER_PLUGIN_CALL * len(state.fleet)
    per_instance = _per_instance(request.parts, is_paired)
    return (len(request.parts) + len(homes)) * per_piece + request.count * per_instance


def _per_instance(parts: Sequence[Part], is_paired: bool) -> float:
    has_group = any(part.groups for part in parts)
    choosing = _PER_MIRROR if is_paired else _PER_MEMBER if has_group else _PER_INSTANCE
    return choosing + _PER_FIT * any(part.requirements.hardware for part in parts)


def accept(
    state: State,
    call: Call,
    rulebook: Rulebook,
    now: float,
    rng: Generator,
    findings: Sequence[Findings],
    draft: Decision,
    repair_effort: float,
) -> tuple[Decision | None, Changes]:
    """Return the draft as a decision on this state, and its changes.

    Return None if it no longer holds, and cannot be repaired in about ``repair_effort``
    milliseconds. A refusal always stands, because it was true at a moment during the call.
    """
    draft = structs.replace(draft, decided_at=now)
    if draft.outcome != "placed":
        return draft, Changes(decisions=[draft])
    layout = _Layout(state.fleet, draft)
    findings = findings or [NO_FINDINGS] * len(call.request.parts)
    chosen = tuple({rows[0] for rows in layout.choices} - {-1})
    narrowed = [each._replace(chosen_rows=chosen) for each in findings]
    problem = pose(state, call.request, rulebook.for_chosen_hosts(), now, narrowed)
    if (rejected := layout.rejected(problem)).any():
        each = _per_instance([d.part for d in problem.demands], bool(problem.demands[0].pairing))
        if np.count_nonzero(rejected) * each > repair_effort:
            return None, Changes()
        problem = pose(state, call.request, rulebook, now, findings)
        if not layout.repair(problem, rejected, rulebook, rng) or layout.rejected(problem).any():
            return None, Changes()
        draft = structs.replace(draft, solver=draft.solver and SolverStatus("feasible", None))
    edits = ClaimEdits(state, now, rulebook.settings.claim_ttl)
    return selection.conclude(edits, call, problem, draft, layout.choices, layout.secondaries)


class _Layout:
    """A draft's hosts as rows of the present fleet. A chosen host that has gone has the row -1."""

    def __init__(self, fleet: Fleet, draft: Decision) -> None:
        self.choices: list[list[int]] = []
        self.secondaries: list[list[int]] = []
        rows: dict[int, tuple[int, list[int]]] = {}  # A batch repeats the same destinations.
        for placement in draft.placements:
            for each in placement.choices:
                if id(each) not in rows:
                    mirror = fleet.rows_of_host(each.secondary)[:1] if each.secondary else ()
                    is_whole = bool(mirror) == bool(each.secondary)
                    rows[id(each)] = (fleet.row_of.get(each.key, -1) if is_whole else -1, [*mirror])
            first, *others = (rows[id(each)] for each in placement.choices)
            found = [first, *(other for other in others if other[0] >= 0)]
            self.choices.append([row for row, _ in found])
            self.secondaries.append([row for _, mirror in found for row in mirror])

    def rejected(self, problem: Problem) -> Bools:
        """Flag the instances whose hosts have gone, or that the rules blame for a breach."""
        rejected = np.array([rows[0] < 0 for rows in self.choices])
        present = ~rejected
        tally = self._tally(problem, present)
        for demand in problem.demands:
            positions, rows, secondaries = self._of(demand, present)
            for rule in demand.constraints:
                rejected[positions] |= rule.rejected(tally.get(rule.key), rows, secondaries)
        return rejected

    def repair(self, problem: Problem, rejected: Bools, rulebook: Rulebook, rng: Generator) -> bool:
        """Place the rejected instances again beside the others. Return whether they all fitted."""
        tally = self._tally(problem, ~rejected)
        for whole in problem.demands:
            if not (positions := [position for position in whole.positions if rejected[position]]):
                continue
            demand = replace(whole, positions=positions)
            found = repair.completed([demand], tally, rulebook.settings, rng, Deadline())
            if found is None:
                return False
            pairing = demand.pairing
            load = tally.get(pairing.key) if pairing else None
            for position, row in zip(positions, found[0], strict=True):
                self.choices[position], self.secondaries[position] = [row], []
                if pairing:
                    secondary = pairing.assign(load, row)
                    load = pairing.charged_with(load, row, secondary)
                    self.secondaries[position] = [] if secondary is None else [secondary]
            tally = self._charged(demand, tally, rejected)
        return True

    def _tally(self, problem: Problem, among: Bools) -> Tally:
        tally: Tally = {}
        for demand in problem.demands:
            tally = self._charged(demand, tally, among)
        return tally

    def _charged(self, demand: Demand, tally: Tally, among: Bools) -> Tally:
        _, rows, secondaries = self._of(demand, among)
        after = dict(demand.under(()).charged(tally, rows))  # That charges only the scores.
        for shape in demand.shapes:
            after[shape.key] = shape.charged_with_all(tally.get(shape.key), rows, secondaries)
        return after

    def _of(self, demand: Demand, among: Bools) -> tuple[list[int], Ints, list[Any]]:
        positions = [position for position in demand.positions if among[position]]
        rows = np.array([self.choices[position][0] for position in positions], np.int64)
        return positions, rows, [next(iter(self.secondaries[p]), None) for p in positions]
