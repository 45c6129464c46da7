"""Chooses hosts for a request, and claims their room."""

from collections.abc import Sequence

from scheduler_service.deciding import Decider
from scheduler_service.drivers.repeats import PossibleRepeat
from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import Unavailable
from scheduler_service.manager.base import Base
from scheduler_service.model.decision import Decision, Diagnosis
from scheduler_service.model.findings import Findings
from scheduler_service.model.late_calls import OPERATOR, Sender
from scheduler_service.model.request import Request
from scheduler_service.rules.problem import Problem, pose


class Placing(Base):
    def select(self, request_id: str, request: Request, sender: Sender = OPERATOR) -> Decision:
        """Refresh, decide and claim, until a decision holds. A refusal is a decision too."""
        call = Call(request_id, request, self._nonce())
        self._hosts.require_loaded()
        with self.backend.claims.attempts(request, self.settings) as attempts:
            while True:
                findings = attempts.refresh()
                decider = Decider(self._hosts, self.rulebook, self._rng, call, sender, findings)
                while isinstance(result := decider.decide(), PossibleRepeat):
                    if result.from_claims and not self.backend.store:
                        # That room is only reserved in memory, and Placement may yet refuse it.
                        raise Unavailable("another copy of this call is being served: try again")
                    if earlier := result.answer(self._earlier_decisions(request_id)):
                        return earlier
                    decider.may_repeat = False
                if decision := attempts.claim(result):
                    return decision

    def _earlier_decisions(self, request_id: str) -> list[Decision]:
        try:
            return self.backend.decisions.of_request(request_id)
        except Unavailable:
            if self.backend.store:
                raise
            return []  # A cloud's claims are in Placement, so its calls can be decided afresh.

    def record_failure(self, request_id: str, request: Request, error: str) -> None:
        """Store why a request could not be decided, so that ``explain`` can say."""
        call, why = Call(request_id, request), Diagnosis(0, {}, error=error)
        heading = (request_id, call.fingerprint, self._clock(), self.settings.driver)
        self.backend.decisions.record(Decision(*heading, request.storable(), "failed", why))

    def pose(self, request: Request, findings: Sequence[Findings]) -> Problem:
        """Apply the rules to a request. The problem stays valid after the fleet has changed."""
        return self._hosts.read(
            lambda state, now: pose(state, request, self.rulebook, now, findings)
        )
