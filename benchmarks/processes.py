"""Times a whole process."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process does the measuring.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
cpu = used.ru_utime + used.ru_stime
print(time.perf_counter() - start, used.ru_maxrss * 1024 / 1e6, cpu, file=sys.stderr)
"""


class Run(NamedTuple):
    output: str
    seconds: float
    megabytes: float  # The peak resident.
    cpu_seconds: float


def measured(*command):
    meter = [sys.executable, "-c", _METER, *map(str, command)]
    done = subprocess.run(meter, capture_output=True, text=True, check=True)
    assert done.stdout, done.stderr
    return Run(done.stdout, *map(float, done.stderr.split()[-3:]))
