"""Takes one call to a decision that holds, without keeping the lock for long."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from numpy.random import Generator

from scheduler_service.drivers import drafts, selection
from scheduler_service.drivers.repeats import PossibleRepeat, possible_repeat
from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.host_manager import HostManager
from scheduler_service.model import lifecycle
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.decision import Decision
from scheduler_service.model.findings import Findings
from scheduler_service.model.late_calls import Sender
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes, State
from scheduler_service.rules.rulebook import Rulebook

R = TypeVar("R")

QUICK_MILLISECONDS = 15.0  # Work that is thought to take longer is done without the lock.
LONG_WORK_SECONDS = 120.0  # A daemon refuses a call that takes longer, beyond the solver's limit.
_DRAFTS = 6


def seconds_until(moment: float) -> float:
    return moment - time.monotonic()


def work_apart(hosts: HostManager, settings: Settings, work: Callable[[State, float], R]) -> R:
    """Do long work on a snapshot, within the limit that one call has."""
    seconds = LONG_WORK_SECONDS + settings.pulp_solver_timeout_seconds
    try:
        return hosts.work_apart(work, seconds)
    except TimeoutError:
        raise InvalidRequest(
            f"this request was stopped after {seconds:g} seconds of work, which is the limit for "
            "one call, and nothing was claimed: ask for fewer instances at once"
        ) from None


@dataclass
class Decider:
    """A quick decision is made under the lock. A slow one is drafted first, and checked there."""

    hosts: HostManager
    rulebook: Rulebook
    rng: Generator
    call: Call
    sender: Sender
    findings: Sequence[Findings]
    may_repeat: bool = True

    def decide(self) -> Decision | PossibleRepeat:
        settings = self.rulebook.settings
        deadline = time.monotonic() + settings.pulp_solver_timeout_seconds
        result, draft = self.hosts.run(self._quickly), None
        for number in range(_DRAFTS):
            if result is not None:
                return result
            began, [rng] = time.monotonic(), self.rng.spawn(1)
            draft = work_apart(self.hosts, settings, partial(self._draft, draft, rng, deadline))
            # Repairing the solver's answer spoils its optimum, so once it may search again instead.
            has_time = seconds_until(deadline) > 2 * (time.monotonic() - began)
            searches_again = bool(draft.solver) and has_time and number == 0
            # Each draft that rivals spoil earns a longer repair under the lock, so none starves.
            allowance = 0 if searches_again else QUICK_MILLISECONDS * 4 ** (number + 1)
            result = self.hosts.run(partial(self._accept, draft, allowance))
            draft = None if searches_again else draft
        if result is None:
            raise Unavailable("rivals kept taking the hosts that were chosen: try again")
        return result

    def _repeat(self, state: State, now: float) -> PossibleRepeat | None:
        """Return the call's standing claims if it may be a repeat. Otherwise check it."""
        call, settings = self.call, self.rulebook.settings
        if self.may_repeat and (repeat := possible_repeat(state, call, settings.driver, now)):
            return repeat
        edits = ClaimEdits(state, now, settings.claim_ttl)
        lifecycle.check_request(edits, call.request, call.fingerprint, self.sender)
        return None

    def _quickly(
        self, state: State, now: float
    ) -> tuple[Decision | PossibleRepeat | None, Changes]:
        if repeat := self._repeat(state, now):
            return repeat, Changes()
        if drafts.effort(state, self.call.request, self.rulebook) > QUICK_MILLISECONDS:
            return None, Changes()
        result, changes = selection.select(
            state, self.call, self.rulebook, now, self.rng, None, self.findings
        )
        return result if isinstance(result, Decision) else None, changes

    def _draft(
        self, spoilt: Decision | None, rng: Generator, deadline: float, state: State, now: float
    ) -> Decision:
        """Repair the last draft if that can be done, and otherwise decide afresh."""
        asked = (state, self.call, self.rulebook, now, rng)
        if spoilt and (repaired := drafts.accept(*asked, self.findings, spoilt, math.inf)[0]):
            return repaired
        proposal = None
        while True:
            began = time.monotonic()
            result, _ = selection.select(*asked, proposal, self.findings)
            if isinstance(result, Decision):
                return result
            # Finishing the draft, and then checking it, each take about as long as posing it did.
            proposal = result(partial(seconds_until, deadline - 2 * (time.monotonic() - began)))

    def _accept(
        self, draft: Decision, allowance: float, state: State, now: float
    ) -> tuple[Decision | PossibleRepeat | None, Changes]:
        if repeat := self._repeat(state, now):  # Another copy of the call may have got in first.
            return repeat, Changes()
        return drafts.accept(
            state, self.call, self.rulebook, now, self.rng, self.findings, draft, allowance
        )
