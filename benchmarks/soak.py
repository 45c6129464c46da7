"""Mixed operations through four workers in two daemons, over RPC and HTTP, while things break.

Run: python -m benchmarks.soak
"""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from benchmarks import audit
from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.exceptions import InvalidRequest, NoValidHost
from tests.support import faults
from tests.support.api import TOKENS, Client, LikeRpc
from tests.support.deployment import Deployment, persistently

CALLERS = 12
MOST_DELAYED = 20  # Messages that one caller holds back.
SIZES = [{"VCPU": cpus, "MEMORY_MB": gib * 1024} for cpus, gib in [(1, 2), (2, 4), (4, 4), (4, 16)]]
GROUPS = [
    {"id": f"{policy}-{scope}-{number}", "policy": policy, "scope": scope}
    for policy, scope in [
        ("anti-affinity", "host"),
        ("anti-affinity", "rack"),
        ("affinity", "rack"),
    ]
    for number in range(3)
]
# Small and nearly always full, and packed, so that rivals want the same room.
FLEET = {
    "hosts": [
        {"host": f"h{n:02}", "racks": [f"r{n // 5}"], "inventory": {"VCPU": 16, "MEMORY_MB": 32768}}
        for n in range(30)
    ]
}
PACKING = {"ram_weight_multiplier": -1, "cpu_weight_multiplier": -1, "io_ops_weight_multiplier": 0}
VANISHING_CALLER = """
import os, sys, threading, time
from scheduler_service.rpcapi import SchedulerAPI
api = SchedulerAPI(sys.argv[1], topic=sys.argv[2])
def ask():
    while True:
        api.status()
for _ in range(40):
    threading.Thread(target=ask).start()
time.sleep(1)
os._exit(0)
"""


def host_report(host, stays):
    """What the host would say of itself now, if each instance runs for as long as its stay."""
    running = [stay for stay in stays if stay["host"] == host["host"] and stay["to"] is None]
    sizes = {stay["uuid"]: stay["resources"] for stay in running}
    return host | {"instances": [{"uuid": uuid, "resources": sizes[uuid]} for uuid in sizes]}


class Caller:
    """Owns its instances, and notes the spans for which each was certain to hold room.

    It also plays a bad network, which delivers host reports late, and reports and calls again.
    """

    def __init__(self, api, seed, stays):
        self._api, self._rng = api, random.Random(seed)
        self._names = (f"{seed}-{number}" for number in itertools.count())
        self._current, self._claim_ids = {}, set()
        self._stays, self._delayed = stays, []  # All callers add to the same list of stays.
        self.counts, self.late = Counter(), Counter()

    @property
    def operations(self):
        return self.counts.total() - self.counts["refused"]

    def step(self):
        if self._current and self._rng.random() < 0.3:
            self._delay_a_report()
        self._operate()
        while len(self._delayed) > self._rng.randrange(MOST_DELAYED):
            self._deliver_late()

    def _delay_a_report(self):
        name = self._current[self._rng.choice(sorted(self._current))]["host"]
        [host] = (host for host in FLEET["hosts"] if host["host"] == name)
        arguments = None, host_report(host, self._stays), self._rng.random() < 0.5
        self._delayed += [("report_host", arguments)] * self._rng.choice([1, 1, 2, 3])

    def _deliver_late(self):
        method, arguments = self._delayed.pop(self._rng.randrange(len(self._delayed)))
        self.late[method] += 1
        try:
            reply = persistently(getattr(self._api, method), *arguments, seconds=300)
        except (InvalidRequest, NoValidHost):  # Nobody is waiting for an outdated call's answer.
            return
        if method == "select_destinations":
            self._drop_unwanted([choice for choice, *_ in reply])

    def _drop_unwanted(self, choices):
        """Drop the claims of a late copy that was decided afresh, since none lapses in a soak."""
        for choice in choices:
            if choice["claim_id"] not in self._claim_ids:
                uuid = choice["instance_uuid"]
                self._call("revert" if uuid in self._current else "release", [uuid])

    def _operate(self):
        if len(self._current) < 4 or self._rng.random() < 0.45:
            uuids = [next(self._names) for _ in range(self._rng.choice([1, 1, 1, 2, 3]))]
            group = self._rng.choice(GROUPS + [None] * 6)
            for stay in self._select(uuids, self._rng.choice(SIZES), group):
                self._current[stay["uuid"]] = stay
            return
        uuid, kind = self._rng.choice(sorted(self._current)), self._rng.random()
        if kind < 0.7:
            self._current.pop(uuid)["to"] = time.monotonic()
            self._call("release", [uuid])
        elif kind < 0.8:
            self._call("heartbeat", self._current[uuid]["host"])
        else:
            self._move(uuid)

    def _call(self, method, *args):
        self.counts[method] += 1
        context = {"request_id": f"req-{next(self._names)}"}
        reply = persistently(getattr(self._api, method), context, *args, seconds=300)
        if self._rng.random() < 0.2:
            self._delayed.append((method, (context, *args)))
        return reply

    def _select(self, uuids, resources, group, **more):
        try:
            reply = self._call(
                "select_destinations", {"resources": resources, "group": group, **more}, uuids
            )
        except NoValidHost:
            self.counts["refused"] += 1
            return []
        common = {"resources": resources, "group": group, "from": time.monotonic(), "to": None}
        stays = [{"uuid": c["instance_uuid"], "host": c["host"], **common} for c, *_ in reply]
        self._stays += stays
        self._claim_ids.update(choice["claim_id"] for choice, *_ in reply)
        return stays

    def _move(self, uuid):
        old = self._current[uuid]
        self._call("confirm", [uuid])
        if old["group"] and old["group"]["policy"] == "affinity":
            return  # A lone member's move rightly spans two racks, which the audit would not know.
        for new in self._select([uuid], old["resources"], old["group"], ignore_hosts=[old["host"]]):
            method, kept, dropped = self._rng.choice([("confirm", new, old), ("revert", old, new)])
            dropped["to"], self._current[uuid] = time.monotonic(), kept
            self._call(method, [uuid])


def break_things(deployment, broker, database, proxy, rng, done, start):
    def workers():
        return [worker for daemon in deployment.daemons[-2:] for worker in daemon.workers()]

    def at_commit(moment, action):
        struck = threading.Event()

        def strike(now):
            if now != moment or struck.is_set():
                return False
            struck.set()
            return action() is None

        proxy.on_commit = strike
        struck.wait(10)

    def kill_workers():
        for worker in deployment.daemons[-1].workers():
            worker.kill()

    def freeze():
        frozen = workers()
        for worker in frozen:
            worker.suspend()
        time.sleep(12)
        for worker in frozen:
            with suppress(psutil.NoSuchProcess):  # It was already dying, or was killed as frozen.
                worker.resume()
        return "and do not cut the connection"

    def vanish():
        command = [sys.executable, "-c", VANISHING_CALLER, broker.url, deployment.topic]
        subprocess.run(command, stderr=subprocess.DEVNULL, check=True)

    def roll():
        deployment.daemons[-2].stop()
        start()

    kinds = {
        "broker restart": broker.restart,
        "database restart": database.restart,
        "dropped connections": proxy.cut,
        "killed worker": lambda: rng.choice(workers()).kill(),
        "killed before commit": lambda: at_commit("before", kill_workers),
        "killed after commit": lambda: at_commit("after", kill_workers),
        "commit's reply lost": lambda: at_commit("after", lambda: None),
        "frozen with the lock": lambda: (at_commit("before", freeze), time.sleep(12)),
        "vanished caller": vanish,
        "rolling restart": roll,
    }
    injected = Counter()
    for name in itertools.cycle(rng.sample(sorted(kinds), len(kinds))):
        if done.wait(10):
            return injected
        kinds[name]()
        injected[name] += 1
    return injected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--without-lock", action="store_true", help="and without faults")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker, database = map(stack.enter_context, (faults.own_broker(), faults.own_mariadb()))
        with closing(SqlBackend(database.url)) as backend:
            backend.sync()
        proxy = stack.enter_context(closing(faults.Proxy(database.url)))
        deployment = stack.enter_context(
            Deployment(directory, broker.url, database.url, FLEET["hosts"])
        )
        command = [sys.executable, "-m", "benchmarks.unlocked"] if arguments.without_lock else None
        ports = [faults.free_port(), faults.free_port()]
        replicas = itertools.cycle(zip(["filter", "solver"], ports, strict=True))

        def start():
            driver, port = next(replicas)
            options = {"workers": 2, "driver": driver, "claim_ttl": 10**6, "rules": PACKING}
            options["api"] = {"bind": f"127.0.0.1:{port}", **TOKENS}
            deployment.start(False, command, connection=proxy.url, **options).wait_ready(300)

        start(), start()
        # A call that has timed out must not be served later, when its caller has moved on.
        api, done, began = deployment.client(timeout=20), threading.Event(), time.monotonic()
        stays = []
        # Nothing makes a call over HTTP expire, so those callers wait for as long as it takes.
        clients = [Client(port, timeout=300) for port in ports]
        doors = itertools.cycle([api, LikeRpc(*clients), api, LikeRpc(*reversed(clients))])
        callers = [Caller(next(doors), f"{arguments.seed}-{n}", stays) for n in range(CALLERS)]

        def work(caller):
            while sum(each.operations for each in callers) < arguments.operations:
                try:
                    caller.step()
                except InvalidRequest:  # A claim that was granted is not known.
                    caller.counts["denied a claim"] += 1

        with ThreadPoolExecutor(CALLERS + 1) as pool:
            if arguments.without_lock:
                done.set()
            rng = random.Random(arguments.seed)
            chaos = pool.submit(break_things, deployment, broker, database, proxy, rng, done, start)
            try:
                list(pool.map(work, callers))
            finally:
                done.set()
        for host in FLEET["hosts"]:  # Fresh reports must clear whatever the late ones left behind.
            persistently(api.report_host, None, host_report(host, stays), True)
        found = audit.violations(FLEET, stays, persistently(deployment.cloud.export))
        if any(each["kind"] == "conflict" for each in persistently(api.status)["warnings"]):
            found["unsettled conflict"] = 1
        late = sum((caller.late for caller in callers), Counter())
        counts = sum((caller.counts for caller in callers), Counter())
        print(f"operations, in {time.monotonic() - began:.0f} s: {dict(counts)}")
        print(f"of those over HTTP: {sum(each.operations for each in callers[1::2])}")
        print(f"late or repeated messages: {dict(late)}")
        print(f"faults: {dict(chaos.result())}")
        print(f"{len(stays)} claims audited; violations: {found or 'none'}")
    return bool(found or counts["denied a claim"])


if __name__ == "__main__":
    sys.exit(main())
