"""The service of a shadow run. It decides a copy of each call, and then watches for Nova's answer.

Three threads form a line: one receives the copies, one decides them in order, and one watches.
"""

import queue
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from oslo_config import cfg
from oslo_context.context import RequestContext
from oslo_log import log

from scheduler_service.conf import backends
from scheduler_service.daemon.rpc.tap import Tap
from scheduler_service.daemon.service import Service
from scheduler_service.exceptions import (
    InvalidConfiguration,
    InvalidRequest,
    SchedulerError,
    Unavailable,
    printable,
)
from scheduler_service.manager import Manager
from scheduler_service.model.comparison import DIFFERENCES, VERDICTS
from scheduler_service.model.settings import Settings
from scheduler_service.nova.shadow import calls, outcomes, verdicts
from scheduler_service.nova.shadow.backend import ShadowBackend
from scheduler_service.nova.shadow.objections import Answer
from scheduler_service.nova.shadow.outcomes import Outcome, Unseen, Watch

LOG = log.getLogger(__name__)

_MOST_WAITING = 200
_MOST_WATCHED = 200  # Each holds its problem, which has some arrays as long as the fleet.
_LATE_SECONDS = 30.0
_TICK_SECONDS = 0.1
_RETRY_SECONDS = 2.0
_STOP_SECONDS = 30.0
_LATE = Unseen("late", "The shadow was too far behind to decide this call.")


@dataclass(eq=False)
class _Case:
    """One call, on its way from the broker to a comparison."""

    watch: Watch
    arrived_at: float = field(default_factory=time.monotonic)
    answer: Answer | SchedulerError | None = None  # This stays None if the call is not decided.
    is_superseded: bool = False  # A later call names one of its instances.
    next_look: float = 0.0

    @property
    def age(self) -> float:
        return time.monotonic() - self.arrived_at


class ShadowService(Service):
    """Stands where ``RpcService`` does in a worker, but takes no call and sends no reply."""

    is_read_only = True

    @staticmethod
    def open_backend(conf: cfg.ConfigOpts, settings: Settings) -> ShadowBackend:
        if settings.backend != "nova":
            raise InvalidConfiguration("--shadow needs [scheduler] backend = nova")
        return ShadowBackend(conf, settings, backends.own_database(settings))

    def __init__(self, conf: cfg.ConfigOpts, manager: Manager) -> None:
        assert isinstance(manager.backend, ShadowBackend)
        super().__init__(conf, manager)
        self._backend = manager.backend
        self._tap = Tap(conf, manager.settings.topic)
        self.calls.metrics.expect_verdicts(VERDICTS)
        self._waiting: queue.Queue[_Case] = queue.Queue(_MOST_WAITING)
        self._watched: deque[_Case] = deque()
        self._latest: dict[str, _Case] = {}  # The latest open case of each instance.
        self._suspects: Counter[str] = Counter()
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def _listen(self) -> None:
        self._spawn(lambda: self._tap.run(self._receive, self._stopping))
        self._spawn(lambda: self._repeat(self._decide_next))
        self._spawn(lambda: self._repeat(self._look_around))
        self._tap.bound.wait()
        LOG.info("This is a shadow run: no call is answered, and nothing is claimed")

    def ping(self, timeout: float) -> None:
        if not self._tap.bound.wait(timeout):
            raise Unavailable("the shadow's queue is not bound")

    def stop(self) -> None:
        """Take no more copies, and record what is known of the calls in hand."""
        self._stopping.set()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        for case in [*self._watched, *self._waiting.queue]:
            if time.monotonic() < deadline:
                self._conclude(case, self._look(case) or case.watch.presumed or outcomes.UNFINISHED)

    def _spawn(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, daemon=True))
        self._threads[-1].start()

    def _repeat(self, step: Callable[[], None]) -> None:
        while not self._stopping.is_set():
            try:
                step()
            except Exception:
                LOG.exception("A call could not be compared")

    def _receive(self, message: dict[str, Any]) -> None:
        if call := calls.decode(message, self._manager.settings, time.time()):
            case = _Case(Watch(self._backend.cloud, call))
            for uuid in call.uuids:
                if earlier := self._latest.get(uuid):
                    earlier.is_superseded = True
                self._latest[uuid] = case
            self._waiting.put(case)  # If this blocks, the broker drops the oldest copies.

    def _decide_next(self) -> None:
        with suppress(queue.Empty):
            case = self._waiting.get(timeout=_TICK_SECONDS)
            RequestContext(request_id=case.watch.call.request_id)  # This labels the log's lines.
            try:
                case.answer = self._decide(case) if case.age < _LATE_SECONDS else None
            except SchedulerError as error:
                case.answer = error.with_traceback(None)
            except Exception as error:
                LOG.exception("A call could not be decided")
                case.answer = SchedulerError(f"{type(error).__name__} (see the shadow's log)")
            self._watched.append(case)

    def _decide(self, case: _Case) -> Answer:
        call, manager = case.watch.call, self._manager
        if isinstance(call.request, InvalidRequest):
            raise call.request
        # If we have fallen behind, Nova may have claimed for the calls that follow, too.
        with self._waiting.mutex:
            newest_first = [*reversed(self._waiting.queue), case]
        origins = {uuid: at for each in newest_first for uuid, at in each.watch.origins.items()}
        with self._backend.fleet.rewound(origins, case.arrived_at):
            decision = manager.select(call.request_id, call.request)
            problem = manager.pose(call.request, self._backend.claims.findings)
            reported = self._backend.fleet.memory_reported()
        return Answer(decision, problem, manager.settings.host_subset_size, reported)

    def _look_around(self) -> None:
        self._stopping.wait(_TICK_SECONDS)
        for _ in range(len(self._watched)):
            case = self._watched.popleft()
            outcome = self._look(case) if case.age >= case.next_look else None
            if case.is_superseded:
                outcome = outcome or case.watch.presumed or outcomes.SUPERSEDED
            elif case.age > outcomes.PATIENCE_SECONDS or len(self._watched) >= _MOST_WATCHED:
                outcome = outcome or outcomes.UNFINISHED
            if outcome:
                self._conclude(case, outcome)
            else:
                self._watched.append(case)

    def _look(self, case: _Case) -> Outcome | Unseen | None:
        if case.answer is None:
            return _LATE
        if case.is_superseded:  # Any claim that we saw now might be the later call's.
            return None
        case.next_look = case.age * 1.2  # Look less often as time passes, to spare the cloud.
        try:
            return case.watch.look(time.time())
        except SchedulerError as error:
            LOG.warning("Nova's outcome cannot be read: %s", error)
            case.next_look += _RETRY_SECONDS
            return None

    def _conclude(self, case: _Case, outcome: Outcome | Unseen) -> None:
        call = case.watch.call
        for uuid in call.uuids:
            if self._latest.get(uuid) is case:
                del self._latest[uuid]
        comparison = verdicts.compare(call, case.answer, outcome, self._suspects)
        self.calls.metrics.compared(comparison.verdict, comparison.cause)
        if comparison.verdict in DIFFERENCES:
            RequestContext(request_id=call.request_id)
            LOG.info("%s: %s", comparison.verdict, printable(comparison.why or ""))
        try:
            self._backend.comparisons.record(comparison)
        except SchedulerError as error:
            LOG.error("The comparison cannot be stored for the report: %s", error)
