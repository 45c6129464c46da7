"""What Nova's API database holds: cells, aggregates, groups and request specs."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_log import log

from scheduler_service.backends.sql.database import retried
from scheduler_service.exceptions import InvalidConfiguration, SchedulerError
from scheduler_service.model.group import Group
from scheduler_service.model.host import Aggregate
from scheduler_service.model.settings import DatabaseTuning
from scheduler_service.nova import tables as t
from scheduler_service.nova.tables import ForeignDatabase, among
from scheduler_service.nova.wire import rows

LOG = log.getLogger(__name__)

_OPTION = "[api_database] connection"
CELL0 = "00000000-0000-0000-0000-000000000000"

_CELLS = t.cell_mappings.select().where(t.cell_mappings.c.uuid != CELL0)
_AGGREGATES = sa.select(t.aggregates, *t.aggregate_metadata.c["key", "value"]).select_from(
    t.aggregates.outerjoin(
        t.aggregate_metadata, t.aggregate_metadata.c.aggregate_id == t.aggregates.c.id
    )
)
_MEMBERSHIPS = t.group_members.join(t.groups, t.groups.c.id == t.group_members.c.group_id)
_MEMBERS = (
    sa.select(t.group_members.c.instance_uuid)
    .select_from(_MEMBERSHIPS)
    .where(t.groups.c.uuid == sa.bindparam("group"))
)
_GROUPS_OF = (
    sa.select(t.group_members.c.instance_uuid, t.groups.c.uuid, *t.group_policies.c[1:])
    .select_from(_MEMBERSHIPS.join(t.group_policies, t.group_policies.c.group_id == t.groups.c.id))
    .where(among(t.group_members.c.instance_uuid))
)
_LOCK = t.groups.select().where(t.groups.c.uuid == sa.bindparam("group")).with_for_update()
_SPECS = t.request_specs.select().where(among(t.request_specs.c.instance_uuid))


class CellMapping(NamedTuple):
    """A row of ``cell_mappings``, which names a cell and says where its database is."""

    id: int
    uuid: str
    name: str | None
    url: str  # This may be a template, such as mysql://{username}@db/nova.
    disabled: bool


class _CachedTable:
    """Caches a table whose rows are inserted and deleted, but never updated.

    The table is read again only when the count or the sum of its ids has changed.
    """

    def __init__(self, database: ForeignDatabase, table: sa.TableClause, *columns: str) -> None:
        self._database = database
        self._digest_query = sa.select(sa.func.count(), sa.func.sum(table.c.id))
        self._query = sa.select(*table.c[columns]).order_by(table.c.id)
        self._latest: tuple[Any, Sequence[Any]] = (None, ())

    def rows(self) -> Sequence[Any]:
        if (digest := self._database.rows(self._digest_query)) != self._latest[0]:
            self._latest = (digest, list(map(tuple, self._database.rows(self._query))))
        return self._latest[1]


class ApiDatabase(ForeignDatabase):
    """Reads Nova's API database."""

    def __init__(self, connection: str | None, tuning: DatabaseTuning) -> None:
        if not connection:
            raise InvalidConfiguration(f"{_OPTION}: backend = nova needs it, as in nova.conf")
        super().__init__(connection, _OPTION, t.API, tuning)
        # Threads that wait for a lock must not use up the connections that its holder needs.
        self._for_locks = ForeignDatabase(connection, _OPTION, (), tuning)
        self.lock_trouble: str | None = None  # Why the last group's lock was not held, if so.
        self._aggregate_hosts = _CachedTable(self, t.aggregate_hosts, "aggregate_id", "host")
        self._aggregates: tuple[Any, dict[str, Aggregate]] = (None, {})

    def cells(self) -> list[CellMapping]:
        return list(itertools.starmap(CellMapping, self.rows(_CELLS)))

    def mapped_hosts(self) -> frozenset[str]:
        return frozenset(host.lower() for [host] in self.rows(sa.select(t.host_mappings.c.host)))

    def aggregates(self) -> dict[str, Aggregate]:
        """Return the aggregates by name. The same object is returned until something changes."""
        found = (self.rows(_AGGREGATES), self._aggregate_hosts.rows())
        if found != self._aggregates[0]:
            self._aggregates = (found, _build_aggregates(*found))
        return self._aggregates[1]

    def members(self, group: str) -> list[str]:
        """Return the uuids of a server group's members.

        Nova lists a member before it is scheduled, and still lists it after it is deleted.
        """
        return [uuid for [uuid] in self.rows(_MEMBERS, group=group)]

    def groups_of(self, instances: Iterable[str]) -> dict[str, Group]:
        return {uuid: rows.group(*group) for uuid, *group in self.matching(_GROUPS_OF, instances)}

    def unscheduled(self) -> set[str]:
        """Return the uuids of the servers that have been asked for, and are in no cell yet."""
        return {uuid for [uuid] in self.rows(t.build_requests.select())}

    def request_specs(self, instances: Iterable[str]) -> Iterator[tuple[str, str]]:
        return self.matching(_SPECS, instances)

    @contextmanager
    def locked_group(self, group: str) -> Iterator[None]:
        """Lock a server group's row.

        The lock only saves retries. So if it cannot be had, say so and go on without it.
        """
        holding = ExitStack()
        with self._noting_lock_trouble("cannot be taken"):
            holding = self._lock(group)
            self.lock_trouble = None
        try:
            yield
        finally:
            with self._noting_lock_trouble("was lost"):  # The server may have ended a long wait.
                holding.close()

    @retried  # MySQL closes a connection that has been idle for a few seconds.
    def _lock(self, group: str) -> ExitStack:
        with ExitStack() as taking:
            taking.enter_context(self._for_locks.connect()).execute(_LOCK, {"group": group})
            return taking.pop_all()

    @contextmanager
    def _noting_lock_trouble(self, what: str) -> Iterator[None]:
        try:
            yield
        except SchedulerError as error:
            advice = "; MySQL 8 needs the LOCK TABLES grant" if "denied" in str(error) else ""
            trouble = f"a server group's lock {what}, so rivals will retry more: {error}{advice}"
            if trouble != self.lock_trouble:
                LOG.warning("%s", trouble)
            self.lock_trouble = trouble

    def close(self) -> None:
        super().close()
        self._for_locks.close()


def _build_aggregates(described: Sequence[Any], members: Sequence[Any]) -> dict[str, Aggregate]:
    hosts: dict[int, list[str]] = defaultdict(list)
    metadata: dict[tuple[int, str, str], dict[str, str]] = defaultdict(dict)
    for number, host in members:
        hosts[number].append(host)
    for number, uuid, name, key, value in described:
        metadata[number, uuid, name or uuid].update({key: value or ""} if key else {})
    return {
        name: Aggregate(name, uuid, tuple(hosts[number]), tuple(sorted(pairs.items())))
        for (number, uuid, name), pairs in metadata.items()
    }
