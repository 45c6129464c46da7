"""Slow work is done without the lock, and only checked under it."""

import json
import os
import signal
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest

from scheduler_service import deciding, host_manager
from scheduler_service.backends.base import Backend, ClaimsInFleet, Interrupted
from scheduler_service.backends.memory import MemoryBackend
from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.drivers import selection
from scheduler_service.exceptions import InvalidRequest, NoValidHost, RuleFailed, Unavailable
from scheduler_service.forking import Child
from scheduler_service.host_manager import HostManager
from scheduler_service.model.importing import Import
from scheduler_service.model.state import Changes
from scheduler_service.planning import evacuation
from scheduler_service.planning.options import HostsOptions
from tests.support import servers
from tests.support.cloud import GIB, Cloud, guest, host, ram

PACKING = {"ram_weight_multiplier": -1, "cpu_weight_multiplier": -1, "io_ops_weight_multiplier": 0}
APART = {"id": "web", "policy": "anti-affinity"}


@contextmanager
def meanwhile(monkeypatch, owner, name, action, times=1):
    """Let a rival act just after each of the first calls of a real function."""
    real, calls = getattr(owner, name), []

    def then_act(*arguments):
        result = real(*arguments)
        if len(calls) < times and threading.current_thread() is threading.main_thread():
            calls.append(result)
            rival = threading.Thread(target=action)
            rival.start()
            rival.join(20)
            assert not rival.is_alive(), "the rival was kept waiting"
        return result

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, then_act)
        yield
    assert calls


def assert_none_overfull(cloud):
    for view in cloud.manager.hosts():
        for name, figures in view["resources"].items():
            reserve = view["failover_memory_mb"] * (name == "MEMORY_MB")
            assert figures["used"] + reserve <= figures["capacity"]


def test_a_large_batch_keeps_what_still_fits_when_a_rival_takes_a_host(
    monkeypatch, connect, driver
):
    hosts = [host(f"h{n:02}", 40) for n in range(42)]
    cloud, rival = Cloud(hosts, backend=connect(), driver=driver), Cloud(backend=connect())
    action = partial(rival.place, ["rival"], resources=ram(40), force_hosts=["h00"])
    with meanwhile(monkeypatch, selection, "select", action):
        chosen = Counter(cloud.place(400))
    assert (chosen.total(), chosen["h00"], len(rival.claims())) == (400, 0, 401)
    assert_none_overfull(cloud)


def test_a_large_batch_is_not_starved_by_rivals_that_pack_the_same_hosts(monkeypatch, driver):
    cloud = Cloud([host(f"h{n:02}", 40) for n in range(60)], driver=driver, **PACKING)
    with meanwhile(monkeypatch, selection, "select", cloud.place, times=99):
        assert len(cloud.place(400)) == 400
    assert_none_overfull(cloud)


def test_a_batch_is_refused_if_rivals_leave_no_room_for_it(monkeypatch):
    cloud = Cloud([host(f"h{n:02}", 40) for n in range(40)])
    with meanwhile(monkeypatch, selection, "select", cloud.place), pytest.raises(NoValidHost):
        cloud.place(400)
    assert len(cloud.claims()) == 1


@pytest.mark.parametrize("change", ["member", "disabled", "removed"])
def test_a_draft_is_held_to_every_rule_as_the_fleet_is_then(monkeypatch, change):
    cloud = Cloud([host(f"h{n:03}") for n in range(130)])
    action = {
        "member": lambda: cloud.place(group=APART, force_hosts=["h000"]),
        "disabled": lambda: cloud.manager.set_enabled(["h000"], False),
        "removed": lambda: cloud.manager.remove_hosts(["h000"]),
    }[change]
    with meanwhile(monkeypatch, selection, "select", action):
        chosen = cloud.place(120, group=APART)
    assert len(set(chosen) - {"h000"}) == 120


def test_a_mirrored_batch_keeps_its_secondaries_room(monkeypatch, driver):
    inventory = {"VCPU": 8, "MEMORY_MB": 8 * GIB, "DISK_GB": 40}
    cloud = Cloud([{"host": f"h{n:02}", "inventory": inventory} for n in range(16)], driver=driver)

    def action():
        for name in ("h00", "h01", "h02"):
            cloud.place(resources={"MEMORY_MB": 7 * GIB, "DISK_GB": 35}, force_hosts=[name])

    with meanwhile(monkeypatch, selection, "select", action):
        cloud.place(8, resources=ram(2) | {"DISK_GB": 10}, mirrored=True)
    pairs = [(c["host"], c["secondary"]) for c in cloud.manager.claims() if c["secondary"]]
    assert len(pairs) == 8
    assert min(name for pair in pairs for name in pair) > "h02"
    assert_none_overfull(cloud)


def test_a_child_process_gives_the_answer_that_its_parent_would():
    hosts = [host(f"h{n:02}", 64 + n) for n in range(40)]
    here, apart = Cloud(hosts), Cloud(hosts)
    apart.manager.serve_concurrently()
    uuids = [f"vm{n}" for n in range(400)]
    assert apart.ask(uuids) == here.ask(uuids)
    assert apart.claims() == here.claims()


def test_room_reserved_only_in_memory_does_not_answer_a_copy_of_the_call(monkeypatch, connect):
    """In a Nova cloud, Placement may yet refuse the first copy's claim."""
    own, outcomes = connect(), []
    Cloud([host("a")], backend=own)
    cloud = Cloud(backend=Backend(own.fleet, ClaimsInFleet(), own.decisions))
    call = partial(cloud.place, ["x"], request_id="req")

    def copy():
        with pytest.raises(Unavailable, match="another copy of this call") as refusal:
            call()
        outcomes.append(refusal)

    with meanwhile(monkeypatch, deciding.Decider, "decide", copy):
        assert call() == ["a"]
    assert outcomes


def test_a_childs_error_reaches_the_caller():
    def work():
        raise RuleFailed("the plug-in broke")

    with pytest.raises(RuleFailed, match="the plug-in broke"):
        Child(work, 10).result()
    with pytest.raises(Unavailable, match="ended with status -9"):
        Child(lambda: os.kill(os.getpid(), signal.SIGKILL), 10).result()


def test_work_past_the_limit_is_refused_and_claims_nothing(monkeypatch):
    monkeypatch.setattr(deciding, "LONG_WORK_SECONDS", 0)
    hosts = [host(f"h{n:03}", 1024) for n in range(200)]
    cloud = Cloud(hosts, pulp_solver_timeout_seconds=0.01)
    cloud.manager.serve_concurrently()
    with pytest.raises(InvalidRequest, match=r"stopped after 0\.01 seconds.*fewer instances"):
        cloud.place(5000, mirrored=True)
    assert cloud.claims() == []


def test_long_work_is_refused_while_every_child_is_busy(monkeypatch):
    monkeypatch.setattr(host_manager, "_CHILDREN", 0)
    monkeypatch.setattr(host_manager, "_WAIT_FOR_CHILD_SECONDS", 0.01)
    cloud = Cloud([host("a"), host("b")])
    cloud.manager.serve_concurrently()
    with pytest.raises(Unavailable, match="other long requests"):
        cloud.manager.plan("rebalance", {})
    assert len(cloud.place()) == 1


def test_a_plan_is_claimed_without_the_instances_released_meanwhile(connect):
    hosts = [host("a", instances=[guest("x"), guest("y")]), host("b")]
    cloud, rival, plans = Cloud(hosts, backend=connect()), Cloud(backend=connect()), []

    def planner(sandbox):
        plans.append(
            evacuation.evacuate(sandbox, HostsOptions(hosts=["a"], max_parallel=1, claim=True))
        )
        rival.call("release", instance_uuids=["x"])
        return plans[-1]

    held = cloud.manager.claim_plan(planner)
    assert (len(plans), [(move.instance_uuid, move.wave) for move in held.moves]) == (1, [("y", 1)])
    assert rival.claims() == [("y", "a", "confirmed"), ("y", "b", "pending")]


@pytest.mark.parametrize("is_alive", [True, False])
def test_a_slow_plan_is_checked_against_the_heartbeats_heard_meanwhile(is_alive):
    cloud, plans = Cloud([host("a", instances=[guest("x")]), host("b")]), []
    cloud.manager.heartbeat("b")

    def planner(sandbox):
        plans.append(
            evacuation.evacuate(sandbox, HostsOptions(hosts=["a"], max_parallel=1, claim=True))
        )
        cloud.now += 2 * cloud.manager.settings.service_down_time
        if is_alive:
            cloud.manager.heartbeat("b")
        return plans[-1]

    cloud.manager.claim_plan(planner)
    assert (len(plans), len(cloud.claims())) == ((1, 2) if is_alive else (2, 1))


def test_a_read_runs_once_and_outside_the_lock_even_beside_a_write_that_is_retried():
    hosts, events = HostManager(MemoryBackend(), "nova", time.time, float), []

    @contextmanager
    def dropping_once():
        events.append("locked")
        yield
        events.append("unlocked")
        if events.count("locked") == 1:
            raise Interrupted("the connection dropped")

    def let_two_calls_queue(*_):
        calls = [
            pool.submit(hosts.write, lambda *_: Changes()),
            pool.submit(hosts.read, lambda *_: events.append("read")),
        ]
        while len(hosts._turns.waiting) < len(calls):
            time.sleep(0.001)

    hosts.while_locked = dropping_once
    with ThreadPoolExecutor() as pool:
        hosts.read(let_two_calls_queue)
    assert events == ["read", "locked", "unlocked", "locked", "unlocked"]


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("change", ["claims", "report", "new host"])
def test_an_import_ends_as_if_it_came_after_what_happened_meanwhile(monkeypatch, prune, change):
    def begin():
        cloud = Cloud([host("a", instances=[guest("x"), guest("y")]), host("b")])
        cloud.place(["x"], force_hosts=["b"])
        return cloud

    def act(cloud):
        if change == "claims":
            cloud.call("confirm", instance_uuids=["x"])
            cloud.call("release", instance_uuids=["y"])
            cloud.place(["z"], force_hosts=["a"])
        else:
            cloud.call("report_host", host=host("a" if change == "report" else "c", host_ip="::1"))

    listed = {"hosts": [host("a", 99, instances=[guest("x"), guest("y", 8)]), host("b")]}
    racing, in_turn = begin(), begin()
    with meanwhile(monkeypatch, Import, "__init__", lambda: act(racing)):
        racing.load(listed, prune)
    act(in_turn)
    in_turn.load(listed, prune)
    assert racing.export() == in_turn.export()


def test_a_reader_sees_a_lapse_without_taking_the_lock(connect):
    cloud, other = Cloud([host("a")], backend=connect()), connect()
    cloud.place()
    cloud.now += 1800
    with other.store.locked(0, 10):
        assert cloud.claims() == []


def test_ctrl_z_suspends_an_import_only_once_it_has_let_go_of_the_lock(tmp_path):
    url = f"sqlite:///{tmp_path}/s.sqlite"
    config = servers.write_config(tmp_path / "s.conf", database={"connection": url})
    (tmp_path / "fleet.json").write_text(json.dumps({"hosts": [host("a")]}))
    line = [
        servers.BIN / "scheduler-manage",
        "--config-file",
        config,
        "fleet",
        "import",
        "fleet.json",
    ]
    with closing(SqlBackend(url)) as backend, ExitStack() as stack:
        with backend.store.locked(0, 10):  # The import now waits for the lock, as if it held it.
            command = psutil.Popen(line, cwd=tmp_path, stdout=subprocess.DEVNULL, process_group=0)
            stack.callback(command.kill)
            servers.wait_until(lambda: _catches(command.pid, signal.SIGTSTP))
            command.send_signal(signal.SIGTSTP)
        servers.wait_until(lambda: command.status() == psutil.STATUS_STOPPED)
        assert Cloud(backend=backend).place() == ["a"]


def _catches(pid, number):
    caught = Path(f"/proc/{pid}/status").read_text().partition("SigCgt:")[2].split()[0]
    return int(caught, 16) >> (number - 1) & 1
