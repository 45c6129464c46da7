"""Plans moves that lower the cluster score, by repeatedly making the best ones."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from scheduler_service.model.claim import Instance
from scheduler_service.model.values import Floats, Ints
from scheduler_service.planning.by_ganeti.balance import Balance, NodeUsage, load_of
from scheduler_service.planning.by_ganeti.move_scores import Kind, MoveScores
from scheduler_service.planning.moves import PlanBuilder
from scheduler_service.planning.options import RebalanceOptions
from scheduler_service.planning.plan import Ends, Plan
from scheduler_service.planning.sandbox import Causes, Sandbox, settled
from scheduler_service.rules.shapes import sift

# With more (instance, host) pairs than this, the instances that harm the score most go first.
_MOST_PAIRS = 50_000
_LEAST_GAIN = 1e-7
_NEAR_BEST = 0.7  # A move is nearly as good as the best if it has this share of its gain.
# As in hbal, a fleet that is this well balanced is not worth small gains.
_GOOD_SCORE, _WORTHWHILE_GAIN = 0.1, 0.01
_DETOURS, _EVICTIONS, _WORTHWHILE_DETOUR = 3, 3, 0.1


class _ScoredMoves(NamedTuple):
    movers: Ints
    kind: Kind
    scores: Floats  # There is a row for each mover, and a column for each other host.


def rebalance(sandbox: Sandbox, options: RebalanceOptions) -> Plan:
    """Plan up to ``max_moves`` moves that lower the cluster score."""
    builder = PlanBuilder(sandbox, options)
    _Rebalancing(sandbox, builder, options).run()
    plan = builder.finish({}, ["No move lowers Ganeti's score of the fleet's unevenness."])
    scores = f"from {plan.score_before:.2f} to {plan.score_after:.2f}"
    gain = f"Ganeti's score, which is 0 for a perfectly even fleet, falls {scores}."
    return replace(plan, gains=[gain]) if plan.moves else plan


class _Rebalancing:
    """Searches greedily for good moves. A *mover* is an index into the movable instances."""

    def __init__(self, sandbox: Sandbox, builder: PlanBuilder, options: RebalanceOptions) -> None:
        self._sandbox, self._builder, self._max_moves = sandbox, builder, options.max_moves
        self._least_share = (options.min_gain or 0) / 100  # Of the score, for each move.
        # This shows the fleet as it will be after the moves so far.
        self._balance = Balance(sandbox)
        self._instances = [
            instance
            for _, instance in sorted(sandbox.state.instances.items())
            if not (instance.pending or instance.is_in_doubt) and instance.claims[0].movable
        ]
        loads = [load_of(instance.claims[0]) for instance in self._instances]
        self._own = NodeUsage(*np.array(loads, np.int64).reshape(-1, len(NodeUsage._fields)).T)
        self._ends = np.array(list(map(self._rows, self._instances)), np.int64).reshape(-1, 2)

    def _rows(self, instance: Instance) -> list[int]:
        return [*map(self._balance.fleet.row_of.__getitem__, instance.claims[0].nodes), -1][:2]

    def run(self) -> None:
        self._descend()
        # Each detour (see _make_way) repeats the whole search, which is too slow for a large fleet.
        is_small = len(self._instances) * len(self._balance.fleet) <= _MOST_PAIRS
        while is_small and not self._least_share and any(map(self._make_way, self._most_idle())):
            pass

    def _most_idle(self) -> list[int]:
        counts, online = self._balance.fleet.instances, self._balance.online
        rows = np.flatnonzero(online & (counts + 1 < counts @ online / max(online.sum(), 1)))
        return rows[np.argsort(counts[rows], kind="stable")][:_DETOURS].tolist()

    def _make_way(self, row: int) -> bool:
        """Try a detour: move a host's largest instances away, even if the score gets worse.

        A few large instances can keep many small ones off a host, and no single move improves that.
        Keep the detour, and return True, only if further moves then reach a clearly better score.
        """
        residents = np.flatnonzero((self._ends == row).any(axis=1))
        largest = residents[np.argsort(-self._own.memory[residents], kind="stable")][:_EVICTIONS]
        score, before = self._balance.score.value, list(self._instances)
        go_back = self._builder.checkpoint()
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
        """Make the best moves until a whole round finds none, or no more are allowed."""
        has_moved = True
        while has_moved:
            has_moved, untried = False, np.ones(len(self._instances), np.bool_)
            while untried.any() and self._moves_left > 0:
                movers = self._most_promising(np.flatnonzero(untried))
                if self._make_best_moves(movers):
                    has_moved = True
                else:
                    untried[movers] = False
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
        most = max(_MOST_PAIRS // len(self._balance.fleet), 8)
        if len(movers) <= most:
            return movers
        scores = np.zeros(len(self._instances))
        for alike, candidates in self._by_mirroring(movers):
            scores[alike] = candidates.without()
        return np.sort(movers[np.argpartition(scores[movers], most)[:most]])

    def _make_best_moves(self, movers: Ints, off: int | None = None) -> bool:
        """Make the best move that gains enough, and any nearly as good between other hosts.

        With ``off``, make the best move that takes a single mover off that host, even at a loss.
        Return whether anything moved.
        """
        options, start = self._options(movers), self._balance.score.value
        least_gain = _LEAST_GAIN if start > _GOOD_SCORE else _WORTHWHILE_GAIN
        least_gain = max(least_gain, start * self._least_share)
        if off is not None:
            leaves = "primary" if self._ends[movers[0], 0] == off else "secondary"
            least_gain, options = -np.inf, [each for each in options if leaves not in each.kind]
        screened, has_moved = set(), False
        while self._moves_left > 0:
            best = min(options, key=lambda each: each.scores.min())
            if not (score := best.scores.min()) < start - least_gain:
                break
            index, other = divmod(int(best.scores.argmin()), best.scores.shape[1])
            mover = int(best.movers[index])
            if mover not in screened:
                screened.add(mover)
                self._rule_out(options, mover, lasting_only=True)
                continue
            touched = [
                *self._ends[mover, self._ends[mover] >= 0],
                *[other] * ("other" in best.kind),
            ]
            if self._move(mover, best.kind, other, least_gain):
                has_moved, least_gain = True, max(least_gain, (start - score) * _NEAR_BEST)
                self._rule_out_hosts(options, touched)
            else:
                best.scores[index, other] = np.inf
                self._rule_out(options, mover, lasting_only=False)
        return has_moved

    def _options(self, movers: Ints) -> list[_ScoredMoves]:
        balance, options = self._balance, []
        for alike, candidates in self._by_mirroring(movers):
            surplus = np.zeros(len(alike), np.int64)
            if balance.surplus.any():
                surplus += [balance.overfull_groups(self._instances[n].claims[0]) for n in alike]
            options += [
                _ScoredMoves(alike, k, candidates.scores(k, surplus)) for k in candidates.kinds
            ]
        return options

    def _rule_out_hosts(self, options: list[_ScoredMoves], rows: list[int]) -> None:
        is_stale = np.isin(self._ends, rows).sum(axis=1) > 0
        for movers, kind, scores in options:
            scores[is_stale[movers]] = np.inf
            if "other" in kind:
                scores[:, rows] = np.inf

    def _rule_out(self, options: list[_ScoredMoves], mover: int, lasting_only: bool) -> None:
        """Give an infinite score to the moves of this mover that the rules forbid.

        With ``lasting_only``, ignore the rules that may allow a move once pending moves finish.
        """
        [demand] = self._builder.pose([self._instances[mover].key], weighed=False).demands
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
            self._balance.score.value < before - least_gain * _NEAR_BEST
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
        self._builder.take({key: ends}, "The move lowers Ganeti's score.")
        return None
