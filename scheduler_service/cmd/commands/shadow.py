"""The ``shadow report`` command."""

import sys
from argparse import Namespace

from scheduler_service.cmd.display import shadow as display
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.formats import comparisons


def shadow_report(session: Session, arguments: Namespace) -> Result:
    stored, since = session.database.comparisons, arguments.since
    differences = stored.differences(since, min(arguments.limit, sys.maxsize))
    report = comparisons.report(stored.counts(since), differences)
    return Result(report, lambda: display.report(report))
