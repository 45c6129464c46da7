"""Plans rounds in which hosts are emptied, worked on, and given instances again.

A mirror stays on a host while it is down, so no round has both of its ends.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.model import edits
from scheduler_service.model.state import Changes
from scheduler_service.model.values import Ints
from scheduler_service.planning import rota, words
from scheduler_service.planning.mover import Mover, Targets
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import MaintenanceOptions
from scheduler_service.planning.plan import Plan, Round
from scheduler_service.planning.sandbox import Causes, Sandbox

# An instance goes to a host that is done if it can. Otherwise it will have to move again.
_DONE, _WAITING, _DUE = range(3)
_MOST_FAILURES = 4  # After this many, a round tries no more hosts of that pool.
_FEW_INSTANCES = 8
_WHY = "Its host is going down for maintenance."


def maintain(sandbox: Sandbox, options: MaintenanceOptions) -> Plan:
    if options.claim:
        raise InvalidRequest(
            "a maintenance cannot be claimed, because each round needs the room that the one "
            "before it frees: give the plan to `plan run`"
        )
    state = sandbox.state
    if options.hosts or options.racks or options.zones or options.aggregates:
        hosts = [edits.require_host(state, name)[0].host for name in options.hosts_meant(state)]
    else:
        hosts = list(dict.fromkeys(state.hosts[key].host for key in state.fleet.keys))
    return _Maintenance(PlanBuilder(sandbox, options), hosts, options.max_down).plan()


class _Maintenance:
    """A *pool* is the hosts that may exchange instances, such as those of one zone."""

    def __init__(self, builder: PlanBuilder, hosts: Sequence[str], max_down: int) -> None:
        self._builder, self._sandbox, self._mover = builder, builder.sandbox, Mover(builder)
        self._state, self._hosts, self._max_down = builder.sandbox.state, hosts, max_down
        self._pools = builder.pools()
        self._ranks = np.full(len(self._state.fleet), _DONE)
        self._rounds: list[Round] = []
        self._waiting: dict[str, None] = {}
        self._skipped: dict[str, str] = {}
        # What could not leave each host, when it was tried with every other host open.
        self._stuck: dict[str, dict[str, Causes]] = {}
        # Once room has run short, a round packs instances tightly, and takes any host that it can.
        self._is_tight = False

    def plan(self) -> Plan:
        for host in self._hosts:
            if why := self._why_never(host):
                self._skipped[host] = why
            elif fixed := self._mover.fixtures(host, with_secondaries=False):
                self._stuck[host] = fixed
            else:
                self._waiting[host] = None
        self._rank(list(self._waiting), _WAITING)
        coming: list[list[str]] = []
        while self._waiting:
            coming = coming or self._rota()
            due = coming.pop() if coming else []
            if not (done := self._round(due)):
                break
            if set(done) != set(due):
                coming = []
        for host, left in self._stuck.items():
            stuck = words.counted(len(left), "instance")
            self._skipped[host] = f"The plan finds no way to move {stuck} off it."
        unplaced = {uuid: why for left in self._stuck.values() for uuid, why in left.items()}
        skipped = [{"host": host, "why": why} for host, why in sorted(self._skipped.items())]
        plan = self._builder.finish(
            unplaced, list(self._gains()), skipped=skipped, goal_met=not skipped
        )
        return replace(plan, rounds=self._rounds)

    def _why_never(self, host: str) -> str | None:
        if not self._is_up(host):
            return "It is down already. Use `evacuate` for any instances that it has."
        if dead := sorted(other for other in self._partners(host) if not self._is_up(other)):
            return f"It shares a mirror with {dead[0]}, which is down."
        return None

    def _is_up(self, host: str) -> bool:
        fleet, down_time = self._state.fleet, self._sandbox.rulebook.settings.service_down_time
        return bool(fleet.up(self._sandbox.now, down_time)[fleet.rows_of_host(host)[0]])

    def _partners(self, host: str) -> set[str]:
        """Return the hosts that have the other ends of this one's mirrors."""
        if not self._state.fleet.standby.by_primary:
            return set()
        pairs = (each.claims[-1].nodes for each in self._mover.residents(host))
        return {self._state.hosts[node].host for ends in pairs if ends[1:] for node in ends} - {
            host
        }

    def _rank(self, hosts: Sequence[str], rank: int) -> None:
        self._ranks[self._rows(hosts)] = rank

    def _rows(self, hosts: Sequence[str]) -> Ints:
        rows_of = self._state.fleet.rows_of_host
        return np.fromiter(itertools.chain.from_iterable(map(rows_of, hosts)), np.int64)

    def _rota(self) -> list[list[str]]:
        """Share out the hosts that are left, and return their rounds from the last to the first."""
        fleet, hosts = self._state.fleet, [h for h in self._waiting if h not in self._stuck]
        if not hosts:
            return []
        usable = self._sandbox.usable()
        count = rota.fewest_for_room(fleet, self._rows(hosts), usable, self._pools)
        partners = {host: own for host in hosts if (own := self._partners(host))}
        self._is_tight |= count > math.ceil(len(hosts) / self._max_down)
        return rota.rota(fleet, hosts, self._pools, partners, count, self._max_down)[::-1]

    def _round(self, due: Sequence[str]) -> list[str]:
        """Empty the hosts that are due, or others in their place. Return those that it empties."""
        go_back, was_tight = self._builder.checkpoint(), self._is_tight
        down = self._take_down(due)
        if len(down) < len(due) and not was_tight:
            self._is_tight = True
            go_back()
            down = self._take_down(due)
        if down:
            self._rounds.append(Round(sorted(down), self._builder.end_round()))
            self._rank(down, _DONE)
        for host in down:
            del self._waiting[host]
            self._stuck.pop(host, None)
        return down

    def _take_down(self, due: Sequence[str]) -> list[str]:
        """Add the moves that empty as many hosts as a round may have, and return those hosts."""
        self._rank(due, _DUE)
        down, reopening = dict[str, None](), Changes()
        failures, barred = Counter[int](), set[str]()
        for host in self._candidates(due):
            pool = self._pools.item(self._state.fleet.rows_of_host(host)[0])
            if failures[pool] >= _MOST_FAILURES or host in barred:
                continue
            if not (partners := self._partners(host)).isdisjoint(down):
                continue
            if (opens_it := self._empty(host, is_alone=not down)) is None:
                failures[pool] += bool(down)
                continue
            down[host] = None
            barred |= partners
            reopening.update(opens_it)
            done = len(self._hosts) - len(self._waiting) + len(down)
            self._sandbox.progress(done, len(self._hosts))
            if len(down) == self._max_down:
                break
        self._rank(due, _WAITING)
        self._state.apply(reopening)
        return list(down)

    def _candidates(self, due: Sequence[str]) -> Iterator[str]:
        yield from due
        if self._is_tight:
            tried = set(due)
            yield from sorted(
                (h for h in self._waiting if h not in tried), key=self._stuck.__contains__
            )

    def _empty(self, host: str, is_alone: bool) -> Changes | None:
        """Close a host and move its instances. Return what opens it again, or None on failure."""
        targets = Targets(self._ranks, packs=self._is_tight)
        # The solver can take long over a tight fit, so it is kept for a host's last chance.
        count = self._state.fleet.instances[self._rows([host])].sum()
        searches = is_alone or count <= _FEW_INSTANCES
        reopening, left = self._mover.empty(
            host, targets, _WHY, with_secondaries=False, searches=searches
        )
        if reopening is not None:
            return reopening
        self._rank([host], _WAITING)
        if is_alone:
            self._stuck[host] = left
        return None

    def _gains(self) -> Iterator[str]:
        sizes = [len(each.hosts) for each in self._rounds]
        if sizes:
            hosts, rounds = words.counted(sum(sizes), "host"), words.counted(len(sizes), "round")
            yield f"The plan takes down {hosts} in {rounds}, at most {max(sizes):,} at a time."
        if len(sizes) > (fewest := math.ceil(sum(sizes) / self._max_down)):
            yield (
                f"The limit on hosts would allow {words.counted(fewest, 'round')}, "
                "but room, groups or mirrors call for more."
            )
        stays = Counter(
            move.instance_uuid
            for each in self._rounds
            for move in each.moves
            if move.role == "primary"
        )
        if again := sum(number > 1 for number in stays.values()):
            moved = words.counted(len(stays), "instance")
            yield f"It moves {moved}, {again:,} of them more than once."
        if self._skipped:
            yield f"It leaves out {words.hosts(sorted(self._skipped))}."
