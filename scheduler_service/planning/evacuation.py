"""Plans that take instances off hosts."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from scheduler_service.drivers.base import Placed, Stuck
from scheduler_service.model import edits, lifecycle
from scheduler_service.model.claim import Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.values import Ints, fold
from scheduler_service.planning import nearness, words
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import HostsOptions, RelocateOptions
from scheduler_service.planning.plan import Plan, Step
from scheduler_service.planning.sandbox import (
    Causes,
    Sandbox,
    Unit,
    causes_of,
    largest_first,
    narrowed,
    rehouse,
    units,
)
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes import SECONDARY, sift


def evacuate(sandbox: Sandbox, options: HostsOptions) -> Plan:
    """Plan to empty some hosts. Both the rules and the score treat them as disabled."""
    state, hosts = sandbox.state, options.hosts_meant(sandbox.state)
    nodes = {name: edits.require_host(state, name) for name in hosts}
    residents = {i.key: i for own in nodes.values() for n in own for i in state.instances_on(n.key)}
    builder = PlanBuilder(sandbox, options, close=hosts)
    unplaced = move_off(builder, hosts, list(residents.values()), "Its host is being emptied.")
    kept = {host_of(node) for uuid in unplaced for node in _nodes_held(builder, fold(uuid))}
    in_use = {host_of(n) for i in residents.values() for claim in i.holdings for n in claim.nodes}
    emptied = [name for name in hosts if fold(name) in in_use and fold(name) not in kept]
    gains = [f"The plan empties {words.hosts(emptied)}."] * bool(emptied)
    if not residents:
        gains = [f"Nothing runs on {words.hosts(hosts)}."]
    if left := [name for name in hosts if fold(name) in kept]:
        gains.append(f"The plan cannot empty {words.hosts(left)}.")
    return builder.finish(unplaced, gains)


def _nodes_held(builder: PlanBuilder, key: str) -> list[str]:
    """Return the nodes on which an instance holds room after the plan's moves."""
    instance = builder.sandbox.state.instances[key]
    return [*builder.ends(key), *(claim.node for claim in instance.disputed)]


def relocate(sandbox: Sandbox, options: RelocateOptions) -> Plan:
    """Plan to move one instance to a host that is not excluded.

    As in Ganeti, a mirrored instance only gets a new secondary, unless its primary is excluded.
    """
    state, exclude = sandbox.state, options.exclude
    [instance] = lifecycle.find(state, [options.uuid])
    home = instance.claims[0]
    excluded = {node.key for host in exclude for node in edits.require_host(state, host)}
    leaving = home.node if home.node in excluded else home.nodes[-1]
    hosts = [*exclude, state.hosts[leaving].host]
    builder = PlanBuilder(sandbox, options)
    unplaced = move_off(builder, hosts, [instance], "It was asked to move.")
    gain = f"The plan takes {home.name or instance.uuid} off {hosts[-1]}."
    return builder.finish(unplaced, [] if unplaced else [gain])


def move_off(
    builder: PlanBuilder,
    hosts: Sequence[str],
    instances: Sequence[Instance],
    why: str,
    ranks: Ints | None = None,
    with_secondaries: bool = True,
) -> dict[str, Causes]:
    """Add the moves that take these instances off these hosts.

    A host is used only if none of a lower rank will do. Return the causes for each uuid that must
    stay.
    """
    return _Evacuation(builder, hosts, why, ranks).run(instances, with_secondaries)


class _Evacuation:
    """Moves the primaries off some hosts, and then replaces the secondaries on them."""

    def __init__(
        self, builder: PlanBuilder, hosts: Sequence[str], why: str, ranks: Ints | None
    ) -> None:
        self._builder, self._sandbox, self._why = builder, builder.sandbox, why
        self._preferred = [] if ranks is None else [ranks <= n for n in np.unique(ranks)[:-1]]
        self._fleet, self._hosts = self._sandbox.state.fleet, hosts
        self._nodes = {node.key for host in hosts for node in self._sandbox.state.nodes_of(host)}
        self._tried, self._total = set[str](), 0

    def run(self, residents: Sequence[Instance], with_secondaries: bool) -> dict[str, Causes]:
        instances, obstacle = [], self._sandbox.platform.obstacle
        for instance in residents:
            stays = self._nodes.intersection(instance.claims[-1].nodes)
            if stays or instance.disputed or obstacle(instance.key):
                instances.append(instance)
            else:  # It is on its way to other hosts already.
                self._builder.adopt(instance)
        unplaced = {
            i.uuid: {why: len(self._fleet)} for i in instances if (why := self._why_immovable(i))
        }
        free = largest_first(i for i in instances if i.uuid not in unplaced)
        primaries = [
            instance for instance in free if self._builder.ends(instance.key)[0] in self._nodes
        ]
        self._total = len(primaries)
        for unit in units(primaries):  # Some are too many for a wave, wherever they might go.
            if option := self._builder.objection({i.key: self._builder.ends(i.key) for i in unit}):
                unplaced |= {instance.uuid: {option: len(self._fleet)} for instance in unit}
        unplaced |= rehouse(self, (i for i in primaries if i.uuid not in unplaced))
        for instance in free if with_secondaries else ():
            if self._nodes.intersection(self._builder.ends(instance.key)[1:]):
                move = partial(self._replace_secondary, instance.key)
                if (causes := self._builder.attempt([], move)) is not None:
                    unplaced.setdefault(instance.uuid, causes)
        return unplaced

    def checkpoint(self, instances: Sequence[Instance]) -> Callable[[], object]:
        return self._builder.checkpoint()

    def place(self, unit: Unit) -> Causes | None:
        keys = [instance.key for instance in unit]
        causes = self._builder.attempt(keys, partial(self._move_primaries, keys))
        self._tried.update(keys)
        self._sandbox.progress(len(self._tried), self._total)
        return causes

    def _move_primaries(self, keys: Sequence[str]) -> Causes | None:
        """Move these instances together. Try a failover first, because it copies no disk."""
        step: Step = {key: self._builder.ends(key)[::-1] for key in keys}
        if any(ends[0] in self._nodes for ends in step.values()) or not self._builder.allows(step):
            problem = self._kindest(keys, self._builder.pose(keys, self._hosts))
            for each in (*(narrowed(problem, hosts) for hosts in self._preferred), problem):
                if isinstance(result := self._sandbox.decide(each), Placed):
                    break
            if isinstance(result, Stuck):
                return causes_of(result)
            step = step_of(keys, problem, result)
        return self._take(step)

    def _kindest(self, keys: Sequence[str], problem: Problem) -> Problem:
        """Put a lone instance's soft groups before the weighers, which could outvote them."""
        if len(keys) == 1 and (costs := nearness.soft_costs(self._builder, keys[0])):
            allowed = problem.demands[0].sift({})[0]
            return narrowed(problem, nearness.kindest(costs, allowed))
        return problem

    def _take(self, step: Step) -> Causes | None:
        if option := self._builder.objection(step):
            return {option: len(self._fleet)}
        self._builder.take(step, self._why)
        return None

    def _replace_secondary(self, key: str) -> Causes | None:
        primary = self._builder.ends(key)[0]
        [demand] = self._builder.pose([key], self._hosts).demands
        assert demand.pairing
        row = self._fleet.row_of[primary]
        secondary = demand.pairing.assign(None, row)
        if secondary is None:
            return sift(demand.pairing.secondaries(None, row))[1]
        return self._take({key: (primary, self._fleet.keys[secondary])})

    def _why_immovable(self, instance: Instance) -> str | None:
        """Return the reason why an instance cannot be moved, or None if it can."""
        if obstacle := self._sandbox.platform.obstacle(instance.key):
            return obstacle
        if not instance.claims[0].movable:
            return "immovable"
        if instance.is_in_doubt:
            return "in_conflict"
        is_busy = instance.confirmed and not self._builder.is_free(instance)
        return "moving" if is_busy else None


def step_of(keys: Sequence[str], problem: Problem, placed: Placed) -> Step:
    """Return the step that takes these instances to the hosts that a driver has chosen."""
    chosen = [rows[:1] for rows in placed.choices]
    assignments = problem.assignments(chosen) or [[{}]] * len(keys)
    return {
        key: tuple(problem.fleet.keys[r] for r in (row, assigned.get(SECONDARY)) if r is not None)
        for key, [row], [assigned] in zip(keys, chosen, assignments, strict=True)
    }
