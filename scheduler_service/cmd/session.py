"""Opens what a command works on: the database, a fleet file, or the running service."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from scheduler_service.backends.base import Backend
from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.cmd import fleet_sources, suspension
from scheduler_service.conf import backends, loading
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.manager import Manager
from scheduler_service.model.claim_edits import no_claim
from scheduler_service.rpcapi import SchedulerAPI

if TYPE_CHECKING:
    from scheduler_service.backends.sql.backend import SqlBackend

_PING_SECONDS = 10
# On a Nova cloud, these commands skip the slow reading of every instance's original request.
_QUICK_COMMANDS = (
    "placing:select",
    "hosts:host_list",
    "reasons:decision_list",
    "aggregates:aggregate_list",
)


class Session:
    """A command's configuration and connections. Each connection is opened on first use."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.conf = loading.load(arguments.config_file)
        self.settings = loading.settings_from(self.conf)
        self._fleet_file = arguments.fleet
        self._needs_detail = arguments.command not in _QUICK_COMMANDS
        self._cleanups = ExitStack()

    @cached_property
    def database(self) -> "SqlBackend":
        return self._cleanups.enter_context(closing(backends.own_database(self.settings)))

    @cached_property
    def backend(self) -> Backend:
        return self._cleanups.enter_context(closing(backends.configured(self.conf, self.settings)))

    @cached_property
    def manager(self) -> Manager:
        if not self._fleet_file:
            manager = Manager(self.settings, self.backend)
            manager.guard_lock(suspension.deferred)
            if self._needs_detail:
                manager.require_detail()
            return manager
        manager = Manager(self.settings.standalone(), MemoryBackend())
        with fleet_sources.reading(self._fleet_file) as loaded:
            manager.import_fleet(loaded.listing)
        fleet_sources.tell(loaded)
        return manager

    @cached_property
    def unchecked_api(self) -> SchedulerAPI:
        """A client for one quick and harmless call, which should wait only ``short_timeout``."""
        return self._cleanups.enter_context(closing(SchedulerAPI(conf=self.conf)))

    @property
    def short_timeout(self) -> float:
        return min(_PING_SECONDS, self.conf.rpc_response_timeout)

    @cached_property
    def api(self) -> SchedulerAPI:
        # Fail early if no daemon is listening. A call left in the queue could claim room later.
        self.unchecked_api.ping(timeout=self.short_timeout)
        return self.unchecked_api

    def hosts_meant(self, arguments: argparse.Namespace) -> list[str]:
        """Return the hosts that the arguments name, by themselves or by rack, zone or aggregate."""
        places = (arguments.racks, arguments.zones, arguments.aggregates)
        return self.manager.hosts_meant(arguments.hosts, *places)

    @contextmanager
    def needing_uuids(self, given: Sequence[str]) -> Iterator[None]:
        """If the block is refused because an instance was given by its name, say so instead."""
        try:
            yield
        except InvalidRequest as error:
            for label in (each for each in given if str(error) == str(no_claim(each))):
                if uuids := self.manager.instances_named(label):
                    advice = f"give its uuid, which is {' or '.join(uuids)}"
                    raise InvalidRequest(f"{label} is an instance's name: {advice}") from None
            raise

    def close(self) -> None:
        self._cleanups.close()
