"""The events that the history records, and queries that search it."""

from dataclasses import dataclass

from scheduler_service.model.decision import Decision, Subject
from scheduler_service.model.values import fold


@dataclass(frozen=True)
class Release:
    """Instances whose last claim has gone, by release, revert, deletion or expiry."""

    uuids: tuple[str, ...]


Event = Decision | Release
Position = tuple[int, int]  # This is a decision's place in the order of all the events.


@dataclass(frozen=True)
class Query:
    """Selects decisions by time, by the instances that they are about, or by what they did."""

    since: float = 0.0
    instance: str | None = None
    only_unplaced: bool = False
    outcome: str | None = None
    request_id: str | None = None
    project_id: str | None = None
    name: str | None = None
    # The instances that have that name now. The decision that created one did not know its name.
    bearers: tuple[str, ...] = ()
    cause: str | None = None  # The deciding cause of a refusal.
    operation: str | None = None
    dry_run: bool | None = None
    before: Position | None = None  # This goes on from where an earlier search was left.

    @property
    def causes(self) -> list[str]:
        """The spellings of the cause to look for, as a resource class may be in lower case."""
        return list({self.cause, self.cause.upper()}) if self.cause else []

    def matches(self, position: Position, decision: Decision) -> bool:
        return (
            decision.decided_at >= self.since
            and not (self.only_unplaced and decision.outcome == "placed")
            and self.outcome in (None, decision.outcome)
            and self.request_id in (None, decision.request_id)
            and self.operation in (None, decision.operation)
            and self.dry_run in (None, decision.request.is_dry_run)
            and (self.cause is None or decision.deciding_cause in self.causes)
            and any(map(self._is_about, decision.subjects))
            and (self.before is None or position < self.before)
        )

    def _is_about(self, subject: Subject) -> bool:
        key, name = fold(subject.instance_uuid or ""), fold(subject.name or "")
        return (
            (self.instance is None or fold(self.instance) == key)
            and self.project_id in (None, subject.project_id)
            and (self.name is None or fold(self.name) == name or key in map(fold, self.bearers))
        )
