"""A batch of unlike instances and the hosts worth considering for it, as a packing problem."""

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from scheduler_service.drivers.solver import pruning
from scheduler_service.drivers.solver.objective import Objective
from scheduler_service.drivers.solver.timing import Deadline
from scheduler_service.model.values import Bools, Floats, Ints
from scheduler_service.rules.problem import Demand, Problem
from scheduler_service.rules.shapes.solving import Dimension


@dataclass(frozen=True)
class Pool:
    """The hosts that a batch may be packed on, in the order in which to use them.

    Each limit that is local to a host, such as its memory, is one *dimension*. A host is *costly*
    if it is empty and the objective is to use the fewest hosts.
    """

    counts: Ints  # By demand.
    sizes: Floats  # By dimension and demand.
    held: Floats  # By dimension: what moving instances hold already, and so may not need.
    bound_by_domains: Bools  # By demand: whether it is under a rule that spans hosts.
    # The last index of each array below is the host.
    rows: Ints
    kinds: Ints
    costly: Bools
    free: Floats  # By dimension.
    room: NDArray[np.int32]  # By demand: how many of its instances fit, if no others come.

    def only(self, hosts: Bools | Ints) -> "Pool":
        names = ("rows", "kinds", "costly", "free", "room")
        return dataclasses.replace(
            self, **{name: getattr(self, name)[..., hosts] for name in names}
        )

    def least_cost(self) -> float:
        """Return a lower bound on the costly hosts needed, or infinity if the batch cannot fit.

        Even the roomiest hosts must have enough in each dimension and for each demand.
        """
        needs = np.concatenate([self.sizes @ self.counts - self.held, self.counts])
        supplies = np.concatenate([self.free, self.room])
        needs = needs - supplies[:, ~self.costly].sum(axis=1)
        covered = np.sort(supplies[:, self.costly], axis=1)[:, ::-1].cumsum(axis=1)
        hosts = (covered < needs[:, None]).sum(axis=1) + (needs > 0)
        return float(hosts.max()) if hosts.max() <= self.costly.sum() else np.inf

    def undominated(self, most_opened: int, deadline: Deadline) -> "Pool":
        """Drop each costly host for which ``most_opened`` others would do at least as well.

        Checking against only the first few hosts is enough to drop nearly all that can be.
        """
        costly = np.flatnonzero(self.costly)
        offered = np.concatenate([self.free, np.sign(self.room, dtype=np.float64)])[:, costly]
        betters = np.zeros(len(costly), np.int64)
        for index in range(min(4 * most_opened, len(costly))):
            deadline.check()
            later = slice(index + 1, None)
            same_kind = self.kinds[costly[later]] == self.kinds[costly[index]]
            betters[later] += same_kind & (offered[:, later] <= offered[:, index, None]).all(axis=0)
        keep = ~self.costly
        keep[costly[betters < most_opened]] = True
        return self.only(keep)


def _dimensions(demand: Demand) -> list[Dimension]:
    return [dimension for shape in demand.models for dimension in shape.dimensions()]


def of(problem: Problem, deadline: Deadline) -> Pool:
    """Return the pool of a relaxed problem."""
    fleet, demands = problem.fleet, problem.demands
    wide = [[shape.domains for shape in d.shapes if not shape.is_local] for d in demands]
    kinds = pruning.kinds_of(np.arange(len(fleet)), {domains for each in wide for domains in each})
    quota = np.full(kinds.max() + 1, problem.count)
    costly = problem.costly
    kept, appeal, seats = fleet.mask([]), np.zeros(len(fleet)), np.zeros(len(fleet))
    dimensions: dict[Hashable, Dimension] = {}
    for demand in demands:
        deadline.check()
        objective = Objective(demand)
        rows, worth = objective.rows, objective.marginal(np.arange(len(objective.rows)), 0)
        in_use = ~costly[rows]
        kept[rows[in_use][pruning.leaders(worth[in_use], kinds[rows[in_use]], quota)]] = True
        kept[rows[~in_use]] = True
        appeal[rows] += worth
        seats += demand.room
        dimensions |= {each.key: each for each in _dimensions(demand)}

    sizes, held = np.zeros((len(dimensions), len(demands))), np.zeros(len(dimensions))
    index = {key: number for number, key in enumerate(dimensions)}
    for number, demand in enumerate(demands):
        for dimension in _dimensions(demand):
            sizes[index[dimension.key], number] = dimension.amount
            held[index[dimension.key]] += dimension.held

    rows, counts = np.flatnonzero(kept), np.array([demand.count for demand in demands])
    needs = sizes @ counts
    free = np.array([each.room[rows] for each in dimensions.values()], np.float64)
    free = free.clip(0, needs[:, None])
    roominess = (free / needs[:, None]).sum(axis=0)
    # Hosts that cost nothing come first, best score first. The rest follow, roomiest first.
    order = np.lexsort(
        (-appeal[rows], -roominess * costly[rows], -seats[rows] * costly[rows], costly[rows])
    )
    room = np.array([demand.room[rows] for demand in demands], np.int32)
    pool = Pool(
        counts,
        sizes,
        held,
        np.array(list(map(bool, wide))),
        rows,
        kinds[rows],
        costly[rows],
        free,
        room,
    )
    return pool.only(order)
