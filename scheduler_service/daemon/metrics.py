"""Prometheus metrics: each worker counts its own calls, and the monitoring server sums them."""

from collections import Counter as Sums
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import Metric

from scheduler_service.model.decision import Decision

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)
_MOST_CAUSES = 200  # A cause may name any resource class that a caller invents, so limit them.
_MOST_ZONED_CAUSES = 500  # A caller may invent zones, too.

# The value of each series, by its family, its name and its labels.
Samples = dict[tuple[str, str, tuple[tuple[str, str], ...]], float]


class CallMetrics:
    """One worker's counts of calls, their durations, and the causes of refusals."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._calls = Counter("scheduler_calls", "Calls.", ["method", "outcome"], registry=registry)
        self._seconds = Histogram(
            "scheduler_call_seconds", "Time taken.", ["method"], registry=registry, buckets=_BUCKETS
        )
        self._refusals = Counter(
            "scheduler_refusals", "Refusals that had this cause.", ["cause"], registry=registry
        )
        self._refused = Counter(
            "scheduler_requests_refused",
            "Refused requests, other than dry runs, by the cause that decided each.",
            ["cause", "zone"],
            registry=registry,
        )
        self._lapses = Counter(
            "scheduler_claims_lapsed", "Pending claims that lapsed.", ["kind"], registry=registry
        )
        self._verdicts = Counter(
            "scheduler_shadow_calls", "Calls compared with Nova.", ["verdict"], registry=registry
        )
        self._differences = Counter(
            "scheduler_shadow_differences",
            "Differences from Nova that had this cause.",
            ["verdict", "cause"],
            registry=registry,
        )
        self._causes: set[str] = set()
        self._zoned_causes: set[tuple[str, str]] = set()
        # Finding a series by its labels costs more than adding to it.
        self._calls_of, self._seconds_of = cache(self._calls.labels), cache(self._seconds.labels)

    def called(self, method: str, outcome: str, seconds: float) -> None:
        self._calls_of(method, outcome).inc()
        self._seconds_of(method).observe(seconds)

    def lapsed(self, kind: str, count: int = 1) -> None:
        self._lapses.labels(kind).inc(count)

    def refused(self, decision: Decision) -> None:
        for cause in decision.diagnosis.causes:
            self._refusals.labels(self._label(cause)).inc()
        request = decision.request
        if request.claims or request.is_rebuild:
            zones = {part.requirements.availability_zone or "" for part in request.parts}
            labels = (decision.deciding_cause or "", zones.pop() if len(zones) == 1 else "")
            is_kept = _admit(self._zoned_causes, labels, _MOST_ZONED_CAUSES)
            self._refused.labels(*(labels if is_kept else ("other", ""))).inc()

    def expect_verdicts(self, verdicts: Iterable[str]) -> None:
        """Start these series at zero, so that the first call of each shows as an increase."""
        for verdict in verdicts:
            self._verdicts.labels(verdict)

    def compared(self, verdict: str, cause: str | None) -> None:
        self._verdicts.labels(verdict).inc()
        if cause:
            self._differences.labels(verdict, self._label(cause)).inc()

    def _label(self, cause: str) -> str:
        return cause if _admit(self._causes, cause, _MOST_CAUSES) else "other"

    def samples(self) -> Samples:
        """Return the current values, in a form that can be sent to the supervisor."""
        return {
            (family.name, sample.name, tuple(sample.labels.items())): sample.value
            for family in self._registry.collect()
            for sample in family.samples
            if not sample.name.endswith("_created")
        }

    def families(self, workers: Iterable[Samples]) -> Iterator[Metric]:
        """Yield each metric, with its values summed over these workers."""
        families = {family.name: family for family in self._registry.collect()}
        for (family, name, labels), value in added(workers).items():
            families[family].add_sample(name, dict(labels), value)
        yield from families.values()


def _admit(known: set[Any], labels: Any, most: int) -> bool:
    """Return whether these labels get a series of their own, as only the first few do."""
    if len(known) < most:
        known.add(labels)
    return labels in known


def added(workers: Iterable[Samples]) -> Samples:
    """Return the sum of each series over these workers."""
    sums: Sums[Any] = Sums()
    for samples in workers:
        sums.update(samples)
    return dict(sums)
