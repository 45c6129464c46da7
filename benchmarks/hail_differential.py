"""Whole replies beside those of the real hail, on generated clusters.

Run: python -m benchmarks.hail_differential
"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.ganeti_cases import CONVERSIONS, REQUESTS, Case, compare


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--most-nodes", type=int, default=14)
    parser.add_argument("--types", nargs="+", default=REQUESTS + CONVERSIONS)
    options = parser.parse_args()
    seen, verdicts = Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first_seed, options.first_seed + options.cases):
            case = Case(seed, options.most_nodes, kinds=options.types)
            verdict, theirs, ours = compare(case, Path(folder))
            verdicts[verdict] += 1
            names = sorted({variation.__name__ for variation in case.variations})
            seen.update([f"{case.kind}, {'done' if theirs['success'] else 'refused'}", *names])
            seen["with FailN1"] += "FailN1" in str(theirs)
            if case.kind == "change-group":
                moved, unmoved, _ = map(len, theirs["result"])
                seen.update({"changed group": moved, "could not change group": unmoved})
            if verdict != "same":
                print(f"seed {seed}, {verdict}: {case.kind}", *names, *case.flags, flush=True)
            if verdict == "different":
                print(f"  hail: {theirs}\n  ours: {ours}")
    for name, count in sorted(seen.items()):
        print(f"{count:6} {name}")
    print(", ".join(f"{verdict}: {count}" for verdict, count in verdicts.most_common()))
    return "different" in verdicts


if __name__ == "__main__":
    sys.exit(main())
