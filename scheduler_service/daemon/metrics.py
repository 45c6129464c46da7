"""Prometheus metrics: each worker counts its own calls, and the monitoring server sums them."""

from collections import Counter as Sums
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from functools import cache
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5, 10, 30)
_MOST_CAUSES = 200  # A cause may name any resource class that a caller invents, so limit them.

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
        # Finding a series by its labels costs more than adding to it.
        self._calls_of, self._seconds_of = cache(self._calls.labels), cache(self._seconds.labels)

    def called(self, method: str, outcome: str, seconds: float) -> None:
        self._calls_of(method, outcome).inc()
        self._seconds_of(method).observe(seconds)

    def lapsed(self, kind: str) -> None:
        self._lapses.labels(kind).inc()

    def refused(self, causes: Iterable[str]) -> None:
        for cause in causes:
            self._refusals.labels(self._label(cause)).inc()

    def expect_verdicts(self, verdicts: Iterable[str]) -> None:
        """Start these series at zero, so that the first call of each shows as an increase."""
        for verdict in verdicts:
            self._verdicts.labels(verdict)

    def compared(self, verdict: str, cause: str | None) -> None:
        self._verdicts.labels(verdict).inc()
        if cause:
            self._differences.labels(verdict, self._label(cause)).inc()

    def _label(self, cause: str) -> str:
        if len(self._causes) < _MOST_CAUSES:
            self._causes.add(cause)
        return cause if cause in self._causes else "other"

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


def added(workers: Iterable[Samples]) -> Samples:
    """Return the sum of each series over these workers."""
    sums: Sums[Any] = Sums()
    for samples in workers:
        sums.update(samples)
    return dict(sums)


def gauge(name: str, meaning: str, label: str, values: Mapping[str, float]) -> Metric:
    """Return a gauge with one series for each key of ``values``, which ``label`` names."""
    family = GaugeMetricFamily(f"scheduler_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def fleet_gauges(status: Mapping[str, Any]) -> Iterator[Metric]:
    """Yield the gauges of hosts, claims and resources, from the manager's status."""
    hosts = {state: status["hosts"][state] for state in ("up", "down", "disabled")}
    yield gauge("hosts", "Nodes. A disabled one is also up or down.", "state", hosts)
    yield gauge("claims", "Claims.", "state", status["claims"])
    if audit := status.get("audit"):
        yield gauge("audit_findings", "What the latest audit found.", "kind", audit["counts"])
        moment = datetime.fromisoformat(audit["audited_at"]).timestamp()
        yield GaugeMetricFamily("scheduler_audit_timestamp_seconds", "When it ended.", moment)
    for key, meaning in (
        ("capacity", "All there is."),
        ("used", "Claimed."),
        ("free", "Unclaimed on usable hosts."),
    ):
        amounts = {name: figures[key] for name, figures in status["resources"].items()}
        yield gauge(f"resource_{key}", meaning, "resource_class", amounts)
