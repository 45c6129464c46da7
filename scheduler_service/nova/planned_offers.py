"""Placement's offers for the servers that a plan may move, less what its moves have taken.

A host's totals cannot tell whether two vGPUs are on one card, or whether a storage pool is full.
So before a plan, Placement is asked once about each kind of server that uses such providers.
"""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from scheduler_service.formats import flavors
from scheduler_service.model import pinning
from scheduler_service.model.claim import Instance
from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Part, Request, Requirements
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes, State
from scheduler_service.model.values import Resources, by_class
from scheduler_service.nova import offers
from scheduler_service.nova.candidates import AllocationCandidates
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.offers import Offers, Taken


class _Server(NamedTuple):
    offers: Offers
    pooled: frozenset[str]  # The classes that it may get from a shared pool.
    home: str
    allocations: Mapping[str, Resources]  # What it holds now, by provider.


class PlannedOffers:
    def __init__(
        self,
        cloud: Cloud,
        settings: Settings,
        servers: Mapping[str, Instance],
        sizes: Mapping[str, Resources],
    ) -> None:
        """``sizes`` has the resources of the servers that have no allocation."""
        self._servers: dict[str, _Server] = {}
        if not +cloud.view.cache.off_root:
            return
        candidates = AllocationCandidates(cloud.placement, cloud.view, settings, Request(()))
        answers: dict[Hashable, Offers] = {}  # Flavors and images often make the same query.
        kinds: dict[Hashable, tuple[Offers, frozenset[str]] | None] = {}
        for key, server in servers.items():
            home, allocations = server.claims[0], cloud.view.allocations(key)
            kind = (sizes.get(key) or _total(allocations), home.requirements)
            if home.movable and kind[0] and kind not in kinds:
                part, kinds[kind] = _part(*kind), None
                if candidates.needs_offers(part):
                    query = tuple(offers.query(part, settings))
                    answers[query] = answers.get(query) or candidates.ask(part, [None])
                    kinds[kind] = (answers[query], candidates.pooled(part))
            if found := kinds.get(kind):
                self._servers[key] = _Server(*found, home.node, allocations)

    def __contains__(self, key: str) -> bool:
        return key in self._servers

    def follow(self, state: State) -> Changes:
        """Return the records of a sandbox that have changed since this was first called on it."""
        return state.watchers.setdefault(id(self), Changes())

    def added_to(
        self, found: Sequence[Findings], state: State, keys: Sequence[str]
    ) -> Sequence[Findings]:
        """Add to the findings for these servers how many of them each node could take."""
        servers = [self._servers[key] for key in keys if key in self._servers]
        if not servers:
            return found
        # The servers share one limit, so a node gets only as many as would fit of any one kind.
        taken, count = self._taken(state, keys), len(servers)
        rooms = {each.offers: each.offers.room(count, taken) for each in servers}
        first, *others = rooms.values()
        room = {node: min([n, *(r.get(node, 0) for r in others)]) for node, n in first.items()}
        pools = {each.offers for each in servers if each.pooled}
        if count > 1 and any(each.at_once(room, taken) < count for each in pools):
            room = {}
        return [
            each._replace(offered=room, pooled_classes=self._servers[key].pooled)
            if key in self._servers
            else each
            for key, each in zip(keys, found, strict=True)
        ]

    def _taken(self, state: State, but: Sequence[str]) -> Taken:
        """Return what the planned moves take of each provider, less what finished ones free."""
        taken, arrivals = Taken(), []
        for key, record in self.follow(state).instances.items():
            if record and (server := self._servers.get(key)):
                nodes = {claim.node for claim in record.claims[: 1 if key in but else 2]}
                arrivals += [(server.offers, node) for node in nodes - {server.home}]
                if server.home not in nodes:
                    held = server.allocations.items()
                    taken.amounts.subtract({(p, name): n for p, r in held for name, n in r})
        for on_offer, node in arrivals:
            on_offer.take(node, taken)
        return taken


def _total(allocations: Mapping[str, Resources]) -> Resources:
    return by_class(sum((Counter(dict(each)) for each in allocations.values()), Counter[str]()))


def _part(resources: Resources, needs: Requirements) -> Part:
    groups = flavors.size({}, needs, "").groups
    return Part(pinning.preferred(resources, needs), requirements=needs, request_groups=groups)
