"""What a call goes through in a worker, whether it comes over RPC or over HTTP."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from oslo_log import log

from scheduler_service.daemon.admission import Admission
from scheduler_service.daemon.freezes import FreezeWatch
from scheduler_service.daemon.metrics import CallMetrics
from scheduler_service.exceptions import NoValidHost, RuleFailed, SchedulerError
from scheduler_service.manager import Manager
from scheduler_service.model.decision import Decision
from scheduler_service.model.late_calls import Sender
from scheduler_service.model.request import Request
from scheduler_service.nova.wire import replies

LOG = log.getLogger(__name__)

OVERLOAD_SECONDS = 15.0  # This is longer than a frozen process can hold the fleet's lock.


class Calls:
    """A manager, with the admission and the metrics that all its callers share.

    RPC and HTTP each serve calls on up to ``threads`` threads. A shadow run ``is_read_only``.
    """

    def __init__(self, manager: Manager, threads: int = 64, is_read_only: bool = False) -> None:
        self.manager, self.threads, self.is_read_only = manager, threads, is_read_only
        self.metrics = CallMetrics()
        self.freezes = FreezeWatch(manager.now)
        # Selections may use three quarters of the threads. The rest stay free to refuse calls
        # during an overload, and to serve casts and heartbeats.
        self.admission = Admission(max(threads * 3 // 4, 1), OVERLOAD_SECONDS)

    def sender(self, request_id: str) -> Sender:
        """Describe a call that has just arrived."""
        return Sender(request_id, self.manager.now(), self.freezes.recent())

    @contextmanager
    def counted(self, method: str) -> Iterator[None]:
        """Record the block's outcome and duration in the metrics, and log an error of ours."""
        began, outcome = time.perf_counter(), "error"
        try:
            yield
            outcome = "ok"
        except SchedulerError as error:
            # The log and the metrics have the real error, whatever Nova has to be told.
            real = (isinstance(error, replies.NoValidHost) and error.__cause__) or error
            if not isinstance(real, NoValidHost | replies.NoValidHost):
                LOG.warning("%s: %s", method, real, exc_info=_worth_a_trace(real))
            outcome = public_class(real).__name__ if isinstance(real, SchedulerError) else "error"
            raise
        finally:
            self.metrics.called(method, outcome, time.perf_counter() - began)

    def select(self, request_id: str, request: Request, sender: Sender) -> Decision:
        try:
            with self.admission.place():
                decision = self.manager.select(request_id, request, sender)
        except Exception as error:
            self.record_failure(request_id, request, error)
            raise
        if decision.outcome == "refused":
            self.metrics.refused(decision)
        return decision

    def record_failure(self, request_id: str, request: Request, error: Exception) -> None:
        """In a Nova cloud, store why a request could not be decided, for ``explain``."""
        if self.manager.settings.backend != "nova":
            return
        text = str(error) if isinstance(error, SchedulerError) else type(error).__name__
        try:
            self.manager.record_failure(request_id, request, text)
        except SchedulerError as another:
            LOG.error("The failure cannot be stored for explain: %s", another)


def public_class(error: SchedulerError) -> type[SchedulerError]:
    """Return the error's class or, if callers do not know that, the nearest that they do."""
    modules = (SchedulerError.__module__, replies.NoValidHost.__module__)
    return next(kind for kind in type(error).__mro__ if kind.__module__ in modules)


def _worth_a_trace(error: BaseException) -> BaseException | None:
    if not isinstance(error, SchedulerError):
        return error
    return error.__cause__ if isinstance(error, RuleFailed) else None
