"""Runs the operator's programs so that they outlive a run, and a later run can learn their fate.

One run of a program is a *job*. It has a file for its output, and one for its exit status, which is
locked for as long as the job lives. A job's name is its machine's, and the path of those files.
"""

import fcntl
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import platformdirs

from scheduler_service.exceptions import InvalidRequest
from scheduler_service.running import keeper

# A job is "cut_off" if it died without a status, and "elsewhere" if its files are out of reach.
Fate = int | Literal["running", "cut_off", "elsewhere"]

_KEPT_SECONDS = 30 * 86400
_TAIL_BYTES = 300


def command_of(text: str, flag: str) -> list[str]:
    """Split a program from any arguments of its own, and check that it can be run."""
    try:
        name, *arguments = shlex.split(text) or [""]
    except ValueError as error:
        raise InvalidRequest(f"{flag}: {str(error).lower()}") from None
    if not (path := shutil.which(name)):
        raise InvalidRequest(f"{flag}: there is no executable program named {name!r}")
    return [path, *arguments]


class Programs:
    def __init__(self) -> None:
        self._folder = platformdirs.user_data_path("scheduler-service") / "runs"
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()

    def new_job(self) -> str:
        return f"{socket.gethostname()}:{self._folder / uuid.uuid4().hex[:12]}"

    def start(self, job: str, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(_file(job, "status"), "xb") as status, open(log_of(job), "xb") as log:
            fcntl.flock(status, fcntl.LOCK_EX)
            self._children[job] = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(status.fileno()), *command],
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[status.fileno()],
                start_new_session=True,  # Neither Ctrl-C nor a lost terminal must stop a migration.
            )

    def fate(self, job: str) -> Fate:
        """Return a job's exit status, or else say why it has none."""
        if job.partition(":")[0] != socket.gethostname():
            return "elsewhere"
        try:
            with open(_file(job, "status"), "rb") as status:
                otherwise: Fate = "running"
                with suppress(BlockingIOError):
                    fcntl.flock(status, fcntl.LOCK_SH | fcntl.LOCK_NB)
                    otherwise = "cut_off"
                fate = int(text) if (text := status.read()) else otherwise
        except FileNotFoundError:
            return "cut_off"
        except PermissionError:
            return "elsewhere"
        if fate != "running" and job in self._children:
            self._children.pop(job).wait()
        return fate


def _file(job: str, kind: str) -> Path:
    return Path(f"{job.partition(':')[2]}.{kind}")


def log_of(job: str) -> Path:
    return _file(job, "log")


def failure(job: str, fate: Fate) -> str:
    """Say how a job failed, with the last line of its output."""
    if not isinstance(fate, int):
        return "The program was cut off before it could give an exit status."
    how = f"exited with status {fate}" if fate > 0 else f"was killed by signal {-fate}"
    with suppress(OSError), open(log_of(job), "rb") as log:
        log.seek(max(log.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        if lines := log.read().decode(errors="replace").strip().splitlines():
            return f'The program {how}, after printing "{lines[-1]}". See {log.name}.'
    return f"The program {how}."
