"""One request's attempts to claim room in Placement, where rivals may get there first."""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from scheduler_service.backends.base import DecisionLog
from scheduler_service.model.decision import Decision
from scheduler_service.model.findings import Findings
from scheduler_service.model.hardware import HardwareRequest
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Resources, fold
from scheduler_service.nova import groups
from scheduler_service.nova.attempts import DryRun, uuids_among
from scheduler_service.nova.claims import ClaimBatch, NoRoom, Wanted
from scheduler_service.nova.client import ServerError
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.networks import Reach
from scheduler_service.nova.providers import amounts
from scheduler_service.nova.view import Located

# A host that seems to have room, yet rejects this many claims without changing, is passed over.
_MOST_REJECTIONS = 3
_MOST_SERVER_ERRORS = 4
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 1.0


class Claiming(DryRun):
    """Claims in Placement, and undoes a claim that clashes with a rival's.

    A claim clashes if it overfills a host, a NUMA cell or a device, or breaks a group's policy.
    """

    def __init__(
        self,
        cloud: Cloud,
        decisions: DecisionLog,
        settings: Settings,
        request: Request,
        reach: Reach,
    ) -> None:
        super().__init__(cloud, decisions, settings, request, reach)
        self._rejections: Counter[tuple[str, int]] = Counter()  # The key is node and generation.
        self._pause = _FIRST_PAUSE_SECONDS
        self._errors: list[ServerError] = []
        self._failing_nodes: set[str] = set()

    def refresh(self) -> Sequence[Findings]:
        nodes = tuple(n for (n, _), count in self._rejections.items() if count >= _MOST_REJECTIONS)
        nodes += tuple(self._failing_nodes)
        return [findings._replace(rejecting_nodes=nodes) for findings in super().refresh()]

    def _is_final(self, refusal: Decision) -> bool:
        if self._failing_nodes:  # Those nodes had room, so the cloud is not full.
            raise self._errors[-1]
        return super()._is_final(refusal)

    def _accepted(self, decision: Decision) -> Decision | None:
        if any(group.is_hard for part in self._request.parts for group in part.groups):
            # The conductor would claim an alternate later, without checking the group again.
            alone = (structs.replace(each, alternates=()) for each in decision.placements)
            decision = structs.replace(decision, placements=tuple(alone))
        allocated = super()._accepted(decision)
        if allocated is None or self._claim(allocated):
            return allocated
        # A random pause keeps two rivals that both undid their claims from colliding again.
        time.sleep(random.uniform(0, self._pause))
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        self._candidates.forget()
        self._began, self._is_caught_up = time.monotonic(), False
        return None

    def _claim(self, decision: Decision) -> bool:
        """Write the claims to Placement, and return whether they were kept."""
        batch = ClaimBatch(self._cloud.placement, dict(self._wanted(decision)))
        providers = {uuid for wanted in batch.wanted.values() for uuid in wanted.allocations}
        is_kept = False
        try:
            began = time.monotonic()
            batch.claim()
            self._view.record({uuid: wanted.allocations for uuid, wanted in batch.wanted.items()})
            try:
                is_kept = not (
                    self._overfills(batch, time.monotonic() - began)
                    or self._lacks_hardware(decision)
                    or self._breaks_a_group(decision)
                )
            finally:
                if not is_kept:
                    batch.undo()
        except NoRoom as reason:
            self._rejections.update(
                (blamed.key, provider.generation)
                for blamed in {placement.destination for placement in decision.placements}
                if blamed.uuid in str(reason)
                and (provider := self._view.cache.providers.get(blamed.uuid))
            )
        except ServerError as error:
            self._errors.append(error)
            if len(self._errors) >= _MOST_SERVER_ERRORS:
                raise
            if len(self._errors) > 1:  # One error may be chance, but two may be the hosts' fault.
                self._failing_nodes.update(each.destination.key for each in decision.placements)
        finally:
            if not is_kept:
                self._view.invalidate(providers, self._own)
        return is_kept

    def _overfills(self, batch: ClaimBatch, seconds_taken: float) -> bool:
        """Return whether a provider is now overfull.

        Placement can grant the same room to two claims that reach it together. If both are ours,
        the later one sees the earlier here. Nova's scheduler does not look, so where room is short
        we first wait for a claim that may be under way.
        """
        if self._view.is_tight(stocks := batch.additions()):
            time.sleep(min(2 * seconds_taken, _LONGEST_PAUSE_SECONDS))
        return self._view.is_overfull(stocks)

    def _lacks_hardware(self, decision: Decision) -> bool:
        """Return whether a rival took the NUMA cells or devices, which Placement cannot see."""
        if not self._needs_hardware:
            return False
        guests: dict[str, dict[str, HardwareRequest]] = defaultdict(dict)
        parts = (part for part in self._request.parts for _ in range(part.count))
        for part, placement in zip(parts, decision.placements, strict=True):
            # A forced host has no assignment, as it is left to its nova-compute.
            if (chosen := placement.destination).assignment and part.requirements.hardware:
                uuid = fold(placement.instance_uuid or "")
                guests[chosen.uuid][uuid] = part.requirements.hardware
        return bool(guests) and not self._view.still_fit(guests)

    def _wanted(self, decision: Decision) -> Iterator[tuple[str, Wanted]]:
        offers = self._candidates.of_choices(decision)
        user_id = self._request.nova.user_id if self._request.nova else None
        for part in self._request.parts:
            for uuid in map(fold, part.instance_uuids):
                instance = self._located[uuid]
                held = {**amounts(next(offers)), **self._kept(instance)}
                yield uuid, Wanted(instance.consumer, held, part.project_id, user_id)

    def _kept(self, instance: Located) -> Mapping[str, Resources]:
        """Return the allocations that an instance keeps beside its new ones.

        An evacuated instance keeps its old allocations. In any other move, Nova has already
        transferred them to the migration.
        """
        where, held = instance.where, instance.consumer.allocations
        if not (held and where and where.nodes):
            return {}  # It runs on no host, so whatever it holds is left from an earlier attempt.
        migration = uuids_among([where.migration or ""])
        is_handed = any(c.allocations for c in self._cloud.source.consumers(migration).values())
        return {} if is_handed else held

    def _breaks_a_group(self, decision: Decision) -> bool:
        chosen = {fold(p.instance_uuid or ""): p.destination.key for p in decision.placements}
        before = {uuid: each.nodes for uuid, each in self._located.items()}
        for group in (group for part in self._request.parts for group in part.groups):
            if group.is_hard:
                others = {*self._members(group)} - chosen.keys()
                now = {uuid: each.nodes for uuid, each in self._view.locate((), others).items()}
                if groups.is_breach(group, chosen, before, now):
                    return True
        return False
