"""Runs long work in a child process, where it cannot keep the interpreter from other calls.

A forked child sees the parent's memory as it was at that moment, so the snapshot costs no copy.
"""

import gc
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from scheduler_service.exceptions import Unavailable

R = TypeVar("R")

_NICENESS = 10  # When the cores are all busy, small calls go first.


class Child(Generic[R]):
    """Starts ``work`` at once. It must do no I/O, and its result must be fit to pickle."""

    def __init__(self, work: Callable[[], R], seconds: float) -> None:
        self._reader, writer = os.pipe()
        try:
            self._pid = os.fork()
            if not self._pid:
                _serve(work, seconds, writer)
        except OSError as error:
            os.close(self._reader)
            raise Unavailable(f"no process could be started for this call: {error}") from None
        finally:
            os.close(writer)

    def result(self) -> R:
        """Wait for the work. Raise what it raised, or ``TimeoutError`` if its time ran out."""
        with open(self._reader, "rb") as pipe:
            answer = pipe.read()
        status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if status == -signal.SIGALRM:
            raise TimeoutError
        if status:
            raise Unavailable(f"the process that worked on this call ended with status {status}")
        result, error, trace = pickle.loads(answer)
        if error:
            raise error from RuntimeError(trace)
        return result


def _serve(work: Callable[[], object], seconds: float, writer: int) -> NoReturn:
    status = 1
    try:
        # If the parent dies, its connections must close, and with them its hold on the lock.
        os.closerange(3, writer)
        os.closerange(writer + 1, os.sysconf("SC_OPEN_MAX"))
        gc.freeze()  # Collecting the parent's objects would copy their pages.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, seconds)
        os.nice(_NICENESS)
        try:
            answer = pickle.dumps((work(), None, None))
        except Exception as error:
            answer = pickle.dumps((None, error, traceback.format_exc()))
        with open(writer, "wb") as pipe:
            pipe.write(answer)
        status = 0
    finally:
        os._exit(status)
