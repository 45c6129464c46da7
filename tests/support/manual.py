"""A shell in which a test follows a page of the manual, as a reader would."""

import doctest
import os
import signal
import subprocess
from contextlib import suppress

from tests.support.servers import BIN

_END = "The listing has ended."
# Status 3 is a refusal or a finding, which the pages show on purpose.
_STOP_AT_AN_ERROR = "set -u -o pipefail; trap '[ $? = 3 ] || exit' ERR"


class Terminal:
    """One shell in ``folder``. Whatever it has left running is ended with it."""

    def __init__(self, folder):
        self._transcript = folder / "terminal.log"  # When output changes, copy it from here.
        settings = {"PATH": f"{BIN}:{os.environ['PATH']}", "COLUMNS": "100", "no_proxy": "*"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._shell = subprocess.Popen(
            ["timeout", "600", "bash"],
            cwd=folder,
            env=os.environ | settings,
            text=True,
            start_new_session=True,
            **pipes,
        )
        self.run(_STOP_AT_AN_ERROR)

    def run(self, commands, expected="…"):
        """In ``expected``, ``…`` stands for any text, and the amount of white space is free."""
        print(f"{{ {commands}\n}} </dev/null; echo '{_END}'", file=self._shell.stdin, flush=True)
        printed = ""
        while not printed.endswith(f"{_END}\n"):
            line = self._shell.stdout.readline()
            assert line, f"{commands}\nfailed, after printing:\n{printed}"
            printed += line
        printed = printed.removesuffix(f"{_END}\n")
        with self._transcript.open("a") as transcript:
            print(commands, printed, file=transcript)
        leniency = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        is_as_shown = doctest.OutputChecker().check_output(
            expected.replace("…", "..."), printed, leniency
        )
        assert is_as_shown, f"{commands}\nprinted:\n{printed}\nbut the page shows:\n{expected}"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)
        self._shell.communicate()
