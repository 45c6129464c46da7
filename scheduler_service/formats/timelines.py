"""The story of one instance: the decision that placed it, among all those that name it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import decisions
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Query
from scheduler_service.model.values import fold

View = dict[str, Any]

_MOST_SHOWN = 50
_MOST_BEARERS = 10


def explanation(
    uuid: str, hosts: Sequence[str], newest_first: Iterator[Decision]
) -> tuple[Decision | None, View] | None:
    """Explain an instance that is on these hosts. Return None if nothing is known of it."""
    latest = list(itertools.islice(newest_first, _MOST_SHOWN + 1))
    own = {
        "instance_uuid": uuid,
        "current_hosts": hosts,
        "history": [_entry(decision, uuid) for decision in reversed(latest[:_MOST_SHOWN])],
        "history_cut_short": len(latest) > _MOST_SHOWN,
    }
    for decision in itertools.chain(latest, newest_first):
        if not hosts or (decision.request.claims and decision.host_of(uuid) in hosts):
            return decision, decisions.explanation(decision) | own
    if not hosts:
        return None
    reason = "it was imported, reported or moved by a plan, or placed more than decision_ttl ago"
    message = f"{uuid} is on {hosts[0]}, by no stored decision: {reason}."
    return None, {"request_id": None, "message": message} | own


def _entry(decision: Decision, uuid: str) -> View:
    """Return a decision's entry, without the names and hosts of the rest of its batch."""
    origins = [each for each in decision.origins if fold(each.instance_uuid) == fold(uuid)]
    part = next(p for p in decision.request.parts if fold(uuid) in map(fold, p.instance_uuids))
    return decisions.entry(decision) | {
        "instance_uuids": [uuid],
        "names": [origin.name for origin in origins if origin.name],
        "sizes": [{"count": 1, "resources": dict(part.resources)}],
        "from_hosts": [origin.host for origin in origins if origin.host],
        "to_hosts": [host] if (host := decision.host_of(uuid)) else [],
    }


def bearers(search: Callable[[Query], Iterator[Decision]], name: str) -> list[str]:
    """Return the instances that had this name in the latest decisions that mention it."""
    latest = itertools.islice(search(Query(name=name)), _MOST_SHOWN)
    origins = (origin for decision in latest for origin in decision.origins)
    named = (each.instance_uuid for each in origins if fold(each.name or "") == fold(name))
    return list({fold(uuid): uuid for uuid in named}.values())


def refuse_several(uuids: Sequence[str], name: str) -> None:
    if len(uuids) > 1:
        some = ", ".join(sorted(uuids)[:_MOST_BEARERS]) + ", ..." * (len(uuids) > _MOST_BEARERS)
        raise InvalidRequest(f"{len(uuids)} instances are named {name}, so give a uuid: {some}")
