"""The backend that reads a Nova cloud. Only decisions are stored in a database of our own."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from oslo_config import cfg
from oslo_log import log

from scheduler_service.backends.base import Backend
from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.drivers.selection import Call
from scheduler_service.exceptions import InvalidConfiguration, SchedulerError, Unavailable
from scheduler_service.model.decision import Decision
from scheduler_service.model.history import Event, Query
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes
from scheduler_service.nova import groups, placing
from scheduler_service.nova.api_database import ApiDatabase
from scheduler_service.nova.cells import Cells
from scheduler_service.nova.duties import Duties
from scheduler_service.nova.placement import PlacementClient
from scheduler_service.nova.provider_api import ProviderApi
from scheduler_service.nova.provider_tables import ProviderTables
from scheduler_service.nova.providers import ProviderSource
from scheduler_service.nova.view import View

LOG = log.getLogger(__name__)

_SWEEPING_SHARE = 0.05  # Of the time.


@dataclass
class _Transaction:
    """What a decision claims stays in memory until Placement's answer replaces it."""

    news: Changes
    version: int = 0

    def receive(self, message_id: str, now: float) -> bool:
        return True

    def commit(self, steps: Sequence[Changes], now: float) -> None:
        return


class NovaBackend(Backend):
    owner = "with backend = nova, Nova keeps the hosts and Placement the claims"

    def __init__(self, conf: cfg.ConfigOpts, settings: Settings, own: SqlBackend) -> None:
        if settings.servicegroup_driver != "db":
            raise InvalidConfiguration(
                "[DEFAULT] servicegroup_driver: backend = nova reads heartbeats only from db"
            )
        self._settings, self._own = settings, own
        api, placement = ApiDatabase(settings.api_database_connection), PlacementClient(conf)
        cells, url = Cells(api, settings.connection), settings.placement_database_connection
        source: ProviderSource = ProviderTables(url) if url else ProviderApi(placement)
        view = View(api, cells, source, settings)
        self.cloud = placing.Cloud(api, cells, placement, source, view)
        self._turns = groups.GroupLocks(api)
        self._next_sweep = 0.0

    @property
    def location(self) -> str:
        return self.cloud.api.location

    def check(self) -> None:
        """See that every column that will be read is there."""
        self.cloud.api.check()
        self.cloud.source.check()
        self.cloud.cells.quick_refresh()
        for cell in self.cloud.cells:
            if isinstance(cell.trouble, InvalidConfiguration):
                raise cell.trouble

    def load(self) -> tuple[int, Changes]:
        self.check()
        self._own.decisions("")  # A missing schema is to be found now, and not by a boot.
        return 0, self.cloud.view.everything()

    @contextmanager
    def locked(self, version: int, patience: int) -> Iterator[_Transaction]:
        yield _Transaction(self.cloud.view.take_news())

    def place(
        self, call: Call, decide: Callable[[Request], Decision], settings: Settings
    ) -> Decision:
        placing.check(call.request)
        with self._turns.of(call.request.parts if call.request.claims else ()):
            attempt = placing.Placing(self.cloud, settings, call, decide)
            decision, is_new = attempt.run(lambda: self._own.decisions(call.request_id))
        try:
            if is_new:
                self._own.record(decision)
        except SchedulerError as error:  # The claim stands, so the caller must hear of it.
            LOG.error("The decision cannot be stored for explain: %s", error)
        return decision

    def tend(self) -> None:
        for cell in self.cloud.cells:
            cell.revive()
        if (began := time.monotonic()) >= self._next_sweep:
            self.cloud.view.full_refresh()
            pause = (time.monotonic() - began) / _SWEEPING_SHARE
            # Heartbeats that were much older would have hosts taken for down.
            self._next_sweep = began + min(pause, self._settings.service_down_time / 4)

    def read_in_detail(self) -> None:
        self.cloud.view.read_in_detail()

    def catch_up(self) -> None:
        self.cloud.view.full_refresh()
        for trouble in self.troubles():
            raise Unavailable(trouble)

    def invalidate(self, uuids: Iterable[str]) -> None:
        self.cloud.view.invalidate(consumers=placing.uuids_among(uuids))

    def duties(self) -> Callable[[threading.Event], None]:
        return Duties(self.cloud, self._settings).run

    def troubles(self) -> list[str]:
        return self.cloud.cells.troubles()

    def record_heartbeats(self, seen: dict[str, float]) -> None:
        """They come as news, from the cells."""

    def heartbeats(self, since: float) -> dict[str, float]:
        return {}

    def decisions(self, request_id: str) -> list[Decision]:
        return self._own.decisions(request_id)

    def latest(self, query: Query) -> Iterator[Decision]:
        return self._own.latest(query)

    def events(self, since: float) -> Iterator[Event]:
        return self._own.events(since)

    def purge(self, before: float, now: float) -> dict[str, int]:
        return self._own.purge(before, now)

    def close(self) -> None:
        for resource in (*self.cloud.cells, self.cloud.source, self.cloud.api, self._own):
            resource.close()
