"""Finds the hosts, racks or zones whose loss would leave some instances with nowhere to go."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.drivers.base import Stuck
from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.findings import Findings
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.group import Scope
from scheduler_service.model.host import host_of
from scheduler_service.model.request import Part
from scheduler_service.model.state import Changes
from scheduler_service.model.values import fold
from scheduler_service.planning.sandbox import (
    Causes,
    Sandbox,
    Unit,
    causes_of,
    largest_first,
    rehouse,
    settled,
    within_zones,
)
from scheduler_service.rules.problem import Problem, Tally

# Each kind of instance in a problem takes several arrays as long as the fleet.
_KINDS_AT_ONCE = 200


class Loss(NamedTuple):
    """A host, rack or zone that the fleet could not do without."""

    name: str
    hosts: Sequence[str]
    instances: int  # How many run there.
    unplaced: Mapping[str, Causes]  # By uuid.
    stuck: Mapping[str, Claim]  # The claims of the unplaced instances, by uuid.


def failing(sandbox: Sandbox, scope: Scope, cross_zones: bool = False) -> list[Loss]:
    """Take each host, rack or zone away in turn, and return the losses that strand instances."""
    domains, failures = _domains(sandbox.state.fleet, scope), []
    for done, ((name, _), hosts) in enumerate(sorted(domains.items()), 1):
        if loss := _lose(sandbox, name, tuple(hosts), cross_zones):
            failures.append(loss)
        sandbox.progress(done, len(domains))
    return failures


def _domains(fleet: Fleet, scope: Scope) -> dict[tuple[str, Scope], dict[str, None]]:
    """Return the hosts of each failure domain. A host with no rack is a domain of its own."""
    found: dict[tuple[str, Scope], dict[str, None]] = defaultdict(dict)
    for row in range(len(fleet)):
        host = fleet["name"][row]
        names = {"host": (), "rack": fleet["racks"][row], "zone": (fleet["zone"][row],)}[scope]
        for name in names or [host]:
            found[name, scope if names else "host"][host] = None
    return found


def _lose(sandbox: Sandbox, name: str, hosts: tuple[str, ...], cross_zones: bool) -> Loss | None:
    """Simulate losing these hosts, and return what that strands, if anything.

    As in Ganeti, mirrored instances fail over. The rest restart elsewhere, even if immovable.
    """
    state = sandbox.state
    lost = {node.key for host in hosts for node in state.nodes_of(host)}
    victims = {
        instance.key: Instance(instance.uuid, instance.claims[0])
        for node in lost
        for instance in state.instances_on(node)
        if instance.claims[0].node in lost
    }
    if not victims:
        return None
    restarts = _Restarts(sandbox, hosts, {} if cross_zones else _zones_kept(sandbox, lost))
    # Changing the state is the slow part, and no rule notices an ordinary instance on a lost host.
    noticed = {key for key, each in victims.items() if sandbox.is_singular(key, each.claims[0])}
    undo = [sandbox.disable(hosts), sandbox.put(dict.fromkeys(noticed))] if noticed else []
    homeless = [
        settled(each.uuid, each.claims[0], secondary=None) if each.key in noticed else each
        for each in largest_first(victims.values())
        if not _fail_over(sandbox, each)
    ]
    unplaced: dict[str, Causes] = {}
    if not restarts.all_fit(homeless, noticed):
        undo += [sandbox.disable(hosts), sandbox.put(dict.fromkeys(victims.keys() - noticed))]
        unplaced = rehouse(restarts, homeless)
    for changes in reversed(undo):
        state.apply(changes)
    stuck = {uuid: victims[fold(uuid)].claims[0] for uuid in unplaced}
    return Loss(name, hosts, len(victims), unplaced, stuck) if unplaced else None


def _zones_kept(sandbox: Sandbox, lost: set[str]) -> dict[str, str]:
    """Return the zone of each lost node, except where the whole zone is lost."""
    zones, column = {node: sandbox.zone_of(node) for node in lost}, sandbox.state.fleet["zone"]
    counts = Counter(zones.values())
    left = {z for z, n in counts.items() if np.count_nonzero(column.where(str.__eq__, z)) > n}
    return {node: zone for node, zone in zones.items() if zone in left}


def _fail_over(sandbox: Sandbox, victim: Instance) -> bool:
    """Move an instance to its secondary if it fits there, and return whether it did.

    The instance may use the memory that the secondary reserves for failovers.
    """
    home = victim.claims[0]
    if not home.secondary:
        return False
    part = sandbox.part_for(victim.uuid, home, force_hosts=(host_of(home.secondary),))
    problem = sandbox.pose([part], [Findings(is_failover=True)])
    row = problem.fleet.row_of[home.secondary]
    if not problem.demands[0].sift({})[0][row]:
        return False
    [there] = sandbox.arrivals(problem, [row])
    sandbox.put({victim.key: settled(victim.uuid, home, secondary=None, **there)})
    return True


@dataclasses.dataclass(frozen=True)
class _Restarts:
    """A ``Rehousing`` that starts the instances of lost hosts afresh on other hosts."""

    sandbox: Sandbox
    lost: tuple[str, ...]
    zones: Mapping[str, str]  # The zone that the instances of each lost node must stay in, if any.

    def all_fit(self, instances: Sequence[Instance], singular: Container[str]) -> bool:
        """Try the quick way, which is enough for most losses, and leave the state as it was.

        Instances that the rules treat alike are posed once, and take the first hosts that fit.
        """
        alike: dict[Hashable, list[Instance]] = defaultdict(list)
        for instance in instances:
            key, claim = instance.key, instance.claims[0]
            likeness = key if key in singular else self.sandbox.likeness(key, claim)
            alike[likeness, self.zones.get(claim.node)].append(instance)
        kinds, fit = list(alike.values()), True
        with ExitStack() as undo:
            while kinds and fit:
                some, kinds = kinds[:_KINDS_AT_ONCE], kinds[_KINDS_AT_ONCE:]
                problem = self._pose(some, weighed=False)
                if (fit := bool(rows := _first_fit(problem))) and kinds:
                    started = self._start([each for kind in some for each in kind], problem, rows)
                    undo.callback(self.sandbox.state.apply, started)
        return fit

    def _pose(self, kinds: Sequence[Sequence[Instance]], weighed: bool = True) -> Problem:
        zones = [self.zones.get(each.claims[0].node) for kind in kinds for each in kind]
        return within_zones(self.sandbox.pose(map(self._part, kinds), weighed=weighed), zones)

    def _part(self, kind: Sequence[Instance]) -> Part:
        part = self.sandbox.part_for(kind[0].uuid, kind[0].claims[0], ignore_hosts=self.lost)
        if kind[0].key in self.sandbox.state.instances:  # With uuids, this would ask for moves.
            return structs.replace(part, count=len(kind), instance_uuids=())
        return part

    def _start(self, instances: Unit, problem: Problem, rows: Sequence[int]) -> Changes:
        arrivals = zip(instances, self.sandbox.arrivals(problem, rows), strict=True)
        return self.sandbox.put({i.key: settled(i.uuid, i.claims[0], **at) for i, at in arrivals})

    def place(self, unit: Unit) -> Causes | None:
        problem = self._pose([[instance] for instance in unit])
        result = self.sandbox.decide(problem)
        if isinstance(result, Stuck):
            return causes_of(result)
        self._start(unit, problem, [row for row, *_ in result.choices])
        return None

    def checkpoint(self, instances: Sequence[Instance]) -> Callable[[], object]:
        records = {i.key: self.sandbox.state.instances.get(i.key) for i in instances}
        return partial(self.sandbox.put, records)


def _first_fit(problem: Problem) -> list[int]:
    """Give each instance in turn the first host that fits. If one gets none, return no rows."""
    tally: Tally = {}
    rows = [0] * problem.count
    for demand in problem.demands:
        feasible = FeasibleHosts(demand, tally)
        for position in demand.positions:
            rows[position] = row = int(feasible.open.argmax())
            if not feasible.open[row]:
                return []
            feasible.take(row)
        tally = demand.charged(tally, feasible.rows)
    return rows
