"""Does what the passing of time calls for."""

from functools import partial
from typing import Any

from scheduler_service.manager.views import Views
from scheduler_service.model import timers


class Upkeep(Views):
    def refresh(self) -> dict[str, Any]:
        """Catch up with other processes, let all overdue claims lapse, and give the status."""
        self.backend.fleet.refresh()
        self._hosts.lapse_overdue()
        return self._hosts.read(self._status)

    def purge(self) -> dict[str, int]:
        ttl = self.settings.decision_ttl
        now = self._clock() - self._leap(ttl)
        return self.backend.decisions.purge(now - ttl, now)

    def restart_timers(self) -> None:
        """Correct the claims, failed builds and heartbeats that a wrong clock dated far ahead."""
        if not (store := self.backend.store):
            return
        now = self._clock()
        overdue = now - self.settings.service_down_time - 1
        store.backdate_heartbeats(now + timers.FAR_AHEAD_SECONDS, overdue)
        restart = partial(timers.restart, claim_ttl=self.settings.claim_ttl, overdue=overdue)
        if self._hosts.read(restart):  # There is seldom any, so look before taking the lock.
            self._hosts.write(restart)
