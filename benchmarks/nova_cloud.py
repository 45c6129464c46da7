"""The lab's acceptance steps, on a real Nova cloud with our daemon as its scheduler.

Run: tox -e nova-cloud
     tox -e nova-cloud -- --hardware filter
     tox -e nova-plans
"""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

from tests.support import lab, servers

PLAN_STEPS = ["audit", "plan-evacuation", "plan-evacuation-of-dead-host", "plan-rebalance"]
PLAN_STEPS += ["plan-maintenance", "plan-troubles"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drivers", nargs="*", default=["filter", "solver", "chance"])
    parser.add_argument("--api-only", action="store_true", help="without Placement's database")
    parser.add_argument("--hardware", action="store_true", help="the NUMA and PCI steps instead")
    parser.add_argument("--step", action="append", default=[], help="run only this step")
    parser.add_argument("--plans", action="store_true", help="the audit and the plans instead")
    arguments = parser.parse_args()
    hardware = ["--hardware"] * arguments.hardware
    check = ["cloud", "check", *hardware, *["--timeout=90"] * arguments.hardware]
    check += [f"--step={name}" for name in arguments.step or PLAN_STEPS * arguments.plans]
    failures = 0
    with (
        lab.running("--no-scheduler", *hardware, cloud=True) as cloud,
        tempfile.TemporaryDirectory() as home,
    ):
        for driver in arguments.drivers:
            files = cloud.config_files(
                Path(home), not arguments.api_only, scheduler={"driver": driver}
            )
            manage = [servers.BIN / "scheduler-manage", *(f"--config-file={f}" for f in files)]
            os.environ["NOVA_LAB_MANAGE"] = shlex.join(map(str, manage))
            with servers.Daemon(files) as daemon:
                daemon.wait_ready()
                steps = cloud.command(*check, check=False).splitlines()
            passed = sum(step.startswith("pass") for step in steps)
            failures += passed < len(steps) or not steps
            print(f"{driver}: {passed} of {len(steps)}", *steps, sep="\n  ", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
