"""How often a shadow run agrees with the real nova-scheduler.

Two shadows watch the same calls, with only SELECT grants. One has Nova's own configuration, and
the other has its RAM weigher reversed. The calls come from the lab's acceptance steps on a whole
cloud, and from varied requests on a seeded fleet.

Run: tox -e nova-shadow
"""

import argparse
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from scheduler_service.model.comparison import AGREEMENTS, VERDICTS
from tests.support import lab, servers

LEAST_AGREEMENT = 0.98
HOSTS = 24
SHOWN = 12


class Shadow:
    def __init__(self, cloud, home, **groups):
        home.mkdir()
        self._state, self.files = home / "state.sqlite", cloud.config_files(home, **groups)

    def report(self, since):
        command = [servers.BIN / "scheduler-manage", *(f"--config-file={f}" for f in self.files)]
        command += ["shadow", "report", "--format=json", f"--since={since.isoformat()}"]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    def seen(self):
        """Return the hosts that the shadow believes Nova to have chosen, by request id."""
        with closing(sqlite3.connect(self._state)) as database:
            query = "SELECT request_id, body FROM scheduler_history WHERE kind = 'comparison'"
            return [(name, json.loads(body)["theirs"]) for name, body in database.execute(query)]


@contextmanager
def shadows(cloud):
    command = [servers.BIN / "scheduler-service", "--shadow"]
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        accounts = stack.enter_context(cloud.reader())
        packing = {"ram_weight_multiplier": -1}
        both = (
            Shadow(cloud, home / "faithful", **accounts),
            Shadow(cloud, home / "reversed", **accounts, filter_scheduler=packing),
        )
        daemons = [stack.enter_context(servers.Daemon(each.files, command)) for each in both]
        for daemon in daemons:
            daemon.wait_ready()
        yield both
        for line in (line for daemon in daemons for line in daemon.log.splitlines()):
            if " ERROR " in line or " WARNING scheduler_service.daemon.shadow " in line:
                print(f"  logged: {line}")


def compare(title, both, call):
    """Print both shadows' reports on some calls. Return the two reports.

    ``call`` makes the calls, and returns Nova's hosts for each with its request id.
    """
    since, before = datetime.now(UTC), len(both[0].seen())
    answers = call()
    deadline = time.monotonic() + 30
    while min(len(each.seen()) for each in both) < before + len(answers):
        assert time.monotonic() < deadline, "a shadow has missed some calls"
        time.sleep(0.5)
    faithful, reversed_ = (each.report(since) for each in both)
    misread = sum(each[1] is not None and each not in answers for each in both[0].seen()[before:])
    refused = sum(not hosts for _, hosts in answers)
    print(f"{title}: Nova answered {len(answers)} calls, and refused {refused} of them")
    print(f"  the shadow misread {misread} of Nova's answers")
    for name, report, shown in (("faithful", faithful, SHOWN), ("reversed", reversed_, 1)):
        print(f"  {name}:", ", ".join(f"{report[key]} {key}" for key in ("calls", *VERDICTS)))
        for each in report["causes"]:
            print("    {calls} {verdict}: {cause}".format(**each))
        for each in report["differences"][:shown]:
            print("    {verdict}, {ours} against {theirs}: {why}".format(**each), flush=True)
    assert faithful["calls"] == len(answers)
    return faithful, reversed_


def steps(cloud):
    """Run the acceptance steps, and read Nova's answers off the conductor's connection."""
    (trace := cloud.state / "wire-trace.jsonl").touch()
    lines = cloud.command("cloud", "check", check=False).splitlines()
    failed = [line for line in lines if not line.startswith("pass")]
    print(f"{len(lines) - len(failed)} of {len(lines)} steps passed", *failed, sep="\n  ")
    assert lines
    assert not failed
    entries = list(map(json.loads, trace.read_text().splitlines()))
    sent, replies = ([e[k]["message"] for e in entries if k in e] for k in ("request", "reply"))
    results = {reply["_msg_id"]: reply["result"] or () for reply in replies}
    return [
        (
            call["_context_request_id"],
            [each[0]["nova_object.data"]["service_host"] for each in results[call["_msg_id"]]],
        )
        for call in sent
        if call["method"] == "select_destinations"
    ]


def requests(cloud, count, at_once):
    printed = lab.run("-m", "tests.support.nova_workload", cloud.state, count, at_once, at_once)
    return [tuple(json.loads(line).values()) for line in printed.splitlines()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["steps", "requests"])
    parser.add_argument("--requests", type=int, default=500, help="sent one at a time")
    parser.add_argument("--burst", type=int, default=100, help="then sent four at a time")
    arguments, reports = parser.parse_args(), []
    if arguments.only != "requests":
        with lab.running(cloud=True) as cloud, shadows(cloud) as both:
            reports.append(compare("The steps", both, lambda: steps(cloud)))
    if arguments.only != "steps":
        with lab.running("--hosts", HOSTS, "--wide-filters") as cloud, shadows(cloud) as both:
            reports.append(compare("In turn", both, lambda: requests(cloud, arguments.requests, 1)))
            assert reports[-1][1]["causes"][0]["cause"] == "RAMWeigher"
            if arguments.burst:
                compare("Four at a time", both, lambda: requests(cloud, arguments.burst, 4))
    agreed = sum(faithful[key] for faithful, _ in reports for key in AGREEMENTS)
    calls = sum(faithful["calls"] for faithful, _ in reports)
    print(f"Leaving out the burst, we agree with Nova on {agreed} of {calls} calls.")
    return agreed < LEAST_AGREEMENT * calls


if __name__ == "__main__":
    sys.exit(main())
