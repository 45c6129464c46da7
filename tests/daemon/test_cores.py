"""A busy worker's threads share one core, but its children and an idle worker's do not."""

import os
import threading
import time

from scheduler_service.daemon import cores
from scheduler_service.forking import Child


def scheduling():
    return os.sched_getaffinity(0), os.sched_getscheduler(0)


def once_policy_is(policy):
    while os.sched_getscheduler(0) != policy:
        time.sleep(0.01)
    return scheduling()


def in_a_worker():
    """Whether a process gets most of a core depends on the machine, so this moves the mark."""
    seen = []

    def serve():
        cores._BUSY = -1
        seen.append(once_policy_is(os.SCHED_BATCH))
        seen.append(Child(scheduling, 30).result())
        cores._BUSY = 1000
        seen.append(once_policy_is(os.SCHED_OTHER))

    threading.Thread(target=cores.confine_while_busy, args=[threading.Event()]).start()
    (thread := threading.Thread(target=serve)).start()
    thread.join()
    return seen


def test_threads_are_confined_only_while_the_worker_is_busy():
    (busy_cores, _), of_child, when_idle = Child(in_a_worker, 30).result()
    assert len(busy_cores) == 1
    assert of_child == when_idle == scheduling()
