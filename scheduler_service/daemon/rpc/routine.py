"""Recognises the calls that hosts' timers send all day, and serves them from memory.

Ten thousand hosts send 500 such calls a second, and nearly all say only that the host is alive and
the same size as before. Served as other calls are, they would take most of a worker's time.
"""

import time
from collections.abc import Mapping
from typing import Any

from scheduler_service import rpcapi
from scheduler_service.daemon.metrics import CallMetrics
from scheduler_service.manager import Manager

_TIMER_FLAGS = {"complete": False, "totals_only": True, "heartbeat": True}


def serve(manager: Manager, metrics: CallMetrics, message: Mapping[str, Any]) -> bool:
    """Serve a message without waiting for anything, or return False if it needs more than that."""
    began = time.perf_counter()
    match message:
        case {"method": "heartbeat", "args": {"host": str(host), **more}} if not more:
            totals: dict[str, object] = {}
        case {
            "method": "report_host",
            "args": {"host": {"host": str(host), "inventory": dict(totals), **more}, **flags},
        } if totals and not more and flags == _TIMER_FLAGS:
            pass
        case _:
            return False
    is_ours = message.get("namespace") == "fleet" and message.get("version") == rpcapi.FLEET_VERSION
    if not (is_ours and manager.heartbeat_at_once(host, totals)):
        return False
    metrics.called(message["method"], "ok", time.perf_counter() - began)
    return True
