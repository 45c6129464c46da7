"""Judges Nova's hosts on the problem that we decided, and says why we would not choose them."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from scheduler_service.drivers.feasible import FeasibleHosts
from scheduler_service.drivers.ranking import Ranking
from scheduler_service.formats.reasons import words
from scheduler_service.model.decision import Decision
from scheduler_service.model.host import host_of
from scheduler_service.model.values import MEMORY_MB, Floats
from scheduler_service.nova.shadow.outcomes import Outcome
from scheduler_service.rules.problem import Demand, Problem, Tally

_TIE = 1e-9  # Nova adds up the same scores in another order.


class Answer(NamedTuple):
    """Our decision, with what it was made on."""

    decision: Decision
    problem: Problem
    subset_size: int
    memory_reported: Mapping[str, int]  # The MB that each node, by uuid, had reported as used.

    def name(self, node: str) -> str:
        fleet = self.problem.fleet
        return str(fleet["name"][fleet.row_of[node]]) if node in fleet.row_of else host_of(node)


class Objection(NamedTuple):
    """Why we would not have chosen one of Nova's hosts."""

    cause: str
    why: str
    is_rule: bool  # Otherwise the host is allowed, and only weighs less.


def to(outcome: Outcome, answer: Answer, suspects: Counter[str]) -> Iterator[Objection]:
    """Place the instances on Nova's hosts in turn, and object to each step that we would not take.

    After a step that breaks a rule, the later ones cannot be judged. ``suspects`` counts how often
    reversing each weigher would have given Nova's choice, and is added to.
    """
    tally: Tally = {}
    for demand in answer.problem.demands:
        feasible = FeasibleHosts(demand, tally)
        ranking = Ranking(feasible)
        for node, classes in (outcome.choices[position] for position in demand.positions):
            if feasible.rows:
                ranking.follow(feasible.rows[-1])
            host, row = answer.name(node), answer.problem.fleet.row_of.get(node)
            if row is None:
                yield Objection("unknown_host", f"Nova chose {host}, which we cannot see.", True)
                return
            if not feasible.open[row]:
                yield _rejected(demand, demand.charged(tally, feasible.rows), row, host, classes)
                return
            if _rank(ranking.totals, row) > answer.subset_size:
                yield _outweighed(answer, ranking, row, host, suspects)
            feasible.take(row)
        tally = demand.charged(tally, feasible.rows)


def _rank(totals: Floats, row: int) -> int:
    return 1 + int(np.count_nonzero(totals > totals[row] + _TIE))


def _rejected(
    demand: Demand, tally: Tally, row: int, host: str, classes: Collection[str]
) -> Objection:
    cause, rule = next(
        (cause, rule)
        for rule in demand.constraints
        for cause, fits in rule.verdicts(tally.get(rule.key))
        if not fits[row]
    )
    why = f"Nova chose {host}, which {words(rule.lack(tally.get(rule.key), row))}."
    if demand.part.force_hosts or demand.part.force_nodes:
        why += " The request forces that host, so Nova skipped its filters."
    elif classes and cause in dict(demand.part.resources) and cause not in classes:
        why += f" Nova claimed no {cause} there, but only {', '.join(sorted(classes))}."
    elif cause == "providers":
        why += " Placement may already have counted Nova's own claim when we asked it."
    return Objection(cause, why, True)


def _outweighed(
    answer: Answer, ranking: Ranking, row: int, host: str, suspects: Counter[str]
) -> Objection:
    """Blame the weigher that scores the host lowest beside our best, unless there is better proof.

    A weigher whose reversal alone would give Nova's choice is better proof. If there are several,
    the likeliest is the one that has explained most calls. Better still is that the two schedulers
    weighed different figures.
    """
    totals, shares, [best] = ranking.totals, ranking.shares(), ranking.best(1)
    by_gap = sorted(shares, key=lambda name: shares[name][row] - shares[name][best])
    misreport = _misreport(answer, row) or _misreport(answer, best)
    decisive = [
        name
        for name in (() if misreport else by_gap)
        if _rank(totals - 2 * shares[name], row) <= answer.subset_size
    ]
    suspects.update(decisive)
    weigher = max(decisive, key=suspects.__getitem__, default=by_gap[0])
    why = (
        f"Nova chose {host}, which we rank {_rank(totals, row)} of {np.isfinite(totals).sum()}. "
        f"{weigher} scores it {shares[weigher][row] + 0:.3g}, against "
        f"{shares[weigher][best] + 0:.3g} for our best, {answer.problem.fleet['name'][best]}."
    )
    if misreport:
        return Objection("host_report", f"{why} {misreport}", False)
    if decisive:
        why += " With that weigher reversed, we would agree."
    return Objection(weigher, why, False)


def _misreport(answer: Answer, row: int) -> str | None:
    """Say so if a host's own report of its memory disagreed with the claims in Placement."""
    fleet = answer.problem.fleet
    stock, reported = fleet.stock(MEMORY_MB), answer.memory_reported.get(fleet["uuid"][row])
    claimed = int(stock.total[row] - stock.unreserved[row]) + fleet.used_on(row, MEMORY_MB)
    if not stock.total[row] or reported in (None, claimed):
        return None
    return (
        f"Nova weighs what {fleet['name'][row]} reports, which was {reported} MB of memory in use. "
        f"We weigh what is claimed in Placement, which was {claimed} MB."
    )
