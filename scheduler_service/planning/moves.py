"""Builds a plan of moves on a sandbox.

A move holds room on both its source and its target, as a pending claim does. A *stage* is a set of
such moves, which are therefore valid in any order. A stage ends, and frees its sources, only when
another move needs that room. Its moves are then split into *waves* that can run in parallel.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import structs

from scheduler_service.model import transitions
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.planning.by_ganeti.balance import Balance
from scheduler_service.planning.sandbox import Causes, Sandbox, policy_of, settled, units
from scheduler_service.rules.problem import Problem
from scheduler_service.rules.shapes import SECONDARY

Role = Literal["primary", "secondary"]
Ends = tuple[str, ...]  # These are the node keys of a primary and of its secondary, if any.
Step = Mapping[str, Ends]  # A step says where some instances go together, by instance key.


class Move(NamedTuple):
    """Moves an instance's primary or secondary from one host to another.

    Moving a primary to its own secondary is a failover: the two hosts swap roles.
    """

    instance_uuid: str
    role: Role
    source: str
    target: str
    wave: int


@dataclass(frozen=True)
class Plan:
    """The moves to make, the instances that found no host, and the score before and after."""

    moves: Sequence[Move]
    unplaced: Mapping[str, Causes]
    score_before: float
    score_after: float
    # ``claiming`` uses the fields below to check the plan again and to claim it.
    disabled: Sequence[str]
    found: Mapping[str, Instance]  # The instances that move, as they were.
    steps: Sequence[Step]


@dataclass(frozen=True)
class PlanOptions:
    max_parallel: int | None = None
    to_claim: bool = False  # A plan that is to be claimed frees no source, so it is one stage.


class PlanBuilder:
    """Collects moves into a plan, applying each to the sandbox as it is taken."""

    def __init__(
        self,
        sandbox: Sandbox,
        options: PlanOptions,
        avoid: Sequence[str] = (),
        disable: Sequence[str] = (),
        scored: bool = True,
    ) -> None:
        sandbox.disable(disable)
        self._disabled = disable
        self.sandbox, self.options, self._avoid = sandbox, options, tuple(avoid)
        self._state = sandbox.state
        self._score_before = Balance(sandbox).score.value if scored else math.nan
        self._found: dict[str, Instance] = {}
        self._steps: list[Step] = []
        self._stage: dict[str, int] = {}  # This counts each instance's moves in the current stage.
        self._moves: list[Move] = []

    @property
    def move_count(self) -> int:
        return len(self._moves) + sum(self._stage.values())

    def cost(self, key: str, ends: Ends) -> int:
        """Return the most moves that sending an instance to ``ends`` would add to the plan."""
        within = _count_moves(self._state.instances[key].claims[0].nodes, ends)
        return max(within - self._stage.get(key, 0), _count_moves(self.ends(key), ends))

    def ends(self, key: str) -> Ends:
        """Return the nodes that an instance is on after the moves so far."""
        return self._state.instances[key].claims[-1].nodes

    def pose(self, keys: Iterable[str]) -> Problem:
        """Return the problem of placing these instances again."""
        instances = [self._state.instances[key] for key in keys]
        for instance in instances:
            self._found.setdefault(instance.key, instance)
        # An instance that is still being built is moved like any other.
        self.sandbox.put(
            {i.key: settled(i.uuid, i.claims[0]) for i in instances if not i.confirmed}
        )
        return self.sandbox.pose(
            self.sandbox.part_for(i.uuid, i.claims[0], ignore_hosts=self._avoid) for i in instances
        )

    def allows(self, step: Step) -> bool:
        """Return whether the rules allow a step. An instance may always stay where it is."""
        problem, row_of = self.pose(step), self._state.fleet.row_of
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

    def take(self, step: Step) -> None:
        """Add a step to the current stage, without checking it."""
        expiry = self.sandbox.now + self.sandbox.rulebook.settings.claim_ttl
        self._steps.append(step)
        inside = self._inside(step)
        for key, ends in step.items():
            instance = self._state.instances[key]
            home = instance.claims[0]
            new = None if ends == home.nodes else _claim(home, ends, expiry, inside.get(key, {}))
            self.sandbox.put({key: Instance(instance.uuid, home, new)})
            self._stage[key] = _count_moves(home.nodes, ends)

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

    def attempt(self, keys: Sequence[str], move: Callable[[], Causes | None]) -> Causes | None:
        """Try ``move`` in the current stage, and then in a new one.

        Return the causes if it fails.
        """
        instances = [self._state.instances[key] for key in keys]
        # A spread depends on its emptiest domain, which a member's pending move may be about to
        # drain.
        groups = {i.claims[0].group_key for i in instances if policy_of(i) == "spread"}
        if any(key in self._stage for g in groups if g for key in self._state.member_keys(g)):
            self._end_stage()
        causes = move()
        return move() if causes is not None and self._end_stage() else causes

    def checkpoint(self, instances: Sequence[Instance]) -> Callable[[], object]:
        """Return a function that restores the plan and these instances to their present state."""
        records = {
            key: self._state.instances[key] for key in [*self._stage, *(i.key for i in instances)]
        }
        saved = (list(self._steps), dict(self._stage), list(self._moves))
        records |= {key: self._state.instances[key] for key in self._found}

        def restore() -> None:
            self.sandbox.put(records)
            self._steps, self._stage, self._moves = saved

        return restore

    def finish(self, unplaced: Mapping[str, Causes]) -> Plan:
        self._end_stage(is_last=True)
        moved = {key: self._found[key] for step in self._steps for key in step}
        after = Balance(self.sandbox).score.value
        return Plan(
            self._moves, unplaced, self._score_before, after, self._disabled, moved, self._steps
        )

    def _end_stage(self, is_last: bool = False) -> bool:
        if not self._stage or (self.options.to_claim and not is_last):
            return False
        moving = [i for key in self._stage if (i := self._state.instances[key]).pending]
        wave = self._moves[-1].wave if self._moves else 0
        stays = {i.key: i.claims[0].node == i.claims[1].node for i in moving}
        tied = [
            *units(i for i in moving if not stays[i.key]),
            *([i] for i in moving if stays[i.key]),
        ]
        for phase in range(3):
            room = 0.0
            for unit in tied if phase == 1 else ([instance] for instance in moving):
                moves = [
                    (i.uuid, *move)
                    for i in unit
                    if (move := _moves_by_phase(*(c.nodes for c in i.claims))[phase])
                ]
                if len(moves) > room:
                    wave, room = wave + 1, self.options.max_parallel or np.inf
                room -= len(moves)
                for uuid, role, *nodes in moves:
                    source, target = (self._state.hosts[node].host for node in nodes)
                    self._moves.append(Move(uuid, role, source, target, wave))
        self.sandbox.put({instance.key: transitions.arrived(instance) for instance in moving})
        self._stage = {}
        return True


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


def _moves_by_phase(old: Ends, new: Ends) -> list[tuple[Role, str, str] | None]:
    """Return the move, or None, for each of the three phases that take ``old`` to ``new``.

    The primary moves in the middle phase, and the secondary may move before and after it. The room
    held at the old and new ends is enough for all three.
    """
    primary: tuple[Role, str, str] = ("primary", old[0], new[0])
    if old[1:] == new[1:]:
        return [None, primary if old != new else None, None]
    if old[0] == new[0]:
        return [None, ("secondary", old[1], new[1]), None]
    # Mirror to the new primary, fail over, and then replace the old primary as secondary.
    return [
        ("secondary", old[1], new[0]) if old[1] != new[0] else None,
        primary,
        ("secondary", old[0], new[1]) if old[0] != new[1] else None,
    ]


def _count_moves(old: Ends, new: Ends) -> int:
    return len(list(filter(None, _moves_by_phase(old, new))))
