"""What all the manager's operations share: the settings, the clock and the state."""

import random
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import numpy as np

from scheduler_service.backends.base import Backend
from scheduler_service.clock import SteadyClock
from scheduler_service.conf import plugins
from scheduler_service.formats import (
    named_flavors,
)
from scheduler_service.formats import request as requests
from scheduler_service.host_manager import HostManager
from scheduler_service.model.claim import Instance
from scheduler_service.model.claim_edits import ClaimEdits
from scheduler_service.model.request import Request
from scheduler_service.model.settings import Settings
from scheduler_service.model.state import Changes, State
from scheduler_service.rules import assigning
from scheduler_service.rules.rulebook import Rulebook

R = TypeVar("R")


class Base:
    def __init__(
        self,
        settings: Settings,
        backend: Backend,
        clock: Callable[[], float] = time.time,
        seed: int | None = None,
    ) -> None:
        self.backend = backend
        self._clock = clock
        self._nonces = random.Random(seed)  # These are drawn apart, so they change no placement.
        self._rng = np.random.default_rng(seed)
        self._hosts = HostManager(backend, settings.default_availability_zone, clock, self._grace)
        self._audit: dict[str, Any] | None = None  # What ``status`` says of the latest audit.
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self.rulebook = Rulebook(settings, plugins.installed())
        self.settings = settings
        self._hosts.claim_ttl = settings.claim_ttl
        if self.rulebook.looks_at_residents:
            self.require_detail()

    def require_detail(self) -> None:
        """From now on, know the project, group and requirements of every instance."""
        self._hosts.require_detail()

    def on_lapse(self, listener: Callable[[list[Instance]], None]) -> None:
        """Have ``listener`` told of the pending claims that this process lets lapse."""
        self._hosts.on_lapse = listener

    def serve_concurrently(self) -> None:
        """From now on, do long work in child processes, so that it slows no other call."""
        self._hosts.forks = True

    def guard_lock(self, guard: Callable[[], AbstractContextManager[Any]]) -> None:
        """Enter this context whenever the fleet's lock is taken."""
        self._hosts.while_locked = guard

    def now(self) -> float:
        return self._clock()

    def request(self, document: Any, uuids: Any = None, dry_run: bool = False) -> Request:
        """Decode a plain request. In a Nova cloud, its ``flavor_name`` brings in that flavor."""
        document = named_flavors.filled_in(document, self.backend.flavor)
        return requests.decode(document, uuids, self.rulebook, dry_run)

    def _nonce(self) -> str:
        return self._nonces.randbytes(4).hex()

    def _claim_edits(self, state: State, now: float) -> ClaimEdits:
        return ClaimEdits(state, now, self.settings.claim_ttl)

    def _edit_claims(self, edit: Callable[[ClaimEdits], None], once: str | None = None) -> Changes:
        def changes(state: State, now: float) -> Changes:
            edit(claim_edits := self._claim_edits(state, now))
            return claim_edits.changes

        return self._hosts.write(changes, once)

    def _reported(self, report: Callable[[ClaimEdits], None], state: State, now: float) -> Changes:
        """Return the changes that a host's word makes, with hardware for the claims it brings."""
        report(claim_edits := self._claim_edits(state, now))
        return assigning.assigned(state, claim_edits.changes, self.settings)

    def _catch_up(self) -> None:
        self._hosts.require_loaded()
        self.backend.fleet.refresh(completely=True)

    def _latest_instances(self) -> Mapping[str, Instance]:
        return self._hosts.read(lambda state, _: state.instances.copy())

    def _grace(self) -> float:
        """After the clock has stepped ahead, pending claims must not all lapse at once."""
        return self._leap(self.settings.claim_ttl)

    def _leap(self, span: float) -> float:
        return self._clock.leap(span) if isinstance(self._clock, SteadyClock) else 0.0
