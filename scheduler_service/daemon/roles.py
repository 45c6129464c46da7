"""What a daemon's workers do: serve the calls, or shadow another scheduler that does."""

from typing import NamedTuple, Protocol

from scheduler_service.daemon.freezes import FreezeWatch
from scheduler_service.daemon.metrics import CallMetrics


class Serving(Protocol):
    """Brings calls to a worker's manager.

    It is made from the configuration and the manager. Its class also has ``open_backend``, which
    takes the configuration and the settings, and returns the backend for that manager.
    """

    metrics: CallMetrics
    freezes: FreezeWatch

    def start(self) -> None: ...

    def ping(self, timeout: float) -> None: ...

    def stop(self) -> None: ...


class Role(NamedTuple):
    service: str  # This names a ``Serving`` class, which only the workers import.
    workers: int | None = None  # This overrides ``[scheduler] workers``.


SCHEDULER = Role("scheduler_service.daemon.rpc.service:Service")
# Each worker would get its own copy of every call.
SHADOW = Role("scheduler_service.daemon.shadow:ShadowService", workers=1)
