"""A simulated week of churn and drifting load, balanced with the shipped timer's flags.

The planner and the runner are the real ones, and the program that moves an instance is ``true``.

Run: python -m benchmarks.balancing_week
"""

import argparse
import math
import os
import random
import re
import statistics
import tempfile
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from scheduler_service.backends.sql.backend import SqlBackend
from scheduler_service.cmd import grammar
from scheduler_service.exceptions import NoValidHost
from scheduler_service.formats import plan_file
from scheduler_service.planning.options import RebalanceOptions
from scheduler_service.running.journal import Journal
from scheduler_service.running.program_migrator import ProgramMigrator
from scheduler_service.running.programs import Programs, command_of
from scheduler_service.running.runner import Runner
from tests.support.cloud import Cloud

UNIT = Path(__file__).parents[1] / "etc/scheduler-balance.service"
TICK, HOUR, DAY = 900, 3600, 86400
CORES, GIB = 32, 256
INVENTORY = {"VCPU": {"total": CORES, "allocation_ratio": 4}, "MEMORY_MB": GIB * 1024}
SIZES = [2, 2, 4, 4, 8]  # These are vCPUs, and each comes with 4 GiB.
CHURN = 0.1  # This share of the instances is replaced each day.


def shipped_options():
    """Return the options that the unit gives to ``rebalance``."""
    text = UNIT.read_text()
    flags = re.search(r"rebalance (.*) \$\$BALANCE", text)[1], re.search('BALANCE=(.*)"', text)[1]
    given = vars(grammar.parse(["rebalance", *" ".join(flags).split()]))
    return {name: given[name] for name in RebalanceOptions.__struct_fields__ if given[name]}


class Week:
    """At first, a quarter of the hosts are new and empty, and the rest are 80% full."""

    def __init__(self, hosts, seed):
        self.rng, self.guests, self.made = random.Random(seed), {}, 0
        self.hosts = [f"h{number:02}" for number in range(hosts)]
        self.cloud = Cloud([{"host": name, "inventory": INVENTORY} for name in self.hosts])
        for name in self.hosts[hosts // 4 :]:
            while self.levels("share")[name] < 0.77:
                self._boot(force_hosts=[name])
        self.moves = []  # Each is a time, an instance, and the hosts that it left and went to.

    def _boot(self, **request):
        rng, uuid = self.rng, f"vm{self.made}"
        self.made += 1
        vcpus = rng.choice(SIZES)
        resources = {"VCPU": vcpus, "MEMORY_MB": vcpus * 4096}
        # Each has a usual load that drifts, and a busiest hour of the day.
        habits = {"usual": rng.uniform(0.05, 0.6), "peak": rng.gauss(14, 4) * HOUR, "load": 0}
        with suppress(NoValidHost):
            [host] = self.cloud.place([uuid], resources=resources, **request)
            self.cloud.manager.confirm([uuid])
            self.guests[uuid] = {"host": host, "resources": resources, **habits}

    def live(self):
        """Let some instances go and come, and the loads drift."""
        for uuid in [u for u in self.guests if self.rng.random() < CHURN * TICK / DAY]:
            self.cloud.manager.release([uuid])
            del self.guests[uuid]
            self._boot()
        reports = {name: [] for name in self.hosts}
        for uuid, guest in self.guests.items():
            guest["usual"] = min(max(guest["usual"] + self.rng.gauss(0, 0.01), 0.02), 0.7)
            daily = 1 + 0.4 * math.cos(2 * math.pi * (self.cloud.now - guest["peak"]) / DAY)
            share = guest["usual"] * daily * self.rng.uniform(0.85, 1.15)
            guest["load"] = share * guest["resources"]["VCPU"]
            reports[guest["host"]].append({"uuid": uuid, "load": guest["load"]})
        for name, listed in reports.items():
            entry = {"host": name, "inventory": INVENTORY, "instances": listed}
            self.cloud.call("report_host", host=entry, complete=True)

    def balance(self, options, runs):
        manager, jobs = self.cloud.manager, Programs()
        plan = plan_file.decode(manager.plan("rebalance", options))
        if not any(plan.moves):
            return
        migrator = ProgramMigrator(manager, jobs, command_of("true", "--command"))
        runner = Runner(plan, manager, migrator, Journal(runs, manager.now), jobs, None, len)
        report = runner.run(lambda _: True)
        assert report.result == "finished", report.message
        for _, move, _ in report.moves:
            assert self.guests[move.instance_uuid]["host"] == move.source
            self.guests[move.instance_uuid]["host"] = move.target
            self.moves.append((self.cloud.now, move.instance_uuid, move.source, move.target))

    def levels(self, by):
        used = Counter(dict.fromkeys(self.hosts, 0))
        for guest in self.guests.values():
            share = guest["resources"]["MEMORY_MB"] / 1024 / GIB
            used[guest["host"]] += guest["load"] / CORES if by == "load" else share
        return used

    def soonest_return(self):
        """Return the fewest hours in which an instance came back to a host that it had left."""
        left, soonest = {}, math.inf
        for now, uuid, source, target in self.moves:
            soonest = min(soonest, (now - left.get((uuid, target), -math.inf)) / HOUR)
            left[uuid, source] = now
        return soonest


def simulate(options, by, hosts, days, seed=1):
    """Run some days, and then one in which nothing changes. With no ``options``, nothing moves."""
    week, gaps = Week(hosts, seed), []
    week.cloud.now += DAY
    began, ticks = week.cloud.now, days * DAY // TICK
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(SqlBackend(f"sqlite:///{folder}/runs.sqlite")) as database,
    ):
        for tick in range(ticks + DAY // TICK):
            if tick < ticks:
                week.live()
            if options:
                week.balance(options | {"by": by}, database.runs)
            levels = week.levels(by).values()
            gaps.append(max(levels) - statistics.mean(levels))
            week.cloud.now += TICK
    times = [now - began for now, *_ in week.moves]
    daily = Counter(int(moment // DAY) for moment in times)
    return {
        "instances": len(week.guests),
        "moves each day": [daily[day] for day in range(days)],
        "moves in the last 12 quiet hours": sum(moment >= (days + 0.5) * DAY for moment in times),
        "soonest return, hours": week.soonest_return(),
        "highest host over the mean, points": round(100 * statistics.mean(gaps[:ticks]), 1),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, default=20)
    parser.add_argument("--days", type=int, default=7)
    parser.add_argument("--seed", type=int, default=1)
    arguments, shipped = parser.parse_args(), shipped_options()
    eager = shipped | {"cooldown": 0, "min_gain": 5}
    with tempfile.TemporaryDirectory() as os.environ["XDG_DATA_HOME"]:
        for by, name, options in (
            ("share", "no balancing", None),
            ("share", "the timer", shipped),
            ("load", "no balancing", None),
            ("load", "the timer", shipped),
            ("load", "no cooldown, and a gain of 5", eager),
        ):
            print(f"by {by}, {name}:", simulate(options, by, **vars(arguments)), flush=True)


if __name__ == "__main__":
    main()
