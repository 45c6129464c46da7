"""Runs the Containerfile's steps as a script, and follows docs/nova-cloud.rst with the result.

No container engine is used. A temporary folder stands for the image's root, and this Python for
the base image's. The cloud is the lab's seeded fleet, with the real nova-scheduler.

Run: tox -e switch-over
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.support import lab, servers

PAGE = (lab.ROOT / "docs/nova-cloud.rst").read_text()
_OUR_FOLDERS = re.compile(r"/(opt|usr/src|etc)/(scheduler-service|nova)|/var/lib")
_NOVA_SCHEDULER = """
import sys
from novalab import services, settings
lab = settings.Settings.load(sys.argv[1])
services.start_scheduler(lab) if sys.argv[2] == "start" else services.stop(lab, "scheduler")
"""


def listings(language):
    return map(textwrap.dedent, re.findall(rf"code:: {language}\n((?:\n| {{4}}.*)+)", PAGE))


class Image:
    def __init__(self, root):
        self._root, self.command = root, None
        self.environment = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        self.environment["PATH"] = f"{Path(sys._base_executable).parent}:{os.defpath}"

    def rooted(self, text):
        return _OUR_FOLDERS.sub(lambda found: f"{self._root}{found[0]}", text)

    def run(self, script):
        print(f"$ {script}", flush=True)
        command, options = ["sh", "-ec", self.rooted(script)], {"env": self.environment}
        done = subprocess.run(command, cwd=self._root, capture_output=True, text=True, **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def write(self, path, text):
        (target := Path(self.rooted(path))).parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)
        return target

    def build(self, text):
        for step, rest in re.findall(r"(?m)^([A-Z]+) (.*)", text.replace("\\\n", "")):
            if step == "COPY":
                self._copy(*self.rooted(rest).split())
            elif step == "RUN":
                self.run(rest)
            elif step == "ENV":
                name = rest.partition("=")[0]
                self.environment[name] = self.run(f'{rest}; printf %s "${name}"')
            elif step == "CMD":
                self.command = " ".join(json.loads(rest))
            else:
                assert step in ("FROM", "USER"), f"{step} is not understood"

    def _copy(self, *paths):
        *sources, target = paths
        Path(target).mkdir(parents=True, exist_ok=True)
        for source in (lab.ROOT / each for each in sources):
            if source.is_dir():
                shutil.copytree(source, target, dirs_exist_ok=True)
            else:
                shutil.copy(source, target)


def follow(image, cloud):
    """Run every shell listing of the page, in order, and act Nova's part between them."""
    [options] = listings("ini")
    options = re.sub(r"mysql\S+/placement", cloud.url("placement"), image.rooted(options))
    ours = image.write("/etc/scheduler-service/scheduler-service.conf", options)
    image.write("/etc/nova/nova.conf", (cloud.state / "nova.conf").read_text())
    checks, shadow, report, serve, explain = (each.strip() for each in listings("sh"))
    files, *checks = checks.splitlines()
    assert image.run(f"{files}; echo {serve}") == image.run(f"echo {image.command}")

    def started(line):
        # The shell ignores the further arguments that ``Daemon`` adds.
        command = ["sh", "-c", image.rooted(f"{files}; exec {line}")]
        return servers.Daemon(ours, command, **image.environment, PYTHONPATH="")

    def boot():
        called = cloud.measure("call", "--keep", "--wire")
        [[host, *_]] = called["client_saw"]["returned"]
        return called["request"]["message"]["_context_request_id"], host

    with cloud.reader() as accounts:  # The trial has only SELECT grants.
        ours.write_text(options + servers.write_config(ours, **accounts).read_text())
        for line in checks:
            image.run(f"{files}; {line}")
        with started(shadow) as daemon:
            daemon.wait_ready()
            boot()
            servers.wait_until(lambda: "on 1 of 1 calls" in image.run(f"{files}; {report}"))
    ours.write_text(options)
    with started(serve) as daemon:
        daemon.wait_ready()
        lab.run("-c", _NOVA_SCHEDULER, cloud.state, "stop")
        request_id, host = boot()
        explained = image.run(f"{files}; request_id={request_id}; {explain}")
        assert f"Placed 1 instance on {host}." in explained
    # The lab starts nova-scheduler only on a free topic, so here we have stopped first.
    lab.run("-c", _NOVA_SCHEDULER, cloud.state, "start")
    boot()


def main():
    with tempfile.TemporaryDirectory() as root:
        image = Image(root)
        image.build((lab.ROOT / "Containerfile").read_text())
        with lab.running("--hosts", 6) as cloud:
            follow(image, cloud)
    print("The Containerfile's steps, the trial, the switch-over and the rollback all work.")


if __name__ == "__main__":
    main()
