"""Finds stored decisions, and explains them."""

from typing import Any

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import (
    comparisons,
    decisions,
    lists,
    timelines,
)
from scheduler_service.manager.planning import Planning
from scheduler_service.model import lifecycle
from scheduler_service.model.decision import Decision
from scheduler_service.model.edits import NotFound
from scheduler_service.model.history import Query
from scheduler_service.model.state import State
from scheduler_service.planning.verdict import judge


class History(Planning):
    def explain(
        self, request_id: str | None, uuid: str | None = None, host: str | None = None
    ) -> dict[str, Any]:
        if uuid and not request_id:
            decision, report = self._of_instance(uuid)
            uuid = report["instance_uuid"]  # The caller may have given its name.
        elif request_id and not uuid:
            if not (decision := next(iter(self.backend.decisions.of_request(request_id)), None)):
                raise NotFound(f"no decision is stored for request {request_id}")
            report = decisions.explanation(decision)
        else:
            raise InvalidRequest("name a request or an instance to explain, and not both")
        if host:
            self._catch_up()
            report["why_not"] = decisions.why_not(
                self._work_apart(lambda s: judge(s, decision, uuid, host))
            )
        return report

    def decision_page(self, query: lists.DecisionQuery) -> lists.Page:
        found = self.backend.decisions.positioned(query.search(self.instances_named))
        return lists.decided(found, query)

    def shadow_report(self, since: float, limit: int) -> dict[str, Any]:
        """Count a shadow run's calls by verdict, and list the latest ``limit`` differences."""
        if not (stored := self.backend.comparisons):
            return comparisons.report([], [])
        return comparisons.report(stored.counts(since), stored.differences(since, limit))

    def instances_named(self, name: str) -> list[str]:
        """Return the uuids of the instances that have this name now."""
        self._hosts.require_loaded()
        return self.backend.instances_named(name, self._latest_instances)

    def _of_instance(self, label: str) -> tuple[Decision | None, dict[str, Any]]:
        """Explain the instance that has this uuid, or else the only one that has this name."""
        if found := self._timeline(label):
            return found
        search = self.backend.decisions.search
        named = self.instances_named(label) or timelines.bearers(search, label)
        timelines.refuse_several(named, label)
        if named and (found := self._timeline(named[0])):
            return found
        raise NotFound(f"instance {label} has no claim, and no decision is stored for it")

    def _timeline(self, uuid: str) -> tuple[Decision | None, dict[str, Any]] | None:
        def locate(state: State, _: float) -> list[str]:
            found = lifecycle.find(state, [uuid], missing_ok=True)
            return [state.hosts[claim.node].host for each in found for claim in each.claims]

        stored = self.backend.decisions.search(Query(instance=uuid))
        return timelines.explanation(uuid, self._hosts.read(locate), stored)
