"""Moves instances off their nodes, each to the best place in a node group."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.candidates import CandidateNodes, CandidatePairs, last_lowest
from scheduler_service.ganeti.hail.checks import Failure
from scheduler_service.ganeti.hail.layout import Layout, placed
from scheduler_service.ganeti.hail.records import NO_NODE, Instance
from scheduler_service.ganeti.hail.search import SearchResult
from scheduler_service.model.values import Bools, Ints

Mode = Literal["primary-only", "secondary-only", "all"]
# The point at which a move failed, which decides the wording of the reply.
Stage = Literal[
    "immovable",
    "no secondary",
    "failover",
    "one node",
    # The rest occur when both nodes are replaced.
    "no pairs",
    "first failover",
    "first mirror",
    "second failover",
    "second mirror",
]


class MoveStep(NamedTuple):
    """One operation of a move: migrate the instance, or mirror it on a new secondary."""

    kind: Literal["migrate", "mirror"]
    target: int = NO_NODE  # A drbd instance can only migrate to its secondary.


class Moved(NamedTuple):
    """An instance on its new nodes, and the steps that take it there."""

    instance: Instance
    steps: list[MoveStep]


class Unmoved(NamedTuple):
    """An instance that could not be moved, and the reason."""

    instance: Instance
    stage: Stage
    failures: Sequence[tuple[int, Failure]] = ()  # Each is a node and the check that it failed.


def evacuate(
    layout: Layout, instances: Sequence[Instance], mode: Mode, strict: bool
) -> list[Moved | Unmoved]:
    """Plan a move for each instance in turn, without changing the layout.

    No instance is moved onto a node that any of them is leaving.
    """
    leaving = [i.primary for i in instances if mode != "secondary-only"]
    leaving += [i.secondary for i in instances if mode != "primary-only"]
    available = layout.nodes.online & ~np.isin(layout.rows, leaving)
    outcomes = []
    for instance in instances:
        group = layout.group == layout.group[instance.primary]
        targets = np.flatnonzero(available & group & (layout.rows != instance.primary))
        layout, outcome = moved_within(layout, instance, group, targets, mode, strict)
        outcomes.append(outcome)
    return outcomes


def moved_within(
    layout: Layout, instance: Instance, group: Bools, targets: Ints, mode: Mode, strict: bool
) -> tuple[Layout, Moved | Unmoved]:
    """Plan a move to the ``targets`` that give a group its best score.

    Return the layout after the move, with the outcome. The given layout does not change.
    """
    trial = layout.copy()
    trial.remove(instance)
    outcome = _Mover(CandidateNodes(trial, instance, group), targets, strict).move(mode)
    if isinstance(outcome, Unmoved):
        return layout, outcome
    trial.add(outcome.instance)
    return trial, outcome


class _Mover:
    """Plans one instance's move.

    Each step is checked on a layout that lacks the instance, so that no node counts it twice.
    """

    def __init__(self, candidates: CandidateNodes, targets: Ints, strict: bool) -> None:
        self._candidates, self._targets, self._strict = candidates, targets, strict
        self._layout, self._instance = candidates.layout, candidates.instance

    def move(self, mode: Mode) -> Moved | Unmoved:
        instance = self._instance
        if instance.shared:
            return (
                Unmoved(instance, "no secondary") if mode == "secondary-only" else self._migrate()
            )
        if instance.template != "drbd":
            return Unmoved(instance, "immovable")
        if mode == "primary-only":
            return self._fail_over("failover")
        return self._replace_secondary() if mode == "secondary-only" else self._replace_both()

    def _strict_leaving(self, row: int) -> bool:
        """Return whether the soft checks apply: Ganeti waives them to leave an offline node."""
        return self._strict and bool(self._layout.nodes.online[row])

    def _migration_failures(self, source: int, targets: Ints) -> Any:
        barred = checks.when(~self._layout.reachable(source), Failure.FailMig)
        room = self._candidates.primary_failures(self._strict_leaving(source))
        return checks.first(barred, room)[targets]

    def _failover_failures(self, source: int, targets: Ints) -> Any:
        """Return, for each of ``targets``, the first check that a failover to it would fail."""
        offline = not self._layout.nodes.online[source]
        swapped = self._candidates.pairs(targets, np.array([source]))
        staying = [p.secondary_failures(self._strict_leaving(source), offline) for p in swapped]
        return checks.first(self._migration_failures(source, targets), np.vstack(staying)[:, 0])

    def _mirror_failures(self, pairs: CandidatePairs, old_secondary: int) -> Any:
        return checks.first(
            pairs.secondary_failures(self._strict_leaving(old_secondary)),
            self._candidates.primary_failures(strict=False)[pairs.primaries, None],
        )

    def _fail_over(self, stage: Stage) -> Moved | Unmoved:
        instance = self._instance
        [failure] = self._failover_failures(instance.primary, np.array([instance.secondary]))
        if failure:
            return Unmoved(instance, stage, [(instance.secondary, Failure(failure))])
        return Moved(placed(instance, instance.secondary, instance.primary), [MoveStep("migrate")])

    def _migrate(self) -> Moved | Unmoved:
        failures = self._migration_failures(self._instance.primary, self._targets)
        if failures.all():
            return self._no_target(failures)
        target = self._best(failures, self._candidates.single_scores()[self._targets])
        return Moved(placed(self._instance, target), [MoveStep("migrate", target)])

    def _replace_secondary(self) -> Moved | Unmoved:
        instance = self._instance
        pairs = CandidatePairs(self._candidates, np.array([instance.primary]), self._targets)
        [failures] = self._mirror_failures(pairs, instance.secondary)
        if failures.all():
            return self._no_target(failures)
        target = self._best(failures, self._candidates.pair_scores(pairs)[0])
        return Moved(placed(instance, instance.primary, target), [MoveStep("mirror", target)])

    def _best(self, failures: Any, scores: Any) -> int:
        return int(self._targets[last_lowest(np.where(failures, np.inf, scores))])

    def _no_target(self, failures: Any) -> Unmoved:
        reasons = zip(self._targets.tolist(), map(Failure, failures), strict=True)
        return Unmoved(self._instance, "one node", list(reasons))

    def _replace_both(self) -> Moved | Unmoved:
        """Mirror the instance on its new primary, fail over, and mirror it on its new secondary."""
        start, targets = Moved(self._instance, []), self._targets
        if len(targets) < 2:
            return Unmoved(self._instance, "no pairs")
        if not self._layout.nodes.online[self._instance.primary]:
            if isinstance(rescued := self._fail_over("first failover"), Unmoved):
                return rescued
            start = rescued
        source, old_secondary = start.instance.nodes
        [first_mirror] = self._mirror_failures(
            CandidatePairs(self._candidates, np.array([source]), targets), old_secondary
        )
        failover = self._failover_failures(source, targets)

        result = SearchResult()
        for pairs in self._candidates.pairs(targets[(first_mirror | failover) == 0], targets):
            valid = pairs.distinct & (self._mirror_failures(pairs, source) == 0)
            scores = np.where(valid, self._candidates.pair_scores(pairs), np.inf)
            line, column = divmod(last_lowest(scores.ravel()), len(targets))
            if valid[line, column]:
                result.offer(scores[line, column], pairs.primaries[line], targets[column])
        if result.best:
            primary, secondary = result.best.nodes
            steps = [
                MoveStep("mirror", primary),
                MoveStep("migrate"),
                MoveStep("mirror", secondary),
            ]
            return Moved(placed(self._instance, primary, secondary), start.steps + steps)

        # Ganeti gives the reason of the last pair only.
        last = CandidatePairs(self._candidates, targets[-1:], targets[-2:-1])
        reasons: list[tuple[Stage, int]] = [
            ("first mirror", first_mirror[-1]),
            ("second failover", failover[-1]),
            ("second mirror", self._mirror_failures(last, source).item()),
        ]
        stage, failure = next(reason for reason in reasons if reason[1])
        return Unmoved(self._instance, stage, [(int(targets[-1]), Failure(failure))])
