"""A shadow run's report, in plain JSON."""

from collections.abc import Sequence
from typing import Any

from scheduler_service.formats.views import timestamp
from scheduler_service.model.comparison import DIFFERENCES, VERDICTS, Comparison


def report(
    counts: Sequence[tuple[str, str | None, int]], differences: Sequence[Comparison]
) -> dict[str, Any]:
    """``counts`` has the number of calls for each verdict and cause."""
    totals: dict[str, int] = dict.fromkeys(VERDICTS, 0)
    for verdict, _, number in counts:
        totals[verdict] += number
    return {
        "calls": sum(totals.values()),
        **totals,
        "causes": [
            {"verdict": verdict, "cause": cause, "calls": number}
            for verdict, cause, number in counts
            if verdict in DIFFERENCES
        ],
        "differences": [
            each._asdict() | {"called_at": timestamp(each.called_at)} for each in differences
        ],
        "cut_short": len(differences) < sum(totals[name] for name in DIFFERENCES),
    }
