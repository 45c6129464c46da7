"""The columns that are read of Nova's and Placement's tables, and a way to read them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from scheduler_service.backends.base import Interrupted
from scheduler_service.backends.sql.database import Database, chunks, retried
from scheduler_service.exceptions import InvalidConfiguration, SchedulerError
from scheduler_service.model.settings import DatabaseTuning

_SILENCE_SECONDS = 20  # Requests wait for these databases, so give up soon on one that hangs.
_TIMES = ("created_at", "updated_at", "deleted_at", "last_seen_up")


def _table(name: str, columns: str) -> sa.TableClause:
    return sa.table(
        name, *(sa.column(c, sa.DateTime if c in _TIMES else None) for c in columns.split())
    )


API = (
    cell_mappings := _table("cell_mappings", "id uuid name database_connection disabled"),
    host_mappings := _table("host_mappings", "id created_at host cell_id"),
    aggregates := _table("aggregates", "id uuid name"),
    aggregate_hosts := _table("aggregate_hosts", "id aggregate_id host"),
    aggregate_metadata := _table("aggregate_metadata", "aggregate_id key value"),
    groups := _table("instance_groups", "id uuid"),
    group_policies := _table("instance_group_policy", "group_id policy rules"),
    group_members := _table("instance_group_member", "group_id instance_uuid"),
    request_specs := _table("request_specs", "instance_uuid spec"),
    build_requests := _table("build_requests", "instance_uuid"),
)

CELL = (
    services := _table(
        "services",
        "id uuid created_at updated_at deleted host binary topic version report_count "
        "last_seen_up disabled disabled_reason forced_down",
    ),
    compute_nodes := _table(
        "compute_nodes",
        "id uuid updated_at deleted mapped host hypervisor_hostname hypervisor_type "
        "hypervisor_version host_ip memory_mb_used disk_available_least stats "
        "supported_instances cpu_info metrics pci_stats numa_topology "
        "cpu_allocation_ratio ram_allocation_ratio",
    ),
    instances := _table(
        "instances", "uuid deleted host node project_id updated_at vm_state task_state display_name"
    ),
    info_caches := _table("instance_info_caches", "instance_uuid network_info"),
    migrations := _table(
        "migrations",
        "id uuid deleted instance_uuid status source_compute source_node dest_compute dest_node "
        "updated_at migration_type",
    ),
)

PLACEMENT = (
    providers := _table("resource_providers", "id uuid generation root_provider_id"),
    inventories := _table(
        "inventories",
        "resource_provider_id resource_class_id total max_unit reserved allocation_ratio "
        "min_unit step_size",
    ),
    resource_classes := _table("resource_classes", "id name"),
    traits := _table("traits", "id name"),
    provider_traits := _table("resource_provider_traits", "resource_provider_id trait_id"),
    allocations := _table(
        "allocations", "id resource_provider_id consumer_id resource_class_id used"
    ),
    consumers := _table("consumers", "uuid generation"),
)

# Only a shadow run reads these. The first is in the API database, and the others in each cell.
SHADOW = (
    _table("instance_mappings", "instance_uuid cell_id"),
    _table("instances", "uuid deleted host node vm_state task_state image_ref"),
    _table(
        "migrations",
        "id uuid created_at instance_uuid migration_type status "
        "source_compute source_node dest_compute dest_node",
    ),
)

# Only a trace's export reads these, in each cell. Nova archives deleted rows in the second.
DELETED = tuple(_table(name, "uuid deleted_at") for name in ("instances", "shadow_instances"))


class ForeignDatabase(Database):
    """A database whose schema belongs to Nova or Placement."""

    def __init__(
        self, connection: str, option: str, tables: Sequence[sa.TableClause], tuning: DatabaseTuning
    ) -> None:
        super().__init__(connection, option, _SILENCE_SECONDS, tuning)
        self._tables = tables

    def check(self) -> None:
        self.rows(sa.select(1))
        for table in self._tables:
            try:
                self.rows(table.select().limit(0))
            except Interrupted:
                raise
            except SchedulerError as error:
                raise InvalidConfiguration(f"cannot read {table.name}: {error}") from None

    def is_replica(self) -> bool:
        """Return whether the server is read-only, and so may lag behind the one that is written."""
        query = {"mysql": "SELECT @@read_only", "postgresql": "SELECT pg_is_in_recovery()"}
        return self.kind in query and self.rows(sa.text(query[self.kind]))[0][0] not in (0, "OFF")

    @retried
    def rows(self, query: sa.Executable, **values: Any) -> Sequence[Any]:
        with self.connect() as connection:
            return connection.execute(query, values).all()

    def matching(self, query: sa.Executable, keys: Iterable[Any]) -> Iterator[Any]:
        """Yield the rows of a query that uses ``among``, sending the keys in chunks."""
        for chunk in chunks(keys):
            yield from self.rows(query, keys=chunk)

    @retried
    def write(self, statement: sa.Executable) -> int:
        """Run a statement, and return the number of rows that it changed.

        Return 0 if it breaks a constraint, as when another process has just inserted the same row.
        """
        with self.connect() as connection:
            try:
                count = connection.execute(statement).rowcount
            except sa.exc.IntegrityError:
                return 0
            connection.commit()
            return count


def among(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Return the condition ``column IN (keys)``. ``ForeignDatabase.matching`` supplies the keys."""
    return column.in_(sa.bindparam("keys", expanding=True))
