"""Measures how full or how busy each host is, as a plan's moves go on."""

from abc import ABC, abstractmethod

import numpy as np

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model.claim import Claim
from scheduler_service.model.values import PCPU, VCPU, Floats
from scheduler_service.planning import shares
from scheduler_service.planning.exits import Exit
from scheduler_service.planning.moves import PlanBuilder

Amounts = tuple[float, ...]


class Gauge(ABC):
    """Gives each host a *level*: the highest used share of any of the things that it measures."""

    adjective: str  # A host at a high level is this, as in "80% full".
    highest: str
    lowest: str

    def __init__(self, used: Floats, capacity: Floats) -> None:
        """Both arrays have a line for each thing that is measured, and a column for each host."""
        self._used, self._per = used, shares.reciprocal(capacity)
        self.levels = (used * self._per).max(axis=0)
        self.has_capacity = capacity.any(axis=0)

    @abstractmethod
    def amounts(self, way: Exit) -> Amounts:
        """Return how much of each measured thing a move takes from one host to the other."""

    def with_one(self, amounts: Amounts) -> Floats:
        """Return the level that each host would have with these amounts added."""
        return ((self._used + np.array(amounts)[:, None]) * self._per).max(axis=0)

    def with_each(self, row: int, amounts: Floats) -> Floats:
        """Return the level that one host would have with each line of ``amounts`` added."""
        return ((self._used[:, row] + amounts) * self._per[:, row]).max(axis=1)

    def move(self, amounts: Amounts, source: int, target: int) -> None:
        for row, sign in ((source, -1), (target, 1)):
            self._used[:, row] += sign * np.array(amounts)
            self.levels[row] = (self._used[:, row] * self._per[:, row]).max()


class Share(Gauge):
    """Measures what instances have claimed, against each host's capacity."""

    adjective, highest, lowest = "full", "fullest", "emptiest"

    def __init__(self, builder: PlanBuilder) -> None:
        fleet = builder.fleet_after
        super().__init__(shares.amounts_used(fleet), shares.capacities(fleet))

    def amounts(self, way: Exit) -> Amounts:
        amounts = way.amounts
        return tuple(amounts.get(name, 0) for name in shares.CLASSES)


class Load(Gauge):
    """Measures the CPUs that instances keep busy, against each host's real CPUs.

    An instance whose load is unknown is taken to be as busy, for its size, as the others are.
    """

    adjective, highest, lowest = "busy", "busiest", "idlest"

    def __init__(self, builder: PlanBuilder) -> None:
        state = builder.sandbox.state
        claims, fleet = [each.claims[-1] for each in state.instances.values()], state.fleet
        known = [(claim.load, _cpus(claim)) for claim in claims if claim.load is not None]
        if claims and not known:
            raise InvalidRequest(
                "no instance has a measured load: give instances a load in a fleet file or in "
                "their hosts' reports, or rebalance by share"
            )
        self._usual = sum(load for load, _ in known) / max(sum(cpus for _, cpus in known), 1)
        rows = [fleet.row_of[claim.node] for claim in claims]
        used = fleet.nodes.count(rows, np.array(list(map(self._load, claims))))
        cpus = fleet.stock(VCPU).unreserved + fleet.stock(PCPU).unreserved
        super().__init__(np.array([used], np.float64), np.array([cpus], np.float64))

    def _load(self, claim: Claim) -> float:
        return self._usual * _cpus(claim) if claim.load is None else claim.load

    def amounts(self, way: Exit) -> Amounts:
        return (0 if way.kind == "secondary" else self._load(way.claim),)


def _cpus(claim: Claim) -> int:
    return sum(amount for name, amount in claim.resources if name in (VCPU, PCPU))
