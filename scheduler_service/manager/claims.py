"""Confirms, renews and ends claims."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from scheduler_service.formats import (
    views,
)
from scheduler_service.manager.base import Base
from scheduler_service.model import lifecycle
from scheduler_service.model.claim import Instance
from scheduler_service.model.late_calls import OPERATOR, Sender
from scheduler_service.model.state import Changes
from scheduler_service.model.values import fold


class Claims(Base):
    def instance(self, uuid: str) -> Instance | None:
        return self._hosts.read(lambda state, _: state.instances.get(fold(uuid)))

    def confirm(
        self,
        uuids: Sequence[str],
        claim_ids: Sequence[str] | None = None,
        sender: Sender = OPERATOR,
    ) -> Changes:
        return self._edit_claims(lambda e: lifecycle.confirm(e, uuids, claim_ids, sender))

    def confirm_lapsed(self, uuid: str, nodes: Sequence[str]) -> None:
        arrival = partial(lifecycle.confirm_lapsed, uuid=uuid, nodes=nodes)
        self._hosts.write(partial(self._reported, arrival))

    def renew(self, uuids: Sequence[str]) -> Changes:
        return self._edit_claims(lambda e: lifecycle.renew(e, uuids))

    def revert(
        self,
        uuids: Sequence[str],
        claim_ids: Sequence[str] | None = None,
        sender: Sender = OPERATOR,
        missing_ok: bool = True,
    ) -> Changes:
        return self._edit_claims(
            lambda e: lifecycle.revert(e, uuids, claim_ids, sender, missing_ok)
        )

    def release(
        self, uuids: Sequence[str], sender: Sender = OPERATOR, missing_ok: bool = True
    ) -> None:
        self._edit_claims(lambda e: lifecycle.release(e, uuids, sender, missing_ok))

    def report_build(
        self, uuid: str, succeeded: bool, claim_id: str | None, sender: Sender
    ) -> None:
        ttl = self.settings.build_failure_ttl
        self._edit_claims(
            lambda e: lifecycle.report_build(e, uuid, succeeded, claim_id, sender, ttl)
        )

    def audit_claims(self, fix: bool) -> list[dict[str, Any]]:
        """Return the claims that their hosts' complete reports left out. ``fix`` releases them."""
        self._hosts.require_own_fleet()

        found, hosts = self._hosts.read(lambda s, _: (lifecycle.unreported(s), dict(s.hosts)))
        if fix:
            uuids = [instance.uuid for instance in found]
            released = self._edit_claims(lambda e: lifecycle.release_unreported(e, uuids)).instances
            found = [instance for instance in found if instance.key in released]
        return views.claims([Instance(each.uuid, each.confirmed) for each in found], hosts, hosts)
