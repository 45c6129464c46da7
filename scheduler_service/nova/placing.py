"""One request on a Nova cloud: look, decide, claim in Placement, and try again if overtaken."""

import itertools
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from msgspec import structs

from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import InvalidRequest, Unavailable
from scheduler_service.formats.flavors import beyond_placement
from scheduler_service.model.decision import Decision, Destination
from scheduler_service.model.host import node_key
from scheduler_service.model.request import Part, Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Resources, fold
from scheduler_service.nova import groups, records
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.candidates import AllocationCandidates
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.claims import ClaimBatch, NoRoom, Wanted
from scheduler_service.nova.placement import PlacementClient
from scheduler_service.nova.providers import ProviderSource, amounts
from scheduler_service.nova.view import ELSEWHERE, Located, View

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RETRY_SECONDS = 50  # Less than a caller waits.
_STRIKES = 3  # Then a host that seems to have room, and has not changed, is believed to have none.
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 1.0


@dataclass(frozen=True)
class Cloud:
    api: ApiDatabase
    cells: Cells
    placement: PlacementClient
    source: ProviderSource
    view: View


def check(request: Request) -> None:
    for part in request.parts:
        if part.mirrored:
            raise InvalidRequest("with backend = nova, an instance cannot be mirrored")
        if request.claims and part.group and not part.self_contained:
            raise InvalidRequest(
                "with backend = nova, only Nova keeps groups: a plain request with one "
                "must be a dry run"
            )
    uuids = map(fold, request.instance_uuids if request.claims else ())
    if odd := next(itertools.filterfalse(_UUID.fullmatch, uuids), None):
        raise InvalidRequest(f"with backend = nova, an instance is named by a UUID, not by {odd}")


def uuids_among(names: Iterable[str]) -> list[str]:
    return list(filter(_UUID.fullmatch, dict.fromkeys(map(fold, names))))


class Placing:
    def __init__(
        self, cloud: Cloud, settings: Settings, call: Call, decide: Callable[[Request], Decision]
    ) -> None:
        self._cloud, self._view = cloud, cloud.view
        self._call, self._decide = call, decide
        parts = (
            structs.replace(p, unsupported=beyond_placement(p.unsupported))
            for p in call.request.parts
        )
        self._request = structs.replace(call.request, parts=tuple(parts))
        self._own = uuids_among(call.request.instance_uuids)
        self._began = time.monotonic()
        self._candidates = AllocationCandidates(
            cloud.placement, cloud.view, settings, self._request
        )
        self._is_caught_up = False
        self._verified: set[str] = set()
        self._strikes: Counter[tuple[str, int]] = Counter()  # By node and generation.
        self._pause = _FIRST_PAUSE_SECONDS

    def run(self, earlier: Callable[[], Iterable[Decision]]) -> tuple[Decision, bool]:
        """The decision, and whether it is a new one rather than one of those ``earlier``."""
        give_up_at = None
        while give_up_at is None or time.monotonic() < give_up_at:
            parts = [self._with_members(part) for part in self._request.parts]
            named = (name for p in parts for name in itertools.chain(p.members, *p.hints.values()))
            located = self._view.quick_refresh(self._own, uuids_among(named))
            if any(self._has_new_claim(located[uuid]) for uuid in self._own):
                for decision in filter(self._stands_for(located), earlier()):
                    return decision, False
            try:
                outcome = self._attempt(parts, located)
            finally:
                self._view.restate(map(fold, self._request.instance_uuids))
            if outcome:
                asked = self._request.storable()
                return structs.replace(outcome, call=self._call.fingerprint, request=asked), True
            give_up_at = give_up_at or time.monotonic() + _RETRY_SECONDS
        raise Unavailable("rivals kept taking the hosts that were chosen: try again")

    def _with_members(self, part: Part) -> Part:
        if not (part.group and uuids_among([part.group.id])):
            return part
        members = uuids_among([*part.members, *self._cloud.api.members(part.group.id)])
        return structs.replace(part, members=tuple(members))

    def _has_new_claim(self, instance: Located) -> bool:
        is_leaving = instance.where and instance.where.migration and len(instance.nodes) == 1
        return bool(instance.consumer.allocations) and not (is_leaving and self._kept(instance))

    def _stands_for(self, located: Mapping[str, Located]) -> Callable[[Decision], bool]:
        """Tells the decision of an earlier copy of this call, if its claims are still there."""
        return lambda decision: (
            decision.call == self._call.fingerprint
            and decision.outcome == "placed"
            and self._request.claims
            and all(node in located[uuid].nodes for uuid, node in _chosen(decision).items())
        )

    def _attempt(self, parts: list[Part], located: Mapping[str, Located]) -> Decision | None:
        """``None`` if something has been learnt that calls for another."""
        if any(self._has_lost_members(part, located) for part in parts):
            if not self._catch_up():
                return None
            self._require_cells()
        spent = tuple(node for (node, _), count in self._strikes.items() if count >= _STRIKES)
        asked = (structs.replace(_alive(p, located), tried=p.tried + spent) for p in parts)
        narrowed = self._candidates.narrowed(asked)
        decision = self._decide(structs.replace(self._request, parts=narrowed))
        if decision.outcome != "placed":
            return decision if self._is_final(decision) else None
        if not self._is_verified(decision.destinations):
            return None
        if self._request.claims and any(groups.is_hard(part.group) for part in parts):
            # The conductor would claim an alternate later, and without a look at the group.
            decision = structs.replace(decision, choices=tuple(c[:1] for c in decision.choices))
        if not (allocated := self._candidates.allocated(decision)):
            return None
        return allocated if not self._request.claims or self._claim(allocated, located) else None

    def _has_lost_members(self, part: Part, located: Mapping[str, Located]) -> bool:
        is_affine = part.group and part.group.policy == "affinity"
        return bool(is_affine) and any(
            ELSEWHERE in located[m].nodes for m in uuids_among(part.members)
        )

    def _catch_up(self) -> bool:
        """Bring the view fully up to date. Say whether it was already."""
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
            raise Unavailable(f"no host was found, but {troubles[0]}")

    def _is_final(self, refusal: Decision) -> bool:
        if refusal.outcome == "timeout" or any(p.unsupported for p in refusal.request.parts):
            return True
        if not self._catch_up() or self._candidates.ask_about_all():
            return False
        self._require_cells()
        return True

    def _is_verified(self, destinations: Iterable[Destination]) -> bool:
        roots = {destination.uuid for destination in destinations} - self._verified
        self._verified |= roots
        changed = roots and self._cloud.source.verify(self._view.cache.providers, roots)
        self._view.invalidate(changed or ())
        return not changed

    def _claim(self, decision: Decision, located: Mapping[str, Located]) -> bool:
        batch = ClaimBatch(self._cloud.placement, dict(self._wanted(decision, located)))
        providers = {uuid for wanted in batch.wanted.values() for uuid in wanted.allocations}
        is_kept = False
        try:
            began = time.monotonic()
            batch.claim()
            self._view.record({uuid: wanted.allocations for uuid, wanted in batch.wanted.items()})
            try:
                is_kept = not (
                    self._overfills(batch, time.monotonic() - began)
                    or self._breaks_a_group(decision, located)
                )
            finally:
                if not is_kept:
                    batch.undo()
        except NoRoom as reason:
            self._strikes.update(
                (node_key(blamed.host, blamed.nodename), provider.generation)
                for blamed in decision.destinations
                if blamed.uuid in str(reason)
                and (provider := self._view.cache.providers.get(blamed.uuid))
            )
        finally:
            if not is_kept:
                self._view.invalidate(providers, self._own)
        if not is_kept:
            time.sleep(random.uniform(0, self._pause))  # Or two who undid each other meet again.
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._candidates.forget()
            self._began, self._is_caught_up = time.monotonic(), False
        return is_kept

    def _overfills(self, batch: ClaimBatch, seconds_taken: float) -> bool:
        """Placement can grant the same room to two claims that reach it together.

        Of two of ours, the later sees the earlier. Nova's would not look, so where room is short,
        one that is under way is given the time to land.
        """
        if self._view.is_tight(stocks := batch.additions()):
            time.sleep(min(2 * seconds_taken, _LONGEST_PAUSE_SECONDS))
        return self._view.is_overfull(stocks)

    def _wanted(
        self, decision: Decision, located: Mapping[str, Located]
    ) -> Iterator[tuple[str, Wanted]]:
        offers = self._candidates.of_choices(decision)
        for part in self._request.parts:
            for uuid in map(fold, part.instance_uuids):
                held = {**amounts(next(offers)), **self._kept(located[uuid])}
                yield uuid, Wanted(located[uuid].consumer, held, part.project_id, part.user_id)

    def _kept(self, instance: Located) -> Mapping[str, Resources]:
        """An evacuation keeps what it has. Other moves have handed that to their migration."""
        where, held = instance.where, instance.consumer.allocations
        if not (held and where and where.nodes):
            return {}  # With no host to run on, this is an earlier attempt's.
        migration = uuids_among([where.migration or ""])
        is_handed = any(c.allocations for c in self._cloud.source.consumers(migration).values())
        return {} if is_handed else held

    def _breaks_a_group(self, decision: Decision, located: Mapping[str, Located]) -> bool:
        chosen, before = _chosen(decision), {uuid: each.nodes for uuid, each in located.items()}
        for part in self._request.parts:
            if part.group and groups.is_hard(part.group):
                others = {*uuids_among(self._with_members(part).members)} - chosen.keys()
                now = {uuid: each.nodes for uuid, each in self._view.locate((), others).items()}
                if groups.is_breach(part.group, chosen, before, now):
                    return True
        return False


def _alive(part: Part, located: Mapping[str, Located]) -> Part:
    """A deleted member's claim may outlast it for a while."""
    own = set(map(fold, part.instance_uuids))
    members = (
        name
        for uuid in uuids_among(part.members)
        if (nodes := located[uuid].nodes)
        for name in (uuid, *records.further_names(uuid, 0 if uuid in own else len(nodes) - 2))
    )
    return structs.replace(part, members=tuple(members))


def _chosen(decision: Decision) -> dict[str, str]:
    return {
        fold(uuid or ""): node_key(choice.host, choice.nodename)
        for uuid, (choice, *_) in decision.selections()
    }
