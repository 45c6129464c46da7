"""The events that the history records, and queries that search it."""

from dataclasses import dataclass

from scheduler_service.model.decision import Decision
from scheduler_service.model.values import fold


@dataclass(frozen=True)
class Release:
    """Instances whose last claim has gone, by release, revert, deletion or expiry."""

    uuids: tuple[str, ...]


Event = Decision | Release
Position = tuple[int, int]  # This is a decision's place in the order of all the events.


@dataclass(frozen=True)
class Query:
    """Selects decisions by time, by what they name, or by their outcome."""

    since: float = 0.0
    instance: str | None = None
    only_unplaced: bool = False
    outcome: str | None = None
    request_id: str | None = None
    project_id: str | None = None
    before: Position | None = None  # This goes on from where an earlier search was left.

    def matches(self, position: Position, decision: Decision) -> bool:
        named = map(fold, decision.request.instance_uuids)
        return (
            decision.decided_at >= self.since
            and not (self.only_unplaced and decision.outcome == "placed")
            and (self.instance is None or fold(self.instance) in named)
            and self.outcome in (None, decision.outcome)
            and self.request_id in (None, decision.request_id)
            and self.project_id in (None, *(part.project_id for part in decision.request.parts))
            and (self.before is None or position < self.before)
        )
