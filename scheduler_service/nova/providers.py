"""Placement's providers and the claims on them, as they were last read."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from scheduler_service.model.host import Inventory
from scheduler_service.model.values import Resources, by_class, shared

_SHARING = "MISC_SHARES_VIA_AGGREGATE"


@dataclass(slots=True)
class Provider:
    """A resource provider. ``root`` is the uuid of the provider at the top of its tree."""

    root: str
    generation: int
    inventory: tuple[tuple[str, Inventory], ...]
    traits: tuple[str, ...]
    allocations: dict[str, Resources] = field(default_factory=dict)  # By consumer.

    @property
    def is_sharing(self) -> bool:
        return _SHARING in self.traits

    def capacity(self, name: str) -> int:
        return next((stock.capacity for kind, stock in self.inventory if kind == name), 0)

    def used(self) -> Counter[str]:
        used: Counter[str] = Counter()
        for resources in self.allocations.values():
            used.update(dict(resources))
        return used


class Consumer(NamedTuple):
    """What one instance or migration has claimed in Placement."""

    generation: int | None = None
    allocations: Mapping[str, Resources] = {}  # By provider.


def amounts(body: Mapping[str, Any]) -> dict[str, Resources]:
    """Return the allocations in an API document, keyed as there: by provider or by consumer."""
    return {key: shared(by_class(held["resources"])) for key, held in body["allocations"].items()}


class ProviderSource(Protocol):
    """Reads providers and claims, from either Placement's database or its API."""

    # This says whether a full refresh notices deleted claims, which raise no provider's generation.
    sees_freed_room: bool

    def check(self) -> None: ...

    def close(self) -> None: ...

    def quick_refresh(self) -> set[str]:
        """Return the changed providers that can be found cheaply enough for every request."""

    def full_refresh(self, known: Mapping[str, Provider]) -> set[str]:
        """Return the providers that may have changed, searching the whole fleet."""

    def verify(self, known: Mapping[str, Provider], roots: Collection[str]) -> set[str]:
        """Return the providers under these roots whose cached copy is stale.

        A source whose quick refresh already finds them returns none.
        """

    def providers(self, uuids: Collection[str]) -> dict[str, Provider]:
        """Read these providers, leaving out any that no longer exist."""

    def consumers(self, uuids: Collection[str]) -> dict[str, Consumer]: ...

    def usages(self, uuids: Collection[str]) -> dict[str, Mapping[str, int]]:
        """Read how much of each resource class is claimed on these providers now."""


class ProviderCache:
    """Caches providers and their claims, and notes which trees and consumers have changed."""

    def __init__(self) -> None:
        self.providers: dict[str, Provider] = {}
        self.changed_trees: set[str] = set()
        self.changed_consumers: set[str] = set()
        self.reallocated: set[str] = set()  # These consumers are yet to be looked at by Insides.
        # off_root counts the classes and traits of child providers and sharing providers. shared
        # counts those of sharing providers alone.
        self.off_root: Counter[str] = Counter()
        self.shared: Counter[str] = Counter()
        self.largest: Counter[str] = Counter()  # This is the largest claim seen of each class.
        self._trees: dict[str, tuple[str, ...]] = defaultdict(tuple)
        self._providers_of: dict[str, tuple[str, ...]] = {}

    def members(self, root: str) -> tuple[str, ...]:
        return self._trees.get(root, ())

    def tree(self, root: str) -> list[Provider]:
        return [self.providers[uuid] for uuid in self.members(root)]

    def consumers(self) -> Collection[str]:
        return self._providers_of.keys()

    def allocations(self, consumer: str) -> dict[str, Resources]:
        uuids = self._providers_of.get(consumer, ())
        return {uuid: self.providers[uuid].allocations[consumer] for uuid in uuids}

    def held_by(self, consumer: str) -> dict[str, Resources]:
        """Return what a consumer has claimed in each provider tree, by the root's uuid."""
        held: dict[str, Resources] = {}
        for uuid in self._providers_of.get(consumer, ()):
            provider = self.providers[uuid]
            resources = provider.allocations[consumer]
            if provider.root in held:
                resources = by_class(Counter(dict(resources)) + Counter(dict(held[provider.root])))
            held[provider.root] = resources
        return held

    def put_provider(self, uuid: str, new: Provider | None) -> None:
        old = self.providers.get(uuid)
        before, after = (p.allocations if p else {} for p in (old, new))
        has_moved = bool(old and new and old.root != new.root)
        for consumer in before.keys() | after.keys():
            if has_moved or before.get(consumer) != after.get(consumer):
                self._link(consumer, uuid, after.get(consumer))
        for provider, number in ((old, -1), (new, 1)):
            if provider:
                others = tuple(member for member in self._trees[provider.root] if member != uuid)
                self._trees[provider.root] = others + (uuid,) * (number > 0)
                self.changed_trees.add(provider.root)
                self._count_names(uuid, provider, number)
        if new:
            self.providers[uuid] = new
        elif old:
            del self.providers[uuid]

    def _count_names(self, uuid: str, provider: Provider, number: int) -> None:
        if provider.is_sharing or provider.root != uuid:
            names = dict.fromkeys([*dict(provider.inventory), *provider.traits], number)
            self.off_root.update(names)
            self.shared.update(names if provider.is_sharing else {})

    def put_consumer(self, consumer: str, allocations: Mapping[str, Resources]) -> None:
        for uuid in {*self._providers_of.get(consumer, ()), *allocations} & self.providers.keys():
            held = self.providers[uuid].allocations
            if held.pop(consumer, None) != allocations.get(uuid):
                self._link(consumer, uuid, allocations.get(uuid))
            if uuid in allocations:
                held[consumer] = allocations[uuid]

    def _link(self, consumer: str, uuid: str, held: Resources | None) -> None:
        others = tuple(other for other in self._providers_of.pop(consumer, ()) if other != uuid)
        if providers := others + (uuid,) * (held is not None):
            self._providers_of[consumer] = providers
        for name, amount in held or ():
            self.largest[name] = max(self.largest[name], amount)
        self.changed_consumers.add(consumer)
        self.reallocated.add(consumer)
