"""Turns a driver's result into reasons."""

import numpy as np

from scheduler_service.drivers.base import Placed, Stuck
from scheduler_service.model.decision import Diagnosis, Finalist, NearestMiss
from scheduler_service.model.state import State
from scheduler_service.rules.constraints import Capacity
from scheduler_service.rules.problem import Problem


def of_placement(state: State, problem: Problem, placed: Placed) -> Diagnosis:
    finalists = []
    for row, scores in placed.finalists.items():
        host = state.hosts[problem.fleet.keys[row]]
        finalists.append(Finalist(host.host, host.node, sum(scores.values(), 0.0), scores))
    return Diagnosis(
        hosts=len(problem.fleet),
        causes=placed.causes,
        finalists=tuple(finalists),
        ignored_hints=problem.ignored_hints,
    )


def of_refusal(state: State, problem: Problem, stuck: Stuck) -> Diagnosis:
    hopeless = not len(problem.fleet) or stuck.demand.part.unsupported
    return Diagnosis(
        hosts=len(problem.fleet),
        causes=stuck.demand.sift(stuck.tally)[1],
        placed=stuck.placed,
        proof=None if hopeless else stuck.proof,
        nearest_miss=None if hopeless else _nearest_miss(state, problem, stuck),
        ignored_hints=problem.ignored_hints,
    )


def _nearest_miss(state: State, problem: Problem, stuck: Stuck) -> NearestMiss:
    """The host that got furthest through the rules and, of those, lacks the least."""
    constraints, tally = stuck.demand.constraints, stuck.tally
    resources = dict(stuck.demand.part.resources)
    unbeaten = np.ones(len(problem.fleet), np.bool_)
    progress = np.zeros(len(problem.fleet))
    distance = np.zeros(len(problem.fleet))
    rejections = [~constraint.fits(tally.get(constraint.key)) for constraint in constraints]
    for constraint, rejected in zip(constraints, rejections, strict=True):
        if isinstance(constraint, Capacity):
            distance += rejected * (
                1 - constraint.left(tally.get(constraint.key)) / constraint.amount
            )
        else:
            distance += rejected
        if constraint.cause not in resources:
            unbeaten &= ~rejected
            progress += unbeaten
    row = int(np.where(progress == progress.max(), distance, np.inf).argmin())

    lacks: dict[str, str] = {}
    shortfall = {}
    for constraint, rejected in zip(constraints, rejections, strict=True):
        if rejected[row]:
            load = tally.get(constraint.key)
            cause = next(cause for cause, fits in constraint.verdicts(load) if not fits[row])
            lacks.setdefault(cause, constraint.lack(load, row))
            if isinstance(constraint, Capacity):
                shortfall[constraint.cause] = constraint.shortfall(load, row)
    host = state.hosts[problem.fleet.keys[row]]
    return NearestMiss(host.host, host.node, lacks, shortfall)
