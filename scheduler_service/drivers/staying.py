"""The hint ``prefer_current_host``, which keeps a resized instance where it is if it fits there."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from numpy.random import Generator

from scheduler_service.drivers import chance, filter
from scheduler_service.drivers.base import (
    Driver,
    Placed,
    Proposal,
    Search,
    Stuck,
    with_alternates,
)
from scheduler_service.model.hints import STAY_HINT
from scheduler_service.model.reason import Reason
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import State
from scheduler_service.model.values import fold
from scheduler_service.rules.problem import Demand, Problem, Tally
from scheduler_service.rules.shapes import Mask

_ELSEWHERE = Reason("not_listed", {"option": STAY_HINT})


def place(
    driver: Driver,
    state: State,
    problem: Problem,
    settings: Settings,
    rng: Generator,
    proposal: Proposal | None,
) -> Placed | Stuck | Search:
    """Run the driver with the instances that can stay pinned to their hosts.

    If the rest of the batch then cannot be placed, run it again with none pinned.
    """
    if (proposal and proposal.unpinned) or not (pinned := _pinned(state, problem)):
        return _unpinned(driver(problem, settings, rng, proposal))
    result = driver(pinned, settings, rng, proposal)
    if isinstance(result, Stuck):
        return _unpinned(driver(problem, settings, rng, None))
    if not isinstance(result, Placed):
        return result
    # A pin leaves an instance no alternates, so find them without the pins.
    rows = result.rows(problem)
    # Hardware is assigned in request order, and what fitted with the pinned first may then not.
    if any(d.part.requirements.hardware for d in problem.demands) and not problem.allows(rows):
        return _unpinned(driver(problem, settings, rng, None))
    picker = (
        chance.drawing(problem, rng)
        if settings.driver == "chance"
        else partial(filter.BestFirst, settings, rng)
    )
    choices = with_alternates(problem, rows, problem.tally(rows), settings, picker)
    return replace(result, choices=choices)


def _pinned(state: State, problem: Problem) -> Problem | None:
    """Pin each instance that asks to stay and fits, in request order. Return ``None`` if none does.

    The pinned come first, so that no other instance of the batch takes their room.
    """
    tally: Tally = {}
    staying, others = [], []
    for demand in problem.demands:
        row = _preferred_row(state, demand)
        if row is None or not demand.sift(tally)[0][row]:
            others.append(demand)
            continue
        pin = Mask(STAY_HINT, problem.fleet.mask([row]), _ELSEWHERE, steers=True)
        staying.append(demand.under([*demand.constraints, pin]))
        tally = demand.charged(tally, [row])
    return replace(problem, demands=staying + others) if staying else None


def _preferred_row(state: State, demand: Demand) -> int | None:
    if not (demand.part.prefers_current_host and demand.part.instance_uuids):
        return None
    # An instance with a confirmed claim is always alone in its demand.
    instance = state.instances.get(fold(demand.part.instance_uuids[0]))
    return state.fleet.row_of[instance.confirmed.node] if instance and instance.confirmed else None


def _unpinned(result: Placed | Stuck | Search) -> Placed | Stuck | Search:
    """Mark a search's proposal, so that it is later checked against the problem that it solves."""
    if isinstance(result, Placed | Stuck):
        return result

    def search(seconds_left: Callable[[], float]) -> Proposal:
        return replace(result(seconds_left), unpinned=True)

    return search
