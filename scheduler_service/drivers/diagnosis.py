"""Turns a driver's result into reasons."""

from scheduler_service.drivers.base import Placed, Stuck
from scheduler_service.drivers.obstacles import Obstacles
from scheduler_service.model.decision import Diagnosis, Finalist, NearestMiss, Obstacle
from scheduler_service.model.reason import Reason
from scheduler_service.model.state import State
from scheduler_service.rules.problem import Demand, Problem, Tally


def of_placement(state: State, problem: Problem, placed: Placed) -> Diagnosis:
    return Diagnosis(
        hosts=len(problem.fleet),
        causes=placed.causes,
        finalists=tuple(finalist(state, *each) for each in placed.finalists.items()),
        ignored_hints=problem.ignored_hints,
    )


def finalist(state: State, row: int, scores: dict[str, float]) -> Finalist:
    host = state.hosts[state.fleet.keys[row]]
    return Finalist(host.host, host.node, sum(scores.values(), 0.0), scores)


def of_refusal(state: State, problem: Problem, stuck: Stuck) -> Diagnosis:
    demand, tally, hosts = stuck.demand, stuck.tally, len(problem.fleet)
    obstacles = Obstacles(problem.fleet, demand, tally)
    hopeless = not hosts or demand.part.unsupported
    return Diagnosis(
        hosts=hosts,
        causes=demand.sift(tally)[1],
        placed=stuck.placed,
        proof=None if hopeless else stuck.proof,
        nearest_miss=None if hopeless else miss(state, demand, tally, obstacles.nearest_row()),
        ignored_hints=problem.ignored_hints,
        obstacle=obstacles.deciding() if hosts else Obstacle("no_hosts"),
    )


def miss(state: State, demand: Demand, tally: Tally, row: int) -> NearestMiss:
    """Return everything that keeps one host from taking the next instance."""
    lacks: dict[str, Reason] = {}
    shortfall: dict[str, int] = {}
    for constraint in demand.constraints:
        if not constraint.fits(load := tally.get(constraint.key))[row]:
            cause = next(cause for cause, fits in constraint.verdicts(load) if not fits[row])
            reason = constraint.lack(load, row)
            if cause not in lacks or _is_beyond_overcommit(state, reason, row):
                lacks[cause] = reason
            shortfall |= constraint.shortfall(load, row)
    host = state.hosts[state.fleet.keys[row]]
    return NearestMiss(host.host, host.node, lacks, shortfall)


def _is_beyond_overcommit(state: State, reason: Reason, row: int) -> bool:
    """A host with 32 threads and 128 vCPUs is not 72 short of 200: it gives no instance over 32."""
    if reason.kind != "allotment":
        return False
    stock = state.fleet.stock(reason.facts["resource"])
    return bool(stock.max_unit[row] < stock.capacity[row])
