"""Hosts go down and come back, and clocks jump."""

import logging

import pytest

from scheduler_service.backends.sql.database import CHUNK
from scheduler_service.clock import HOLD_SECONDS, SteadyClock
from scheduler_service.daemon.liveness import LivenessLog
from scheduler_service.manager import Manager
from tests.support.cloud import Cloud, host

DAY, YEAR = 86_400, 365 * 86_400
JUMPS = [DAY, -DAY, YEAR, -YEAR]


def cloud_of(*names, **options):
    cloud = Cloud([host(name) for name in names], **options)
    cloud.now = 2e9
    return cloud


def up(cloud):
    return [each["host"] for each in cloud.manager.hosts() if each["up"]]


class Machine:
    """A daemon's manager, on a machine whose clock is ``error`` seconds ahead of the cloud's."""

    def __init__(self, cloud, backend):
        self.cloud, self.error = cloud, 0
        self.clock = SteadyClock(lambda: cloud.now + self.error, lambda: cloud.now - 1e9)
        self.manager = Manager(cloud.manager.settings, backend, self.clock)

    def wait(self, seconds):
        self.manager.refresh()
        self.cloud.now += seconds
        self.manager.refresh()
        self.manager.purge()
        self.manager.restart_timers()


@pytest.fixture
def log_of(caplog):
    watcher = LivenessLog()

    def look(cloud):
        caplog.clear()
        with caplog.at_level(logging.INFO):
            watcher.observe(*cloud.manager.liveness())
        return caplog.messages

    return look


def test_a_host_that_goes_down_or_comes_back_is_logged_once(log_of):
    cloud = cloud_of("b", "c")
    cloud.load({"hosts": [host("d", node="one"), host("d", node="two")]})
    cloud.manager.heartbeat("b")
    assert log_of(cloud) == []
    cloud.now += 61
    cloud.manager.set_forced_down(["d"], True)
    assert log_of(cloud) == ["Host d is down (forced down)", "Host b is down (heartbeat overdue)"]
    cloud.load({"hosts": [host("a")]})
    assert log_of(cloud) == []
    cloud.manager.heartbeat("b")
    cloud.manager.remove_hosts(["d"])
    assert log_of(cloud) == ["Host b is up again"]


def test_many_hosts_share_one_line(log_of):
    cloud = Cloud([host(f"h{n:04}", forced_down=True) for n in range(2000)])
    [line] = log_of(cloud)
    assert line.startswith("2000 hosts are down (forced down): h0000, h0001, ")
    assert line.endswith("h0009 and 1990 more")


@pytest.mark.parametrize("jump", JUMPS)
def test_the_clock_follows_only_a_jump_that_lasts(jump, caplog):
    cloud = cloud_of("a")
    machine = Machine(cloud, cloud.manager.backend)
    for error in (jump, 0, jump):
        machine.error = error
        machine.wait(HOLD_SECONDS - 1)
        assert machine.clock() == cloud.now
    machine.wait(1)
    assert machine.clock() == cloud.now + jump
    assert f"stayed {jump:+} s away" in caplog.text


@pytest.mark.parametrize("jump", JUMPS)
def test_a_long_jump_costs_no_claim_or_decision_its_time(jump, connect):
    cloud = cloud_of("a", backend=connect(), claim_ttl=1000)
    machine = Machine(cloud, connect())
    cloud.place(["x"])
    for machine.error in (jump, 0):
        machine.wait(HOLD_SECONDS)
        assert len(machine.manager.claims()) == 1
        assert cloud.explain()["outcome"] == "placed"
    machine.wait(1001)
    assert machine.manager.claims() == []


@pytest.mark.parametrize("jump", JUMPS)
def test_a_misdated_heartbeat_neither_keeps_a_host_up_nor_hides_later_ones(jump, connect):
    cloud, peer = cloud_of("dead", "live", backend=connect()), cloud_of(backend=connect())
    cloud.now += jump
    for name in ("dead", "live"):
        cloud.manager.heartbeat(name)
    assert up(cloud) == ["dead", "live"]
    up(peer)
    cloud.now = peer.now = peer.now + 61
    cloud.manager.heartbeat("live")
    assert up(cloud) == up(peer) == ["live"]

    cloud.manager.restart_timers()
    newcomer = cloud_of(backend=connect())
    cloud.now = newcomer.now = 2e9 + abs(jump)
    assert up(cloud) == up(newcomer) == []


def test_timers_that_were_set_far_ahead_start_again():
    cloud = cloud_of("a", claim_ttl=100, build_failure_ttl=100)
    cloud.now += YEAR
    cloud.place(["x"])
    cloud.call("report_build", instance_uuid="x", succeeded=False)
    cloud.now -= YEAR
    cloud.manager.restart_timers()
    for seconds, left in ((99, 1), (2, 0)):
        cloud.now += seconds
        assert len(cloud.claims()) == cloud.manager.hosts()[0]["failed_builds"] == left


def test_history_that_is_dated_ahead_is_purged_in_its_turn(connect):
    cloud = cloud_of("a", backend=connect(), decision_ttl=100, max_instances_per_request=CHUNK)
    cloud.now += YEAR
    cloud.refusal(CHUNK)  # Its rows fill a whole page.
    cloud.now -= YEAR
    cloud.place()
    assert cloud.manager.purge()["decisions"] == 0
    cloud.now += 101
    assert cloud.manager.purge()["decisions"] == 2
