"""Plans that take instances off hosts."""

from collections.abc import Callable, Sequence
from functools import partial

from scheduler_service.drivers.base import Stuck
from scheduler_service.model import edits, lifecycle
from scheduler_service.model.claim import Instance
from scheduler_service.model.host import host_of
from scheduler_service.model.values import fold
from scheduler_service.planning import words
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import HostsOptions, RelocateOptions
from scheduler_service.planning.plan import Plan, Step
from scheduler_service.planning.sandbox import (
    Causes,
    Sandbox,
    Unit,
    causes_of,
    largest_first,
    rehouse,
    units,
)
from scheduler_service.rules.shapes import SECONDARY, sift


def evacuate(sandbox: Sandbox, options: HostsOptions) -> Plan:
    """Plan to empty some hosts. Both the rules and the score treat them as disabled."""
    state, hosts = sandbox.state, options.hosts_meant(sandbox.state)
    nodes = {name: edits.require_host(state, name) for name in hosts}
    residents = {i.key: i for own in nodes.values() for n in own for i in state.instances_on(n.key)}
    builder = PlanBuilder(sandbox, options, avoid=hosts, close=hosts)
    unplaced = move_off(builder, hosts, list(residents.values()), "Its host is being emptied.")
    kept = {host_of(node) for uuid in unplaced for node in _nodes_held(builder, fold(uuid))}
    emptied = [name for name in hosts if fold(name) not in kept]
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
    builder = PlanBuilder(sandbox, options, avoid=hosts)
    unplaced = move_off(builder, hosts, [instance], "It was asked to move.")
    gain = f"The plan takes {home.name or instance.uuid} off {hosts[-1]}."
    return builder.finish(unplaced, [] if unplaced else [gain])


def move_off(
    builder: PlanBuilder, hosts: Sequence[str], instances: Sequence[Instance], why: str
) -> dict[str, Causes]:
    """Add the moves that take these instances off hosts which the rules or the builder rule out.

    Return the causes for each uuid that must stay.
    """
    return _Evacuation(builder, hosts, why).run(instances)


class _Evacuation:
    """Moves the primaries off some hosts, and then replaces the secondaries on them."""

    def __init__(self, builder: PlanBuilder, hosts: Sequence[str], why: str) -> None:
        self._builder, self._sandbox, self._why = builder, builder.sandbox, why
        self._fleet = self._sandbox.state.fleet
        self._nodes = {node.key for host in hosts for node in self._sandbox.state.nodes_of(host)}
        self._tried, self._total = set[str](), 0

    def run(self, residents: Sequence[Instance]) -> dict[str, Causes]:
        instances, obstacle = [], self._sandbox.platform.obstacle
        for instance in residents:
            stays = self._nodes.intersection(instance.claims[-1].nodes)
            if stays or instance.disputed or obstacle(instance.key):
                instances.append(instance)
            else:  # It is on its way to other hosts already.
                self._builder.adopt(instance)
        unplaced = {
            i.uuid: {why: len(self._fleet)}
            for i in instances
            if (why := obstacle(i.key) or _why_immovable(i))
        }
        free = largest_first(i for i in instances if i.uuid not in unplaced)
        primaries = [instance for instance in free if instance.claims[0].node in self._nodes]
        self._total = len(primaries)
        for unit in units(primaries):  # Some are too many for a wave, wherever they might go.
            if option := self._builder.too_wide({i.key: i.claims[0].nodes for i in unit}):
                unplaced |= {instance.uuid: {option: len(self._fleet)} for instance in unit}
        unplaced |= rehouse(self, (i for i in primaries if i.uuid not in unplaced))
        for instance in free:
            if self._nodes.intersection(self._builder.ends(instance.key)[1:]):
                move = partial(self._replace_secondary, instance.key)
                if (causes := self._builder.attempt([], move)) is not None:
                    unplaced.setdefault(instance.uuid, causes)
        return unplaced

    def checkpoint(self, instances: Sequence[Instance]) -> Callable[[], object]:
        return self._builder.checkpoint(instances)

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
            problem = self._builder.pose(keys)
            result = self._sandbox.decide(problem)
            if isinstance(result, Stuck):
                return causes_of(result)
            assignments = problem.assignments([rows[:1] for rows in result.choices]) or [
                [{}]
            ] * len(keys)
            step = {
                key: tuple(
                    self._fleet.keys[row]
                    for row in (rows[0], assigned.get(SECONDARY))
                    if row is not None
                )
                for key, rows, [assigned] in zip(keys, result.choices, assignments, strict=True)
            }
        if option := self._builder.too_wide(step):
            return {option: len(self._fleet)}
        self._builder.take(step, self._why)
        return None

    def _replace_secondary(self, key: str) -> Causes | None:
        primary = self._builder.ends(key)[0]
        [demand] = self._builder.pose([key]).demands
        assert demand.pairing
        row = self._fleet.row_of[primary]
        secondary = demand.pairing.assign(None, row)
        if secondary is None:
            return sift(demand.pairing.secondaries(None, row))[1]
        self._builder.take({key: (primary, self._fleet.keys[secondary])}, self._why)
        return None


def _why_immovable(instance: Instance) -> str | None:
    """Return the reason why an instance cannot be moved, or None if it can."""
    if not instance.claims[0].movable:
        return "immovable"
    if instance.is_in_doubt:
        return "in_conflict"
    return "moving" if instance.confirmed and instance.pending else None
