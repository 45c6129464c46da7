"""Finds the best place for a new instance in one node group, by the cluster score."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scheduler_service.ganeti.hail import checks
from scheduler_service.ganeti.hail.candidates import (
    CandidateNodes,
    CandidatePairs,
    existing_tag_score,
    last_lowest,
)
from scheduler_service.ganeti.hail.checks import Failure
from scheduler_service.ganeti.hail.records import NO_NODE
from scheduler_service.ganeti.hail.redundancy import Redundancy
from scheduler_service.model.values import Bools, Floats, Ints


class RankedNodes(NamedTuple):
    """A primary, with a secondary if the instance needs one, and the cost of choosing them."""

    cost: Any  # The lowest wins.
    nodes: tuple[int, ...]


class SearchResult:
    """The best candidate that a search has found, and counts of those that it has checked."""

    def __init__(self) -> None:
        self.best: RankedNodes | None = None
        # The number of candidates with each ``Failure``. ``Nothing`` counts those that passed.
        self.counts = np.zeros(len(Failure), np.int64)

    def count(self, failures: Any) -> None:
        self.counts += np.bincount(failures, minlength=len(Failure))

    def offer(self, cost: Any, *nodes: int) -> None:
        """Keep these nodes as the best, unless the best so far costs less."""
        if self.best is None or cost <= self.best.cost:
            self.best = RankedNodes(cost, tuple(map(int, nodes)))


class Search:
    """Checks the candidates of one node group. A subclass ranks those that pass."""

    def __init__(self, candidates: CandidateNodes, strict: bool) -> None:
        self.candidates = candidates
        self._failures = candidates.primary_failures(strict)

    def run(self, group: int, rows: Ints, mirrored: bool, only: int = NO_NODE) -> SearchResult:
        """Search these rows of a group. If ``only`` is given, no other row may be the primary."""
        candidates, result = self.candidates, SearchResult()
        policy_failures = candidates.layout.policy_failures(candidates.instance, group)
        tried = rows if only == NO_NODE else np.array([only])
        failures = checks.first(policy_failures, self._failures)[tried]
        result.count(failures[failures != 0])
        primaries = tried[failures == 0]
        if mirrored:
            result.counts *= len(rows) - 1
            for pairs in candidates.pairs(primaries, rows):
                # Ganeti never waives a check for a new instance's secondary.
                failures = pairs.secondary_failures(strict=True)
                result.count(failures[pairs.distinct])
                self._rank_pairs(result, group, pairs, pairs.distinct & (failures == 0))
        elif len(primaries):
            result.counts[Failure.Nothing] = len(primaries)
            self._rank_singles(result, group, primaries)
        return result

    def _rank_singles(self, result: SearchResult, group: int, rows: Ints) -> None:
        raise NotImplementedError

    def _rank_pairs(
        self, result: SearchResult, group: int, pairs: CandidatePairs, valid: Bools
    ) -> None:
        raise NotImplementedError


class ScoreSearch(Search):
    """Ranks candidates by the cluster score, and can skip those that would break global N+1."""

    def __init__(
        self, candidates: CandidateNodes, strict: bool, redundancy: Redundancy | None
    ) -> None:
        super().__init__(candidates, strict)
        self._redundancy = redundancy
        self._tag_score = existing_tag_score(candidates.layout, candidates.scope)

    @cached_property
    def _single_scores(self) -> Floats:
        return self.candidates.single_scores()

    def _rank_singles(self, result: SearchResult, group: int, rows: Ints) -> None:
        ruled_out = self._redundancy.ruled_out[rows] if self._redundancy else False
        self._offer_best(result, (), rows, self._single_scores[rows], ruled_out)

    def _rank_pairs(
        self, result: SearchResult, group: int, pairs: CandidatePairs, valid: Bools
    ) -> None:
        scores = np.where(valid, self.candidates.pair_scores(pairs), np.inf)
        ruled_out = self._redundancy.ruled_out_pairs(pairs) if self._redundancy else ~valid
        # Search each primary's secondaries separately, as Ganeti does, so that the counts match.
        for line, primary in enumerate(pairs.primaries.tolist()):
            self._offer_best(result, (primary,), pairs.secondaries, scores[line], ruled_out[line])

    def _offer_best(
        self,
        result: SearchResult,
        chosen: tuple[int, ...],
        rows: Ints,
        scores: Floats,
        ruled_out: Any,
    ) -> None:
        """Offer the best of ``rows`` that keeps global N+1, and count better ones as ``FailN1``."""
        untried = np.where(ruled_out, np.inf, scores)
        while (score := untried[best := last_lowest(untried)]) < np.inf:
            if not self._redundancy or self._redundancy.holds(*chosen, int(rows[best])):
                result.offer(score + self._tag_score, *chosen, rows[best])
                passed_over = (scores[:best] < score).sum() + (scores[best + 1 :] <= score).sum()
                break
            untried[best] = np.inf
        else:
            passed_over = (scores < np.inf).sum()
        result.counts[Failure.Nothing] -= passed_over
        result.counts[Failure.FailN1] += passed_over
