"""Checks a request against a Nova cloud, and runs its attempts without claiming anything."""

import itertools
import re
import time
from collections.abc import Iterable, Sequence

from oslo_log import log

from scheduler_service.backends.base import DecisionLog
from scheduler_service.exceptions import InvalidRequest, SchedulerError, Unavailable
from scheduler_service.model.decision import Decision
from scheduler_service.model.findings import Findings
from scheduler_service.model.group import Group
from scheduler_service.model.request import Part, Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import fold
from scheduler_service.nova import records
from scheduler_service.nova.candidates import AllocationCandidates
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.insides import SAVING_SECONDS
from scheduler_service.nova.networks import Reach
from scheduler_service.nova.view import ELSEWHERE, Located

LOG = log.getLogger(__name__)

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RETRY_SECONDS = 50  # This is less than a caller waits for its reply.
_RECOUNT_SECONDS = 0.25


def check(request: Request) -> None:
    """Refuse a request that makes no sense in a Nova cloud."""
    for part in request.parts:
        if part.mirrored:
            raise InvalidRequest("with backend = nova, an instance cannot be mirrored")
        if request.claims and part.groups and not request.nova:
            raise InvalidRequest(
                "with backend = nova, only Nova keeps groups: a plain request with one "
                "must be a dry run"
            )
    uuids = map(fold, request.instance_uuids if request.claims else ())
    if odd := next(itertools.filterfalse(_UUID.fullmatch, uuids), None):
        raise InvalidRequest(f"with backend = nova, an instance is named by a UUID, not by {odd}")


def uuids_among(names: Iterable[str]) -> list[str]:
    return list(filter(_UUID.fullmatch, dict.fromkeys(map(fold, names))))


class DryRun:
    """Accepts a decision once the cached data that it relied on is known to be fresh."""

    def __init__(
        self,
        cloud: Cloud,
        decisions: DecisionLog,
        settings: Settings,
        request: Request,
        reach: Reach,
    ) -> None:
        self._cloud, self._view, self._decisions = cloud, cloud.view, decisions
        self._request, self._reach = request, reach
        self._own = uuids_among(request.instance_uuids)
        self._candidates = AllocationCandidates(cloud.placement, cloud.view, settings, request)
        self._located: dict[str, Located] = {}
        self._verified: set[str] = set()
        self._began = time.monotonic()
        self._give_up_at: float | None = None
        self._is_caught_up = False
        self._needs_hardware = not request.is_rebuild and any(
            part.requirements.hardware for part in request.parts
        )
        self._may_count_twice = False
        self._recount_until = self._began + SAVING_SECONDS

    def refresh(self) -> Sequence[Findings]:
        if self._give_up_at and time.monotonic() >= self._give_up_at:
            raise Unavailable("rivals kept taking the hosts that were chosen: try again")
        parts = self._request.parts
        members = {group.id: self._members(group) for part in parts for group in part.groups}
        hinted = (name for part in parts for names in part.hints.values() for name in names)
        others = uuids_among(itertools.chain(hinted, *members.values()))
        self._located = self._view.quick_refresh(self._own, others)
        if self._needs_hardware:
            self._may_count_twice = self._view.hardware_refresh(self._own)
        if any(self._has_lost_members(g, members[g.id]) for part in parts for g in part.groups):
            if not self._catch_up():
                return self.refresh()
            self._require_cells()
        own = (self._located[uuid].where for uuid in self._own)
        is_resize = any(where and where.is_resizing for where in own)
        return [
            self._reach.added_to(self._candidates.findings(number), self._view.hosts)._replace(
                members={g.id: self._live_members(part, members[g.id]) for g in part.groups},
                is_resize=is_resize,
            )
            for number, part in enumerate(parts)
        ]

    def claim(self, decision: Decision) -> Decision | None:
        try:
            if decision.outcome == "placed":
                final = self._accepted(decision) if self._is_verified(decision) else None
            else:
                final = decision if self._is_final(decision) else None
        finally:
            self.close()
        if final is None:
            self._give_up_at = self._give_up_at or time.monotonic() + _RETRY_SECONDS
            return None
        try:
            self._decisions.record(final)
        except SchedulerError as error:  # Any claim stands, so the caller must still be answered.
            LOG.error("The decision cannot be stored for explain: %s", error)
        return final

    def close(self) -> None:
        """Drop the room that a decision reserved in memory, in favour of Placement's claims."""
        self._view.restate(map(fold, self._request.instance_uuids))

    def _accepted(self, decision: Decision) -> Decision | None:
        """Return the decision with its providers chosen, or None if they cannot hold it."""
        return self._candidates.allocated(decision)

    def _members(self, group: Group) -> list[str]:
        """Return the members that the caller listed, and those that Nova's database lists now."""
        listed = self._request.nova.members if self._request.nova else ()
        stored = self._cloud.api.members(group.id) if uuids_among([group.id]) else ()
        return uuids_among([*listed, *stored])

    def _live_members(self, part: Part, members: Iterable[str]) -> tuple[str, ...]:
        """Return the names of the members' records, leaving out members that are on no node.

        A deleted member is left out even if Placement still holds its claim.
        """
        own = set(map(fold, part.instance_uuids))
        return tuple(
            name
            for uuid in members
            if (nodes := self._located[uuid].nodes)
            for name in (uuid, *records.further_names(uuid, 0 if uuid in own else len(nodes) - 2))
        )

    def _has_lost_members(self, group: Group, members: Iterable[str]) -> bool:
        """Return whether the instance must join a member that is on a host we cannot see."""
        is_lost = any(ELSEWHERE in self._located[uuid].nodes for uuid in members)
        return group.stays_together and is_lost

    def _catch_up(self) -> bool:
        """Bring the view fully up to date. Return whether it already was."""
        if self._is_caught_up:
            return True
        self._view.full_refresh(since=self._began)
        if not self._cloud.source.sees_freed_room:
            self._candidates.find_freed_room()
        self._is_caught_up = True
        return False

    def _require_cells(self) -> None:
        cells = {part.cell for part in self._request.parts}
        if troubles := [text for cell in cells for text in self._cloud.cells.troubles(cell)]:
            raise Unavailable(f"no host was found, but {troubles[0]}", service="a cell")

    def _is_final(self, refusal: Decision) -> bool:
        """Return whether a refusal stands. It does not if a fresher view might find room."""
        if refusal.outcome == "timeout" or any(p.unsupported for p in refusal.request.parts):
            return True
        if not self._catch_up() or self._candidates.ask_about_all():
            return False
        if self._may_count_twice and time.monotonic() < self._recount_until:
            time.sleep(_RECOUNT_SECONDS)
            self._candidates.forget()
            return False
        self._require_cells()
        return True

    def _is_verified(self, decision: Decision) -> bool:
        """Return whether our copies of the chosen hosts' providers were up to date."""
        roots = {each.uuid for p in decision.placements for each in p.choices} - self._verified
        self._verified |= roots
        changed = roots and self._cloud.source.verify(self._view.cache.providers, roots)
        self._view.invalidate(changed or ())
        return not changed
