"""Keeps a cached view of the cloud up to date, and hands out what is new as ``Changes``."""

import itertools
import threading
import time
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import structs

from scheduler_service.model.claim import Claim
from scheduler_service.model.hardware import HardwareRequest
from scheduler_service.model.host import Aggregate, Host
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes
from scheduler_service.model.values import Resources
from scheduler_service.nova import records
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.cell import Whereabouts
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.insides import Insides
from scheduler_service.nova.providers import Consumer, ProviderCache, ProviderSource
from scheduler_service.nova.wire import rows

# Each full refresh rereads this many providers in turn, to find changes that leave no trace.
_REREAD_PER_REFRESH = 3
ELSEWHERE = "?"  # This stands for a node that is not in the view.


class Located(NamedTuple):
    """The nodes that an instance is on or moving to, with what its cell and Placement say."""

    nodes: list[str]  # These are node keys.
    where: Whereabouts | None
    consumer: Consumer


class View:
    """A cache of the cloud's hosts, aggregates and claims.

    A *quick refresh* is cheap, and runs before every decision. A *full refresh* runs periodically,
    and finds the changes that a quick one misses. A *hardware refresh* reads the hosts' NUMA cells
    and devices. It follows a periodic refresh, and precedes a decision that needs them.
    """

    def __init__(
        self, api: ApiDatabase, cells: Cells, source: ProviderSource, settings: Settings
    ) -> None:
        self._api, self._cells, self._source = api, cells, source
        self._settings, self._is_detailed = settings, False
        self.cache = ProviderCache()
        self._insides = Insides(api, cells, self.cache, settings)
        self.hosts: dict[str, Host] = {}  # These are the hosts as last published, by uuid.
        self._keys: dict[str, str] = {}  # The uuid of each of those hosts, by its key.
        self._nodes: Mapping[str, Host] = {}
        self._aggregates: Mapping[str, Aggregate] = {}
        self._leftovers: dict[str, list[str]] = {}  # The ``further_names`` in use, by instance.
        self._unclaimed: set[str] = set()  # These instances are on a node where they have no claim.
        self._stale_providers: set[str] = set()
        self._stale_consumers: set[str] = set()
        self._rereading: list[str] = []
        self._refreshed_at = float("-inf")
        self._news = Changes()
        # No server is read under _queue_lock, so take_news never waits for one.
        self._refreshing, self._reading = threading.Lock(), threading.RLock()
        self._queue_lock = threading.Lock()

    def take_news(self) -> Changes:
        """Return the changes that have been found since the last call."""
        with self._queue_lock:
            news, self._news = self._news, Changes()
        return news

    def everything(self, in_detail: bool) -> Changes:
        """Return the whole cloud as changes.

        With ``in_detail``, instances also carry the project, group and requirements that plans
        need.
        """
        with self._reading:
            self._is_detailed = in_detail
            self.take_news()
            self.cache.changed_trees.update(self._nodes)
            self.hosts, self._keys, self._aggregates = {}, {}, {}
        # Providers can take minutes to read, so the cells are read again after them.
        self.full_refresh()
        self.full_refresh()
        self.hardware_refresh()
        return self.take_news()

    def invalidate(self, providers: Iterable[str] = (), consumers: Iterable[str] = ()) -> None:
        """Mark these providers and consumers as stale, so that the next refresh rereads them."""
        with self._queue_lock:
            self._stale_providers.update(providers)
            self._stale_consumers.update(consumers)

    def compare(self, summaries: Mapping[str, Any]) -> None:
        """Invalidate the providers whose cached usage differs from Placement's summaries."""
        with self._reading:
            known = self.cache.providers
            self.invalidate(
                uuid
                for uuid, summary in summaries.items()
                if uuid not in known
                or known[uuid].used()
                != Counter({name: stock["used"] for name, stock in summary["resources"].items()})
            )

    def record(self, claims: Mapping[str, Mapping[str, Resources]]) -> None:
        """Add to the cache the claims that were just written to Placement, keyed by consumer."""
        with self._reading:
            for consumer, allocations in claims.items():
                self.cache.put_consumer(consumer, allocations)
            written = {uuid for allocations in claims.values() for uuid in allocations}
            for uuid in written & self.cache.providers.keys():
                self.cache.providers[uuid].generation += 1

    def allocations(self, consumer: str) -> dict[str, Resources]:
        """Return what a consumer holds, by provider."""
        with self._reading:
            return self.cache.allocations(consumer)

    def is_tight(self, stocks: Iterable[tuple[str, str]]) -> bool:
        """Return whether one more claim could overfill any of these (provider, class) pairs."""
        with self._reading:
            providers, largest = self.cache.providers, self.cache.largest
            return any(
                uuid not in providers
                or providers[uuid].capacity(name) - providers[uuid].used()[name] < largest[name]
                for uuid, name in stocks
            )

    def is_overfull(self, stocks: Collection[tuple[str, str]]) -> bool:
        """Ask Placement whether any of these (provider, class) pairs is now over capacity."""
        used = self._source.usages({uuid for uuid, _ in stocks})
        return any(
            not provider or used[uuid].get(name, 0) > provider.capacity(name)
            for uuid, name in stocks
            for provider in [self.cache.providers.get(uuid)]
        )

    def restate(self, instances: Iterable[str]) -> None:
        """Publish these instances again at the next refresh, replacing what a decision assumed."""
        with self._reading:
            self.cache.changed_consumers.update(instances)

    def full_refresh(self, since: float | None = None) -> None:
        """Look for changes everywhere, unless a full refresh began after the time ``since``.

        ``since`` is on the monotonic clock.
        """
        with self._refreshing:
            if since is not None and self._refreshed_at > since:
                return
            began = time.monotonic()
            self.invalidate(self._source.full_refresh(self.cache.providers))
            self.invalidate(self._cells.full_refresh())
            self._rereading = self._rereading or list(self.cache.providers)
            self.invalidate(self._rereading[-_REREAD_PER_REFRESH:])
            del self._rereading[-_REREAD_PER_REFRESH:]
            with self._reading:
                self._read()
                self._publish({}, self._cells.heartbeats())
            self._refreshed_at = began

    def quick_refresh(
        self, own: Collection[str] = (), others: Collection[str] = ()
    ) -> dict[str, Located]:
        """Read the changes that are cheap to find, and then ``locate`` these instances."""
        with self._reading:
            self._read()
            return self.locate(own, others)

    def hardware_refresh(self, own: Collection[str] = ()) -> bool:
        """Update the hosts' hardware, counting all claims in flight but those of ``own``.

        Return whether a claim may have been counted twice, as a later refresh will put right.
        """
        with self._reading:
            self._insides.refresh(self.hosts, own)
            self._publish({}, {})
            return self._insides.may_count_twice

    def still_fit(self, guests: Mapping[str, Mapping[str, HardwareRequest]]) -> bool:
        """Return whether guests that were just claimed for fit beside all that rivals have claimed.

        ``guests`` is keyed by the host's uuid, and then by the instance's.
        """
        with self._reading:
            for requests in guests.values():
                self._insides.expect(requests)
            self._read_providers({uuid for root in guests for uuid in self.cache.members(root)})
            self.hardware_refresh()
            return all(self._insides.holds(root, list(each)) for root, each in guests.items())

    def locate(self, own: Collection[str], others: Collection[str]) -> dict[str, Located]:
        """Read where these instances are now.

        The claims of ``own`` are always read again. Those of ``others`` are read unless the
        instance is at rest and the cache agrees with its cell.
        """
        with self._reading:
            uuids = {*own, *others}
            found = self._cells.whereabouts(uuids)
            unsure = {uuid for uuid in others if not self._is_settled(uuid, found.get(uuid))}
            consumers = self._read_consumers(unsure.union(own))
            self.cache.changed_consumers |= uuids
            self._publish(found, {})
            return {
                uuid: self._located(uuid, found.get(uuid), consumers.get(uuid, Consumer()))
                for uuid in uuids
            }

    def _is_settled(self, uuid: str, where: Whereabouts | None) -> bool:
        """Return whether an instance is at rest, with cached claims only where its cell says."""
        if not where or where.migration is not None or not (where.nodes or where.is_deleted):
            return False
        return tuple(self._held(uuid)) == where.nodes

    def _located(self, uuid: str, where: Whereabouts | None, consumer: Consumer) -> Located:
        nodes = [] if where and where.is_deleted else self._ends(uuid, where)
        is_lost = consumer.allocations and not (nodes or (where and where.is_deleted))
        return Located([ELSEWHERE] if is_lost else nodes, where, consumer)

    def _read(self) -> None:
        self._cells.quick_refresh()
        self.invalidate(self._source.quick_refresh())
        with self._queue_lock:
            providers, self._stale_providers = self._stale_providers, set()
            consumers, self._stale_consumers = self._stale_consumers, set()
        try:
            self._read_providers(providers)
            self._read_consumers(consumers)
        except BaseException:
            self.invalidate(providers, consumers)
            raise
        if (aggregates := self._api.aggregates()) is not self._aggregates:
            old, self._aggregates = self._aggregates, aggregates
            changed = {n: aggregates.get(n) for n, _ in old.items() ^ aggregates.items()}
            self._add_news(Changes(aggregates=changed))

    def _read_providers(self, uuids: Collection[str]) -> None:
        found = self._source.providers(uuids)
        for uuid in uuids:
            self.cache.put_provider(uuid, found.get(uuid))

    def _read_consumers(self, uuids: Collection[str]) -> dict[str, Consumer]:
        consumers = self._source.consumers(uuids)
        for uuid, consumer in consumers.items():
            self.cache.put_consumer(uuid, consumer.allocations)
        return consumers

    def _publish(self, found: Mapping[str, Whereabouts], heartbeats: dict[str, float]) -> None:
        """Queue changed hosts and instances together, so that no claim is on an unknown host."""
        templates: Mapping[str, Claim] = {}
        hosts = self._changed_hosts()
        came_or_went = [u for u, host in hosts.items() if _key(host) != _key(self.hosts.get(u))]
        changed = self.cache.changed_consumers
        for provider in itertools.chain.from_iterable(map(self.cache.tree, came_or_went)):
            changed.update(provider.allocations)
            self.cache.reallocated.update(provider.allocations)
        if heartbeats or came_or_went:
            # They have no claim whose deletion would reveal that they have gone.
            changed.update(self._unclaimed)
        unlocated = (changed if self._is_detailed else changed & self._unclaimed) - found.keys()
        found = {**self._cells.whereabouts(unlocated), **found}
        if self._is_detailed and changed:
            templates = self._templates(changed, found)

        news = Changes(heartbeats=heartbeats)
        self._replace_hosts(hosts, news)
        for uuid in changed:
            self._replace_instance(
                uuid, found.get(uuid), templates.get(uuid, records.IMMOVABLE), news
            )
        self.cache.changed_consumers = set()
        self._add_news(news)

    def _add_news(self, news: Changes) -> None:
        with self._queue_lock:
            self._news.update(news)

    def _changed_hosts(self) -> dict[str, Host | None]:
        trees = self.cache.changed_trees
        if (nodes := self._cells.nodes()) is not self._nodes:
            old, self._nodes = self._nodes, nodes
            trees.update(u for u in old.keys() | nodes.keys() if old.get(u) != nodes.get(u))
        inside = self._insides.in_use.get
        hosts = {
            uuid: records.host(nodes[uuid], self.cache.tree(uuid), inside(uuid))
            if uuid in nodes
            else None
            for uuid in trees
        }
        return {uuid: host for uuid, host in hosts.items() if host != self.hosts.get(uuid)}

    def _replace_hosts(self, hosts: Mapping[str, Host | None], news: Changes) -> None:
        for old in filter(None, (self.hosts.pop(uuid, None) for uuid in hosts)):
            if self._keys.get(old.key) == old.uuid:
                del self._keys[old.key]
                news.hosts[old.key] = None
        for host in filter(None, hosts.values()):
            self.hosts[host.uuid], self._keys[host.key] = host, host.uuid
            news.hosts[host.key] = host
        self.cache.changed_trees = set()

    def _replace_instance(
        self, uuid: str, where: Whereabouts | None, template: Claim, news: Changes
    ) -> None:
        held, ends = self._held(uuid), self._ends(uuid, where)
        if where and where.name:  # The history wants this even if the rest is not read.
            template = structs.replace(template, name=where.name)
        made = records.instances(uuid, held, ends if where else ends[:1], template)
        (self._unclaimed.add if ends - held.keys() else self._unclaimed.discard)(uuid)
        news.instances.update(dict.fromkeys([uuid, *self._leftovers.pop(uuid, ())]))
        news.instances.update({instance.key: instance for instance in made})
        if made[1:]:
            self._leftovers[uuid] = [instance.key for instance in made[1:]]

    def _held(self, uuid: str) -> dict[str, Resources]:
        hosts = ((self.hosts.get(root), held) for root, held in self.cache.held_by(uuid).items())
        return {host.key: held for host, held in hosts if host and host.key in self._keys}

    def _ends(self, uuid: str, where: Whereabouts | None) -> list[str]:
        return [node for node in records.ends(self._held(uuid), where) if node in self._keys]

    def _templates(
        self, uuids: Collection[str], found: Mapping[str, Whereabouts]
    ) -> dict[str, Claim]:
        """Return a claim for each instance that carries its project, requirements and group.

        Only a running instance is movable. The claim of a migration, for example, is not.
        """
        running = {uuid: found[uuid] for uuid in uuids if uuid in found and found[uuid].nodes}
        templates = dict.fromkeys(running, Claim(""))
        for uuid, text in self._api.request_specs(uuids):
            templates[uuid] = rows.template(text, self._settings, uuid in running)
        for uuid, where in running.items():
            project = templates[uuid].project_id or where.project_id
            templates[uuid] = structs.replace(templates[uuid], project_id=project)
        for uuid, group in self._api.groups_of(templates).items():
            if not (uuid in found and found[uuid].is_deleted):
                templates[uuid] = structs.replace(templates[uuid], groups=(group,))
        return templates


def _key(host: Host | None) -> str | None:
    return host.key if host else None
