"""Limits on how many instances a host runs, and builds at once."""

from collections.abc import Iterator

from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Ints
from scheduler_service.rules import attributes, overrides
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import Constraint, Limit


def _maximum(context: RuleContext, option: str, by_aggregate: bool) -> int | Ints:
    default = getattr(context.settings, option)
    return overrides.maximum(context.fleet, option, default) if by_aggregate else default


def io_ops(by_aggregate: bool, context: RuleContext) -> Iterator[Constraint]:
    option = "max_io_ops_per_host"
    room = _maximum(context, option, by_aggregate) - context.batch.once(attributes.io_load)
    complaint = Reason("at_maximum", {"option": option})
    yield Limit("io_ops", (option, by_aggregate), context.fleet.nodes, complaint, room)


def instances(by_aggregate: bool, context: RuleContext) -> Iterator[Constraint]:
    option = "max_instances_per_host"
    yield Limit(
        cause="num_instances",
        key=(option, by_aggregate),
        domains=context.fleet.nodes,
        complaint=Reason("at_maximum", {"option": option}),
        room=_maximum(context, option, by_aggregate) - context.fleet.instances,
        held=dict.fromkeys(context.home_rows, 1),
    )
