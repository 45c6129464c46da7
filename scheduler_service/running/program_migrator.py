"""Moves the instances of our own fleet with the operator's program, and settles their claims."""

import json
import math
from collections.abc import Collection, Sequence
from contextlib import suppress

import msgspec

from scheduler_service.backends.migrator import Attempt, Ending, HostStatus, Migrator
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.manager import Manager
from scheduler_service.model.claim import Claim, Instance
from scheduler_service.model.values import fold
from scheduler_service.planning.plan import Move
from scheduler_service.running import programs
from scheduler_service.running.programs import Fate, Programs
from scheduler_service.running.rehearsal import ends_after, node_of

_RENEWALS_PER_TTL = 4


class ProgramMigrator(Migrator):
    holds_claims, poll_seconds, settling_seconds = True, 0.25, 0.0

    def __init__(self, manager: Manager, jobs: Programs, command: Sequence[str]) -> None:
        self._manager, self._jobs, self._command = manager, jobs, command
        self._renewed_at = dict[str, float]()

    def hosts(self) -> dict[str, HostStatus]:
        """A host of several nodes counts as enabled only if they all are."""
        nodes = sorted(self._manager.hosts(), key=lambda node: not node["enabled"])
        return {
            fold(node["host"]): HostStatus(
                node["host"], node["enabled"], node["disabled_reason"], node["up"]
            )
            for node in nodes
        }

    def set_enabled(self, hosts: Sequence[str], enabled: bool, reason: str | None) -> None:
        self._manager.set_enabled(hosts, enabled, reason)

    def start(self, attempt: Attempt, move: Move) -> None:
        claims = self._manager.claims(move.target)
        is_ours = (move.instance_uuid, "pending")
        claim = next((c for c in claims if (c["instance_uuid"], c["state"]) == is_ours), None)
        if claim is None:
            raise InvalidRequest("its claim ended before the move could start")
        details = msgspec.to_builtins(move) | {"assignment": claim.get("assignment")}
        command = [*self._command, move.instance_uuid, move.source, move.target, move.how]
        self._jobs.start(attempt.job, command, {"SCHEDULER_MOVE": json.dumps(details)})

    def follow(self, attempt: Attempt) -> Ending:
        if (fate := self._jobs.fate(attempt.job)) == "running":
            return Ending("under_way")
        if instance := self._manager.instance(attempt.instance_uuid):
            with suppress(InvalidRequest):  # A caller or a host's report has settled it meanwhile.
                self._settle(attempt, instance, fate)
        if not (instance := self._manager.instance(attempt.instance_uuid)):
            return Ending("deleted")
        if _is_there(instance.confirmed, attempt):
            return Ending("moved")
        if fate == "elsewhere" and _is_there(instance.pending, attempt):
            return Ending(
                "under_way",
                f"Its program's files, {attempt.job}.*, are out of this run's reach. If it has "
                "ended, settle the move with `claim confirm` or `claim revert`.",
            )
        if fate in (0, "elsewhere"):
            return Ending("failed", "Its claim was reverted or replaced while its program ran.")
        return Ending("failed", programs.failure(attempt.job, fate))

    def _settle(self, attempt: Attempt, instance: Instance, fate: Fate) -> None:
        """Confirm or revert by the exit status. With none, only both hosts' reports can tell."""
        uuids, claim = [instance.uuid], instance.pending
        if claim and _is_there(claim, attempt):
            ids = [claim.id] if claim.id else None
            # A guest can be seen at both ends of a migration that then fails.
            has_moved = claim.seen_at is not None and instance.claims[0].unreported
            if fate == 0 or (has_moved and not isinstance(fate, int)):
                self._manager.confirm(uuids, ids)
            elif isinstance(fate, int):
                self._manager.revert(uuids, ids)
        elif fate == 0 and instance.lapsed_to:  # No run was alive to renew the claim.
            ends = ends_after(instance.claims[0], attempt.role, attempt.node)
            self._manager.confirm_lapsed(instance.uuid, ends)

    def keep(self, uuids: Collection[str]) -> None:
        now, period = self._manager.now(), self._manager.settings.claim_ttl / _RENEWALS_PER_TTL
        if any(abs(now - self._renewed_at.get(uuid, -math.inf)) >= period for uuid in uuids):
            with suppress(InvalidRequest):  # One has just ended, so the next call tries again.
                self._manager.renew(self._moving(uuids))
                self._renewed_at = dict.fromkeys(uuids, now)

    def give_up(self, uuids: Collection[str]) -> None:
        self._manager.revert(self._moving(uuids))

    def _moving(self, uuids: Collection[str]) -> list[str]:
        instances = filter(None, map(self._manager.instance, uuids))
        return [each.uuid for each in instances if each.confirmed and each.pending]


def _is_there(claim: Claim | None, attempt: Attempt) -> bool:
    return claim is not None and node_of(claim, attempt.role) == attempt.node
