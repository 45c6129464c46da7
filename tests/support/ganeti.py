"""Ganeti's recorded cases, its programs, and the generator of clusters for them."""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from scheduler_service.cmd import iallocator
from scheduler_service.cmd.commands.ganeti import iallocator as run_iallocator
from tests.support import public_data
from tests.support.servers import Missing


def cases():
    """Return the folder of Ganeti's public cases, and of hail's recorded answers."""
    return public_data.find("ganeti/cases")


def make_cluster(*arguments):
    """What make_cluster.py prints."""
    return _output(sys.executable, "-S", Path(__file__).with_name("make_cluster.py"), *arguments)


def program(name):
    path = shutil.which(name) or shutil.which(name, path="/usr/lib/ganeti/iallocators")
    if not path:
        raise Missing(f"{name} is not installed; it is in the package ganeti-htools")
    return path


def hail(*arguments):
    return json.loads(_output(program("hail"), *arguments))


def hbal(*arguments):
    return _output(program("hbal"), *arguments)


def hroller(path, *flags):
    """Return a line for each round in which hroller would reboot a cluster's nodes."""
    return _output(program("hroller"), "-t", path, "--force", "--no-headers", *flags).splitlines()


def hspace(*arguments):
    return _output(program("hspace"), *arguments)


def ours(*arguments):
    """Our reply to hail's arguments, in this process."""
    parser = argparse.ArgumentParser()
    iallocator.add_arguments(parser)
    return run_iallocator(parser.parse_args(map(str, arguments))).document


def _output(*command):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout
