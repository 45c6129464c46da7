"""Rules on a host's name, state and whereabouts. They always apply."""

from collections.abc import Iterable, Iterator
from functools import partial

from scheduler_service.model.fleet import Fleet
from scheduler_service.model.host import DISABLED_TRAIT, Aggregate
from scheduler_service.model.reason import Reason
from scheduler_service.model.values import Bools, fold
from scheduler_service.rules.context import RuleContext
from scheduler_service.rules.shapes import Constraint, Mask

_steer = partial(Mask, steers=True)
_DOWN = Reason("down")
_DISABLED = {
    "host": Reason("disabled"),
    "trait": Reason("traits", {"missing": [], "forbidden": [DISABLED_TRAIT]}),
    "cell": Reason("cell_disabled"),
}


def unsupported(context: RuleContext) -> Iterator[Constraint]:
    for name in context.part.unsupported:
        complaint = Reason("unsupported", {"feature": name})
        yield Mask(f"unsupported:{name}", context.fleet.mask([]), complaint)


def named_hosts(context: RuleContext) -> Iterator[Constraint]:
    fleet, part = context.fleet, context.part
    if part.ignore_hosts:
        yield _steer(
            "ignore_hosts",
            ~hosts_named(fleet, part.ignore_hosts),
            Reason("listed", {"option": "ignore_hosts"}),
        )
    if part.force_hosts:
        yield _steer(
            "force_hosts",
            hosts_named(fleet, part.force_hosts),
            Reason("not_listed", {"option": "force_hosts"}),
        )
    if part.force_nodes:
        yield _steer(
            "force_nodes",
            nodes_named(fleet, part.force_nodes),
            Reason("not_listed", {"option": "force_nodes"}),
        )


def target(context: RuleContext) -> Iterator[Constraint]:
    fleet, wanted = context.fleet, context.part.target
    if wanted is None:
        return
    if wanted.host:
        yield _steer(
            "destination",
            hosts_named(fleet, [wanted.host]),
            Reason("not_destination", {"level": "host"}),
        )
    if wanted.node:
        yield _steer(
            "destination",
            nodes_named(fleet, [wanted.node]),
            Reason("not_destination", {"level": "node"}),
        )
    if context.part.cell:
        yield Mask("cell", fleet["cell"].among([wanted.cell, None]), Reason("other_cell"))
    if wanted.aggregates or wanted.forbidden_aggregates:
        allowed = fleet["aggregates"].where(_joins, wanted.aggregates, wanted.forbidden_aggregates)
        yield Mask("aggregates", allowed, Reason("other_aggregates"))


def _joins(
    aggregates: tuple[Aggregate, ...],
    required: tuple[tuple[str, ...], ...],
    forbidden: tuple[str, ...],
) -> bool:
    uuids = {aggregate.uuid for aggregate in aggregates}
    return uuids.isdisjoint(forbidden) and not any(map(uuids.isdisjoint, required))


def routed_networks(context: RuleContext) -> Iterator[Constraint]:
    fleet, found = context.fleet, context.findings
    if found.nodes_on_networks is None:
        return
    rows = map(fleet.row_of.__getitem__, fleet.row_of.keys() & found.nodes_on_networks)
    complaint = Reason("off_networks")
    if segment := found.segment_without_aggregate:
        complaint = Reason("segment_without_aggregate", {"segment": segment})
    yield Mask("routed_networks", fleet.mask(rows), complaint)


def untried(context: RuleContext) -> Iterator[Constraint]:
    """Reject the nodes where a build or a claim has failed. In a check, allow only the chosen."""
    if (chosen := context.findings.chosen_rows) is not None:  # This spares plug-ins the others.
        yield _steer("destination", context.fleet.mask(chosen), Reason("tried"))
    if tried := context.batch.nova.tried + context.findings.rejecting_nodes:
        row_of = context.fleet.row_of
        failed = context.fleet.mask(row_of[key] for key in tried if key in row_of)
        yield _steer("retry", ~failed, Reason("tried"))


def hosts_named(fleet: Fleet, names: Iterable[str]) -> Bools:
    return fleet.mask(row for name in names for row in fleet.rows_of_host(name))


def nodes_named(fleet: Fleet, names: Iterable[str]) -> Bools:
    return fleet["folded_nodename"].among(map(fold, names))


def enabled(context: RuleContext) -> Iterator[Constraint]:
    for switch, allowed in context.fleet.switches(within_cell=bool(context.part.cell)).items():
        yield Mask("disabled", allowed, _DISABLED[switch])


def up(context: RuleContext) -> Iterator[Constraint]:
    yield Mask(
        "down", context.fleet.up(context.batch.now, context.settings.service_down_time), _DOWN
    )


def zone(context: RuleContext) -> Iterator[Constraint]:
    zones, wanted = context.fleet["zone"], context.part.requirements.availability_zone
    if not wanted:
        return
    allowed = zones.among([wanted])
    # As in Nova, the default zone means "anywhere" for as long as no host is in it.
    if wanted != context.settings.default_availability_zone or allowed.any():
        yield Mask(
            "availability_zone",
            allowed,
            lambda row: Reason("other_zone", {"zone": zones[row], "wanted": wanted}),
        )
