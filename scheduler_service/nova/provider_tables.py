"""Providers as Placement's own database has them. It is only ever read."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from scheduler_service.backends.sql.database import chunks
from scheduler_service.model.host import Inventory
from scheduler_service.model.settings import DatabaseTuning
from scheduler_service.model.values import by_class, shared
from scheduler_service.nova import tables as t
from scheduler_service.nova.providers import Consumer, Provider
from scheduler_service.nova.tables import ForeignDatabase, among

_BUCKET_BITS = 7

_p, _a, _i = t.providers.c, t.allocations.c, t.inventories.c
_root = t.providers.alias("root")
_UUIDS = sa.select(_p.id, _p.uuid).where(among(_p.id))
_PROVIDERS = (
    sa.select(_p.id, _p.uuid, sa.func.coalesce(_root.c.uuid, _p.uuid), _p.generation)
    .select_from(t.providers.outerjoin(_root, _root.c.id == _p.root_provider_id))
    .where(among(_p.uuid))
)
_INVENTORIES = sa.select(_i.resource_provider_id, t.resource_classes.c.name, *_i[2:]).where(
    t.resource_classes.c.id == _i.resource_class_id, among(_i.resource_provider_id)
)
_TRAITS = sa.select(t.provider_traits.c.resource_provider_id, t.traits.c.name).where(
    t.traits.c.id == t.provider_traits.c.trait_id, among(t.provider_traits.c.resource_provider_id)
)
_AMOUNTS = sa.select(t.resource_classes.c.name, _a.used, _a.consumer_id).where(
    t.resource_classes.c.id == _a.resource_class_id
)
_ON_PROVIDERS = _AMOUNTS.add_columns(_a.resource_provider_id, _a.id).where(
    among(_a.resource_provider_id)
)
_OF_CONSUMERS = _AMOUNTS.add_columns(_p.uuid).where(
    _p.id == _a.resource_provider_id, among(_a.consumer_id)
)
_USAGES = (
    sa.select(_p.uuid, t.resource_classes.c.name, sa.func.sum(_a.used))
    .where(_p.id == _a.resource_provider_id, t.resource_classes.c.id == _a.resource_class_id)
    .where(among(_p.uuid))
    .group_by(_p.uuid, t.resource_classes.c.name)
)
_CONSUMERS = t.consumers.select().where(among(t.consumers.c.uuid))


class _Digest:
    """Finds the providers whose rows in one table have changed, without reading the rows.

    It compares sums over buckets of consecutive provider ids. Only in a bucket that differs does it
    compare the sums of each provider.
    """

    def __init__(self, database: ForeignDatabase, provider: Any, *summed: Any) -> None:
        self._database = database
        sums = (sa.func.count(), *map(sa.func.sum, summed))
        bucket = provider.op(">>")(sa.literal_column(str(_BUCKET_BITS)))
        self._by_bucket = sa.select(bucket, *sums).group_by(bucket)
        span = provider.between(sa.bindparam("first"), sa.bindparam("last"))
        self._by_provider = sa.select(provider, *sums).where(span).group_by(provider)
        self._buckets: dict[int, int] = {}
        self._providers: dict[int, dict[int, int]] = defaultdict(dict)
        self._noted: deque[tuple[int, tuple[int, ...]]] = deque()
        self.changed: set[int] = set()  # The caller empties this set.

    def note(self, provider: int, sums: tuple[int, ...]) -> None:
        """Record the sums of a provider that was just read, for the next comparison to use.

        Otherwise a row that was inserted, read and deleted between two comparisons would stay
        cached.
        """
        self._noted.append((provider, sums))

    def compare(self) -> None:
        while self._noted:
            provider, sums = self._noted.popleft()
            known = self._providers[bucket := provider >> _BUCKET_BITS]
            if known.get(provider, hash((0, 0))) != hash(sums):
                known[provider], self._buckets[bucket] = hash(sums), 0
        buckets = self._sums(self._by_bucket)
        for bucket in _differing(buckets, self._buckets):
            first, end = bucket << _BUCKET_BITS, (bucket + 1) << _BUCKET_BITS
            providers = self._sums(self._by_provider, first=first, last=end - 1)
            self.changed |= _differing(providers, self._providers[bucket])
            self._providers[bucket] = providers
        self._buckets = buckets

    def _sums(self, query: sa.Executable, **values: int) -> dict[int, int]:
        return {row[0]: hash(row[1:]) for row in self._database.rows(query, **values)}


def _differing(first: Mapping[int, int], second: Mapping[int, int]) -> set[int]:
    return {key for key, _ in first.items() ^ second.items()}


class ProviderTables(ForeignDatabase):
    """A ``ProviderSource`` that reads Placement's database directly."""

    sees_freed_room = True

    def __init__(self, connection: str, tuning: DatabaseTuning) -> None:
        super().__init__(connection, "[placement_database] connection", t.PLACEMENT, tuning)
        self._generations = _Digest(self, _p.id, _p.id, _p.generation, _p.root_provider_id)
        # An allocation's row is never updated, only replaced.
        self._allocations = _Digest(self, _a.resource_provider_id, _a.id)
        self._uuids: dict[int, str] = {}

    def quick_refresh(self) -> set[str]:
        return self._changed(self._generations)

    def full_refresh(self, known: Mapping[str, Provider]) -> set[str]:
        return self._changed(self._allocations)

    def verify(self, known: Mapping[str, Provider], roots: Collection[str]) -> set[str]:
        return set()

    def _changed(self, digest: _Digest) -> set[str]:
        digest.compare()
        self._uuids.update(self.matching(_UUIDS, digest.changed - self._uuids.keys()))
        changed, digest.changed = digest.changed, set()
        return {self._uuids[number] for number in changed if number in self._uuids}

    def providers(self, uuids: Collection[str]) -> dict[str, Provider]:
        return {u: provider for chunk in chunks(uuids) for u, provider in self._read(chunk)}

    def _read(self, uuids: list[str]) -> Iterable[tuple[str, Provider]]:
        # Read the generations first, so that a change during the other reads is noticed later.
        found = self.rows(_PROVIDERS, keys=uuids)
        numbers = [row[0] for row in found]
        inventories: dict[int, dict[str, Inventory]] = defaultdict(dict)
        for number, name, *fields in self.matching(_INVENTORIES, numbers):
            inventories[number][name] = Inventory(*fields)
        traits: dict[int, list[str]] = defaultdict(list)
        for number, name in self.matching(_TRAITS, numbers):
            traits[number].append(name)
        amounts: dict[int, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        row_ids: dict[int, list[int]] = defaultdict(list)
        for name, used, consumer, number, row_id in self.matching(_ON_PROVIDERS, numbers):
            amounts[number][consumer][name] = used
            row_ids[number].append(row_id)
        for number, uuid, root, generation in found:
            self._allocations.note(number, (len(row_ids[number]), sum(row_ids[number])))
            inventory, names = by_class(inventories[number]), tuple(sorted(traits[number]))
            held = {consumer: shared(by_class(a)) for consumer, a in amounts[number].items()}
            yield uuid, Provider(root, generation, shared(inventory), shared(names), held)

    def consumers(self, uuids: Collection[str]) -> dict[str, Consumer]:
        generations = {uuid: number for uuid, number in self.matching(_CONSUMERS, uuids)}  # noqa: C416
        amounts: dict[str, dict[str, dict[str, int]]] = defaultdict(lambda: defaultdict(dict))
        for name, used, consumer, provider in self.matching(_OF_CONSUMERS, generations):
            amounts[consumer][provider][name] = used
        return {
            uuid: Consumer(
                generations.get(uuid), {p: by_class(a) for p, a in amounts[uuid].items()}
            )
            for uuid in uuids
        }

    def usages(self, uuids: Collection[str]) -> dict[str, Mapping[str, int]]:
        used: dict[str, dict[str, int]] = {uuid: {} for uuid in uuids}
        for uuid, name, amount in self.matching(_USAGES, uuids):
            used[uuid][name] = int(amount)
        return dict(used)
