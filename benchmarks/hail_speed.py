"""The whole process's time and memory for one request, beside hail's.

Run: python -m benchmarks.hail_speed
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

from benchmarks.processes import measured
from tests.support import ganeti
from tests.support.servers import BIN

# Arguments for make_cluster.py, and whether hail answers soon enough to wait for.
CASES = [
    ("50", True),
    ("200", True),
    ("1000", True),
    ("50 --template rbd", True),
    ("1000 --template rbd", False),
    ("1000 --template plain", False),
    ("1000 --template mixed --request multi-allocate", False),
    ("1000 --template mixed --fill 0.9 1.0", False),
    ("1000 --request node-evacuate", True),
    ("10000", False),
    ("10000 --template rbd", False),
]


def measure(*command):
    run = measured(*command)
    return json.loads(run.output), run.seconds, run.megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of ours; the median is shown")
    parser.add_argument("--alone", action="store_true", help="do not run hail")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "message.json")
        for arguments, beside_hail in CASES:
            path.write_text(ganeti.make_cluster(*arguments.split()))
            command = [BIN / "scheduler-manage", "iallocator", path]
            runs = [measure(*command) for _ in range(options.runs)]
            replies, times, peaks = zip(*runs, strict=True)
            seconds = statistics.median(times)
            line = f"{arguments:48} {seconds:6.2f} s {max(peaks):4.0f} MB"
            if beside_hail and not options.alone:
                reply, theirs, peak = measure(ganeti.program("hail"), path)
                line += f"   hail {theirs:6.2f} s {peak:4.0f} MB, {theirs / seconds:.1f} times"
                line += ", same reply" if reply == replies[0] else ", ANOTHER REPLY"
            print(line, flush=True)


if __name__ == "__main__":
    main()
