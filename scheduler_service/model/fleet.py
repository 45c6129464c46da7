"""The fleet as columns: an immutable snapshot with one row for each node, in name order."""

import bisect
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.model import domains
from scheduler_service.model.column import Column, relaid
from scheduler_service.model.contents import Contents, with_assignments, with_hardware
from scheduler_service.model.domains import Domains
from scheduler_service.model.group import Scope
from scheduler_service.model.host import DISABLED_TRAIT, Aggregate, Host
from scheduler_service.model.journal import Entry, Held, Journal, plus
from scheduler_service.model.stocks import Holders, Ledger, Stock, Used, stock_of
from scheduler_service.model.usage import Standby, Usage
from scheduler_service.model.values import MEMORY_MB, Bools, Floats, Ints, fold, read_only

NEVER_SEEN = float("inf")  # With this time, a host that sends no heartbeats is never overdue.
CLOCK_SKEW_SECONDS = 7.0  # This allows five for the clocks, and two for a heartbeat to be stored.


class Node(NamedTuple):
    """A host's record, with what its aggregates add to it."""

    host: Host
    aggregates: tuple[Aggregate, ...]  # Their lists of hosts are left out.
    zone: str
    racks: tuple[str, ...]


_COLUMNS: dict[str, Callable[[Node], Hashable]] = {
    "name": lambda node: node.host.host,
    "nodename": lambda node: node.host.node,
    "uuid": lambda node: node.host.uuid,
    "folded_name": lambda node: fold(node.host.host),
    "folded_nodename": lambda node: fold(node.host.node),
    "cell": lambda node: node.host.cell_uuid,
    "zone": lambda node: node.zone,
    "racks": lambda node: node.racks,
    "aggregates": lambda node: node.aggregates,
    "traits": lambda node: node.host.traits,
    "inventory": lambda node: node.host.inventory,
    "enabled": lambda node: node.host.enabled,
    "cell_disabled": lambda node: node.host.cell_disabled,
    "forced_down": lambda node: node.host.forced_down,
    "io_workload": lambda node: node.host.io_workload,
    "failed_builds": lambda node: node.host.failed_builds,
    "failed_at": lambda node: node.host.failed_at,
    "stats": lambda node: node.host.stats,
    "hypervisor_type": lambda node: node.host.hypervisor_type,
    "hypervisor_version": lambda node: node.host.hypervisor_version,
    "host_ip": lambda node: node.host.host_ip,
    "supported_instances": lambda node: node.host.supported_instances,
    "cpu_info": lambda node: node.host.cpu_info,
    "metrics": lambda node: node.host.metrics,
    "pci_devices_free": lambda node: node.host.pci_devices_free,
    "hardware": lambda node: node.host.hardware,
}


def _in_service(traits: tuple[str, ...]) -> bool:
    return DISABLED_TRAIT not in traits


class _Liveness:
    """Flags the hosts that are up, and keeps that until time or a heartbeat may change it."""

    def __init__(self, forced_down: Column[Any]) -> None:
        self._unforced = ~forced_down.where(bool)
        self._kept: tuple[Any, ...] = (None, None, 0.0, 0.0, 0.0, 0.0)

    def up(self, seen: Floats, earliest: float, horizon: float) -> Bools:
        kept_for, up, old_earliest, oldest, old_horizon, next_ahead = self._kept
        if (
            kept_for is seen
            and old_earliest <= earliest <= oldest
            and old_horizon <= horizon < next_ahead
        ):
            return up
        is_recent, is_ahead = seen >= earliest, (seen > horizon) & (seen != NEVER_SEEN)
        up = read_only(is_recent & ~is_ahead & self._unforced)
        oldest, next_ahead = (seen[rows].min(initial=np.inf) for rows in (is_recent, is_ahead))
        self._kept = (seen, up, earliest, float(oldest), horizon, float(next_ahead))
        return up


def _no_rows() -> Ints:
    return np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Fleet:
    """A snapshot of all the nodes, as arrays with one row for each.

    Each ``with_…`` method returns a new snapshot that shares the columns that did not change.
    """

    keys: list[str] = field(default_factory=list)
    row_of: Mapping[str, int] = field(default_factory=dict)
    columns: Mapping[str, Column[Any]] = field(
        default_factory=lambda: {name: Column() for name in _COLUMNS}
    )
    journal: Journal = field(default_factory=lambda: Journal(Held()))
    standby: Standby = field(default_factory=Standby)
    reserve: Ints = field(default_factory=_no_rows)  # The memory that secondaries keep free.
    last_seen: Floats = field(default_factory=lambda: np.empty(0))
    # This has no rows while no host has hardware and no claim asks for any.
    contents: Column[Contents] = field(default_factory=Column)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, column: str) -> Column[Any]:
        return self.columns[column]

    @property
    def usage(self) -> Mapping[str, Used]:
        """What is used of each resource class."""
        return self.journal.held().usage

    @property
    def instances(self) -> Ints:
        return self.journal.held().instances

    @property
    def pending(self) -> Ints:
        return self.journal.held().pending

    def rows_of_host(self, name: str) -> range:
        first = bisect.bisect_left(self.keys, f"{fold(name)}\t")
        return range(first, bisect.bisect_left(self.keys, f"{fold(name)}\n", first))

    def mask(self, rows: Iterable[int]) -> Bools:
        flags = np.zeros(len(self), np.bool_)
        flags[list(rows)] = True
        return flags

    def spread(self, counts: Mapping[str, int]) -> Ints:
        """Convert numbers keyed by node to an array by row. Nodes that are not named get 0."""
        column = np.zeros(len(self), np.int64)
        column[list(map(self.row_of.__getitem__, counts))] = list(counts.values())
        return column

    def stock(self, resource_class: str) -> Stock:
        return self["inventory"].derive(stock_of, resource_class)

    def resource_classes(self) -> frozenset[str]:
        return frozenset(self["inventory"].derive(Holders).spans)

    def ledger(self) -> Ledger:
        """Return the use of every class at once, for less than asking about each would cost."""
        return self["inventory"].derive(Holders).ledger(self.usage, self.reserve)

    def used(self, resource_class: str) -> Ints:
        return self.journal.held().of(resource_class)

    def used_on(self, row: int, resource_class: str) -> int:
        used = self.journal.held().usage.get(resource_class)
        return 0 if used is None else int(used.at(row))

    def free(self, resource_class: str) -> Ints:
        return self.stock(resource_class).capacity - self.used(resource_class)

    def room(self, resource_class: str) -> Ints:
        """Return what is free on each node, less the memory reserved for failovers."""
        free = self.free(resource_class)
        return (
            free - self.reserve if resource_class == MEMORY_MB and self.standby.by_primary else free
        )

    def up(self, now: float, service_down_time: float) -> Bools:
        """Flag the hosts that are not forced down, and whose heartbeat is not overdue.

        A heartbeat from well in the future was dated by a wrong clock, and counts as overdue.
        """
        earliest, horizon = (
            now - service_down_time,
            now + max(service_down_time, CLOCK_SKEW_SECONDS),
        )
        return self["forced_down"].derive(_Liveness).up(self.last_seen, earliest, horizon)

    def switches(self, within_cell: bool = False) -> dict[str, Bools]:
        """Return a mask of the enabled hosts for each way of disabling one: host, trait or cell.

        A disabled cell still takes the instances that move ``within_cell``.
        """
        switches = {"host": self["enabled"].where(bool), "trait": self["traits"].where(_in_service)}
        if not within_cell and any(self["cell_disabled"].values):
            switches["cell"] = ~self["cell_disabled"].where(bool)
        return switches

    def enabled(self, within_cell: bool = False) -> Bools:
        return np.logical_and.reduce(list(self.switches(within_cell).values()))

    def usable(self, now: float, service_down_time: float, within_cell: bool = False) -> Bools:
        """Flag the hosts that may be given instances: those that are enabled and up."""
        return self.enabled(within_cell) & self.up(now, service_down_time)

    @property
    def nodes(self) -> Domains:
        return domains.per_row(len(self.keys))

    def domains(self, scope: Scope) -> Domains:
        if scope == "zone":
            return self["zone"].derive(domains.by_value)
        hosts = self["folded_name"].derive(domains.by_value)
        return hosts if scope == "host" else self["racks"].derive(domains.by_rack, hosts)

    def with_nodes(self, nodes: Mapping[str, Node | None]) -> "Fleet":
        """Add, replace or (with ``None``) remove nodes."""
        present = {key: node for key, node in nodes.items() if node}
        added = [key for key in present if key not in self.row_of]
        removed = {key for key in nodes if key not in present and key in self.row_of}
        fleet, source = self._relaid(added, removed) if added or removed else (self, None)
        rows = np.array([fleet.row_of[key] for key in present], np.int64)
        columns = {
            name: self[name].updated(source, rows, [read(node) for node in present.values()])
            for name, read in _COLUMNS.items()
        }
        if columns == self.columns:
            return self
        own = {fleet.row_of[key]: node.host.hardware for key, node in present.items()}
        inside = with_hardware(self.contents, len(fleet), source, own)
        return dataclasses.replace(fleet, columns=columns, contents=inside)

    def _relaid(self, added: list[str], removed: set[str]) -> tuple["Fleet", Ints]:
        keys = sorted([key for key in self.keys if key not in removed] + added)
        source = np.array([self.row_of.get(key, -1) for key in keys], np.int64)
        target = np.full(len(self), -1)
        target[source[source >= 0]] = np.flatnonzero(source >= 0)
        usage = {name: used.relaid(source, target) for name, used in self.usage.items()}
        held = Held(
            {name: used for name, used in usage.items() if used},
            read_only(relaid(self.instances, source, 0)),
            read_only(relaid(self.pending, source, 0)),
        )
        fleet = Fleet(
            keys=keys,
            row_of=dict(zip(keys, range(len(keys)), strict=True)),
            journal=Journal(held),
            standby=self.standby,
            reserve=read_only(relaid(self.reserve, source, 0)),
            last_seen=read_only(relaid(self.last_seen, source, NEVER_SEEN)),
        )
        return fleet, source

    def with_usage(self, changes: Usage, entries: Sequence[Entry] | None = None) -> "Fleet":
        """Add and remove claims. A caller that has their ``entries`` already may pass those too."""
        entries = changes.entries(self.row_of) if entries is None else entries
        standby, reserve, contents = self.standby, self.reserve, self.contents
        if any(changes.mirrors.values()):
            mirrors = {mirror: number for mirror, number in changes.mirrors.items() if number}
            standby = standby.plus(mirrors)
            rows = {key: self.row_of.get(key) for key, *_ in mirrors}
            raised = {r: standby.reserve(k) - reserve[r] for k, r in rows.items() if r is not None}
            reserve = plus(reserve, raised)
        elif not (entries or changes.assignments):
            return self
        if changes.assignments:
            contents = with_assignments(contents, self.row_of, changes.assignments)
        journal = self.journal.plus(entries)
        return Fleet(
            self.keys,
            self.row_of,
            self.columns,
            journal,
            standby,
            reserve,
            self.last_seen,
            contents,
        )

    def with_heartbeats(self, seen: Mapping[str, float]) -> "Fleet":
        last_seen = self.last_seen.copy()
        for name, moment in seen.items():
            rows = self.rows_of_host(name)
            last_seen[rows.start : rows.stop] = moment
        return dataclasses.replace(self, last_seen=read_only(last_seen))
