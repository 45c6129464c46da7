"""Lists and sums up the fleet. A view copies what it needs in its turn, and then works on that."""

from collections.abc import Collection
from functools import partial
from importlib import metadata
from typing import Any

from msgspec import structs

from scheduler_service.formats import (
    fleet_file,
    idle,
    lists,
    views,
)
from scheduler_service.manager.planning import Planning
from scheduler_service.model import edits
from scheduler_service.model.fleet import Fleet
from scheduler_service.model.state import State
from scheduler_service.model.values import Bools
from scheduler_service.planning.occupancy import Occupancy

_VERSION = metadata.version("scheduler_service")


class Views(Planning):
    def disputed(self) -> list[str]:
        """Return the uuids of the instances that hold room which a fleet file cannot list."""
        in_doubt = self._hosts.read(lambda s, _: [s.instances[key] for key in s.in_doubt])
        return sorted(instance.uuid for instance in in_doubt if instance.disputed)

    def export_fleet(self) -> dict[str, Any]:
        self._catch_up()
        hosts, aggregates, instances = self._hosts.read(
            lambda s, _: (
                list(s.hosts.values()),
                list(s.aggregates.values()),
                list(s.instances.values()),
            )
        )
        now, ttl = self._clock(), self.settings.build_failure_ttl
        hosts = [structs.replace(host, failed_builds=host.failures(now, ttl)) for host in hosts]
        return fleet_file.encode(hosts, aggregates, instances)

    def hosts(self, name: str | None = None) -> list[dict[str, Any]]:
        records, fleet = self._hosts.read(
            lambda s, _: (edits.require_host(s, name) if name else list(s.hosts.values()), s.fleet)
        )
        return views.hosts(records, fleet, self.settings, self._clock())

    def claims(self, host: str | None = None) -> list[dict[str, Any]]:
        def copy(state: State, _: float) -> tuple[Any, Any, Any]:
            if not host:
                return list(state.instances.values()), dict(state.hosts), set(state.hosts)
            nodes = {node.key for node in edits.require_host(state, host)}
            found = {each.key: each for node in nodes for each in state.instances_on(node)}
            named = (key for each in found.values() for c in each.holdings for key in c.nodes)
            return found.values(), {key: state.hosts[key] for key in named}, nodes

        return views.claims(*self._hosts.read(copy))

    def host_page(self, query: lists.HostQuery) -> lists.Page:
        return self._hosts.read(lambda state, now: lists.hosts(state, query, self.settings, now))()

    def claim_page(self, query: lists.ClaimQuery) -> lists.Page:
        return self._hosts.read(lambda state, _: lists.claims(state, query))

    def aggregate_page(self, query: lists.AggregateQuery) -> lists.Page:
        return self._hosts.read(lambda state, _: lists.aggregates(state, query))

    def group_page(self, query: lists.GroupQuery) -> lists.Page:
        return self._ask_sandbox(partial(lists.groups, query=query), for_moves=False)

    def status(self) -> dict[str, Any]:
        status, fleet, conflicts, now = self._hosts.read(
            lambda state, now: (self._status(state, now), state.fleet, views.conflicts(state), now)
        )
        unseen = [{"kind": t.kind, "message": t.message} for t in self.backend.troubles()]
        warnings = unseen + conflicts + views.warnings(fleet, self.settings, now)
        warnings += self.idle_metadata()
        return status | {"zones": views.zones(self._occupancy(fleet, now)), "warnings": warnings}

    def idle_metadata(
        self, names: Collection[str] | None = None, with_labels: bool = False
    ) -> list[dict[str, Any]]:
        """Warn of each key whose rule is off, in these aggregates' metadata or in that of all."""
        stored = self._hosts.read(lambda state, _: dict(state.aggregates))
        chosen = stored.keys() if names is None else stored.keys() & names
        return idle.metadata(map(stored.__getitem__, chosen), self.rulebook, with_labels)

    def occupancy(self) -> Occupancy:
        return self._hosts.read(lambda state, now: self._occupancy(state.fleet, now))

    def _occupancy(self, fleet: Fleet, now: float) -> Occupancy:
        return Occupancy(fleet, fleet.usable(now, self.settings.service_down_time))

    def liveness(self) -> tuple[Fleet, Bools]:
        """Return the fleet, and flags for the hosts that are up."""
        fleet, now = self._hosts.read(lambda state, now: (state.fleet, now))
        return fleet, fleet.up(now, self.settings.service_down_time)

    def _status(self, state: State, now: float) -> dict[str, Any]:
        return {
            "version": _VERSION,
            "driver": self.settings.driver,
            "database": self.backend.fleet.location,
            **views.totals(state, self.settings, now),
            "audit": self._audit,
        }
