"""Plans the moves that mend what the audit finds."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import filterfalse

import numpy as np

from scheduler_service.drivers.base import Stuck
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.group import Group, GroupKey
from scheduler_service.model.usage import Usage
from scheduler_service.model.values import MEMORY_MB, Bools
from scheduler_service.planning import evacuation, exits, group_health, nearness
from scheduler_service.planning.audit import Finding, audit
from scheduler_service.planning.exits import Exit
from scheduler_service.planning.gauges import Share
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.sandbox import Causes, causes_of, narrowed, settled

KINDS = ("host_down", "misplaced", "broken_group", "overfull")  # Moves can mend only these.
# One finding's move can clear the way for another's, so they are gone over again. The bound ends
# the search even if two broken groups that share members keep undoing each other's moves.
MOST_PASSES = 20


def findings_after(builder: PlanBuilder) -> list[Finding]:
    """Return the findings of those kinds that there would be after the plan's moves so far."""
    with builder.finished():
        return [finding for finding in audit(builder.sandbox) if finding.kind in KINDS]


def mend(builder: PlanBuilder, findings: list[Finding]) -> list[Finding]:
    """Mend what moves can, and return the findings that are left.

    Instances that must move go first, as that may leave nothing to do for an overfull host.
    """
    for _ in range(MOST_PASSES):
        if not (findings and builder.moves_left):
            break
        moves = builder.move_count
        within_reach = [f for f in findings if builder.options.cross_zones or not f.is_of_zones]
        dead, misplaced, broken, overfull = (
            [f for f in within_reach if f.kind == k] for k in KINDS
        )
        _move_off(builder, dead, "Its host is down.")
        for finding in _independent(builder, misplaced):
            _move_off(builder, [finding], "The rules no longer allow it on its host.")
        for finding in broken:
            _mend_group(builder, finding)
        for finding in overfull:
            _relieve_overfull(builder, finding)
        if builder.move_count > moves:
            findings = findings_after(builder)
        elif not builder.end_stage():
            break
    return findings


def _move_off(builder: PlanBuilder, findings: Sequence[Finding], why: str) -> None:
    state, hosts = builder.sandbox.state, [name for each in findings for name in each.hosts]
    instances = {key: state.instances[key] for each in findings for key in each.instances}
    nodes = {node.key for name in hosts for node in state.nodes_of(name)}
    free = [i for i in instances.values() if builder.is_free(i) and nodes & {*builder.ends(i.key)}]
    if free and builder.moves_left:
        evacuation.move_off(builder, hosts, free, why)


def _independent(builder: PlanBuilder, misplaced: Iterable[Finding]) -> Iterator[Finding]:
    """Yield the instances that hints link one by one, since moving one may mend the others."""
    hinted = builder.sandbox.hinted
    for finding in misplaced:
        yield finding._replace(instances=tuple(filterfalse(hinted, finding.instances)))
        for key in filter(hinted, finding.instances):
            if not any(map(builder.is_moving, hinted(key))):
                yield finding._replace(instances=(key,))


def _move_first(
    builder: PlanBuilder,
    ways: Iterable[Exit],
    why: str,
    wanted: Callable[[Exit], Bools | bool] = lambda _: True,
) -> bool:
    """Make the first of these moves that has a wanted host, to the one that it leaves emptiest."""
    gauge, keys = Share(builder), builder.sandbox.state.fleet.keys

    def move(way: Exit) -> Causes | None:
        targets = way.targets(builder) & wanted(way)
        if (row := way.best(builder, targets, gauge.with_one(gauge.amounts(way)))) is None:
            return {}
        builder.take({way.key: way.ends(keys[row])}, why)
        return None

    return any(builder.attempt([way.key], partial(move, way)) is None for way in ways)


def _memory(way: Exit) -> int:
    return way.amounts.get(MEMORY_MB, 0)


def _relieve_overfull(builder: PlanBuilder, finding: Finding) -> None:
    """Move the smallest instance that is enough by itself, or else the one that helps most."""

    def excess(fleet: Fleet, row: int) -> float:
        first = finding.facts["excess"]
        return sum(max(-fleet.room(name)[row], 0) / amount for name, amount in first.items())

    def excess_after(way: Exit, row: int) -> float:
        claim, stays = way.claim, None
        if way.kind == "failover":
            stays = settled(way.key, claim, node=claim.secondary, secondary=claim.node)
        change = Usage.between(settled(way.key, claim), stays)
        return excess(builder.fleet_after.with_usage(change), row)

    for row in builder.fleet_after.rows_of_host(finding.hosts[0]):
        node = builder.fleet_after.keys[row]
        while builder.moves_left and (before := excess(builder.fleet_after, row)):
            left = {way: excess_after(way, row) for way in exits.exits(builder, node)}
            ways = sorted(left, key=lambda way: (left[way], _memory(way), way.key))
            if not _move_first(
                builder, [w for w in ways if left[w] < before], "Its host is overfull."
            ):
                break


def _mend_group(builder: PlanBuilder, finding: Finding) -> None:
    group: Group = finding.facts["group"]
    group_key = (finding.facts["project_id"], group.id)
    mend_once = _gather if group.stays_together else _separate
    why = f"It breaks the {group.policy} of group {group.id}."
    for _ in finding.instances:
        strays = group_health.strays(builder.sandbox, group_key) if builder.moves_left else ()
        if not (strays and mend_once(builder, group_key, group, strays, why)):
            break


def _separate(
    builder: PlanBuilder, group_key: GroupKey, group: Group, strays: Sequence[str], why: str
) -> bool:
    """Move one member out of a failure domain that it should not share."""
    state = builder.sandbox.state
    domains, row_of = state.fleet.domains(group.scope), state.fleet.row_of

    def wanted(way: Exit) -> Bools:
        near = nearness.fellows(builder, way.key, group_key)
        return near < near[row_of[way.claim.node]]

    free = filter(builder.is_free, map(state.instances.__getitem__, strays))
    ways = [way for instance in free for way in exits.of_primary(instance)]
    # Of two partitions that share a domain, the one with fewer members there leaves.
    sides = {
        w: (w.claim.memberships[group_key].partition, *domains.of(row_of[w.claim.node]))
        for w in ways
    }
    sizes = Counter(sides.values() if group.policy == "partition" else ())
    ways.sort(key=lambda way: (sizes[sides[way]], _memory(way)))
    return _move_first(builder, ways, why, wanted)


def _gather(
    builder: PlanBuilder, group_key: GroupKey, group: Group, strays: Sequence[str], why: str
) -> bool:
    """Bring the members into the failure domain that has most of them, or else into any one."""
    state = builder.sandbox.state
    domains = state.fleet.domains(group.scope)
    rows = {key: state.fleet.row_of[builder.ends(key)[0]] for key in strays}
    counts = domains.count(list(rows.values()))
    places = [
        domains.any(np.arange(domains.size) == domain)
        for domain in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    ]

    def move(inside: Bools) -> Causes | None:
        keys = [key for key, row in rows.items() if not inside[row]]
        if not (keys and all(builder.is_free(state.instances[key]) for key in keys)):
            return {}
        problem = narrowed(builder.pose(keys), inside)
        if isinstance(result := builder.sandbox.decide(problem), Stuck):
            return causes_of(result)
        step = evacuation.step_of(keys, problem, result)
        if builder.objection(step):
            return {}
        builder.take(step, why)
        return None

    elsewhere = ~domains.any(counts > 0)
    return any(builder.attempt(strays, partial(move, p)) is None for p in (*places, elsewhere))
