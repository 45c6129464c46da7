"""Takes instances off hosts, for the plans that move thousands of them.

The rules are asked once about each *kind* of instance, and their answer is used for all of that
kind. An instance that has no kind, such as a group's member, is moved as ``evacuate`` would do it.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from scheduler_service.model.claim import Instance
from scheduler_service.model.state import Changes
from scheduler_service.model.values import Bools, Ints, Resources
from scheduler_service.planning import evacuation, shares
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.sandbox import Causes, largest_first, quietly
from scheduler_service.rules.problem import Demand


class Kind(NamedTuple):
    """What the rules say of an instance, if that is no more than which hosts and how much room."""

    allowed: Bools  # Whether a host is enabled is left out, because a plan changes that.
    amounts: Resources


class Targets(NamedTuple):
    """How a plan chooses among the hosts that the rules allow."""

    ranks: Ints  # A host is used only if none of a lower rank will do.
    packs: bool = False  # Within a rank, the fullest host is first. Otherwise the emptiest is.
    kept: Mapping[str, Ints] = {}  # The room to leave free on each host, by resource class.


class Mover:
    def __init__(self, builder: PlanBuilder) -> None:
        self._builder, self._sandbox = builder, builder.sandbox
        self._kinds: dict[Hashable, Kind | None] = {}
        self._masks: dict[bytes, Bools] = {}  # Most kinds are allowed the same hosts.

    def residents(self, host: str, with_secondaries: bool = True) -> list[Instance]:
        """Return the instances that are on a host after the plan's moves so far.

        Those that were already moving off it are included, since the plan must wait for them.
        """
        state, found = self._sandbox.state, {}
        for node in state.nodes_of(host):
            for each in state.instances_on(node.key):
                claims = each.claims[-1:] if self._builder.is_moving(each.key) else each.holdings
                if any(node.key in claim.nodes[: 1 + with_secondaries] for claim in claims):
                    found[each.key] = each
        return list(found.values())

    def fixtures(self, host: str, with_secondaries: bool = True) -> dict[str, Causes]:
        """Return the causes for the instances that no plan may take off a host."""
        builder, residents = self._builder, self.residents(host, with_secondaries)
        held = [each for each in residents if not each.pending and not builder.is_free(each)]
        return evacuation.move_off(builder, [host], held, why="") if held else {}

    def likeness(self, instance: Instance) -> Hashable:
        """Return a value that is equal for instances that this plan may send to the same hosts."""
        sandbox, home = self._sandbox, instance.claims[0]
        zone = None if self._builder.options.cross_zones else sandbox.zone_of(home.node)
        by_platform = sandbox.platform.likeness(sandbox.state, instance.key)
        return sandbox.likeness(instance.key, home), zone, by_platform

    def demand(self, instance: Instance) -> Demand:
        return self._builder.pose([instance.key], weighed=False).demands[0]

    def kind(self, instance: Instance) -> Kind | None:
        home = instance.claims[0]
        if not self._builder.is_free(instance) or self._sandbox.is_singular(instance.key, home):
            return None
        if (likeness := self.likeness(instance)) not in self._kinds:
            self._kinds[likeness] = self._kind_of(self.demand(instance), home.resources)
        return self._kinds[likeness]

    def _kind_of(self, demand: Demand, resources: Resources) -> Kind | None:
        amounts = [[(d.key, d.amount) for d in shape.dimensions()] for shape in demand.shapes]
        if amounts != [[each] for each in resources]:
            return None
        masks = [c.eligible() for c in demand.constraints if not c.shapes and c.cause != "disabled"]
        allowed = np.logical_and.reduce([np.ones(len(self._sandbox.state.fleet), bool), *masks])
        return Kind(self._masks.setdefault(allowed.tobytes(), allowed), resources)

    def empty(
        self,
        host: str,
        targets: Targets,
        why: str,
        *,
        with_secondaries: bool = True,
        searches: bool = True,
    ) -> tuple[Changes | None, dict[str, Causes]]:
        """Disable a host and move its instances off, or else change nothing.

        Return the changes that enable it again, or else None and the causes. When a plan is run,
        such hosts are disabled first, so no move of the same round may go to one.
        """
        builder = self._builder
        residents, arrivals = self.residents(host, with_secondaries), self._arrivals(host)
        if any(map(builder.has_moved, arrivals)) or not arrivals <= {i.key for i in residents}:
            return None, {}
        go_back, settled = (
            builder.checkpoint() if arrivals else None,
            builder.settled_moves,
        )
        reopening = self._sandbox.disable([host])
        left = self.move_off(host, residents, targets, why, with_secondaries, searches)
        if go_back and not left and builder.settled_moves > settled:
            go_back()
        elif not left:
            return reopening, {}
        self._sandbox.state.apply(reopening)
        return None, left

    def _arrivals(self, host: str) -> set[str]:
        """Return the keys of the instances that this round's moves send to a host."""
        nodes, found = {node.key for node in self._sandbox.state.nodes_of(host)}, set()
        for each in self.residents(host):
            old, new = self._builder.origin(each.key), self._builder.ends(each.key)
            if nodes & ({new[0]} - {old[0]} | {*new} - {*old}):
                found.add(each.key)
        return found

    def move_off(
        self,
        host: str,
        instances: Iterable[Instance],
        targets: Targets,
        why: str,
        with_secondaries: bool = True,
        searches: bool = True,
    ) -> dict[str, Causes]:
        """Move all of these instances off a host, or none. Return the causes for those that stick.

        If it ``searches``, the solver is tried where the quick way fails. Otherwise only the first
        instance that sticks is named, and without causes.
        """
        builder, queue = self._builder, largest_first(instances)
        kinds = {each.key: kind for each in queue if (kind := self.kind(each))}
        alike, others = ([i for i in queue if (i.key in kinds) == has] for has in (True, False))

        def by_the_rules(some: Sequence[Instance]) -> dict[str, Causes]:
            progress, self._sandbox.progress = self._sandbox.progress, quietly
            left = evacuation.move_off(builder, [host], some, why, targets.ranks, with_secondaries)
            self._sandbox.progress = progress
            return left

        def finish(chosen: Mapping[str, str]) -> dict[str, Causes]:
            if len(chosen) < len(alike):
                return by_the_rules(alike) if searches else {alike[len(chosen)].uuid: {}}
            for key, node in chosen.items():
                builder.take({key: (node,)}, why)
            return {}

        chosen = self._choose(host, kinds, targets)
        is_stuck = len(chosen) < len(alike)
        if (is_stuck and not searches) or not (is_stuck or others):
            return finish(chosen)
        go_back = builder.checkpoint()
        if is_stuck:
            left = by_the_rules(queue)
        else:
            left = by_the_rules(others) or finish(self._choose(host, kinds, targets))
        if left:
            go_back()
        return left

    def _choose(self, host: str, kinds: Mapping[str, Kind], targets: Targets) -> dict[str, str]:
        """Give each instance in turn its best node, and stop at the first that gets none."""
        fleet, builder = self._sandbox.state.fleet, self._builder
        if not 0 < len(kinds) <= builder.moves_left + sum(map(builder.is_moving, kinds)):
            return {}
        names = {name for kind in kinds.values() for name, _ in kind.amounts}
        room = {name: fleet.room(name) - targets.kept.get(name, 0) for name in names}
        is_open = fleet.enabled(within_cell=True) & ~fleet.mask(fleet.rows_of_host(host))
        # A level is from 0 to 1, so it never outweighs a rank.
        levels, sign = shares.fullness(fleet).clip(max=1), -0.5 if targets.packs else 0.5
        costs = np.where(is_open, targets.ranks + sign * levels, np.inf)
        chosen = {}
        for key, kind in kinds.items():
            fits = kind.allowed.copy()
            for name, amount in kind.amounts:
                fits &= room[name] >= amount
            row = int(np.where(fits, costs, np.inf).argmin())
            if not (fits[row] and is_open[row]):
                break
            for name, amount in kind.amounts:
                room[name][row] -= amount
                if name in shares.CLASSES and amount:
                    level = 1 - room[name][row] / fleet.stock(name).capacity[row]
                    levels[row] = max(levels[row], level)
            costs[row] = targets.ranks[row] + sign * levels[row]
            chosen[key] = fleet.keys[row]
        return chosen
