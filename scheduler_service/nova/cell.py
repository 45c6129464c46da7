"""One cell's database: its compute nodes and services, and where its instances are.

A *cell* here is a part of a Nova cloud that has its own database. It is not a NUMA cell.
"""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import sqlalchemy as sa
from oslo_log import log

from scheduler_service.exceptions import SchedulerError
from scheduler_service.model.host import Host
from scheduler_service.model.settings import DatabaseTuning
from scheduler_service.model.values import fold
from scheduler_service.nova import tables as t
from scheduler_service.nova.api_database import CellMapping
from scheduler_service.nova.tables import ForeignDatabase, among
from scheduler_service.nova.wire import rows

LOG = log.getLogger(__name__)

# A row's time is in whole seconds, by another machine's clock, so a second change may leave it the
# same. A row that is newer than this is therefore read again at the next full refresh.
_SETTLING_SECONDS = 5
FINISHED = ("confirmed", "reverted", "error", "failed", "completed", "cancelled", "done")
# nova-compute claims for an instance, or for its migration, while that is in one of these states.
_CLAIMING_INSTANCE = (("building", None), ("shelved_offloaded", "spawning"))
_CLAIMING_MIGRATION = ("accepted", "pre-migrating")

_s, _n, _m = t.services.c, t.compute_nodes.c, t.migrations.c
_COMPUTES = (_s.binary == "nova-compute") & (_s.deleted == 0)
_HEARTBEATS = sa.select(_s.host, _s.last_seen_up, _s.created_at).where(_COMPUTES)
_OUT_OF_SERVICE = sa.select(_s.host, _s.disabled, _s.disabled_reason, _s.forced_down).where(
    _COMPUTES, (_s.disabled == sa.true()) | (_s.forced_down == sa.true())
)
_STAMPS = sa.select(_n.uuid, _n.updated_at).where(_n.deleted == 0, _n.host.is_not(None))
_INSIDE = ("numa_topology", "pci_stats", "cpu_allocation_ratio", "ram_allocation_ratio")
_NODES = sa.select(*(c for c in _n if c.name not in _INSIDE)).where(_n.deleted == 0, among(_n.uuid))
_HARDWARE = sa.select(_n.uuid, _n.updated_at, *_n[_INSIDE]).where(_n.deleted == 0, among(_n.uuid))
_INSTANCES = t.instances.select().where(among(t.instances.c.uuid))
_ALL_INSTANCES = t.instances.select().where(t.instances.c.deleted == 0)
_ALL_MIGRATIONS = (
    t.migrations.select().where(_m.deleted == 0, _m.status.not_in(FINISHED)).order_by(_m.id)
)
_MIGRATIONS = _ALL_MIGRATIONS.where(among(_m.instance_uuid))
_NETWORK_INFO = t.info_caches.select().where(among(t.info_caches.c.instance_uuid))


class Whereabouts(NamedTuple):
    """Where an instance is, according to its cell's database."""

    # These are node keys. There are none until it is built. During a move, the source is first.
    nodes: tuple[str, ...]
    is_deleted: bool = False
    migration: str | None = None  # This is the uuid of its unfinished migration, if any.
    project_id: str | None = None
    # The node whose nova-compute has taken the instance in. During a move, only the target counts.
    arrived: str | None = None
    claiming_since: float | None = None  # This is set if that nova-compute may still be claiming.
    vm_state: str | None = None
    task_state: str | None = None
    name: str | None = None
    updated_at: float = 0.0
    is_resizing: bool = False

    @property
    def is_in_error(self) -> bool:
        return self.vm_state == "error"

    @property
    def is_at_rest(self) -> bool:
        """Whether Nova is doing nothing to the instance that could change its allocations."""
        return not (self.task_state or self.migration is not None or self.vm_state == "building")


class CellSnapshot(NamedTuple):
    """A cell's compute nodes and heartbeats, as the last full refresh read them."""

    nodes: Mapping[str, Host]  # The key is the node's uuid, here and in memory_used.
    memory_used: Mapping[str, int]  # A change is a sign that instances came or went.
    heartbeats: Mapping[str, float]  # The key is each compute service's lower-case host name.


class Cell:
    """Reads one cell's database, and keeps any failure in ``trouble`` instead of raising it.

    A cell that has failed keeps what was last read, and is not queried until ``revive`` succeeds.
    """

    def __init__(self, mapping: CellMapping, base_url: str | None, tuning: DatabaseTuning) -> None:
        self.mapping = mapping
        self.trouble: SchedulerError | None = None
        self.snapshot = CellSnapshot({}, {}, {})
        self.out_of_service: Mapping[str, tuple[Any, ...]] = {}
        self._base_url, self._tuning = base_url, tuning
        self._stamps: dict[str, Any] = {}
        self._changed: set[str] = set()
        self._opening = threading.Lock()
        self.database: ForeignDatabase | None = None
        self._open()

    @property
    def name(self) -> str:
        return f"cell {self.mapping.name or self.mapping.uuid}"

    @property
    def complaint(self) -> str:
        return f"{self.name} does not answer: {self.trouble}"

    def revive(self) -> None:
        """Reconnect to a failed cell in a thread, because a dead server is slow to time out."""
        if self.trouble and not self._opening.locked():
            threading.Thread(target=self._open, daemon=True).start()

    def _open(self) -> None:
        with self._opening, self._noting_trouble():
            option = f"the database_connection of cell {self.mapping.uuid}"
            url = rows.cell_url(self.mapping.url, self._base_url, option)
            self.database = self.database or ForeignDatabase(url, option, t.CELL, self._tuning)
            self.database.check()
            self._full_refresh(self.database)
            if self.trouble:
                LOG.info("Cell %s answers again", self.mapping.uuid)
            self.trouble = None

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except SchedulerError as error:
            is_news, self.trouble = self.trouble is None, error
            if is_news:
                LOG.error("%s; leaving out its hosts", self.complaint)

    def quick_refresh(self) -> None:
        """Reload the list of compute services that an operator has disabled or forced down."""
        if self.database and not self.trouble:
            with self._noting_trouble():
                found = self.database.rows(_OUT_OF_SERVICE)
                self.out_of_service = {fold(row.host): tuple(row[1:]) for row in found}

    def full_refresh(self) -> None:
        """Reload the compute nodes that have changed, and all the heartbeats."""
        if self.database and not self.trouble:
            with self._noting_trouble():
                self._full_refresh(self.database)

    def _full_refresh(self, database: ForeignDatabase) -> None:
        now, before = time.time(), self.snapshot
        stamps = {uuid: rows.moment(at) for uuid, at in database.rows(_STAMPS)}
        changed = [uuid for uuid, stamp in stamps.items() if stamp != self._stamps.get(uuid)]
        nodes, used = before.nodes, before.memory_used
        if changed or stamps.keys() != nodes.keys():
            nodes = {uuid: nodes[uuid] for uuid in nodes.keys() & stamps.keys()}
            used = {uuid: used[uuid] for uuid in nodes}
            for row in database.matching(_NODES, changed):
                nodes[row.uuid] = rows.node(row, self.mapping.uuid, nodes.get(row.uuid), now)
                used[row.uuid] = row.memory_mb_used
        beats = {fold(h): rows.moment(up or made) for h, up, made in database.rows(_HEARTBEATS)}
        self._stamps = {uuid: at for uuid, at in stamps.items() if at < now - _SETTLING_SECONDS}
        self.snapshot = CellSnapshot(nodes, used, beats)
        self._changed.update(changed)

    def take_changed_nodes(self) -> list[str]:
        """Return the uuids of the nodes whose rows may have changed since the last call."""
        # Another thread may be adding to the set.
        return [] if self.trouble else [self._changed.pop() for _ in range(len(self._changed))]

    def hardware_rows(self, uuids: Iterable[str]) -> Iterator[Any]:
        """Read the hardware of those of these nodes that are in this cell."""
        ours = [uuid for uuid in uuids if uuid in self.snapshot.nodes]
        if self.database and not self.trouble:
            with self._noting_trouble():
                yield from self.database.matching(_HARDWARE, ours)
        if self.trouble:
            self._changed.update(ours)

    def whereabouts(self, uuids: Iterable[str]) -> dict[str, Whereabouts]:
        found: dict[str, Whereabouts] = {}
        if not self.database or self.trouble:
            return found
        with self._noting_trouble():
            found = {row.uuid: _at_rest(row) for row in self.database.matching(_INSTANCES, uuids)}
            alive = [uuid for uuid, where in found.items() if not where.is_deleted]
            for move in self.database.matching(_MIGRATIONS, alive):
                found[move.instance_uuid] = _moving(found[move.instance_uuid], move)
        return found

    def servers(self) -> dict[str, Whereabouts]:
        """Return the whereabouts of every instance that has not been deleted."""
        found: dict[str, Whereabouts] = {}
        if self.database and not self.trouble:
            with self._noting_trouble():
                found = {row.uuid: _at_rest(row) for row in self.database.rows(_ALL_INSTANCES)}
                for move in self.database.rows(_ALL_MIGRATIONS):
                    if where := found.get(move.instance_uuid):
                        found[move.instance_uuid] = _moving(where, move)
        return found

    def network_info(self, uuids: Iterable[str]) -> Iterator[tuple[str, str | None]]:
        """Yield the JSON in which Nova lists each instance's ports."""
        if self.database:
            yield from self.database.matching(_NETWORK_INFO, uuids)

    def close(self) -> None:
        if self.database:
            self.database.close()


def _at_rest(row: Any) -> Whereabouts:
    _, deleted, host, node, project, updated_at, vm_state, task_state, name = row
    nodes = () if deleted else _keys(host, node)
    moment = rows.moment(updated_at)
    since = moment if (vm_state, task_state) in _CLAIMING_INSTANCE else None
    arrived = nodes[0] if nodes else None
    return Whereabouts(
        nodes, bool(deleted), None, project, arrived, since, vm_state, task_state, name, moment
    )


def _moving(where: Whereabouts, move: Any) -> Whereabouts:
    target = _keys(move.dest_compute, move.dest_node)
    return where._replace(
        nodes=_keys(move.source_compute, move.source_node) + where.nodes + target,
        migration=move.uuid or "",
        is_resizing=move.migration_type == "resize",
        # An operator may name the target's host, but its node is not filled in before the claim.
        arrived=target[0] if target and move.dest_node else None,
        claiming_since=rows.moment(move.updated_at) if move.status in _CLAIMING_MIGRATION else None,
    )


def _keys(host: str | None, node: str | None) -> tuple[str, ...]:
    return (key,) if (key := rows.key(host, node)) else ()
