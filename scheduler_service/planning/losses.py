"""Finds the hosts or racks whose loss would leave some instances with nowhere to go."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from scheduler_service.drivers.base import Stuck
from scheduler_service.model.claim import Instance
from scheduler_service.model.findings import Findings
from scheduler_service.model.host import host_of
from scheduler_service.planning.sandbox import (
    Causes,
    Sandbox,
    Unit,
    causes_of,
    largest_first,
    rehouse,
    settled,
)


def failing(sandbox: Sandbox, scope: Literal["host", "rack"]) -> dict[str, dict[str, Causes]]:
    """Return the hosts or racks whose loss strands instances, with the causes for each instance."""
    fleet = sandbox.state.fleet
    losses: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for row in range(len(fleet)):
        host = fleet["name"][row]
        racks = [("rack", rack) for rack in fleet["racks"][row] if scope == "rack"]
        for loss in racks or [("host", host)]:  # A host with no rack is its own.
            losses[loss][host] = None
    failures: dict[str, dict[str, Causes]] = {}
    for done, ((_, name), hosts) in enumerate(sorted(losses.items()), 1):
        if unplaced := _lose(sandbox, list(hosts)):
            failures[name] = failures.get(name, {}) | unplaced
        sandbox.progress(done, len(losses))
    return failures


def _lose(sandbox: Sandbox, hosts: Sequence[str]) -> dict[str, Causes]:
    """Simulate losing these hosts, and return the causes for each instance that finds no other.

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
        return {}
    undo = [sandbox.disable(hosts), sandbox.put(dict.fromkeys(victims))]
    homeless = [
        settled(victim.uuid, victim.claims[0], secondary=None)
        for victim in largest_first(victims.values())
        if not _fail_over(sandbox, victim)
    ]
    unplaced = rehouse(_Restarts(sandbox, tuple(hosts)), homeless)
    for changes in reversed(undo):
        state.apply(changes)
    return unplaced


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

    def place(self, unit: Unit) -> Causes | None:
        problem = self.sandbox.pose(
            self.sandbox.part_for(i.uuid, i.claims[0], ignore_hosts=self.lost) for i in unit
        )
        result = self.sandbox.decide(problem)
        if isinstance(result, Stuck):
            return causes_of(result)
        found = self.sandbox.arrivals(problem, [row for row, *_ in result.choices])
        self.sandbox.put(
            {i.key: settled(i.uuid, i.claims[0], **f) for i, f in zip(unit, found, strict=True)}
        )
        return None

    def checkpoint(self, instances: Sequence[Instance]) -> Callable[[], object]:
        records = {i.key: self.sandbox.state.instances.get(i.key) for i in instances}
        return partial(self.sandbox.put, records)
