"""Compares our answer to a call with Nova's."""

from collections import Counter

from scheduler_service.exceptions import SchedulerError
from scheduler_service.formats import decisions
from scheduler_service.model.comparison import Comparison, Verdict
from scheduler_service.model.host import host_of
from scheduler_service.nova.shadow import objections
from scheduler_service.nova.shadow.calls import Call
from scheduler_service.nova.shadow.objections import Answer
from scheduler_service.nova.shadow.outcomes import Outcome, Unseen

_NO_CLAIM = "Nova claimed nothing. Its log for this request id names the filter or the error."
_SOLVER = "Nova's hosts are the best one at a time, but the solver chooses by its objective."


def compare(
    call: Call,
    answer: Answer | SchedulerError | None,
    outcome: Outcome | Unseen,
    suspects: Counter[str],
) -> Comparison:
    """``answer`` is an error if we would have failed the call, or None if it was not decided."""
    placements = answer.decision.placements if isinstance(answer, Answer) else ()
    ours = tuple(each.destination.host for each in placements)
    if isinstance(outcome, Unseen):
        return Comparison(call.request_id, call.received_at, "unknown", ours, None, *outcome)
    theirs = tuple(map(answer.name if isinstance(answer, Answer) else host_of, outcome.nodes))

    def judged(verdict: Verdict, cause: str | None = None, why: str | None = None) -> Comparison:
        return Comparison(call.request_id, call.received_at, verdict, ours, theirs, cause, why)

    if sorted(each.destination.key for each in placements) == sorted(outcome.nodes):
        return judged("same")
    if not isinstance(answer, Answer):
        return judged("we_refuse", type(answer).__name__, f"We would fail the call: {answer}")
    if not theirs:
        return judged("nova_refuses", "no_claim", _NO_CLAIM)
    decision = answer.decision
    # A host that breaks a rule matters more than one that only weighs less.
    worst = max(
        objections.to(outcome, answer, suspects), key=lambda each: each.is_rule, default=None
    )
    if worst and (ours or worst.is_rule):
        return judged("different" if ours else "we_refuse", worst.cause, worst.why)
    if not ours:
        cause = decision.deciding_cause or decision.outcome
        return judged("we_refuse", cause, decisions.summary(decision))
    if decision.driver == "solver" and (len(ours) > 1 or answer.problem.fewest_hosts):
        return judged("different", "solver", _SOLVER)
    return judged("equivalent")
