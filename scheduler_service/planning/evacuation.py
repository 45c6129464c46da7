"""Plans that take instances off hosts."""

from collections.abc import Callable, Sequence
from functools import partial

from scheduler_service.drivers.base import Stuck
from scheduler_service.model import edits, lifecycle
from scheduler_service.model.claim import Instance
from scheduler_service.planning.moves import Plan, PlanBuilder, PlanOptions, Step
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


def evacuate(sandbox: Sandbox, hosts: Sequence[str], options: PlanOptions) -> Plan:
    """Plan to empty these hosts. Both the rules and the score treat them as disabled."""
    nodes = [node.key for host in hosts for node in edits.require_host(sandbox.state, host)]
    residents = {i.key: i for node in nodes for i in sandbox.state.instances_on(node)}
    return _Evacuation(PlanBuilder(sandbox, options, hosts, disable=hosts), hosts).plan(
        list(residents.values())
    )


def relocate(sandbox: Sandbox, uuid: str, exclude: Sequence[str], options: PlanOptions) -> Plan:
    """Plan to move one instance to a host that is not in ``exclude``.

    As in Ganeti, a mirrored instance only gets a new secondary, unless its primary is excluded.
    """
    state = sandbox.state
    [instance] = lifecycle.find(state, [uuid])
    home = instance.claims[0]
    excluded = {node.key for host in exclude for node in edits.require_host(state, host)}
    leaving = home.node if home.node in excluded else home.nodes[-1]
    hosts = [*exclude, state.hosts[leaving].host]
    return _Evacuation(PlanBuilder(sandbox, options, hosts), hosts).plan([instance])


class _Evacuation:
    """Moves the primaries off some hosts, and then replaces the secondaries on them."""

    def __init__(self, builder: PlanBuilder, hosts: Sequence[str]) -> None:
        self._builder, self._sandbox = builder, builder.sandbox
        self._fleet = self._sandbox.state.fleet
        self._nodes = {node.key for host in hosts for node in self._sandbox.state.nodes_of(host)}
        self._tried, self._total = set[str](), 0

    def plan(self, instances: Sequence[Instance]) -> Plan:
        # An instance that is already moving to other hosts needs no further move.
        instances = [
            i for i in instances if self._nodes.intersection(i.claims[-1].nodes) or i.disputed
        ]
        unplaced = {
            i.uuid: {why: len(self._fleet)} for i in instances if (why := _why_immovable(i))
        }
        free = largest_first(i for i in instances if i.uuid not in unplaced)
        primaries = [instance for instance in free if instance.claims[0].node in self._nodes]
        self._total = len(primaries)
        for unit in units(primaries):
            if len(unit) > (self._builder.options.max_parallel or len(unit)):
                unplaced |= {instance.uuid: {"max_parallel": len(self._fleet)} for instance in unit}
        unplaced |= rehouse(self, (i for i in primaries if i.uuid not in unplaced))
        for instance in free:
            if self._nodes.intersection(self._builder.ends(instance.key)[1:]):
                move = partial(self._replace_secondary, instance.key)
                if (causes := self._builder.attempt([], move)) is not None:
                    unplaced.setdefault(instance.uuid, causes)
        return self._builder.finish(unplaced)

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
        self._builder.take(step)
        return None

    def _replace_secondary(self, key: str) -> Causes | None:
        primary = self._builder.ends(key)[0]
        [demand] = self._builder.pose([key]).demands
        assert demand.pairing
        row = self._fleet.row_of[primary]
        secondary = demand.pairing.assign(None, row)
        if secondary is None:
            return sift(demand.pairing.secondaries(None, row))[1]
        self._builder.take({key: (primary, self._fleet.keys[secondary])})
        return None


def _why_immovable(instance: Instance) -> str | None:
    """Return the reason why an instance cannot be moved, or None if it can."""
    if not instance.claims[0].movable:
        return "immovable"
    if instance.is_in_doubt:
        return "in_conflict"
    return "moving" if instance.confirmed and instance.pending else None
