"""The events that the history records, and queries that search it."""

from dataclasses import dataclass

from scheduler_service.model.decision import Decision
from scheduler_service.model.values import fold


@dataclass(frozen=True)
class Release:
    """Instances whose last claim has gone, by release, revert, deletion or expiry."""

    uuids: tuple[str, ...]


Event = Decision | Release


@dataclass(frozen=True)
class Query:
    """Selects decisions by time, by instance, or by their having placed nothing."""

    since: float = 0.0
    instance: str | None = None
    only_unplaced: bool = False

    def matches(self, decision: Decision) -> bool:
        named = map(fold, decision.request.instance_uuids)
        return (
            decision.decided_at >= self.since
            and not (self.only_unplaced and decision.outcome == "placed")
            and (self.instance is None or fold(self.instance) in named)
        )
