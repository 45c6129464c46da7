"""How many more instances of one kind the configured driver could place."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.drivers.base import Placed, fill
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.filter import BestFirst
from scheduler_service.drivers.solver.objective import rank_within
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.request import Part, Request
from scheduler_service.model.values import Ints, exact_sum
from scheduler_service.planning.sandbox import Causes, Sandbox
from scheduler_service.rules.problem import Demand
from scheduler_service.rules.shapes import Shape

# The second is more than the largest total at the largest ratio. The first is nearly always enough.
_BATCH_SIZES = (2**31, 2**51)


class Headroom(NamedTuple):
    """How many more instances fit, and why the next one would not."""

    fits: int
    causes: Causes  # These are the reasons why the next instance would be refused.
    is_cut_short: bool = False  # If the time limit ended the count, more may fit.


def count(sandbox: Sandbox, request: Request, without: Sequence[str]) -> Headroom:
    """Count how many more such instances fit, with the hosts in ``without`` disabled."""
    if len(request.parts) > 1:
        raise InvalidRequest("capacity counts one kind of instance: ask about each part by itself")
    sandbox.disable(without)
    for size in _BATCH_SIZES:
        part = structs.replace(request.parts[0], count=size, instance_uuids=())
        [demand] = sandbox.pose([part]).demands
        if (demand.room < size).all():
            break
    wide = [shape for shape in demand.shapes if not shape.is_local]
    if not (wide and demand.room.any()):
        return _headroom_after(demand, demand.room)
    if len(wide) == 1 and (quotas := _quotas(sandbox, demand, wide[0])) is not None:
        return _headroom_after(demand, _fill_to_quotas(demand.room, wide[0], quotas))
    seconds_left = sandbox.countdown()
    found = _one_at_a_time(sandbox, demand, seconds_left)
    if sandbox.configured_driver != "solver" or part.mirrored or found.is_cut_short:
        return found
    return _by_bisection(sandbox, part, demand, found, seconds_left)


def _headroom_after(demand: Demand, counts: Ints) -> Headroom:
    """Return the headroom if each host takes its number in ``counts``.

    This works on the counts, because the instances can be too many to list one by one.
    """
    rows, total = np.flatnonzero(counts), exact_sum(counts)
    tally = {shape.key: shape.bulk_load(rows, counts[rows]) for shape in demand.shapes if total}
    return Headroom(total, demand.sift(tally)[1])


def _quotas(sandbox: Sandbox, demand: Demand, shape: Shape) -> Ints | None:
    """Return how many instances each failure domain can take, or None if sums cannot tell."""
    rows = np.flatnonzero(demand.room)
    table = shape.domains.table(rows)
    if (table != table[0]).any():
        return None
    room = _summable(demand.room[rows])
    seats = np.zeros(shape.domains.size, room.dtype)
    np.add.at(seats, table[0], room)

    def choose() -> int:
        if sandbox.configured_driver == "solver":
            return int(seats.argmax())
        # The other drivers settle on the domain of the first instance.
        return shape.domains.of(next(_picks(sandbox, FeasibleHosts(demand, {}))))[0]

    return shape.saturation(seats, choose)


def _fill_to_quotas(room: Ints, shape: Shape, quotas: Ints) -> Ints:
    """Fill the hosts of each domain in order, up to its quota."""
    domains = shape.domains.table(np.arange(len(room)))[0]
    order = np.argsort(domains, kind="stable")
    before = np.cumsum(_summable(room[order])) - room[order]
    before -= before[np.arange(len(room)) - rank_within(domains[order])]
    counts = np.empty_like(room)
    counts[order] = np.clip(quotas[domains[order]] - before, 0, room[order])
    return counts


def _summable(room: Ints) -> Ints:
    """Return the numbers as Python's own integers if their sum could overflow 64 bits."""
    return room if exact_sum(room) < 2**62 else room.astype(object)


def _picks(sandbox: Sandbox, feasible: FeasibleHosts) -> Iterator[int]:
    return fill(feasible, BestFirst(sandbox.rulebook.settings, sandbox.rng, feasible))


def _one_at_a_time(sandbox: Sandbox, demand: Demand, seconds_left: Callable[[], float]) -> Headroom:
    feasible = FeasibleHosts(demand, {})
    for placed, _ in enumerate(_picks(sandbox, feasible)):
        sandbox.progress(placed, None)
        if seconds_left() <= 0:
            return Headroom(placed, {}, is_cut_short=True)
    return Headroom(len(feasible.rows), demand.sift(feasible.tally_now())[1])


def _by_bisection(
    sandbox: Sandbox, part: Part, demand: Demand, found: Headroom, seconds_left: Callable[[], float]
) -> Headroom:
    """Search for the largest batch that the solver can place, which may exceed ``found``."""
    too_many, trial = exact_sum(demand.room) + 1, found.fits + 1
    while found.fits + 1 < too_many:
        problem = sandbox.pose([structs.replace(part, count=trial)])
        result = sandbox.decide(problem, seconds_left)
        if isinstance(result, Placed):
            found = _headroom_after(demand, problem.fleet.nodes.count(result.rows(problem)[0]))
        elif result.timed_out:
            return found._replace(is_cut_short=True)
        else:
            too_many = trial
        trial = min((found.fits + too_many) // 2, 2 * found.fits)
    return found
