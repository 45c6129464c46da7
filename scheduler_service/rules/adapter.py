"""Runs another package's filter or weigher: a plain function of a host and a request."""

import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from scheduler_service.exceptions import InvalidConfiguration, RuleFailed
from scheduler_service.model.host import metadata_values
from scheduler_service.model.reason import Reason
from scheduler_service.rules.catalogue import Filter, Weigher
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.scores import Measure
from scheduler_service.rules.shapes import Constraint, Share, share


@dataclass(frozen=True)
class RequestView:
    """What a plug-in is told about the request."""

    resources: Mapping[str, int]
    num_instances: int
    project_id: str | None
    availability_zone: str | None
    flavor_name: str | None
    extra_specs: Mapping[str, str]
    image_properties: Mapping[str, str]
    scheduler_hints: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class HostView:
    """What a plug-in is told about a host."""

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
    num_instances: int


Plugin = Callable[[HostView, RequestView], Any]
Loader = Callable[[], Plugin]


@dataclass(frozen=True)
class Plugins:
    """The installed plug-ins, by name. Only those that the configuration names are loaded."""

    filters: Mapping[str, Loader] = field(default_factory=dict)
    weighers: Mapping[str, Loader] = field(default_factory=dict)


def as_filter(name: str, load: Loader) -> Filter:
    return Filter(partial(_constrain, name, _loaded(name, load)), late=True)


def as_weigher(name: str, load: Loader) -> Weigher:
    return Weigher(partial(_measure, name, _loaded(name, load)), stem=name)


def _loaded(name: str, load: Loader) -> Plugin:
    try:
        return load()
    except Exception as error:
        raise InvalidConfiguration(f"the plug-in {name} cannot be loaded: {error!r}") from error


def _constrain(name: str, plugin: Plugin, context: RuleContext) -> Iterator[Constraint]:
    request, candidates = _request_view(context), context.room_left() > 0
    allowance = np.full(len(context.fleet), np.inf)
    for row in np.flatnonzero(candidates).tolist():
        answer = _ask(name, plugin, _host_view(context, row, 0), request)
        if isinstance(answer, bool | np.bool_):
            allowance[row] = np.inf if answer else 0
        elif isinstance(answer, numbers.Integral):
            allowance[row] = max(0, min(int(answer), share.MOST))
        else:
            raise RuleFailed(f"the filter {name} must answer True, False or a whole number")
    complaint = Reason("plugin", {"name": name})
    yield Share(name, ("plug-in", name), context.fleet.nodes, complaint, allowance, candidates)


def _measure(name: str, plugin: Plugin, context: RuleContext) -> Measure:
    """Ask a weigher about each host that the filters leave.

    In a batch it is asked again with one instance added. Each further instance is taken to change
    its answer by as much as the first did.
    """
    is_batch = context.part.count > 1 or len(context.batch.parts) > 1
    request = _request_view(context)
    raw = np.zeros((2, len(context.fleet)))
    for row in np.flatnonzero(context.room_left()).tolist():
        for added in range(1 + is_batch):
            answer = _ask(name, plugin, _host_view(context, row, added), request)
            if not (isinstance(answer, numbers.Real) and math.fabs(answer) < 1e300):
                raise RuleFailed(f"the weigher {name} must answer a finite number")
            raw[added:, row] = answer
    return Measure(raw[0], context.fleet.nodes, raw[1] - raw[0])


def _ask(name: str, plugin: Plugin, host: HostView, request: RequestView) -> Any:
    try:
        return plugin(host, request)
    except (Exception, SystemExit) as error:
        raise RuleFailed(f"the plug-in {name} raised {type(error).__name__}") from error


def _request_view(context: RuleContext) -> RequestView:
    part, needs = context.part, context.part.requirements
    return RequestView(
        resources=MappingProxyType(dict(part.resources)),
        num_instances=part.count,
        project_id=part.project_id,
        availability_zone=needs.availability_zone,
        flavor_name=needs.flavor_name,
        extra_specs=MappingProxyType(dict(needs.extra_specs or ())),
        image_properties=MappingProxyType(dict(needs.image_properties or ())),
        scheduler_hints=MappingProxyType(part.hints),
    )


def _host_view(context: RuleContext, row: int, added: int) -> HostView:
    """Each view is a copy, so nothing that a plug-in does to it can reach the fleet."""
    fleet, asked = context.fleet, dict(context.part.resources)
    host, aggregates = context.batch.state.hosts[fleet.keys[row]], fleet["aggregates"][row]
    capacity = {name: inventory.capacity for name, inventory in host.inventory}
    used = {name: fleet.used_on(row, name) for name in capacity}
    keys = {key for aggregate in aggregates for key, _ in aggregate.metadata}
    return HostView(
        host=host.host,
        node=host.node,
        availability_zone=fleet["zone"][row],
        racks=fleet["racks"][row],
        traits=host.traits,
        metadata={key: tuple(metadata_values(aggregates, key)) for key in keys},
        stats=dict(host.stats),
        metrics=dict(host.metrics),
        capacity=capacity,
        free={n: capacity[n] - used.get(n, 0) - added * asked.get(n, 0) for n in capacity},
        num_instances=int(fleet.instances[row]) + added,
    )
