"""Decisions as callers see them: plain replies, refusals and explanations."""

from typing import Any

import msgspec

from scheduler_service.exceptions import NoValidHost, SchedulerError, SolverTimeout
from scheduler_service.formats import request
from scheduler_service.formats.views import timestamp
from scheduler_service.model.decision import Decision


def reply(decision: Decision, return_objects: bool, return_alternates: bool) -> list[Any]:
    replies: list[Any] = []
    for position, (uuid, destinations) in enumerate(decision.selections()):
        extra: dict[str, Any] = {"instance_uuid": uuid} if return_objects else {"limits": {}}
        entries = [{"host": each.host, "nodename": each.nodename, **extra} for each in destinations]
        for entry, secondary in zip(entries, decision.secondaries_of(position), strict=False):
            entry["secondary"] = secondary
        replies.append(
            (entries if return_alternates else entries[:1]) if return_objects else entries[0]
        )
    return replies


def error(decision: Decision) -> SchedulerError:
    """What to raise for a decision that placed nothing."""
    if decision.outcome == "timeout":
        return SolverTimeout(summary(decision), request_id=decision.request_id)
    causes = decision.diagnosis.causes
    return NoValidHost(summary(decision), request_id=decision.request_id, causes=causes)


def summary(decision: Decision) -> str:
    """The outcome in a sentence or two."""
    diagnosis, count = decision.diagnosis, decision.request.count
    if decision.outcome == "placed":
        hosts = list(dict.fromkeys(choice.host for _, (choice, *_) in decision.selections()))
        where = ", ".join(hosts) if len(hosts) <= 3 else f"{len(hosts)} hosts"
        verb = "Placed" if decision.request.claims else "Would place"
        return f"{verb} {count} instance{'s' * (count > 1)} on {where}."
    if decision.outcome == "timeout":
        return (
            f"The solver ran out of time with no answer for {count} instances, which may yet fit. "
            "Raise pulp_solver_timeout_seconds, or ask for fewer at once."
        )
    sentences = ["No valid host was found."]
    if diagnosis.proof:
        sentences.append(diagnosis.proof)
    if diagnosis.placed:
        sentences.append(
            f"One at a time, room ran out after {diagnosis.placed} of {count} instances."
        )
    if unsupported := [name for part in decision.request.parts for name in part.unsupported]:
        names = ", ".join(f"unsupported:{name}" for name in dict.fromkeys(unsupported))
        sentences.append(f"The request cannot be honoured: {names}.")
    elif diagnosis.hosts:
        lost = ", ".join(f"{number} to {cause}" for cause, number in diagnosis.causes.items())
        sentences.append(f"Hosts lost, of {diagnosis.hosts}: {lost}.")
    else:
        sentences.append("The fleet has no hosts.")
    if miss := diagnosis.nearest_miss:
        sentences.append(f"Nearest miss: {miss.host} {' and '.join(miss.lacks.values())}.")
    return " ".join(sentences)


def explanation(decision: Decision) -> dict[str, Any]:
    diagnosis = decision.diagnosis
    return {
        "request_id": decision.request_id,
        "decided_at": timestamp(decision.decided_at),
        "driver": decision.driver,
        "outcome": decision.outcome,
        "claimed": decision.outcome == "placed" and decision.request.claims,
        "message": summary(decision),
        "request": request.encode(decision.request),
        "placements": [
            {
                "instance_uuid": uuid,
                "host": choice.host,
                "nodename": choice.nodename,
                "alternates": [alternate.host for alternate in alternates],
                "secondary": next(iter(decision.secondaries_of(position)), None),
            }
            for position, (uuid, (choice, *alternates)) in enumerate(decision.selections())
        ],
        "solver": msgspec.to_builtins(decision.solver),
        "hosts": diagnosis.hosts,
        "causes": diagnosis.causes,
        "nearest_miss": msgspec.to_builtins(diagnosis.nearest_miss),
        "finalists": [msgspec.to_builtins(finalist) for finalist in diagnosis.finalists],
        "ignored_hints": list(diagnosis.ignored_hints),
    }
