"""Runs a program, and writes its exit status to an open file: ``keeper.py DESCRIPTOR PROGRAM…``.

This is a script of its own, so that the status is kept even if the run that started it is killed.
"""

import os
import subprocess
import sys

_CANNOT_RUN = 127


def main(descriptor: int, command: list[str]) -> None:
    try:
        # The program shares the file's lock, which therefore outlasts this process if need be.
        status = subprocess.call(command, pass_fds=[descriptor])
    except OSError as error:
        print(f"{command[0]} cannot be run: {error.strerror}", flush=True)
        status = _CANNOT_RUN
    os.write(descriptor, str(status).encode())
    os.fsync(descriptor)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
