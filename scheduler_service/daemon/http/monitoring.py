"""``/metrics`` and ``/healthz``, made from what the workers last reported."""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from oslo_utils import netutils
from prometheus_client import exposition
from prometheus_client.core import Metric

from scheduler_service.daemon import metrics
from scheduler_service.daemon.metrics import CallMetrics, Samples
from scheduler_service.exceptions import InvalidConfiguration

_STALE_SECONDS = 10.0


@dataclass(frozen=True)
class Report:
    """What a worker regularly tells the supervisor about itself.

    ``status_at`` and ``pinged_at`` say when the database and the broker last answered, by the
    monotonic clock, which all processes on a machine share. ``fatal`` is the configuration error
    that stopped the worker, if one did.
    """

    ready: bool = False
    samples: Samples = field(default_factory=dict)
    status: dict[str, Any] | None = None
    status_at: float = 0.0
    pinged_at: float = 0.0
    fatal: str | None = None


class Monitor(HTTPServer):
    """Serves a request whenever the supervisor's loop calls ``handle_request``."""

    def __init__(self, bind: str, reports: Callable[[], Sequence[Report]]) -> None:
        self._reports = reports
        self._retired: Samples = {}
        try:
            host, port = netutils.parse_host_port(bind)
            self.address_family = socket.AF_INET6 if ":" in (host or "") else socket.AF_INET
            super().__init__((host or "", int(port or "")), _Handler)
        except (OSError, OverflowError, ValueError) as error:
            raise InvalidConfiguration(
                f"[scheduler] metrics_bind: cannot listen on {bind}: {error}"
            ) from None

    def retire(self, report: Report) -> None:
        """Keep the counts of a worker that has ended, so that no total falls."""
        self._retired = metrics.added([self._retired, report.samples])

    def collect(self) -> Iterator[Metric]:
        reports = self._reports()
        yield from CallMetrics().families([self._retired, *(report.samples for report in reports)])
        ready = sum(report.ready for report in reports)
        yield metrics.gauge(
            "workers", "Workers.", "state", {"ready": ready, "starting": len(reports) - ready}
        )
        if status := max(reports, key=lambda report: report.status_at).status:
            yield from metrics.fleet_gauges(status)

    def trouble(self) -> str | None:
        """Return the reason that the daemon is unhealthy, or ``None`` if it is healthy."""
        reports = [report for report in self._reports() if report.ready]
        fresh = time.monotonic() - _STALE_SECONDS
        if not reports:
            return "no worker is ready"
        if max(report.status_at for report in reports) < fresh:
            return "the database does not answer"
        if max(report.pinged_at for report in reports) < fresh:
            return "calls do not get through the broker"
        return None

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Print no traceback, as the usual cause is only a client that hung up."""


class _Handler(BaseHTTPRequestHandler):
    server: Monitor
    timeout = 2

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._answer(200, exposition.generate_latest(self.server))
        elif path == "/healthz":
            trouble = self.server.trouble()
            self._answer(503 if trouble else 200, f"{trouble or 'ok'}\n".encode())
        else:
            self._answer(404, b"try /metrics or /healthz\n")

    def _answer(self, status: int, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """Log nothing, as regular scrapes would fill the log."""
