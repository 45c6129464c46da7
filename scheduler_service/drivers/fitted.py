"""Adds to a batch's chosen hosts the cells, CPUs and devices that each instance gets there."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from msgspec import structs

from scheduler_service.model import pinning
from scheduler_service.model.claim import Claim
from scheduler_service.model.decision import Destination, Placement
from scheduler_service.model.hardware import Assignment
from scheduler_service.model.request import Part
from scheduler_service.model.state import State
from scheduler_service.model.values import Resources
from scheduler_service.rules.problem import Demand, Problem
from scheduler_service.rules.shapes import HARDWARE


def assignments(
    problem: Problem, choices: Sequence[Sequence[int]]
) -> list[list[Assignment | None]]:
    """Return the hardware for each of ``choices``, which are as in ``Problem.assignments``.

    The hosts were chosen for the usual way of fitting. A weigher's preference among cells and
    devices is followed only if every instance still fits that way.
    """
    fits = [d.under([s for s in d.shapes if s.key == HARDWARE]) for d in problem.demands]
    preferring, found = list(map(_preferring, fits)), []
    if preferring != fits:
        found = replace(problem, demands=preferring).assignments(choices)
    if not (found and all(all(instance[0].values()) for instance in found)):
        found = replace(problem, demands=fits).assignments(choices)
    if not found:
        return [[None] * len(rows) for rows in choices]
    return [[each.get(HARDWARE) for each in instance] for instance in found]


def _preferring(demand: Demand) -> Demand:
    prefers = next(filter(None, (score.measure.prefers for score in demand.scores)), None)
    fits = [shape.preferring(prefers) for shape in demand.shapes if prefers]
    return demand.under(fits) if fits else demand


def placements(
    state: State, problem: Problem, plain: Sequence[Placement], choices: Sequence[Sequence[int]]
) -> tuple[Placement, ...]:
    """Give each choice its assignment. An alternate that no longer has room for one is left out."""
    given, finished = assignments(problem, choices), list(plain)
    for demand in (d for d in problem.demands if d.part.requirements.hardware):
        is_fitted = any(shape.key == HARDWARE for shape in demand.shapes)
        describe = cache(partial(_for_part, state, demand.part))
        for position in demand.positions:
            if is_fitted and not given[position][0]:
                raise RuntimeError("a chosen host has no room for the guest's hardware")
            pairs = zip(plain[position].choices, given[position], strict=True)
            first, *others = (describe(*pair) for pair in pairs if pair[1] or not is_fitted)
            finished[position] = structs.replace(
                plain[position], destination=first, alternates=tuple(others)
            )
    return tuple(finished)


def as_claimed(state: State, placement: Placement, claim: Claim) -> Placement:
    """Return a placement with what its claim holds."""
    if not claim.requirements.hardware:
        return placement
    destination = _with(state, placement.destination, claim.assignment, claim.resources)
    return structs.replace(placement, destination=destination)


def _for_part(
    state: State, part: Part, destination: Destination, assignment: Assignment | None
) -> Destination:
    resources = pinning.on_host(part.resources, part.requirements, state.hosts[destination.key])
    return _with(state, destination, assignment, () if resources == part.resources else resources)


def _with(
    state: State, destination: Destination, assignment: Assignment | None, resources: Resources
) -> Destination:
    own = state.hosts[destination.key].hardware
    ratios = (own.cpu_ratio, own.ram_ratio) if own and assignment and assignment.cells else None
    return structs.replace(destination, assignment=assignment, ratios=ratios, resources=resources)
