"""What a plug-in is told about hosts and requests.

Each field is first read in a hashable form, by which equal views are recognised. A view holds
copies, so nothing that a plug-in does to it can reach the fleet.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.host import Aggregate, Inventories, metadata_values
from scheduler_service.model.values import Ints, Resources
from scheduler_service.rules import plugin_records
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.plugin_records import AggregateView, GroupView


@dataclass(frozen=True)
class RequestView:
    resources: Mapping[str, int]
    num_instances: int
    project_id: str | None
    availability_zone: str | None
    flavor_name: str | None
    extra_specs: Mapping[str, str]
    image_properties: Mapping[str, str]
    scheduler_hints: Mapping[str, tuple[str, ...]]
    instance_uuids: tuple[str, ...]
    user_id: str | None
    group: GroupView | None
    groups: tuple[GroupView, ...]


@dataclass(slots=True)  # One is made for each host, and a frozen one would take much longer.
class HostView:
    host: str
    node: str
    availability_zone: str
    racks: tuple[str, ...]
    traits: tuple[str, ...]
    metadata: Mapping[str, tuple[str, ...]]  # Of its aggregates, split at commas.
    stats: Mapping[str, str]
    metrics: Mapping[str, float]
    capacity: Mapping[str, int]
    free: Mapping[str, int]
    aggregates: tuple[AggregateView, ...]
    hypervisor_type: str | None
    hypervisor_version: int | None
    host_ip: str | None
    num_instances: int

    @property
    def instances(self) -> NoReturn:
        """A host's instances are costly to find, so only a plug-in that declares them gets them."""
        raise Undeclared("host.instances")


class Undeclared(BaseException):
    """A plug-in read a field that it had not declared. ``except Exception`` cannot hide it."""


class PartialView:
    """A view that has only the fields that a plug-in declared."""

    def __init__(self, kind: str, fields: Mapping[str, Any]) -> None:
        vars(self).update(fields, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        if name in FIELDS[self._kind]:
            raise Undeclared(f"{self._kind}.{name}")
        raise AttributeError(name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{name} cannot be changed")


_OF_REQUESTS: dict[str, Callable[[RuleContext], Hashable]] = {
    "resources": lambda context: context.part.resources,
    "num_instances": lambda context: context.part.count,
    "project_id": lambda context: context.part.project_id,
    "availability_zone": lambda context: context.part.requirements.availability_zone,
    "flavor_name": lambda context: context.part.requirements.flavor_name,
    "extra_specs": lambda context: context.part.requirements.extra_specs or (),
    "image_properties": lambda context: context.part.requirements.image_properties or (),
    "scheduler_hints": lambda context: tuple(context.part.hints.items()),
    "instance_uuids": lambda context: context.part.instance_uuids,
    "user_id": lambda context: context.batch.nova.user_id,
    "group": lambda context: next(iter(plugin_records.groups(context)), None),
    "groups": plugin_records.groups,
}
_COLUMNS = {
    "host": "name",
    "node": "nodename",
    "availability_zone": "zone",
    "racks": "racks",
    "traits": "traits",
    "metadata": "aggregates",
    "stats": "stats",
    "metrics": "metrics",
    "capacity": "inventory",
    "free": "inventory",
    "aggregates": "aggregates",
    "hypervisor_type": "hypervisor_type",
    "hypervisor_version": "hypervisor_version",
    "host_ip": "host_ip",
}
_MAPPINGS = {
    *("resources", "extra_specs", "image_properties", "scheduler_hints"),
    *("metadata", "stats", "metrics", "capacity", "free"),
}
WHOLE_VIEWS = {"host": (*_COLUMNS, "num_instances"), "request": tuple(_OF_REQUESTS)}
FIELDS = WHOLE_VIEWS | {"host": (*WHOLE_VIEWS["host"], "instances")}


def request_values(context: RuleContext, names: Sequence[str]) -> tuple[Hashable, ...]:
    return tuple(_OF_REQUESTS[name](context) for name in names)


def request_fields(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {
        name: MappingProxyType(value) if name in _MAPPINGS else value
        for name, value in host_fields(names, values).items()
    }


def host_fields(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    return {
        name: dict(value) if name in _MAPPINGS else value
        for name, value in zip(names, values, strict=True)
    }


def host_views(fleet: Fleet, rows: Ints, added: Resources | None) -> Iterator[HostView]:
    """Return each row's whole view. ``added`` is the size of an instance to imagine there."""
    columns = ((name, _field(fleet, rows, name, added)) for name in WHOLE_VIEWS["host"])
    return map(HostView, *(map(dict, its) if name in _MAPPINGS else its for name, its in columns))


def views_with_instances(
    context: RuleContext, rows: Ints, names: Sequence[str], added: Resources | None
) -> Iterator[PartialView]:
    """Return a view of each row that has these fields, one of which is ``instances``."""
    others = [name for name in names if name != "instances"]
    every = host_values(context.fleet, rows, others, added)
    for row, values in zip(rows.tolist(), every, strict=True):
        instances = plugin_records.instances(context, row, imagined=added is not None)
        yield PartialView("host", host_fields(others, values) | {"instances": instances})


def host_values(
    fleet: Fleet, rows: Ints, names: Sequence[str], added: Resources | None
) -> Iterable[tuple[Hashable, ...]]:
    """Return these fields of each row, in their hashable form."""
    columns = [_field(fleet, rows, name, added) for name in names]
    return zip(*columns, strict=True) if columns else [()] * len(rows)


def alike(fleet: Fleet, rows: Ints, names: Sequence[str]) -> tuple[Ints, Ints]:
    """Group rows that agree in these fields. Return one row of each group, and each row's group."""
    keys = [fleet[_COLUMNS[name]].codes[rows] for name in names if name in _COLUMNS]
    if "num_instances" in names:
        keys.append(fleet.instances[rows])
    if "free" in names:
        keys.extend(fleet.ledger().by_node[rows].T)
    order = np.lexsort(keys) if keys else np.arange(len(rows))
    is_first = np.arange(len(rows)) == 0
    for key in keys:
        is_first[1:] |= np.diff(key[order]) != 0
    groups = np.empty(len(rows), np.int64)
    groups[order] = is_first.cumsum() - 1
    return rows[order[is_first]], groups


def _field(fleet: Fleet, rows: Ints, name: str, added: Resources | None) -> Iterable[Any]:
    if name == "num_instances":
        return (fleet.instances[rows] + (added is not None)).tolist()
    column = fleet[_COLUMNS[name]]
    if name == "metadata":
        return column.objects(_metadata)[rows].tolist()
    if name == "aggregates":
        return column.objects(plugin_records.aggregates)[rows].tolist()
    if name not in ("capacity", "free"):
        return list(map(column.values.__getitem__, column.codes[rows].tolist()))
    capacities = column.objects(_capacities)[rows].tolist()
    if name == "capacity":
        return capacities
    asked = dict(added or ())
    used = zip(*fleet.ledger().by_node[rows].T.tolist(), strict=True)
    return (
        tuple([(kind, n - uses[at] - asked.get(kind, 0)) for at, (kind, n) in enumerate(its)])
        for its, uses in zip(capacities, used, strict=True)
    )


def _metadata(aggregates: tuple[Aggregate, ...]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    keys = sorted({key for aggregate in aggregates for key, _ in aggregate.metadata})
    return tuple((key, tuple(metadata_values(aggregates, key))) for key in keys)


def _capacities(inventories: Inventories) -> Resources:
    return tuple((name, inventory.capacity) for name, inventory in inventories)
