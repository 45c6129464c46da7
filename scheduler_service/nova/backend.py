"""The backend for a Nova cloud: its fleet, claims in its Placement, and decisions of our own."""

import time
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from oslo_config import cfg

from scheduler_service.backends.base import (
    Attempts,
    Backend,
    DecisionLog,
    FleetSource,
    News,
    Trouble,
)
from scheduler_service.exceptions import Unavailable
from scheduler_service.formats.named_flavors import NamedFlavor
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.values import fold
from scheduler_service.nova import attempts, moves, networks, samples
from scheduler_service.nova.attempts import DryRun, uuids_among
from scheduler_service.nova.candidates import AllocationCandidates
from scheduler_service.nova.claiming import Claiming
from scheduler_service.nova.cloud import Cloud
from scheduler_service.nova.duties import Duties
from scheduler_service.nova.groups import GroupLocks
from scheduler_service.nova.survey import SECOND_LOOK_SECONDS, Records, Surveyor
from scheduler_service.planning.capacity import Supply
from scheduler_service.planning.platform import Platform

_REFRESHING_SHARE = 0.05  # Routine full refreshes may take this share of the time.


class NovaBackend(Backend):
    """Schedules on a Nova cloud, and keeps only the decisions in our own database."""

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings, own: Backend) -> None:
        """``own`` is the backend on our own database, of which only the history is used."""
        self.cloud = cloud = Cloud(conf, settings)
        super().__init__(
            CloudFleet(cloud, settings),
            PlacementClaims(cloud, own.decisions),
            own.decisions,
            comparisons=own.comparisons,
            duties=[Duties(cloud, settings).run],
        )
        self._surveyor = Surveyor(cloud)
        self.resources.callback(own.close)
        self.resources.callback(cloud.close)

    def troubles(self) -> list[Trouble]:
        return list(self.cloud.troubles())

    def flavor(self, name: str) -> NamedFlavor | None:
        return samples.named(self.cloud.api, name)

    def platform(self, latest: Records, settings: Settings, for_moves: bool) -> Platform:
        survey = self._surveyor.survey(latest, 0 if for_moves else SECOND_LOOK_SECONDS)
        return moves.gathered(self.cloud, survey, latest, settings, for_moves)

    def instances_named(self, name: str, latest: Records) -> list[str]:
        servers = self.cloud.cells.servers().items()
        return [uuid for uuid, where in servers if fold(where.name or "") == fold(name)]

    def supply(self, request: Request, settings: Settings) -> Supply:
        return AllocationCandidates(
            self.cloud.placement, self.cloud.view, settings, request
        ).supply()


class CloudFleet(FleetSource):
    """Supplies the cloud's hosts and instances as a fleet.

    A cloud has no version numbers, so ``news`` returns whatever the view has found since the last
    call.
    """

    def __init__(self, cloud: Cloud, settings: Settings) -> None:
        self._cloud = cloud
        # If the heartbeats were read less often than this, hosts would be taken to be down.
        self._longest_pause = settings.service_down_time / 4
        self._next_refresh = self._refreshed_at = 0.0

    @property
    def location(self) -> str:
        return self._cloud.api.location

    def load(self, in_detail: bool) -> News:
        self._cloud.check()
        return News(0, self._cloud.view.everything(in_detail))

    def news(self, version: int) -> News:
        return News(0, self._cloud.view.take_news())

    def refresh(self, completely: bool = False, suspects: Collection[str] = ()) -> None:
        if suspects:
            self._cloud.view.invalidate(consumers=uuids_among(suspects))
        elif completely:
            self._refresh_all()
            for warning in self.warnings():
                raise Unavailable(warning)
        else:
            self._refresh_if_due()

    def _refresh_all(self) -> None:
        self._cloud.view.full_refresh()
        self._cloud.view.hardware_refresh()

    def _refresh_if_due(self) -> None:
        for cell in self._cloud.cells:
            cell.revive()
        if (began := time.monotonic()) >= self._next_refresh:
            self._refresh_all()
            pause = (time.monotonic() - began) / _REFRESHING_SHARE
            self._refreshed_at, self._next_refresh = began, began + min(pause, self._longest_pause)

    def lag(self) -> float:
        return time.monotonic() - self._refreshed_at

    def warnings(self) -> list[str]:
        return self._cloud.cells.troubles()


class PlacementClaims:
    """Starts each request's attempts, holding the locks of its server groups if it claims."""

    def __init__(self, cloud: Cloud, decisions: DecisionLog) -> None:
        self._cloud, self._decisions = cloud, decisions
        self._group_locks = GroupLocks(cloud.api)

    @contextmanager
    def attempts(self, request: Request, settings: Settings) -> Iterator[Attempts]:
        attempts.check(request)
        kind = Claiming if request.claims else DryRun
        reach = self._reach(request)  # Neutron may be slow, so it is asked before any lock is held.
        with (
            self._group_locks.of(request.parts if request.claims else ()),
            closing(kind(self._cloud, self._decisions, settings, request, reach)) as made,
        ):
            yield made

    def _reach(self, request: Request) -> networks.Reach:
        if not (request.nova and request.nova.networks):
            return networks.ANYWHERE
        return networks.reach(request.nova.networks, self._cloud.neutron(), self._cloud.placement)
