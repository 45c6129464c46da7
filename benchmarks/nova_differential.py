"""The same seeded random requests, put to Nova and to us.

Run: python -m benchmarks.nova_differential
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from scheduler_service.nova.wire.replies import NoValidHost
from tests.support import lab
from tests.support.cloud import Cloud


def our_answer(cloud, call):
    try:
        reply = cloud.call(
            "select_destinations", **call, return_objects=True, return_alternates=True, dry_run=True
        )
    except NoValidHost:
        return {"hosts": None}
    fields = [[selection["nova_object.data"] for selection in each] for each in reply]
    hosts = [[selection["service_host"] for selection in each] for each in fields]
    return {"hosts": hosts, "claim": json.loads(fields[0][0]["allocation_request"])}


def compare(lines):
    counts = Counter()
    for record in map(json.loads, lines):
        options = {
            name: value for group in record["options"].values() for name, value in group.items()
        }
        cloud = Cloud(**record["fleet"], **options)
        for number, novas in enumerate(record["answers"]):
            ours = our_answer(cloud, novas.pop("call"))
            counts["placed" if novas["hosts"] else "refused"] += 1
            counts["instances"] += len(novas["hosts"] or ())
            counts["disagreements"] += ours != novas
            if ours != novas:
                print(f"fleet {record['seed']}, request {number}:\n  Nova {novas}\n  ours {ours}")
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fleets", type=int, default=40)
    parser.add_argument("--requests", type=int, default=20, help="for each fleet")
    parser.add_argument("--answers", type=Path, help="keep Nova's answers here, or reuse them")
    arguments = parser.parse_args()
    if arguments.answers and arguments.answers.exists():
        answers = arguments.answers.read_text()
    else:
        with lab.running("--hosts", 8, "--no-scheduler", "--no-numa") as nova:
            sizes = (arguments.seed, arguments.fleets, arguments.requests)
            answers = lab.run("-m", "benchmarks.nova_oracle", nova.state, *sizes)
        if arguments.answers:
            arguments.answers.write_text(answers)
    counts = compare(answers.splitlines())
    print(dict(counts))
    return bool(counts["disagreements"])


if __name__ == "__main__":
    sys.exit(main())
