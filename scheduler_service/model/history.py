"""What has happened, and questions about it."""

from dataclasses import dataclass

from scheduler_service.model.decision import Decision
from scheduler_service.model.values import fold


@dataclass(frozen=True)
class Release:
    """Instances whose last claims have gone: released, reverted, deleted or lapsed."""

    uuids: tuple[str, ...]


Event = Decision | Release


@dataclass(frozen=True)
class Query:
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
