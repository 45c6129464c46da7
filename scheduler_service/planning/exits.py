"""The single moves that take some of an instance off a node, for planners that rank hosts."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.values import DISK_GB, Bools, Floats
from scheduler_service.planning import nearness
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.plan import Ends
from scheduler_service.rules.shapes import sift

_MOST_TRIED = 4  # Only a mirrored instance can be refused a host that was flagged for it.


class Exit(NamedTuple):
    """One way off a node. ``claim`` is the instance's, after the plan's moves so far."""

    key: str
    claim: Claim
    kind: Literal["primary", "failover", "secondary"]

    @property
    def amounts(self) -> dict[str, int]:
        """What leaves the node. After a failover, the disk stays there as the mirror."""
        resources = self.claim.resources
        if self.kind == "primary":
            return dict(resources)
        return {name: n for name, n in resources if (name == DISK_GB) == (self.kind == "secondary")}

    def ends(self, node: str) -> Ends:
        old = self.claim.nodes
        return {"primary": (node, *old[1:]), "failover": old[::-1], "secondary": (old[0], node)}[
            self.kind
        ]

    def targets(self, builder: PlanBuilder) -> Bools:
        """Flag the other hosts that the rules allow, and that would worsen no soft group."""
        fleet, claim = builder.sandbox.state.fleet, self.claim
        rows = [fleet.row_of[node] for node in claim.nodes]
        home = builder.sandbox.state.instances[self.key].claims[0]
        elsewhere = ~fleet.mask([*rows, *map(fleet.row_of.__getitem__, home.nodes)])
        [demand] = builder.pose([self.key], weighed=False).demands
        if self.kind == "secondary":
            assert demand.pairing
            shared = fleet.domains("rack").total(fleet.domains("rack").count(rows[:1]))
            able = sift(demand.pairing.secondaries(None, rows[0]))[0]
            return able & elsewhere & (shared <= shared[rows[1]])
        allowed = fleet.mask(rows[1:]) if self.kind == "failover" else elsewhere
        allowed &= demand.sift({})[0] & nearness.harmless(builder, self.key)
        for shape in demand.shapes:
            allowed &= shape.may_leave(rows[0])
        return allowed

    def best(self, builder: PlanBuilder, targets: Bools, costs: Floats) -> int | None:
        """Return the cheapest of the ``targets`` that this move can be made to, if any."""
        keys, left = builder.sandbox.state.fleet.keys, np.where(targets, costs, np.inf)
        for _ in range(_MOST_TRIED):
            if left[row := int(left.argmin())] == np.inf:
                break
            step = {self.key: self.ends(keys[row])}
            if not builder.objection(step) and (not self.claim.secondary or builder.allows(step)):
                return row
            left[row] = np.inf
        return None


def exits(builder: PlanBuilder, node: str) -> Iterator[Exit]:
    """Yield the ways off a node for the movable instances that it holds after the plan so far."""
    for instance in builder.sandbox.state.instances_on(node):
        if not builder.is_free(instance):
            continue
        claim = instance.claims[-1]
        if claim.secondary == node:
            yield Exit(instance.key, claim, "secondary")
        elif claim.node == node:
            yield from of_primary(instance)


def of_primary(instance: Instance) -> Iterator[Exit]:
    claim = instance.claims[-1]
    if claim.secondary:
        yield Exit(instance.key, claim, "failover")
    yield Exit(instance.key, claim, "primary")
