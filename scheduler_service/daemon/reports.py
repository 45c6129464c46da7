"""What the workers report, and the health and metrics that follow from it."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.core import Metric

from scheduler_service.daemon import gauges
from scheduler_service.daemon.metrics import CallMetrics, Samples

_STALE_SECONDS = 10.0


@dataclass(frozen=True)
class Report:
    """What a child regularly tells the supervisor about itself.

    ``status_at`` and ``pinged_at`` say when the database and the broker last answered, by the
    monotonic clock, which all processes on a machine share. ``fatal`` is the configuration error
    that stopped the worker, if one did. ``outages`` names the other servers that are down.
    ``view_at`` says how old the worker's copy of the fleet is. One worker sends ``gauges``.
    """

    ready: bool = False
    samples: Samples = field(default_factory=dict)
    status: dict[str, Any] | None = None
    status_at: float = 0.0
    pinged_at: float = 0.0
    fatal: str | None = None
    outages: Sequence[str] = ()
    view_at: float = 0.0
    gauges: Sequence[Metric] = ()


@dataclass(frozen=True)
class Overview:
    """Each worker's last report, as the supervisor passes them to the monitoring server.

    ``retired`` holds the counts of the workers that have ended, so that no total falls.
    """

    reports: Sequence[Report]
    retired: Samples
    made_at: float = field(default_factory=time.monotonic)

    def collect(self) -> Iterator[Metric]:
        reports = self.reports
        yield from CallMetrics().families([self.retired, *(report.samples for report in reports)])
        ready = sum(report.ready for report in reports)
        yield gauges.gauge(
            "workers", "Workers.", "state", {"ready": ready, "starting": len(reports) - ready}
        )
        if status := max(reports, key=lambda report: report.status_at).status:
            yield from gauges.of_status(status)
        yield from next((report.gauges for report in reports if report.gauges), ())
        if viewed := [report.view_at for report in reports if report.view_at]:
            meaning = "How long ago the worker that is furthest behind last read the fleet."
            yield gauges.single("view_age_seconds", meaning, time.monotonic() - min(viewed))
        yield gauges.single("healthy", "Whether /healthz answers 200.", not self.trouble())

    def trouble(self) -> str | None:
        """Return the reason that the daemon is unhealthy, or ``None`` if it is healthy."""
        reports = [report for report in self.reports if report.ready]
        fresh = time.monotonic() - _STALE_SECONDS
        if self.made_at < fresh:
            return "the supervisor does not answer"
        if not reports:
            return "no worker is ready"
        if outages := dict.fromkeys(name for report in reports for name in report.outages):
            return "; ".join(f"{name} does not answer" for name in outages)
        if max(report.status_at for report in reports) < fresh:
            return "the database does not answer"
        if max(report.pinged_at for report in reports) < fresh:
            return "calls do not get through the broker"
        return None
