"""A private copy of the state, on which placements are tried under the ordinary rules."""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Protocol

from msgspec import structs
from numpy.random import Generator

from scheduler_service.drivers import fitted, solver
from scheduler_service.drivers.base import Placed, Stuck
from scheduler_service.model import edits, pinning
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.findings import Findings
from scheduler_service.model.group import GroupKey, Policy
from scheduler_service.model.hints import TOGETHER_HINTS, named_by
from scheduler_service.model.reason import Reason
from scheduler_service.model.request import NovaSpec, Part, Request, Target
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import MEMORY_MB, Bools, Resources
from scheduler_service.planning.platform import Platform
from scheduler_service.rules import kept_hints
from scheduler_service.rules.problem import MAX_DEMANDS, Demand, Problem, pose
from scheduler_service.rules.rulebook import Rulebook
from scheduler_service.rules.shapes import Mask

Causes = dict[str, int]
Unit = Sequence[Instance]  # Instances that go together or not at all.
# A long job calls this with the amount done, and the total if that is known.
Progress = Callable[[int, int | None], None]


def quietly(done: int, total: int | None) -> None:
    pass


@dataclass
class Sandbox:
    """A copy of the state that a plan may change freely, with the rules that judge it."""

    state: State
    rulebook: Rulebook
    now: float
    rng: Generator
    # Calling this starts the solver's time limit, and returns a function giving the seconds left.
    countdown: Callable[[], Callable[[], float]]
    progress: Progress
    platform: Platform = field(default_factory=Platform)

    def __post_init__(self) -> None:
        self._lifted: set[str] = set()  # The instances that were removed, to be placed again.
        self.configured_driver = self.rulebook.settings.driver
        # Plans use the solver: it agrees with the filter driver on a single instance, and may fit
        # more of a batch.
        self.rulebook = self.rulebook.but(driver="solver", objective="weights", max_attempts=1)

    def told_by(self, platform: Platform) -> "Sandbox":
        """Take in what a platform knows, and return this sandbox."""
        self.platform = platform
        platform.complete(self)
        return self

    def fork(self) -> "Sandbox":
        """Return a copy, on which another plan can be tried."""
        twin = copy.copy(self)
        twin.state, twin._lifted = self.state.copy(), set(self._lifted)
        return twin

    def pose(
        self,
        parts: Iterable[Part],
        findings: Sequence[Findings] = (),
        nova: NovaSpec | None = None,
        weighed: bool = True,
    ) -> Problem:
        """Apply the rules to these parts, and return the problem for ``decide``.

        A caller that only asks where they may go saves time if they are not ``weighed``.
        """
        request = Request(tuple(parts), nova=nova)
        findings = self.platform.findings(self.state, request.parts, findings)
        problem = pose(
            self.state, request, self.rulebook if weighed else self._filters, self.now, findings
        )
        return self.platform.narrowed(self, problem)

    def pose_for_checking(self, parts: Sequence[Part]) -> Problem:
        """Apply only the built-in filters, for a caller that has no host to choose."""
        no_host = [Findings(chosen_rows=())] * len(parts)  # Plug-ins are then asked about none.
        return pose(self.state, Request(tuple(parts)), self._filters, self.now, no_host)

    @cached_property
    def _filters(self) -> Rulebook:
        return self.rulebook.but(driver="chance")  # That driver has no use for weighers.

    def part_for(self, uuid: str, claim: Claim, **more: Any) -> Part:
        """Return a part that places an instance again, in its cell and as it was placed before.

        The part also keeps the instance from breaking a hint in which another instance names it.
        """
        inherited = (claim.project_id, claim.requirements, claim.groups)
        hints = kept_hints.mutual(self.state, uuid, claim, self.knows)
        cell = self.state.hosts[claim.node].cell_uuid
        target = Target(cell=cell) if cell else None
        return Part(claim.resources, 1, (uuid,), *inherited, hints=hints, target=target, **more)

    def knows(self, key: str) -> bool:
        """Return whether a hint that names this instance still binds.

        In a Nova cloud it always does, because Nova sends the hint again with each move.
        """
        is_nova = self.rulebook.settings.backend == "nova"
        return is_nova or key in self.state.instances or key in self._lifted

    def likeness(self, key: str, claim: Claim) -> Hashable:
        """Return a value that is equal for instances that the filters allow the same hosts.

        A planner that has thousands of instances to ask about can then ask once for each kind.
        """
        if self.is_singular(key, claim):
            return key
        project = claim.project_id if claim.project_id in self.named_by_aggregates else None
        return claim.resources, claim.requirements, self.state.hosts[claim.node].cell_uuid, project

    def hinted(self, key: str) -> set[str]:
        """Return the keys of the instances that this one's hints name, or whose hints name it."""
        own = named_by(self.state.instances[key].claims[0].hints)
        return {*own, *self.state.keys_that_name(key)} - {key}

    def is_singular(self, key: str, claim: Claim) -> bool:
        """Return whether a rule may care where this very instance is, or where others are to it."""
        is_linked = claim.groups or claim.hints or claim.secondary or self.state.keys_that_name(key)
        return bool(is_linked) or self.sees_residents

    @cached_property
    def sees_residents(self) -> bool:
        """Whether some rule may judge a host by which instances are on it."""
        return self.rulebook.has_plugins or self.rulebook.looks_at_residents

    @cached_property
    def named_by_aggregates(self) -> set[str]:
        """The values in aggregates' metadata. Rules on aggregates treat other projects alike."""
        tables = (aggregate.metadata for aggregate in self.state.aggregates.values())
        return {item.strip() for _, text in itertools.chain(*tables) for item in text.split(",")}

    def decide(
        self, problem: Problem, seconds_left: Callable[[], float] | None = None
    ) -> Placed | Stuck:
        seconds_left = seconds_left or self.countdown()
        result = solver.place(problem, self.rulebook.settings, self.rng)
        while not isinstance(result, Placed | Stuck):
            result = solver.place(problem, self.rulebook.settings, self.rng, result(seconds_left))
        return result

    def arrivals(self, problem: Problem, rows: Sequence[int]) -> list[dict[str, Any]]:
        """Return the fields of each instance's claim that depend on the row that it goes to."""
        given = fitted.assignments(problem, [[row] for row in rows])
        found: list[dict[str, Any]] = [{"node": problem.fleet.keys[row]} for row in rows]
        for demand in (each for each in problem.demands if each.part.requirements.hardware):
            part = demand.part
            for position in demand.positions:
                host = self.state.hosts[found[position]["node"]]
                found[position]["assignment"] = given[position][0]
                found[position]["resources"] = pinning.on_host(
                    part.resources, part.requirements, host
                )
        return found

    def put(self, instances: Mapping[str, Instance | None]) -> Changes:
        """Add, replace or (with None) remove instances. Return the changes that undo this."""
        self._lifted.update(key for key, instance in instances.items() if instance is None)
        return self.state.apply(Changes(instances=dict(instances)))

    def zone_of(self, node: str) -> str:
        return self.state.fleet["zone"][self.state.fleet.row_of[node]]

    def usable(self) -> Bools:
        """Flag the hosts that a move may go to, because they are enabled and up."""
        down_time = self.rulebook.settings.service_down_time
        return self.state.fleet.usable(self.now, down_time, within_cell=True)

    def disable(self, hosts: Sequence[str]) -> Changes:
        return self.state.apply(edits.set_enabled(self.state, hosts, False))


def within_zones(problem: Problem, zones: Sequence[str | None]) -> Problem:
    """Keep each instance of a problem in the zone given for it, if any.

    This is asked after the rules, so it counts the hosts that only their zone rules out.
    """
    column = problem.fleet["zone"]

    def confined(demand: Demand) -> Demand:
        if (zone := zones[demand.positions[0]]) is None:
            return demand
        inside = Mask(
            "availability_zone",
            column.where(str.__eq__, zone),
            lambda row: Reason("other_zone", {"zone": column[row], "wanted": zone}),
        )
        return demand.under([*demand.constraints, inside])

    return replace(problem, demands=list(map(confined, problem.demands)))


def narrowed(problem: Problem, hosts: Bools) -> Problem:
    """Allow only those of a problem's hosts that a planner has picked."""
    picked = Mask("destination", hosts, Reason("not_destination", {"level": "host"}), steers=True)
    return replace(problem, demands=[d.under([*d.constraints, picked]) for d in problem.demands])


def causes_of(stuck: Stuck) -> Causes:
    return stuck.demand.sift(stuck.tally)[1]


def settled(uuid: str, claim: Claim, **changes: Any) -> Instance:
    """Return a confirmed instance that holds only this claim, with ``changes`` made to it."""
    if changes.get("node", claim.node) != claim.node:
        changes.setdefault("assignment", None)
    return Instance(uuid, structs.replace(claim, expires_at=None, **changes))


def groups_with(policy: Policy, instance: Instance) -> list[GroupKey]:
    """Return the keys of an instance's groups that have this policy."""
    return [key for key, group in instance.claims[0].memberships.items() if group.policy == policy]


def units(instances: Iterable[Instance]) -> list[Unit]:
    """Group instances into units, in order. An instance that is tied to no other is alone.

    An affinity group ties its members, and a ``same_…`` hint ties an instance to those that it
    names. Ties chain, so two groups that share a member are one unit.
    """
    by_key = {instance.key: instance for instance in instances}
    leaders: dict[Hashable, Hashable] = {}

    def leader(name: Hashable) -> Hashable:
        while name in leaders:
            leaders[name] = name = leaders.get(leaders[name], leaders[name])
        return name

    for key, instance in by_key.items():
        named = named_by(instance.claims[0].hints, TOGETHER_HINTS) & by_key.keys()
        for tie in (*groups_with("affinity", instance), *named):
            if (ours := leader(key)) != (theirs := leader(tie)):
                leaders[ours] = theirs
    found: dict[Hashable, list[Instance]] = defaultdict(list)
    for key, instance in by_key.items():
        found[leader(key)].append(instance)
    return list(found.values())


def largest_first(instances: Iterable[Instance]) -> list[Instance]:
    @cache
    def size(resources: Resources) -> tuple[int, ...]:
        amounts = dict(resources)
        return (-amounts.get(MEMORY_MB, 0), -sum(amounts.values()))

    return sorted(instances, key=lambda each: (size(each.claims[0].resources), each.key))


class Rehousing(Protocol):
    """Finds new hosts for instances on behalf of ``rehouse``, and can undo its choices."""

    def place(self, unit: Unit) -> Causes | None:
        """Place all of these instances and return None, or place none and return the causes."""

    def checkpoint(self, instances: Sequence[Instance]) -> Callable[[], object]:
        """Return a function that puts these instances back as they are now."""


def rehouse(housing: Rehousing, instances: Iterable[Instance]) -> dict[str, Causes]:
    """Place the largest first. If some are left over, see whether all fit when chosen together.

    Returns the causes for each uuid that is left.
    """

    def in_turn(queue: Iterable[Unit]) -> dict[str, Causes]:
        outcomes = [(unit, housing.place(unit)) for unit in queue]
        return {i.uuid: causes for unit, causes in outcomes if causes is not None for i in unit}

    def is_plain(instance: Instance) -> bool:
        claim, is_spread = instance.claims[0], groups_with("spread", instance)
        return bool(claim.resources) and not claim.secondary and not is_spread

    queue = units(largest_first(instances))
    unplaced = in_turn(unit for unit in queue if not all(map(is_plain, unit)))
    queue = [unit for unit in queue if all(map(is_plain, unit))]
    everyone = list(itertools.chain(*queue))
    start_again = housing.checkpoint(everyone)
    left_over = in_turn(queue)
    if left_over and len(queue) > 1 and len(everyone) <= MAX_DEMANDS:
        go_back = housing.checkpoint(everyone)
        start_again()
        if housing.place(everyone) is None:
            return unplaced
        go_back()
    return unplaced | left_over
