"""Runs a trace on a fleet in memory, and sums up what happened."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.formats import decisions, files
from scheduler_service.formats.trace import Step
from scheduler_service.manager import Manager
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Release
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import Resources
from scheduler_service.planning.sandbox import Progress

_SAMPLES = 250


class Sample(NamedTuple):
    """One point of the plot: the counts so far, and the share of each resource that is in use."""

    requests: int
    refused: int
    shares: dict[str, float]


class Replay:
    """One run of a trace under one configuration.

    Import a fleet through ``manager``, and then call ``run``. The manager's clock stands still, so
    no claim lapses and no host goes down during the run.
    """

    def __init__(self, settings: Settings, seed: int) -> None:
        now = time.time()
        self.manager = Manager(settings.standalone(), MemoryBackend(), lambda: now, seed)
        self.results: list[dict[str, Any]] = []
        self.samples: list[Sample] = []
        self._requests: Counter[str] = Counter()  # By outcome.
        self._instances: Counter[str] = Counter()
        self._causes: Counter[str] = Counter()
        self._first_refusal: dict[str, Any] | None = None
        self._sizes: set[Resources] = set()

    def run(self, steps: Sequence[Step], confirm: bool, progress: Progress) -> None:
        between_samples = max(len(steps) // _SAMPLES, 1)
        for done, (line, action) in enumerate(steps):
            if done % between_samples == 0:
                self._sample()
            if isinstance(action, Release):
                self.manager.release(action.uuids)
            else:
                self._select(line, action, confirm)
            progress(done + 1, len(steps))
        self._sample()

    def _select(self, line: int, request: Request, confirm: bool) -> None:
        with files.blaming(f"line {line}"):
            decision = self.manager.select(f"line-{line}", request)
        if decision.outcome == "refused":
            self._note_refusal(line, decision)
        elif confirm and decision.outcome == "placed":
            self.manager.confirm(request.instance_uuids)
        self.results.append(decisions.answer(decisions.outcome(decision)))
        self._requests[decision.outcome] += 1
        self._instances[decision.outcome] += request.count
        self._sizes.update(part.resources for part in request.parts)

    def _note_refusal(self, line: int, decision: Decision) -> None:
        self._causes[decision.deciding_cause or ""] += 1
        self._first_refusal = self._first_refusal or {
            "line": line,
            "placed_before": self._requests["placed"],
            "message": decisions.summary(decision),
        }

    def _sample(self) -> None:
        shares = self.manager.occupancy().shares
        self.samples.append(Sample(len(self.results), self._requests["refused"], shares))

    def summary(self) -> dict[str, Any]:
        use = self.manager.occupancy()
        return {
            "driver": self.manager.settings.driver,
            "requests": len(self.results),
            "placed": self._requests["placed"],
            "refused": self._requests["refused"],
            "timed_out": self._requests["timeout"],
            "instances": self._instances.total(),
            "instances_placed": self._instances["placed"],
            "refused_by_cause": dict(self._causes.most_common()),
            "first_refusal": self._first_refusal,
            "hosts": use.hosts,
            "hosts_in_use": use.hosts_in_use,
            "resources": {
                name: {"capacity": total, "used": use.used[name]}
                for name, total in use.capacity.items()
            },
            "stranded": use.stranded(self._sizes),
            "balance": use.deviations(),
        }
