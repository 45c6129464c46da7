"""Changes hosts and aggregates, on the word of an operator, a host or Nova."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from scheduler_service.formats import (
    views,
)
from scheduler_service.host_manager import Job, Snapshot
from scheduler_service.manager.base import Base
from scheduler_service.model import aggregate_edits, edits, reporting, updates
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.importing import Import
from scheduler_service.model.listing import FleetListing, HostEntry
from scheduler_service.model.state import Changes, State
from scheduler_service.model.updates import AggregateUpdate, Sighting
from scheduler_service.rules import assigning


class Inventory(Base):
    def report_host(
        self, entry: HostEntry, complete: bool = False, totals_only: bool = False
    ) -> bool:
        """Return whether anything changed. Most reports change nothing, and so take no lock."""
        report = partial(
            reporting.report_host, entry=entry, complete=complete, totals_only=totals_only
        )
        changes = partial(self._reported, report)
        self._hosts.require_own_fleet()
        return bool(self._hosts.read(changes) and self._hosts.write(changes))

    def heartbeat(self, host: str) -> None:
        if not self._hosts.knows(host):
            self._hosts.read(lambda state, _: edits.require_host(state, host))
        self._hosts.heartbeat(host)

    def heartbeat_at_once(self, host: str, totals: Mapping[str, object]) -> bool:
        return self._hosts.heartbeat_at_once(host, totals)

    def set_enabled(self, hosts: Sequence[str], enabled: bool, reason: str | None = None) -> None:
        self._hosts.write(lambda state, _: edits.set_enabled(state, hosts, enabled, reason))

    def set_forced_down(self, hosts: Sequence[str], down: bool) -> None:
        self._hosts.write(lambda state, _: edits.set_forced_down(state, hosts, down))

    def hosts_meant(self, *hosts_racks_zones_aggregates: Sequence[str]) -> list[str]:
        return self._hosts.read(lambda s, _: edits.hosts_meant(s, *hosts_racks_zones_aggregates))

    def remove_hosts(self, hosts: Sequence[str], force: bool = False) -> None:
        self._hosts.write(lambda state, _: edits.remove_hosts(state, hosts, force))

    def set_aggregate(self, edit: aggregate_edits.Edit) -> tuple[bool, dict[str, Any]]:
        """Return whether the aggregate is new, and what it has become."""
        self._hosts.require_own_fleet()

        def job(state: State, _: float) -> tuple[tuple[bool, dict[str, Any]], Changes]:
            new = aggregate_edits.amended(state, edit)
            changes = edits.only_news(state, Changes(aggregates={new.name: new}))
            return (new.name not in state.aggregates, views.aggregate(new)), changes

        return self._hosts.run(job)

    def remove_aggregate(self, name: str) -> None:
        self._hosts.write(lambda state, _: aggregate_edits.remove(state, name))

    def import_fleet(
        self, listed: FleetListing, prune: bool = False, force: bool = False
    ) -> Changes:
        """Work the import out on a snapshot. Under the lock, redo only what has changed since."""
        self._hosts.require_own_fleet()

        def prepare(snapshot: Snapshot) -> Job[Changes | None]:
            draft = Import(
                snapshot.state, listed, snapshot.now, self.settings.claim_ttl, prune, force
            )

            assign = partial(assigning.assigned, settings=self.settings, strict=True)
            assigned = assign(snapshot.state, draft.changes)
            has_hardware = assigned is not draft.changes

            def job(state: State, _: float) -> tuple[Changes | None, Changes]:
                changes, since = draft.revised(state, snapshot.since), snapshot.since
                if changes is not None and (has_hardware or len(state.fleet.contents.codes)):
                    is_stale = since.hosts or since.instances or since.trails
                    changes = assign(state, changes) if is_stale else assigned
                return changes, changes or Changes()

            return job

        return self._hosts.run_prepared(prepare)

    def own_fleet(self) -> Fleet:
        """Return the fleet as it is now, unless it is a cloud's, into which nothing is imported."""
        self._hosts.require_own_fleet()
        return self._hosts.read(lambda state, _: state.fleet)

    def try_import(self, listed: FleetListing, prune: bool, force: bool) -> tuple[State, Changes]:
        """Return the state that an import would meet, and what it would change there."""
        self._hosts.require_own_fleet()
        state, now = self._hosts.read(lambda state, now: (state.copy(), now))
        changes = Import(state, listed, now, self.settings.claim_ttl, prune, force).changes
        return state, assigning.assigned(state, changes, self.settings, strict=True)

    # Every worker gets a copy of Nova's casts. Of those with the same ``once``, one takes effect.
    # If the fleet is not our own, they are passed over, as the same news is read from the cloud.

    def instances_seen(
        self, host: str, seen: Sequence[Sighting], complete: bool, once: str | None
    ) -> None:
        if self.backend.store:
            report = partial(updates.instances_seen, host=host, listed=seen, complete=complete)
            self._hosts.write(partial(self._reported, report), once)

    def instance_gone(self, host: str, uuid: str, once: str | None) -> None:
        self.backend.fleet.refresh(suspects=[uuid])
        if self.backend.store:
            self._edit_claims(lambda e: updates.instance_gone(e, host, uuid), once)

    def update_aggregates(self, aggregates: Sequence[AggregateUpdate], once: str | None) -> None:
        self._hear(lambda state: updates.update_aggregates(state, aggregates), once)

    def delete_aggregate(self, aggregate: AggregateUpdate, once: str | None) -> None:
        self._hear(lambda state: updates.delete_aggregate(state, aggregate), once)

    def _hear(self, news: Callable[[State], Changes], once: str | None) -> None:
        if self.backend.store:
            self._hosts.write(lambda state, _: news(state), once)
