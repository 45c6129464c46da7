"""Keeps a busy worker's threads on one core.

Only one thread runs Python at a time, so a second core adds nothing. It does harm: whenever NumPy
or a socket lets go of the interpreter for a moment, a thread on the other core takes it, and the
data follows from cache to cache. On one core, and with ``SCHED_BATCH`` so that a thread which wakes
does not push the running one aside, a call takes about a fifth as many switches.

The threads are confined only while the worker uses most of a core. If it has to share that core
with another busy process, it falls below that mark, and the kernel is free to move it again.
"""

import math
import os
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

_BUSY = 0.6  # This share of a core is more than each of two processes can get from one.
_LOOK_SECONDS = 0.1
_LULL_SECONDS = 0.5  # A worker stays confined through a lull that is shorter than this.


class _Scheduling(NamedTuple):
    cores: set[int]
    policy: int

    def apply(self, thread_id: int) -> None:
        with suppress(OSError):  # The thread may have ended, or a sandbox may forbid this.
            os.sched_setaffinity(thread_id, self.cores)
            os.sched_setscheduler(thread_id, self.policy, os.sched_param(0))


def confine_while_busy(stopping: threading.Event) -> None:
    """Watch this process until it stops. An operator's own choice of policy is left alone."""
    worker, watcher = os.getpid(), threading.get_native_id()
    if os.sched_getscheduler(worker) != os.SCHED_OTHER:
        return

    def free() -> _Scheduling:
        # The main thread is never confined, so it has the cores that the operator allows.
        return _Scheduling(os.sched_getaffinity(worker), os.SCHED_OTHER)

    os.register_at_fork(after_in_child=lambda: free().apply(0))  # Long work needs another core.
    was_busy, busy_at, used, now = False, -math.inf, time.process_time(), time.monotonic()
    while not stopping.wait(_LOOK_SECONDS):
        used_before, before, used, now = used, now, time.process_time(), time.monotonic()
        if used - used_before > _BUSY * (now - before):
            busy_at = now
        if (is_busy := now - busy_at < _LULL_SECONDS) != was_busy:
            # The kernel has just woken this thread on the core that it thought best.
            confined = _Scheduling({psutil.Process(watcher).cpu_num()}, os.SCHED_BATCH)
            scheduling, was_busy = confined if is_busy else free(), is_busy
            for thread in threading.enumerate():
                if thread.native_id and thread.native_id not in (worker, watcher):
                    scheduling.apply(thread.native_id)
