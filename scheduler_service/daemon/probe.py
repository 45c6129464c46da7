"""Looks at the fleet and at the servers that it is read from, for ``/metrics`` and ``/healthz``."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from prometheus_client.core import Metric

from scheduler_service.daemon.gauges import of_occupancy, single
from scheduler_service.exceptions import SchedulerError
from scheduler_service.manager import Manager

_PROBE_SECONDS = 3.0

Look = Callable[[], Iterable[Metric]]


class Probe:
    """One worker runs this for the daemon. Each look has a thread, as any server may hang."""

    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self.outages: Sequence[str] = ()
        self._pauses: dict[Look, float] = {
            self._servers: _PROBE_SECONDS,
            self._fleet: _PROBE_SECONDS,
        }
        self._found: dict[Look, list[Metric]] = {look: [] for look in self._pauses}

    @property
    def gauges(self) -> list[Metric]:
        """What each look last found."""
        return [gauge for found in self._found.values() for gauge in found]

    def start(self, stopping: threading.Event) -> None:
        for look in self._pauses:
            threading.Thread(target=self._repeat, args=[look, stopping], daemon=True).start()

    def _repeat(self, look: Look, stopping: threading.Event) -> None:
        while not stopping.is_set():
            with suppress(SchedulerError):  # The worker logs that, and the view's age shows it.
                self._found[look] = list(look())
            stopping.wait(self._pauses[look])

    def _servers(self) -> Iterable[Metric]:
        down = [each for each in self._manager.backend.troubles() if each.outage]
        self.outages = [each.outage or "" for each in down]
        if self._manager.settings.backend == "nova":
            failed = Counter(each.kind for each in down)
            yield single("placement_up", "Whether Placement answers.", not failed["placement"])
            yield single("cells_down", "Enabled cells that do not answer.", failed["unreadable"])

    def _fleet(self) -> Iterable[Metric]:
        return of_occupancy(self._manager.occupancy())
