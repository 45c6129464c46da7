"""Runs take turns through the database, from any machine."""

import pytest

from scheduler_service.running import journal
from scheduler_service.running.journal import Journal, Progress
from scheduler_service.running.stops import Stop
from tests.support.cloud import Cloud, host


def test_a_silent_machine_loses_its_turn_and_can_then_write_nothing(connect, monkeypatch):
    cloud = Cloud([host("a")], backend=connect())
    first, second = (Journal(connect().runs, lambda: cloud.now) for _ in range(2))
    with first.turn("evacuate"):
        first.note("plan", Progress(rounds=1))
        monkeypatch.setattr("socket.gethostname", lambda: "another")
        for _ in range(2):
            cloud.now += journal.LEASE_SECONDS - 1
            with pytest.raises(Stop, match="running a plan of evacuate"), second.turn("rebalance"):
                pass
            first.renew()
        cloud.now += journal.LEASE_SECONDS
        with second.turn("rebalance"):
            with pytest.raises(Stop, match="Another run has taken the turn"):
                first.note("plan", Progress(rounds=2))
            assert second.progress("plan") == Progress(rounds=1)
    assert Cloud(backend=connect()).manager.status()["warnings"] == []
