"""Builds a plan of moves on a sandbox.

A move holds room on both its source and its target, as a pending claim does. A *stage* is a set of
such moves, which are therefore valid in any order. A stage ends, and frees its sources, only when
another move needs that room. Its moves are then split into *waves* that can run in parallel.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.model import transitions
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.group import Scope
from scheduler_service.model.host import node_key
from scheduler_service.model.usage import Usage
from scheduler_service.model.values import Ints, fold
from scheduler_service.planning import waves
from scheduler_service.planning.by_ganeti.balance import Balance
from scheduler_service.planning.options import PlanOptions
from scheduler_service.planning.plan import Ends, Move, Plan, Step, host_changes, how_to_move
from scheduler_service.planning.sandbox import (
    Causes,
    Sandbox,
    Unit,
    settled,
    units,
    within_zones,
)
from scheduler_service.planning.waves import Leg, count_legs, legs_by_phase
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes import SECONDARY

_CLAIMED_EARLIER = "This move is claimed already, and has yet to be confirmed."
_WAITING = ("spread", "affinity")


class _Staged(NamedTuple):
    """An instance's part in the current stage."""

    moves: int
    why: str
    step: int | None  # The number of its first step, or None for a move claimed before the plan.


class PlanBuilder:
    """Collects moves into a plan, applying each to the sandbox as it is taken."""

    def __init__(
        self,
        sandbox: Sandbox,
        options: PlanOptions,
        close: Sequence[str] = (),
        max_moves: int | None = None,
        scored: bool = True,
    ) -> None:
        """The hosts to ``close`` are disabled, for the plan and while it is run."""
        sandbox.disable(close)
        self._closed = close
        self.sandbox, self.options, self.max_moves = sandbox, options, max_moves
        self._state, self._fleet_before = sandbox.state, sandbox.state.fleet
        self._score_before = Balance(sandbox).score.value if scored else math.nan
        self._found: dict[str, Instance] = {}
        self._replaced: list[tuple[str, Instance | None]] = []  # Old records, for checkpoints.
        self._steps: list[Step] = []
        self._stage: dict[str, _Staged] = {}
        self._moves: list[Move] = []
        self.move_count = self._moves_in_rounds = 0
        # This shows the use of each host once every move, the plan's or not, has finished.
        self.fleet_after = self._state.fleet
        self._follow((i, Instance(i.uuid, i.pending)) for i in self._under_way())

    @property
    def moves_left(self) -> float:
        return math.inf if self.max_moves is None else self.max_moves - self.move_count

    def pools(self) -> Ints:
        """Number the hosts, so that those that may exchange instances have the same number."""
        cells, zones = (self._state.fleet[column].codes for column in ("cell", "zone"))
        pairs = cells * (zones.max(initial=0) + 1) + zones * (not self.options.cross_zones)
        return np.unique(pairs, return_inverse=True)[1]

    def is_moving(self, key: str) -> bool:
        """Return whether the plan moves an instance in its current stage."""
        return key in self._stage and self._stage[key].step is not None

    def has_moved(self, key: str) -> bool:
        """Return whether the plan moved an instance in an earlier stage."""
        now = self._state.instances[key]
        return self._found.get(key, now).claims[0].nodes != now.claims[0].nodes

    def is_free(self, instance: Instance) -> bool:
        """Return whether a plan that has a choice may move an instance."""
        is_busy = instance.pending and not self.is_moving(instance.key)
        is_held = is_busy or instance.is_in_doubt or self.sandbox.platform.obstacle(instance.key)
        return instance.claims[0].movable and not is_held

    def cost(self, key: str, ends: Ends) -> int:
        """Return the most moves that sending an instance to ``ends`` would add to the plan."""
        within = count_legs(self._state.instances[key].claims[0].nodes, ends)
        return max(within - self._staged_moves(key), count_legs(self.ends(key), ends))

    def _staged_moves(self, key: str) -> int:
        return self._stage[key].moves if key in self._stage else 0

    def ends(self, key: str) -> Ends:
        """Return the nodes that an instance is on after the moves so far."""
        return self._state.instances[key].claims[-1].nodes

    def origin(self, key: str) -> Ends:
        """Return the nodes that an instance was on, or bound for, when this round began."""
        return self._found.get(key, self._state.instances[key]).claims[-1].nodes

    @property
    def settled_moves(self) -> int:
        """How many moves are in stages that have ended."""
        return len(self._moves)

    def pose(self, keys: Iterable[str], avoid: Sequence[str] = (), weighed: bool = True) -> Problem:
        """Return the problem of placing these instances again, on no host that is to ``avoid``."""
        instances = [self._state.instances[key] for key in keys]
        for instance in instances:
            self._found.setdefault(instance.key, instance)
        # An instance that is still being built is moved like any other.
        self._put({i.key: settled(i.uuid, i.claims[0]) for i in instances if not i.confirmed})
        parts = (
            self.sandbox.part_for(i.uuid, i.claims[0], ignore_hosts=tuple(avoid)) for i in instances
        )
        problem = self.sandbox.pose(parts, weighed=weighed)
        if self.options.cross_zones:
            return problem
        return within_zones(problem, [self.sandbox.zone_of(i.claims[0].node) for i in instances])

    def allows(self, step: Step) -> bool:
        """Return whether the rules allow a step. An instance may always stay where it is."""
        problem, row_of = self.pose(step, weighed=False), self._state.fleet.row_of
        ledger, primaries = None, {}
        for demand, (key, ends) in zip(problem.demands, step.items(), strict=True):
            home = self._state.instances[key].claims[0]
            if not all(node in row_of for node in ends):
                return False
            if ends[0] != home.node:
                primaries[demand.without(SECONDARY)] = [row_of[ends[0]]]
            if demand.pairing:
                ledger = demand.pairing.given(ledger, *(row_of[node] for node in ends))
        moving = Problem(problem.fleet, list(primaries), (), False)
        return moving.allows(list(primaries.values())) and (ledger is None or ledger.is_sound)

    def objection(self, step: Step) -> str | None:
        """Return the option, if any, that a step would take more moves than, in all or at once."""
        if sum(itertools.starmap(self.cost, step.items())) > self.moves_left:
            return "max_moves"
        for unit in units(map(self._state.instances.__getitem__, step)) if len(step) > 1 else ():
            legs = [Leg(i.key, "primary", i.claims[0].node, step[i.key][0]) for i in unit]
            if option := waves.exceeded(legs, self.options):
                return option
        return None

    def take(self, step: Step, why: str) -> None:
        """Add a step to the current stage, without checking it. ``why`` is a whole sentence."""
        expiry = self.sandbox.now + self.sandbox.rulebook.settings.claim_ttl
        self._steps.append(step)
        inside = self._inside(step)
        for key, ends in step.items():
            instance = self._state.instances[key]
            home = instance.claims[0]
            self._found.setdefault(key, instance)
            new = None if ends == home.nodes else _claim(home, ends, expiry, inside.get(key, {}))
            self._put({key: Instance(instance.uuid, home, new)})
            self._follow([(Instance(key, instance.claims[-1]), Instance(key, new or home))])
            first = self._stage.get(key) or _Staged(0, why, len(self._steps))
            self._add(key, first._replace(moves=count_legs(home.nodes, ends)))

    def _follow(self, changes: Iterable[tuple[Instance, Instance]]) -> None:
        usage = Usage()
        for old, new in changes:
            usage.count(old, -1)
            usage.count(new, 1)
        self.fleet_after = self.fleet_after.with_usage(usage)

    def adopt(self, instance: Instance) -> None:
        """List a move that was claimed before this plan among the moves of the current stage."""
        old, new = instance.claims
        self._add(instance.key, _Staged(count_legs(old.nodes, new.nodes), _CLAIMED_EARLIER, None))

    def _add(self, key: str, staged: _Staged) -> None:
        self.move_count += staged.moves - self._staged_moves(key)
        self._stage[key] = staged

    def _inside(self, step: Step) -> dict[str, dict[str, Any]]:
        """Return what each instance that needs hardware holds on its new primary."""
        homes = {key: self._state.instances[key].claims[0] for key in step}
        keys = [k for k, c in homes.items() if c.requirements.hardware and c.node != step[k][0]]
        if not keys:
            return {}
        row_of = self._state.fleet.row_of
        whole = self.pose(step)
        moving = [d for d, key in zip(whole.demands, step, strict=True) if key in keys]
        demands = [replace(demand, positions=[n]) for n, demand in enumerate(moving)]
        rows = [row_of[step[key][0]] for key in keys]
        return dict(
            zip(keys, self.sandbox.arrivals(replace(whole, demands=demands), rows), strict=True)
        )

    def must_wait(self, keys: Sequence[str]) -> bool:
        """Return whether these instances can be judged only after the current stage.

        The rules see a moving instance at both of its ends. That is safe for keeping others away
        from it, but not for keeping them with it, or for finding a spread's emptiest domain.
        """
        for key in keys:
            if any(map(self.is_moving, self.sandbox.hinted(key))):
                return True
            for group_key, group in self._state.instances[key].claims[0].memberships.items():
                members = self._state.member_keys(group_key) if group.policy in _WAITING else ()
                if any(
                    self._leaves(other, group.scope) for other in members if other in self._stage
                ):
                    return True
        return False

    def _leaves(self, key: str, scope: Scope) -> bool:
        fleet, claims = self._state.fleet, self._state.instances[key].claims
        old, new = (fleet.domains(scope).of(fleet.row_of[claims[end].node]) for end in (0, -1))
        return old != new

    def attempt(self, keys: Sequence[str], move: Callable[[], Causes | None]) -> Causes | None:
        """Try ``move`` in the current stage, and then in a new one.

        Return the causes if it fails.
        """
        if self.must_wait(keys):
            self.end_stage()
        causes = move()
        return move() if causes is not None and self.end_stage() else causes

    def checkpoint(self) -> Callable[[], object]:
        """Return a function that restores the plan and the instances to their present state."""
        saved = (list(self._steps), dict(self._stage), list(self._moves))
        totals, mark = (self.move_count, self.fleet_after), len(self._replaced)

        def restore() -> None:
            self._put(dict(reversed(self._replaced[mark:])))
            self._steps, self._stage, self._moves = saved
            self.move_count, self.fleet_after = totals

        return restore

    def _put(self, instances: Mapping[str, Instance | None]) -> None:
        self._replaced += self.sandbox.put(instances).instances.items()

    @contextmanager
    def finished(self) -> Iterator[None]:
        """Show the sandbox, for a moment, as it will be once every move has finished."""
        undo = self.sandbox.put({i.key: transitions.arrived(i) for i in self._under_way()})
        yield
        self._state.apply(undo)

    def _under_way(self) -> list[Instance]:
        return [each for each in self._state.instances.values() if each.confirmed and each.pending]

    def finish(self, unplaced: Mapping[str, Causes], gains: Sequence[str], **extras: Any) -> Plan:
        """Return the plan. ``extras`` are the command's own keys in the plan's JSON."""
        self._settle()
        ends = [(m.source, m.from_node) for m in self._moves]
        ends += [(m.target, m.to_node) for m in self._moves]
        nodes = itertools.starmap(node_key, set(ends))
        return Plan(
            options=self.options,
            moves=self._moves,
            unplaced=unplaced,
            gains=gains,
            hosts=host_changes(self._fleet_before, self._state.fleet, nodes),
            closed=self._closed,
            score_before=self._score_before,
            score_after=Balance(self.sandbox).score.value,
            found={key: self._found[key] for step in self._steps for key in step},
            steps=self._steps,
            stuck={uuid: self._state.instances[fold(uuid)].claims[0] for uuid in unplaced},
            extras=extras,
        )

    def end_stage(self) -> bool:
        """Let the moves so far finish and free their sources. Return whether that did anything."""
        if not self._stage or self.options.claim:
            return False
        self._settle()
        return True

    def end_round(self) -> list[Move]:
        """End the stage, and return the moves since the last round. These cannot be claimed."""
        self._settle()
        moves, self._moves_in_rounds = self._moves[self._moves_in_rounds :], len(self._moves)
        self._steps, self._found, self._replaced = [], {}, []
        return moves

    def _settle(self) -> None:
        moving = [i for key in self._stage if (i := self._state.instances[key]).pending]
        legs = {i.key: legs_by_phase(i.key, *(claim.nodes for claim in i.claims)) for i in moving}
        number = self._moves[-1].wave if self._moves else 0
        for phase in range(3):
            tied = self._tied(moving) if phase == 1 else ([instance] for instance in moving)
            bundles = ([leg for i in unit if (leg := legs[i.key][phase])] for unit in tied)
            for wave in waves.split(bundles, self.options):
                number += 1
                self._moves += [self._move(leg, number) for leg in wave]
        self._put({instance.key: transitions.arrived(instance) for instance in moving})
        self._stage = {}

    def _tied(self, moving: Sequence[Instance]) -> Iterator[Unit]:
        """Yield the sets of instances that must move in one wave."""
        by_step: dict[int | None, list[Instance]] = defaultdict(list)
        for instance in moving:
            if instance.claims[0].node == instance.claims[1].node:
                yield [instance]
            else:
                by_step[self._stage[instance.key].step].append(instance)
        for together in by_step.values():
            yield from units(together)

    def _move(self, leg: Leg, wave: int) -> Move:
        sandbox, staged = self.sandbox, self._stage[leg.key]
        instance, hosts = self._state.instances[leg.key], self._state.hosts
        home, source, target = instance.claims[0], hosts[leg.source], hosts[leg.target]
        return Move(
            instance_uuid=instance.uuid,
            role=leg.role,
            source=source.host,
            target=target.host,
            wave=wave,
            from_node=source.node,
            to_node=target.node,
            from_zone=sandbox.zone_of(leg.source),
            to_zone=sandbox.zone_of(leg.target),
            project_id=home.project_id,
            name=home.name,
            resources=dict(home.resources),
            how="failover"
            if leg.is_failover
            else how_to_move(sandbox, instance, leg.role, leg.source),
            why=staged.why,
            pending=staged.step is None,
        )


def _claim(home: Claim, ends: Ends, expiry: float, inside: Mapping[str, Any]) -> Claim:
    secondary = ends[1] if len(ends) > 1 else None
    moved = structs.replace(
        home,
        node=ends[0],
        secondary=secondary,
        expires_at=expiry,
        call=None,
        unreported=False,
        id=None,
        seen_at=None,
        doubt=None,
        assignment=home.assignment if ends[0] == home.node else None,
    )
    return structs.replace(moved, **inside)
