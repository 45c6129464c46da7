import json
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.hypervisors import Hypervisors
from tests.support.servers import BIN


class Site:
    """A fleet in the default database, the hypervisors that run it, and its operator's commands."""

    def __init__(self, manage, folder, stack):
        self.manage, self.real, self._folder = manage, Hypervisors(folder / "real"), folder
        self._stack, self.file = stack, folder / "plan.json"
        stack.callback(self.real.set, "hold")

    def json(self, *arguments):
        done = self.manage(*arguments, "--format=json")
        assert done.out, done.err
        return json.loads(done.out)

    def load(self, *hosts):
        (path := self._folder / "fleet.json").write_text(json.dumps({"hosts": hosts}))
        assert self.manage("fleet", "import", path).status == 0
        self.real.start(hosts)

    def plan(self, *arguments):
        self.file.write_text(json.dumps(plan := self.json(*arguments)))
        return plan

    def _arguments(self, flags):
        return ["plan", "run", self.file, "--command", self.real.move, "--yes", *flags]

    def run(self, *flags):
        done = self.manage(*self._arguments(flags), "--format=json")
        done.report = json.loads(done.out) if done.out else None
        moves = done.report["moves"] if done.report else ()
        done.outcomes = {move["instance_uuid"]: move["outcome"] for move in moves}
        return done

    def launch(self, *flags):
        """Start a run as a process of its own."""
        command = [BIN / "scheduler-manage", *self._arguments(flags)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = self._stack.enter_context(subprocess.Popen(command, **pipes))
        self._stack.callback(process.kill)
        return process

    def claims(self):
        claims = self.json("claim", "list")["claims"]
        return sorted((claim["instance_uuid"], claim["host"], claim["state"]) for claim in claims)

    def disabled(self):
        hosts = self.json("host", "list")["hosts"]
        return {host["host"]: host["disabled_reason"] for host in hosts if not host["enabled"]}

    def check(self):
        """The claims are where the guests really are, and nothing is wrong."""
        assert self.claims() == sorted((*each, "confirmed") for each in self.real.guests().items())
        assert self.json("fleet", "audit")["findings"] == []


@pytest.fixture
def site(manage, tmp_path):
    with ExitStack() as stack:
        yield Site(manage, tmp_path, stack)
