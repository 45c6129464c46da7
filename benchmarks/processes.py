"""Times a whole process."""

import os
import subprocess
import time
from typing import NamedTuple


class Run(NamedTuple):
    output: str
    seconds: float
    megabytes: float  # The peak resident.


def measured(*command):
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return Run(output, time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)
