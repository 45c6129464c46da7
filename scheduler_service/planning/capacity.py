"""How many more instances of one kind the configured driver could place."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.drivers.base import Placed, fill
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.filter import BestFirst
from scheduler_service.drivers.solver.objective import rank_within
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.findings import NO_FINDINGS, Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.request import Part, Request
from scheduler_service.model.values import Ints, exact_sum
from scheduler_service.planning.sandbox import Causes, Sandbox
from scheduler_service.rules.problem import Demand
from scheduler_service.rules.shapes import Shape

# The second is more than the largest total at the largest ratio. The first is nearly always enough.
_BATCH_SIZES = (2**31, 2**51)


Division = Literal["zone", "rack", "aggregate"]


class Headroom(NamedTuple):
    """How many more instances fit, and why the next one would not."""

    fits: int
    causes: Causes  # These are the reasons why the next instance would be refused.
    is_cut_short: bool = False  # If the time limit ended the count, more may fit.
    # How many fit in each zone, rack or aggregate if none go anywhere else.
    by: Mapping[str, int] | None = None


class Supply(NamedTuple):
    """What a backend knows about the room for one part, beyond what the hosts' totals show."""

    findings: Findings = NO_FINDINGS
    # If hosts draw on a shared pool, this takes the most that each node could hold by itself, and
    # returns how many of those fit at once.
    at_once: Callable[[Mapping[str, int]], int] | None = None


BY_TOTALS = Supply()


def count(
    sandbox: Sandbox,
    request: Request,
    without: Sequence[str],
    by: Division | None = None,
    supply: Supply = BY_TOTALS,
) -> Headroom:
    """Count how many more such instances fit, with the hosts in ``without`` disabled."""
    if len(request.parts) > 1:
        raise InvalidRequest("capacity counts one kind of instance: ask about each part by itself")
    sandbox.disable(without)
    seconds_left = sandbox.countdown()
    demand = unbounded(sandbox, request.parts[0], supply.findings)
    whole = _count(sandbox, demand, supply, seconds_left)
    if by is None:
        return whole
    counts, is_cut_short = {}, whole.is_cut_short
    is_sum = not supply.at_once and all(shape.is_local for shape in demand.shapes)
    for name, rows in _rows_by_name(sandbox.state.fleet, by).items():
        if is_sum:
            counts[name] = exact_sum(demand.room[rows])
            continue
        there = supply._replace(findings=supply.findings._replace(chosen_rows=tuple(rows)))
        confined = unbounded(sandbox, request.parts[0], there.findings)
        found = _count(sandbox, confined, there, seconds_left)
        counts[name], is_cut_short = found.fits, is_cut_short or found.is_cut_short
    return whole._replace(by=counts, is_cut_short=is_cut_short)


def _rows_by_name(fleet: Fleet, by: Division) -> dict[str, list[int]]:
    """Return the rows in each zone, rack or aggregate. A host may be in several racks, or none."""
    rows: dict[str, list[int]] = defaultdict(list)
    for row in range(len(fleet)):
        if by == "aggregate":
            names = [aggregate.name for aggregate in fleet["aggregates"][row]]
        else:
            names = fleet["racks"][row] if by == "rack" else [fleet["zone"][row]]
        for name in names:
            rows[name].append(row)
    return dict(sorted(rows.items()))


def unbounded(sandbox: Sandbox, part: Part, findings: Findings) -> Demand:
    """Return the demand for more such instances than any host can take."""
    for size in _BATCH_SIZES:
        batch = structs.replace(part, count=size, instance_uuids=())
        [demand] = sandbox.pose([batch], [findings]).demands
        if (demand.room < size).all():
            break
    return demand


def _count(
    sandbox: Sandbox, demand: Demand, supply: Supply, seconds_left: Callable[[], float]
) -> Headroom:
    found = _by_the_rules(sandbox, demand, supply.findings, seconds_left)
    if supply.at_once:
        keys, rows = sandbox.state.fleet.keys, np.flatnonzero(demand.room).tolist()
        most = supply.at_once({keys[row]: int(demand.room[row]) for row in rows})
        if most < found.fits:
            return Headroom(most, demand.sift({})[1] | {"providers": len(rows)})
    return found


def _by_the_rules(
    sandbox: Sandbox, demand: Demand, findings: Findings, seconds_left: Callable[[], float]
) -> Headroom:
    wide = [shape for shape in demand.shapes if not shape.is_local]
    if not (wide and demand.room.any()):
        return _headroom_after(demand, demand.room)
    if len(wide) == 1 and (quotas := _quotas(sandbox, demand, wide[0])) is not None:
        return _headroom_after(demand, _fill_to_quotas(demand.room, wide[0], quotas))
    found = _one_at_a_time(sandbox, demand, seconds_left)
    if sandbox.configured_driver != "solver" or demand.part.mirrored or found.is_cut_short:
        return found
    return _by_bisection(sandbox, demand, findings, found, seconds_left)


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
    sandbox: Sandbox,
    demand: Demand,
    findings: Findings,
    found: Headroom,
    seconds_left: Callable[[], float],
) -> Headroom:
    """Search for the largest batch that the solver can place, which may exceed ``found``."""
    too_many, trial = exact_sum(demand.room) + 1, found.fits + 1
    while found.fits + 1 < too_many:
        problem = sandbox.pose([structs.replace(demand.part, count=trial)], [findings])
        result = sandbox.decide(problem, seconds_left)
        if isinstance(result, Placed):
            found = _headroom_after(demand, problem.fleet.nodes.count(result.rows(problem)[0]))
        elif result.timed_out:
            return found._replace(is_cut_short=True)
        else:
            too_many = trial
        trial = min((found.fits + too_many) // 2, 2 * found.fits)
    return found
