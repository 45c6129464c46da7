"""The best place for a new instance in one node group, by the cluster score."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.candidates import (
    Candidates,
    Pairs,
    last_lowest,
    standing_tag_score,
)
from scheduler_service.ganeti.hail.checks import Failure
from scheduler_service.ganeti.hail.redundancy import Redundancy
from scheduler_service.model.values import Bools, Floats, Ints


class Choice(NamedTuple):
    cost: Any  # The lowest wins.
    nodes: tuple[int, ...]


class Findings:
    def __init__(self) -> None:
        self.best: Choice | None = None
        # The candidates under each ``Failure``, and under ``Nothing`` those that passed.
        self.counts = np.zeros(len(Failure), np.int64)

    def count(self, failures: Any) -> None:
        self.counts += np.bincount(failures, minlength=len(Failure))

    def offer(self, cost: Any, *nodes: int) -> None:
        if self.best is None or cost <= self.best.cost:
            self.best = Choice(cost, tuple(map(int, nodes)))


class Search:
    """Checks the candidates. How they rank is left to a subclass."""

    def __init__(self, candidates: Candidates, strict: bool) -> None:
        self._candidates = candidates
        self._failures = candidates.primary_failures(strict)

    def run(self, group: int, rows: Ints, mirrored: bool) -> Findings:
        candidates, findings = self._candidates, Findings()
        policy_failures = candidates.layout.policy_failures(candidates.instance, group)
        failures = checks.first(policy_failures, self._failures)[rows]
        findings.count(failures[failures != 0])
        primaries = rows[failures == 0]
        if mirrored:
            findings.counts *= len(rows) - 1
            for pairs in candidates.pairs(primaries, rows):
                # Ganeti never waives a check for a new instance's secondary.
                failures = pairs.secondary_failures(strict=True)
                findings.count(failures[pairs.distinct])
                self._rank_pairs(findings, group, pairs, pairs.distinct & (failures == 0))
        elif len(primaries):
            findings.counts[Failure.Nothing] = len(primaries)
            self._rank_singles(findings, group, primaries)
        return findings

    def _rank_singles(self, findings: Findings, group: int, rows: Ints) -> None:
        raise NotImplementedError

    def _rank_pairs(self, findings: Findings, group: int, pairs: Pairs, valid: Bools) -> None:
        raise NotImplementedError


class ScoreSearch(Search):
    def __init__(self, candidates: Candidates, strict: bool, keep_redundancy: bool) -> None:
        super().__init__(candidates, strict)
        self._redundancy = Redundancy(candidates) if keep_redundancy else None
        self._standing = standing_tag_score(candidates.layout, candidates.scope)

    @cached_property
    def _single_scores(self) -> Floats:
        return self._candidates.single_scores()

    def _rank_singles(self, findings: Findings, group: int, rows: Ints) -> None:
        doomed = self._redundancy.doomed[rows] if self._redundancy else False
        self._offer_best(findings, (), rows, self._single_scores[rows], doomed)

    def _rank_pairs(self, findings: Findings, group: int, pairs: Pairs, valid: Bools) -> None:
        scores = np.where(valid, self._candidates.pair_scores(pairs), np.inf)
        doomed = self._redundancy.doomed_pairs(pairs) if self._redundancy else ~valid
        # Ganeti finds each primary's best redundant pair, and its counts show that.
        for line, primary in enumerate(pairs.primaries.tolist()):
            self._offer_best(findings, (primary,), pairs.secondaries, scores[line], doomed[line])

    def _offer_best(
        self, findings: Findings, chosen: tuple[int, ...], rows: Ints, scores: Floats, doomed: Any
    ) -> None:
        """Offer the best of ``rows`` that keeps redundancy. All that rank higher fail N+1."""
        hopes = np.where(doomed, np.inf, scores)
        while (score := hopes[best := last_lowest(hopes)]) < np.inf:
            if not self._redundancy or self._redundancy.holds(*chosen, int(rows[best])):
                findings.offer(score + self._standing, *chosen, rows[best])
                passed_over = (scores[:best] < score).sum() + (scores[best + 1 :] <= score).sum()
                break
            hopes[best] = np.inf
        else:
            passed_over = (scores < np.inf).sum()
        findings.counts[Failure.Nothing] -= passed_over
        findings.counts[Failure.FailN1] += passed_over
