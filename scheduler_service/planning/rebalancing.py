"""Plans that lower the cluster score, by the best moves again and again."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler_service.model.claim import Instance
from scheduler_service.model.values import Floats, Ints
from scheduler_service.planning.balance import Balance, NodeUsage, load_of
from scheduler_service.planning.move_scores import Kind, MoveScores
from scheduler_service.planning.moves import Ends, Plan, PlanBuilder, PlanOptions
from scheduler_service.planning.sandbox import Causes, Sandbox, settled
from scheduler_service.rules.shapes import sift

_MOST_CELLS = 50_000  # Beyond this, the instances that weigh most on the score are tried first.
_LEAST_GAIN = 1e-7
_NEARLY = 0.7  # Of the best gain.
# As in hbal, a fleet that is this well balanced is not worth small gains.
_GOOD_SCORE, _WORTHWHILE_GAIN = 0.1, 0.01
_DETOURS, _EVICTIONS, _WORTHWHILE_DETOUR = 3, 3, 0.1


class _Options(NamedTuple):
    movers: Ints
    kind: Kind
    scores: Floats  # For each of the movers, and each other host.


def rebalance(sandbox: Sandbox, options: PlanOptions, max_moves: int | None) -> Plan:
    builder = PlanBuilder(sandbox, options)
    _Rebalancing(sandbox, builder, max_moves).run()
    return builder.finish({})


class _Rebalancing:
    def __init__(self, sandbox: Sandbox, builder: PlanBuilder, max_moves: int | None) -> None:
        self._sandbox, self._builder, self._max_moves = sandbox, builder, max_moves
        self._balance = Balance(sandbox)  # As it will be when all the moves so far are done.
        self._instances = [
            instance
            for _, instance in sorted(sandbox.state.instances.items())
            if not instance.pending and instance.claims[0].movable
        ]
        loads = [load_of(instance.claims[0]) for instance in self._instances]
        self._own = NodeUsage(*np.array(loads, np.int64).reshape(-1, len(NodeUsage._fields)).T)
        self._ends = np.array(list(map(self._rows, self._instances)), np.int64).reshape(-1, 2)

    def _rows(self, instance: Instance) -> list[int]:
        return [*map(self._balance.fleet.row_of.__getitem__, instance.claims[0].nodes), -1][:2]

    def run(self) -> None:
        self._descend()
        # Each detour takes whole rounds. In a large fleet, one cramped host is not worth them.
        is_small = len(self._instances) * len(self._balance.fleet) <= _MOST_CELLS
        while is_small and any(map(self._make_way, self._most_idle())):
            pass

    def _most_idle(self) -> list[int]:
        counts, online = self._balance.fleet.instances, self._balance.online
        rows = np.flatnonzero(online & (counts + 1 < counts @ online / max(online.sum(), 1)))
        return rows[np.argsort(counts[rows], kind="stable")][:_DETOURS].tolist()

    def _make_way(self, row: int) -> bool:
        """A few large instances can keep many small ones off a host, and no one move mends that.

        So move them at a loss, carry on from there, and go back unless that ends better.
        """
        residents = np.flatnonzero((self._ends == row).any(axis=1))
        largest = residents[np.argsort(-self._own.memory[residents], kind="stable")][:_EVICTIONS]
        score, before = self._balance.score.value, list(self._instances)
        go_back = self._builder.checkpoint(before)
        if sum(self._make_best_moves(mover, row) for mover in largest[:, None]):
            self._descend()
        if self._balance.score.value < score - _WORTHWHILE_DETOUR:
            return True
        go_back()
        for mover, instance in enumerate(before):
            if self._instances[mover] is not instance:
                self._follow(mover, instance)
        return False

    def _descend(self) -> None:
        """End only after a whole round in which no instance could move."""
        has_moved = True
        while has_moved:
            has_moved, hopeful = False, np.ones(len(self._instances), np.bool_)
            while hopeful.any() and self._moves_left > 0:
                movers = self._most_promising(np.flatnonzero(hopeful))
                if self._make_best_moves(movers):
                    has_moved = True
                else:
                    hopeful[movers] = False
                self._sandbox.progress(self._builder.move_count, self._max_moves)

    @property
    def _moves_left(self) -> float:
        return (np.inf if self._max_moves is None else self._max_moves) - self._builder.move_count

    def _by_mirroring(self, movers: Ints) -> Iterator[tuple[Ints, MoveScores]]:
        is_mirrored = self._ends[movers, 1] >= 0
        for alike in (movers[is_mirrored], movers[~is_mirrored]):
            if len(alike):
                own = NodeUsage(*(each[alike] for each in self._own))
                yield alike, MoveScores(self._balance, own, *self._ends[alike].T)

    def _most_promising(self, movers: Ints) -> Ints:
        most = max(_MOST_CELLS // len(self._balance.fleet), 8)
        if len(movers) <= most:
            return movers
        scores = np.zeros(len(self._instances))
        for alike, candidates in self._by_mirroring(movers):
            scores[alike] = candidates.without()
        return np.sort(movers[np.argpartition(scores[movers], most)[:most]])

    def _make_best_moves(self, movers: Ints, off: int | None = None) -> bool:
        """The best that gains anything, and any nearly as good between other hosts.

        Or the best that takes a lone mover ``off`` a host.
        """
        options, start = self._options(movers), self._balance.score.value
        least_gain = _LEAST_GAIN if start > _GOOD_SCORE else _WORTHWHILE_GAIN
        if off is not None:
            leaves = "primary" if self._ends[movers[0], 0] == off else "secondary"
            least_gain, options = -np.inf, [each for each in options if leaves not in each.kind]
        screened, has_moved = set(), False
        while True:
            best = min(options, key=lambda each: each.scores.min())
            if not (score := best.scores.min()) < start - least_gain:
                return has_moved
            index, other = divmod(int(best.scores.argmin()), best.scores.shape[1])
            mover = int(best.movers[index])
            if mover not in screened:
                screened.add(mover)
                self._strike_out(options, mover, lasting_only=True)
                continue
            touched = [
                *self._ends[mover, self._ends[mover] >= 0],
                *[other] * ("other" in best.kind),
            ]
            if self._move(mover, best.kind, other, least_gain):
                has_moved, least_gain = True, max(least_gain, (start - score) * _NEARLY)
                self._strike_out_hosts(options, touched)
            else:
                best.scores[index, other] = np.inf
                self._strike_out(options, mover, lasting_only=False)

    def _options(self, movers: Ints) -> list[_Options]:
        balance, options = self._balance, []
        for alike, candidates in self._by_mirroring(movers):
            surplus = np.zeros(len(alike), np.int64)
            if balance.surplus.any():
                surplus += [balance.is_surplus(self._instances[n].claims[0]) for n in alike]
            options += [_Options(alike, k, candidates.scores(k, surplus)) for k in candidates.kinds]
        return options

    def _strike_out_hosts(self, options: list[_Options], rows: list[int]) -> None:
        is_stale = np.isin(self._ends, rows).sum(axis=1) > 0
        for movers, kind, scores in options:
            scores[is_stale[movers]] = np.inf
            if "other" in kind:
                scores[:, rows] = np.inf

    def _strike_out(self, options: list[_Options], mover: int, lasting_only: bool) -> None:
        """Drop the hosts that the rules bar. Some bars may lift when the moves in hand are done."""
        [demand] = self._builder.pose([self._instances[mover].key]).demands
        rules = [r for r in demand.relaxed().constraints if not (lasting_only and r.shapes)]
        primaries = sift((rule.cause, rule.fits(None)) for rule in rules)[0]
        for shape in demand.shapes:
            primaries &= shape.may_leave(self._ends[mover, 0])
        able = demand.pairing and demand.pairing.able
        for movers, (primary, secondary), scores in options:
            for index in np.flatnonzero(movers == mover):
                if primary != "primary":
                    allowed = primaries if primary == "other" else primaries[self._ends[mover, 1]]
                    scores[index] = np.where(allowed, scores[index], np.inf)
                if able and secondary == "other":
                    scores[index, ~sift(able)[0]] = np.inf

    def _move(self, mover: int, kind: Kind, other: int, least_gain: float) -> bool:
        instance, keys = self._instances[mover], self._balance.fleet.keys
        key, home, before = instance.key, instance.claims[0], self._balance.score.value
        places = {"primary": home.node, "secondary": home.secondary or "", "other": keys[other]}
        ends = tuple(places[place] for place in kind if place)
        if self._builder.cost(key, ends) > self._moves_left:
            return False
        secondary = ends[1] if ends[1:] else None
        self._follow(mover, settled(instance.uuid, home, node=ends[0], secondary=secondary))
        # Moves between other hosts change a gain only a little, but they do change it.
        is_made = (
            self._balance.score.value < before - least_gain * _NEARLY
            and self._builder.attempt([key], partial(self._try, key, ends)) is None
        )
        if not is_made:
            self._follow(mover, instance)
        return is_made

    def _follow(self, mover: int, moved: Instance) -> None:
        self._balance.follow(self._instances[mover], moved)
        self._instances[mover], self._ends[mover] = moved, self._rows(moved)

    def _try(self, key: str, ends: Ends) -> Causes | None:
        if not self._builder.allows({key: ends}):
            return {}
        self._builder.take({key: ends})
        return None
