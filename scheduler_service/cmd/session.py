"""What a command works on: the database, a fleet file, or the running service."""

import argparse
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.cmd import exits
from scheduler_service.conf import loading
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import files, fleet_file
from scheduler_service.manager import Manager
from scheduler_service.rpcapi import SchedulerAPI

if TYPE_CHECKING:
    from scheduler_service.backends.sql.backend import SqlBackend

_PING_SECONDS = 10


@dataclass(frozen=True)
class Result:
    document: Any  # For --format json.
    lines: Callable[[], Iterable[str]]  # For --format table.
    status: int = exits.DONE


@contextmanager
def reading(path: str, max_bytes: int) -> Iterator[Any]:
    """The document in a file. Whatever is then found wrong with it is put down to that file."""
    document = files.read(path, max_bytes)
    try:
        yield document
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error}") from None


class Session:
    """Each of these is opened when a command first asks for it."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.conf = loading.load(arguments.config_file)
        self.settings = loading.settings_from(self.conf)
        self._fleet_file = arguments.fleet
        self._cleanups = ExitStack()

    @cached_property
    def database(self) -> "SqlBackend":
        from scheduler_service.backends.sql.backend import SqlBackend  # Slow to import.

        backend = SqlBackend(self.settings.connection)
        self._cleanups.callback(backend.close)
        return backend

    @cached_property
    def manager(self) -> Manager:
        if not self._fleet_file:
            return Manager(self.settings, self.database)
        manager = Manager(self.settings, MemoryBackend())
        with reading(self._fleet_file, fleet_file.MAX_FILE_BYTES) as document:
            manager.import_fleet(fleet_file.decode(document))
        return manager

    @cached_property
    def api(self) -> SchedulerAPI:
        api = SchedulerAPI(conf=self.conf)
        self._cleanups.callback(api.close)
        # Find out soon if no daemon is there, and before anything that claims is left queued.
        api.ping(timeout=min(_PING_SECONDS, self.conf.rpc_response_timeout))
        return api

    def close(self) -> None:
        self._cleanups.close()
