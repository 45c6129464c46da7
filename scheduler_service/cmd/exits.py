"""Exit statuses, and the one line that an error prints."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from scheduler_service.exceptions import (
    InvalidConfiguration,
    InvalidRequest,
    SchedulerError,
    printable,
)

DONE = 0
FAILED = 1
BAD_INPUT = 2
UNPLACED = 3
NOT_YET = 4  # A plan is waiting for the operator, or for another run.
INTERRUPTED = 130


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata  # Slow to import.

        print(parser.prog, metadata.version("scheduler_service"))
        parser.exit()


class Parser(argparse.ArgumentParser):
    """An argument parser that prints a mistake as one line, without the usage text."""

    def add_version(self) -> None:
        self.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")

    def error(self, message: str) -> NoReturn:
        self.exit(BAD_INPUT, f"{self.prog}: {printable(message)} (see --help)\n")


def guarded(program: str, command: Callable[[], int]) -> int:
    """Run a command and return its exit status. Print an error, and any notes that it has."""
    try:
        status = command()
        sys.stdout.flush()
        return status
    except SchedulerError as error:
        notes = getattr(error, "__notes__", ())
        print(f"{program}: {error}", *notes, sep="\n  ", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InvalidRequest | InvalidConfiguration) else FAILED
    except BrokenPipeError:  # The reader, such as head, has seen enough.
        _abandon_output()
        return DONE
    except OSError as error:
        _abandon_output()
        print(f"{program}: {printable(str(error))}", file=sys.stderr)
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _abandon_output() -> None:
    """Discard unwritten output, which Python would otherwise fail to flush again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
