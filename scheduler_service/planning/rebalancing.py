"""Plans moves that mend what the audit finds, and then even out the hosts."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from scheduler_service.model.values import Bools, Floats
from scheduler_service.planning import audit, cooldown, mending, words
from scheduler_service.planning.by_ganeti import rebalancing as by_ganeti
from scheduler_service.planning.gauges import Gauge, Load, Share
from scheduler_service.planning.levelling import Levelling
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import RebalanceOptions
from scheduler_service.planning.plan import Plan
from scheduler_service.planning.sandbox import Sandbox

DEFAULT_MIN_GAIN = 5.0
_MOST_ZONES_NAMED = 6
_NOUNS = {
    "host_down": "dead host",
    "misplaced": "misplaced instance",
    "broken_group": "broken group",
    "overfull": "overfull host",
}


def rebalance(sandbox: Sandbox, options: RebalanceOptions) -> Plan:
    cooldown.pin(sandbox, options.cooldown * 60, options.live_only)
    if options.by == "ganeti":
        return by_ganeti.rebalance(sandbox, options)
    measure = Load if options.by == "load" else Share
    least_gain = (DEFAULT_MIN_GAIN if options.min_gain is None else options.min_gain) / 100
    builder = PlanBuilder(sandbox, options, max_moves=options.max_moves)
    gauge, down_time = measure(builder), sandbox.rulebook.settings.service_down_time
    usable = sandbox.state.fleet.usable(sandbox.now, down_time, within_cell=True)
    usable &= gauge.has_capacity
    before, found = gauge.levels.copy(), mending.findings_after(builder)
    left = found
    for _ in range(mending.MOST_PASSES):  # Levelling may make the room that a finding needs.
        left = mending.mend(builder, left)
        gauge, moves = measure(builder) if builder.move_count else gauge, builder.move_count
        Levelling(builder, gauge, usable, least_gain).run()
        if not left or builder.move_count == moves:
            break
        left = mending.findings_after(builder)
    gains = list(_on_findings(found, left))
    if not options.cross_zones and any(finding.is_of_zones for finding in left):
        gains.append("Some of that can be mended only with --cross-zones.")
    for place, inside in _places(builder, usable, before != gauge.levels).items():
        gains.append(_on_levels(gauge, place, before[inside], gauge.levels[inside]))
    if not builder.moves_left:
        gains.append("The plan stops at the limit on moves.")
    elif not builder.move_count and usable.any():
        gains.append("No move that the rules allow would gain enough.")
    return builder.finish({}, gains)


def _tally(findings: Sequence[audit.Finding]) -> Counter[str]:
    tally: Counter[str] = Counter()
    for each in findings:
        tally[_NOUNS[each.kind]] += len(each.instances) if each.kind == "misplaced" else 1
    return tally


def _on_findings(found: Sequence[audit.Finding], left: Sequence[audit.Finding]) -> Iterator[str]:
    for tally, sentence in (
        (_tally(found) - _tally(left), "The plan mends {}."),
        (_tally(left), "The plan does not mend {}: see `fleet audit`."),
    ):
        if tally:
            yield sentence.format(words.joined([words.counted(n, k) for k, n in tally.items()]))


def _places(builder: PlanBuilder, usable: Bools, changed: Bools) -> dict[str, Bools]:
    """Return the hosts to sum up, by the words that open each sentence.

    Zones are evened out separately, so the fleet's extremes could hide all that a plan achieves.
    """
    zones = builder.sandbox.state.fleet["zone"]
    names = sorted({zones[row] for row in np.flatnonzero(usable & changed).tolist()})
    is_divided = len(np.unique(zones.codes[usable])) > 1 and not builder.options.cross_zones
    if is_divided and 0 < len(names) <= _MOST_ZONES_NAMED:
        return {f"In zone {name}, the": usable & zones.among([name]) for name in names}
    return {"The": usable} if usable.any() else {}


def _on_levels(gauge: Gauge, opening: str, before: Floats, after: Floats) -> str:
    high, low, new_high, new_low = (
        f"{end(of):.0%}" for of in (before, after) for end in (max, min)
    )

    def change(old: str, new: str) -> str:
        return f"goes from {old} to {new}" if old != new else f"stays {old}"

    return (
        f"{opening} {gauge.highest} host {change(high, new_high)} {gauge.adjective}, "
        f"and the {gauge.lowest} {change(low, new_low)}."
    )
