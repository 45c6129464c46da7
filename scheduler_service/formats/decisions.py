"""Decisions as callers see them: plain replies, refusals and explanations."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec

from scheduler_service.exceptions import NoValidHost, SchedulerError, SolverTimeout
from scheduler_service.formats import causes, guest_hardware, idle, refusals, request
from scheduler_service.formats.reasons import words
from scheduler_service.formats.views import timestamp
from scheduler_service.model.decision import Decision, Destination, NearestMiss
from scheduler_service.planning.verdict import HostVerdict

_MOST_LOGGED = 20  # The log names so many of a batch's instances, and counts the rest.


def reply(decision: Decision, return_objects: bool, return_alternates: bool) -> list[Any]:
    """Return the reply to ``select_destinations`` for a decision that placed its instances."""
    if not return_objects:
        has_ids = decision.request.claims
        return [
            _choice(each.destination)
            | {"limits": {}}
            | ({"claim_id": each.claim_id} if has_ids else {})
            for each in decision.placements
        ]
    return [
        [
            _choice(destination)
            | {
                "instance_uuid": placement.instance_uuid,
                "claim_id": None if rank else placement.claim_id,
            }
            for rank, destination in enumerate(
                placement.choices[: None if return_alternates else 1]
            )
        ]
        for placement in decision.placements
    ]


def _choice(destination: Destination) -> dict[str, Any]:
    mirror = {"secondary": destination.secondary} if destination.secondary else {}
    named = {"host": destination.host, "nodename": destination.nodename}
    return named | mirror | guest_hardware.assignment_entry(destination.assignment)


def error(decision: Decision) -> SchedulerError:
    """Return the error to raise for a decision that placed nothing."""
    if decision.outcome == "timeout":
        return SolverTimeout(summary(decision), request_id=decision.request_id)
    return NoValidHost(
        summary(decision),
        request_id=decision.request_id,
        causes=decision.diagnosis.causes,
        deciding_cause=decision.deciding_cause,
    )


def summary(decision: Decision) -> str:
    """Describe the decision's outcome in a sentence or two."""
    diagnosis, count = decision.diagnosis, decision.request.count
    if decision.outcome == "placed":
        hosts = list(dict.fromkeys(each.destination.host for each in decision.placements))
        where = ", ".join(hosts) if len(hosts) <= 3 else f"{len(hosts)} hosts"
        verb = "Placed" if decision.request.claims else "Would place"
        return f"{verb} {count} instance{'s' * (count > 1)} on {where}."
    if decision.outcome == "timeout":
        return (
            f"The solver ran out of time with no answer for {count} instances, which may yet fit. "
            "Raise pulp_solver_timeout_seconds, or ask for fewer at once."
        )
    if decision.outcome == "failed":
        return f"The request failed, and no host was ruled out: {diagnosis.error}."
    return " ".join([refusals.OPENING, *refusals.sentences(decision).values()])


def outcome(decision: Decision) -> dict[str, Any]:
    """Return each instance's hosts, or the causes of the refusal, in plain JSON."""
    return {
        "request_id": decision.request_id,
        "outcome": decision.outcome,
        "message": summary(decision),
        "placements": [
            {
                "instance_uuid": placement.instance_uuid,
                "host": placement.destination.host,
                "nodename": placement.destination.nodename,
                "alternates": [alternate.host for alternate in placement.alternates],
                "secondary": placement.destination.secondary,
                "claim_id": placement.claim_id,
                **guest_hardware.assignment_entry(placement.destination.assignment),
            }
            for placement in decision.placements
        ],
        "solver": msgspec.to_builtins(decision.solver),
        "causes": decision.diagnosis.causes,
        "deciding_cause": decision.deciding_cause,
        "warnings": idle.hints(decision),
    }


def answer(report: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of an ``outcome`` or an ``explanation`` that ``select`` prints."""
    warnings = {"warnings": report["warnings"]} if report.get("warnings") else {}
    if report["outcome"] == "placed":
        return {key: report[key] for key in ("request_id", "placements", "solver")} | warnings
    return {
        "request_id": report["request_id"],
        "error": "NoValidHost" if report["outcome"] == "refused" else "SolverTimeout",
        "message": report["message"],
        "causes": report["causes"],
        "deciding_cause": report.get("deciding_cause"),  # An older daemon does not say.
        **warnings,
    }


def entry(decision: Decision) -> dict[str, Any]:
    """Return the short form of a decision that ``decision list`` shows."""
    uuids, names, projects = zip(*decision.subjects, strict=True)
    return {
        "request_id": decision.request_id,
        "decided_at": timestamp(decision.decided_at),
        "outcome": decision.outcome,
        "claimed": decision.outcome == "placed" and decision.request.claims,
        "message": summary(decision),
        "causes": decision.diagnosis.causes,
        "deciding_cause": decision.deciding_cause,
        "asked": refusals.asked(decision.request),
        "operation": decision.operation,
        "dry_run": decision.request.is_dry_run,
        "instance_uuids": _distinct(uuids),
        "names": _distinct(names),
        "project_ids": _distinct(projects),
        "sizes": [
            {"count": p.count, "resources": dict(p.resources)} for p in decision.request.parts
        ],
        "from_hosts": _distinct(origin.host for origin in decision.origins),
        "to_hosts": _distinct(each.destination.host for each in decision.placements),
    }


def _distinct(names: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))


def log_line(decision: Decision) -> str:
    """Describe a decision for the log: its message, and then fields that a search can match."""
    view = entry(decision)
    fields = {
        "operation": view["operation"],
        "outcome": view["outcome"],
        "cause": view["deciding_cause"],
        "instance": _some(view["instance_uuids"]),
        "name": _some(view["names"]),
        "project": _some(view["project_ids"]),
        "from": _some(view["from_hosts"]),
        "asked": view["asked"],
    }
    pairs = (f"{key}={_quoted(value)}" for key, value in fields.items() if value)
    opening = "Dry run: " * view["dry_run"]
    return " ".join([opening + view["message"], *idle.hints(decision), *pairs])


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LOGGED
    return ",".join(names[:_MOST_LOGGED]) + f",+{rest}" * (rest > 0)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if re.search(r'[ "=]', text) else text


def explanation(decision: Decision) -> dict[str, Any]:
    """Return all that ``explain`` shows of a decision."""
    diagnosis = decision.diagnosis
    return {
        **entry(decision),
        **outcome(decision),
        "driver": decision.driver,
        "request": request.encode(decision.request),
        "hosts": diagnosis.hosts,
        "nearest_miss": diagnosis.nearest_miss and _miss(diagnosis.nearest_miss),
        "finalists": [msgspec.to_builtins(finalist) for finalist in diagnosis.finalists],
        "ignored_hints": list(diagnosis.ignored_hints),
        "refusal": refusals.sentences(decision) if decision.outcome == "refused" else None,
        "meanings": {cause: causes.meaning(cause) for cause in diagnosis.causes}
        | {name: causes.weighs(name) for each in diagnosis.finalists[:1] for name in each.scores},
    }


def why_not(judged: HostVerdict) -> dict[str, Any]:
    """Say why one host would be refused now, or how it would rank, for ``explain --host``."""
    return {
        "message": f"As the fleet is now, {judged.miss.host} {_verdict(judged)}.",
        **_miss(judged.miss),
        "rank": judged.rank,
        "candidates": judged.candidates,
        "finalists": [msgspec.to_builtins(finalist) for finalist in judged.finalists],
    }


def _miss(miss: NearestMiss) -> dict[str, Any]:
    lacks = {cause: words(reason) for cause, reason in miss.lacks.items()}
    return {**msgspec.to_builtins(miss), "lacks": lacks}


def _verdict(judged: HostVerdict) -> str:
    if judged.miss.lacks:
        return refusals.all_lacks(judged.miss)
    able = "has it" if judged.home == judged.miss.host else "could take it"
    if judged.rank is None:
        return f"{able}, as one of {judged.candidates} hosts that chance draws among"
    verdict = f"{able}, and ranks {judged.rank} of {judged.candidates}"
    own, *rivals = judged.finalists
    for rival in rivals:
        if rival.score == own.score:
            return f"{verdict}, level with {rival.host}"
        side = "behind" if rival.score > own.score else "ahead of"
        low, high = sorted((own, rival), key=lambda finalist: finalist.score)
        weigher = max(own.scores, key=lambda name: high.scores[name] - low.scores[name])
        return f"{verdict}, {side} {rival.host}, most of all by {weigher}"
    return verdict
