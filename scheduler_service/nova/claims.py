"""Writes a batch's claims to Placement, all or nothing, and can undo them."""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

from oslo_log import log

from scheduler_service.exceptions import SchedulerError, Unavailable
from scheduler_service.model.values import Resources
from scheduler_service.nova.client import ServerError
from scheduler_service.nova.placement import PlacementClient, Rejected
from scheduler_service.nova.providers import Consumer

LOG = log.getLogger(__name__)

_NOBODY = "00000000-0000-0000-0000-000000000000"  # Placement's own default project and user.
_SECONDS_PER_INSTANCE = 0.2
_ATTEMPTS = 5
_UNDO_PAUSE_SECONDS = 0.5


class Wanted(NamedTuple):
    """The allocations to write for one instance, and what the instance held before."""

    before: Consumer
    allocations: Mapping[str, Resources]  # By provider.
    project_id: str | None
    user_id: str | None


class NoRoom(Exception):
    """A provider is full or gone, or too many rivals are writing to it."""


class ClaimBatch:
    """The claims of one decision, which are written to Placement in a single call."""

    def __init__(self, placement: PlacementClient, wanted: Mapping[str, Wanted]) -> None:
        self._placement, self.wanted = placement, wanted
        self._generations = {uuid: each.before.generation for uuid, each in wanted.items()}

    def additions(self) -> set[tuple[str, str]]:
        """Return each (provider, resource class) of which an instance claims more than before."""
        return {
            (provider, name)
            for each in self.wanted.values()
            for provider, resources in each.allocations.items()
            for name, amount in resources
            if amount > dict(each.before.allocations.get(provider, ())).get(name, 0)
        }

    def claim(self) -> None:
        claims = {uuid: each.allocations for uuid, each in self.wanted.items()}
        for _ in range(_ATTEMPTS):
            try:
                return self._post(claims, self._generations)
            except Rejected as answer:
                self._prepare_to_repeat(answer)
            except Unavailable as error:
                if isinstance(error, ServerError) and error.status == 500:
                    self._restore(self.wanted)  # Placement itself answered, so it has finished.
                else:
                    self._undo_unanswered()
                raise
        raise NoRoom("")

    def _prepare_to_repeat(self, answer: Rejected) -> None:
        """Raise an error, unless Placement may accept the rejected claims at another attempt."""
        if _is_consumer_conflict(answer):
            unseen = [uuid for uuid, number in self._generations.items() if number is None]
            if not (unseen and "expected 0 " in answer.detail):
                raise SchedulerError(
                    f"another request has just changed the claim of {', '.join(self.wanted)}"
                )
            # A claim on an unknown provider leaves its consumer behind, and the API hides that.
            self._generations |= dict.fromkeys(unseen, 0)
        elif answer.code != "placement.concurrent_update":
            if answer.status == 409 or "does not exist" in answer.detail:
                raise NoRoom(answer.detail)
            raise answer

    def undo(self) -> None:
        if not self._restore(self.wanted) and len(self.wanted) > 1:
            for uuid in self.wanted:  # Placement does not say whose claim has changed since.
                self._restore([uuid])

    def _undo_unanswered(self) -> None:
        """Undo a write that got no answer: Placement may have applied it, or be about to."""
        for _ in range(_ATTEMPTS):
            if self._restore(self.wanted):
                return
            time.sleep(_UNDO_PAUSE_SECONDS)
        LOG.warning("Placement may yet write unanswered claims for %s", ", ".join(self.wanted))

    def _restore(self, uuids: Collection[str]) -> bool:
        """Restore these instances' earlier allocations, and return whether that was done.

        The consumer generations ensure that only our own write can be undone.
        """
        claims = {uuid: self.wanted[uuid].before.allocations for uuid in uuids}
        generations = {uuid: (self._generations[uuid] or 0) + 1 for uuid in uuids}
        for _ in range(_ATTEMPTS):
            try:
                self._post(claims, generations)
                return True
            except SchedulerError as error:
                if isinstance(error, Rejected) and _is_consumer_conflict(error):
                    return False
                reason = error
            time.sleep(_UNDO_PAUSE_SECONDS)
        LOG.error("Placement may still hold claims for %s: %s", ", ".join(uuids), reason)
        raise Unavailable(str(reason), service=self._placement.name)

    def _post(
        self, claims: Mapping[str, Mapping[str, Resources]], generations: Mapping[str, int | None]
    ) -> None:
        body = {
            uuid: {
                "allocations": {p: {"resources": dict(held)} for p, held in allocations.items()},
                "project_id": self.wanted[uuid].project_id or _NOBODY,
                "user_id": self.wanted[uuid].user_id or _NOBODY,
                "consumer_generation": generations[uuid],
            }
            for uuid, allocations in claims.items()
        }
        self._placement.post("/allocations", body, _SECONDS_PER_INSTANCE * len(body))


def _is_consumer_conflict(answer: Rejected) -> bool:
    return "consumer generation conflict" in answer.detail
