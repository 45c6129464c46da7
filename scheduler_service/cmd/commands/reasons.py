"""Commands that say what was decided, and why."""

import itertools
import sys
from argparse import Namespace

from scheduler_service.cmd.display import decisions as display
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.formats import decisions
from scheduler_service.formats.schema import Name, convert
from scheduler_service.model.history import Query


def explain(session: Session, arguments: Namespace) -> Result:
    request_id = convert(arguments.request_id, Name | None, "REQUEST_ID")
    uuid = convert(arguments.instance, Name | None, "--instance")
    host = convert(arguments.host, Name | None, "--host")
    if arguments.rpc:
        report = session.api.explain(None, request_id, instance_uuid=uuid, host=host)
    else:
        report = session.manager.explain(request_id, uuid, host)
    return Result(report, lambda: display.explanation(report))


def decision_list(session: Session, arguments: Namespace) -> Result:
    found = session.database.decisions.search(
        Query(arguments.since, only_unplaced=arguments.refused)
    )
    newest = itertools.islice(found, min(arguments.limit, sys.maxsize))
    entries = list(map(decisions.entry, newest))
    report = {"decisions": entries, "cut_short": next(found, None) is not None}
    return Result(report, lambda: display.listing(report))
