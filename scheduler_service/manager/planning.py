"""Puts questions about the whole fleet to a copy of it: plans, capacity and the audit."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np

from scheduler_service.deciding import seconds_until, work_apart
from scheduler_service.formats import audit as audit_views
from scheduler_service.formats import (
    plans,
    views,
)
from scheduler_service.host_manager import Job, Snapshot
from scheduler_service.manager.base import Base
from scheduler_service.model.request import Request
from scheduler_service.model.state import Changes, State
from scheduler_service.planning import capacity, claiming
from scheduler_service.planning.capacity import Division, Headroom
from scheduler_service.planning.commands import COMMANDS
from scheduler_service.planning.options import PlanOptions, RoomOptions
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.platform import Platform
from scheduler_service.planning.sandbox import Progress, Sandbox, quietly

R = TypeVar("R")


class Planning(Base):
    def plan(
        self, command: str, options: Mapping[str, Any] | PlanOptions, progress: Progress = quietly
    ) -> dict[str, Any]:
        """Make the plan of one of the ``COMMANDS``, and return its JSON."""
        given, more = plans.decode_options(command, options), list[Any]()
        if isinstance(given, RoomOptions):
            self._catch_up()
            more = [asked := self.request(given.request), self.backend.supply(asked, self.settings)]

        def planner(sandbox: Sandbox) -> Plan:
            sandbox.progress = progress
            return COMMANDS[command].planner(sandbox, given, *more)

        made = self.claim_plan(planner) if given.claim else self._ask_sandbox(planner)
        return plans.plan(command, made) | {"made_at": views.timestamp(self._clock())}

    def claim_plan(self, planner: Callable[[Sandbox], Plan]) -> Plan:
        """Plan, and hold all the destinations. A plan that leaves anything out holds none."""
        self._hosts.require_own_fleet()

        def prepare(snapshot: Snapshot) -> Job[Plan | None]:
            [rng], plan = self._rng.spawn(1), self._ask_sandbox(planner)

            def job(state: State, now: float) -> tuple[Plan | None, Changes]:
                snapshot.state.apply(snapshot.since)
                claim_edits, nonce = self._claim_edits(state, now), self._nonce() + self._nonce()
                held = claiming.hold(
                    claim_edits, self._sandbox(snapshot.state, now, rng), plan, nonce
                )
                return held, claim_edits.changes

            return job

        return self._hosts.run_prepared(prepare)

    def capacity(
        self,
        request: Request,
        without: Sequence[str],
        by: Division | None = None,
        progress: Progress = quietly,
    ) -> Headroom:
        self._catch_up()
        supply = self.backend.supply(request, self.settings)
        return self._work_apart(lambda s: capacity.count(s, request, without, by, supply), progress)

    def fleet_audit(self) -> dict[str, Any]:
        """Return what is wrong with the fleet as ``findings``, and their ``counts`` by kind."""
        report = self._ask_sandbox(audit_views.report, for_moves=False)
        self._audit = {"audited_at": views.timestamp(self._clock()), "counts": report["counts"]}
        return report

    def sandbox(self, progress: Progress = quietly) -> Sandbox:
        """Return a copy of the state, to plan on without the lock."""
        platform = self._survey(for_moves=True)
        state, now = self._hosts.read(lambda state, now: (state.copy(), now))
        return self._sandbox(state, now, self._rng.spawn(1)[0], progress).told_by(platform)

    def _ask_sandbox(self, question: Callable[[Sandbox], R], for_moves: bool = True) -> R:
        """Put a question about the whole fleet to a copy of it. An audit is not ``for_moves``."""
        platform = self._survey(for_moves)
        return self._work_apart(lambda sandbox: question(sandbox.told_by(platform)))

    def _survey(self, for_moves: bool) -> Platform:
        self.require_detail()
        self._catch_up()
        return self.backend.platform(self._latest_instances, self.settings, for_moves)

    def _work_apart(self, question: Callable[[Sandbox], R], progress: Progress = quietly) -> R:
        sandbox = partial(self._sandbox, rng=self._rng.spawn(1)[0], progress=progress)
        return work_apart(
            self._hosts, self.settings, lambda state, now: question(sandbox(state, now))
        )

    def _sandbox(
        self, state: State, now: float, rng: np.random.Generator, progress: Progress = quietly
    ) -> Sandbox:
        return Sandbox(state, self.rulebook, now, rng, self._countdown, progress)

    def _countdown(self) -> Callable[[], float]:
        return partial(seconds_until, time.monotonic() + self.settings.pulp_solver_timeout_seconds)
