"""The backend of a shadow run: the cloud before Nova's claims, and attempts that claim nothing."""

import threading
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import structs
from oslo_config import cfg

from scheduler_service.backends.base import (
    Attempts,
    Backend,
    ClaimStore,
    ComparisonLog,
    News,
    Trouble,
)
from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.model.claim import Instance
from scheduler_service.model.decision import Decision
from scheduler_service.model.findings import Findings
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.nova.backend import CloudFleet, PlacementClaims
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.shadow.outcomes import Origin


class ShadowBackend(Backend):
    """Only reads the cloud. It has no duties, so it keeps no service record and maps no host."""

    fleet: "RewoundFleet"
    claims: "DryRuns"
    comparisons: ComparisonLog

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings, own: SqlBackend) -> None:
        self.cloud = cloud = Cloud(conf, settings)
        claims = DryRuns(PlacementClaims(cloud, own.decisions))
        super().__init__(RewoundFleet(cloud, settings), claims, own.decisions)
        self.comparisons = own.comparisons
        self.resources.callback(own.close)
        self.resources.callback(cloud.close)

    def troubles(self) -> list[Trouble]:
        return list(self.cloud.troubles())


class RewoundFleet(CloudFleet):
    """The cloud's fleet, in which some instances can be put back where they were.

    Nova gets each call when we do, and may claim for it before we have read the cloud.
    """

    def __init__(self, cloud: Cloud, settings: Settings) -> None:
        super().__init__(cloud, settings)
        self._origins: Mapping[str, Origin] = {}
        self._still = threading.Lock()

    @contextmanager
    def rewound(self, origins: Mapping[str, Origin], called_at: float) -> Iterator[None]:
        """Show these instances at their origins, and keep routine refreshes out meanwhile.

        Nova reads every host for every call, so we too read whatever may have changed before
        ``called_at``, which is on the monotonic clock.
        """
        view = self._cloud.view
        with self._still:
            self._origins = origins
            view.restate(origins)
            try:
                view.full_refresh(since=called_at)
                yield
            finally:
                self._origins = {}
                view.restate(origins)

    def memory_reported(self) -> Mapping[str, int]:
        """Return the MB that each node reports as used. Later reports do not change the result."""
        reports: list[Any] = [cell.snapshot.memory_used for cell in self._cloud.cells]
        return ChainMap(*reports)

    def refresh(self, completely: bool = False, suspects: Collection[str] = ()) -> None:
        with self._still:
            super().refresh(completely, suspects)

    def news(self, version: int) -> News:
        news = super().news(version)
        records = news.changes.instances
        for uuid, origin in self._origins.items():
            if record := records.get(uuid):
                records[uuid] = _at(origin, record)
        return news


def _at(origin: Origin, record: Instance) -> Instance | None:
    """Return an instance's record without the claim that Nova has just made for it."""
    for claim in record.claims:
        if claim.node == origin.node:
            held = () if origin.heir else claim.resources
            return Instance(record.uuid, structs.replace(claim, resources=held, expires_at=None))
    return None


class DryRuns:
    """Runs one request at a time as a dry run, and keeps what its last attempt found."""

    def __init__(self, claims: ClaimStore) -> None:
        self._claims = claims
        self.findings: Sequence[Findings] = ()

    @contextmanager
    def attempts(self, request: Request, settings: Settings) -> Iterator[Attempts]:
        with self._claims.attempts(structs.replace(request, dry_run=True), settings) as attempts:
            self._attempts = attempts
            yield self

    def refresh(self) -> Sequence[Findings]:
        self.findings = self._attempts.refresh()
        return self.findings

    def claim(self, decision: Decision) -> Decision | None:
        return self._attempts.claim(decision)
