"""Times a whole process."""

import subprocess
import sys
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process does the measuring.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:])
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(time.perf_counter() - start, peak * 1024 / 1e6, file=sys.stderr)
"""


class Run(NamedTuple):
    output: str
    seconds: float
    megabytes: float  # The peak resident.


def measured(*command):
    meter = [sys.executable, "-c", _METER, *map(str, command)]
    done = subprocess.run(meter, capture_output=True, text=True, check=True)
    assert done.stdout, done.stderr
    return Run(done.stdout, *map(float, done.stderr.split()[-2:]))
