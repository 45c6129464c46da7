"""Fresh answers from Nova's own NUMA and PCI code, compared with the fitting engine's.

Run: python -m benchmarks.hardware_differential
"""

import argparse
import sys
import tempfile
from pathlib import Path

from tests.support import lab
from tests.support.oracle import Recording


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--cases", type=int, default=400, help="each is put to ten hosts")
    parser.add_argument(
        "--keep", type=Path, help="a .jsonl.gz file to save the answers in, or reuse"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = args.keep or Path(directory, "oracle.jsonl.gz")
        if not path.exists():
            options = "--seed", args.seed, "--cases", args.cases, "--out", path
            lab.run(lab.LAB / "lab.py", "hardware", *options)
        tally, disagreements = Recording(path).compare()
    print(*disagreements, {**tally, "disagreements": len(disagreements)}, sep="\n")
    return bool(disagreements)


if __name__ == "__main__":
    sys.exit(main())
