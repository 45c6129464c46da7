"""Commands that place instances, and say why."""

from argparse import Namespace
from contextlib import suppress

from oslo_context.context import generate_request_id

from scheduler_service import rpcapi
from scheduler_service.cmd import display, exits, progress
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import NoValidHost, SolverTimeout
from scheduler_service.formats import decisions, plans, request
from scheduler_service.formats.files import reading
from scheduler_service.formats.schema import Name, convert
from scheduler_service.planning.capacity import count
from scheduler_service.rpcapi import SchedulerAPI


def select(session: Session, arguments: Namespace) -> Result:
    request_id = generate_request_id()
    if arguments.rpc:
        api, context = session.api, {"request_id": request_id}
        # A refusal's explanation says all that the error does, and more.
        with (
            reading(arguments.file, request.MAX_FILE_BYTES) as document,
            suppress(NoValidHost, SolverTimeout),
        ):
            api.select_destinations(context, document, dry_run=arguments.dry_run)
        report = api.explain(context, request_id)
    else:
        manager = session.manager
        with reading(arguments.file, request.MAX_FILE_BYTES) as document:
            uuids = rpcapi.make_up_uuids(document)
            asked = request.decode(document, uuids, manager.rulebook, arguments.dry_run)
        report = decisions.explanation(manager.select(request_id, asked))

    if report["outcome"] == "placed":
        answer = {key: report[key] for key in ("request_id", "placements", "solver")}
        return Result(answer, lambda: display.selection(report))
    refused = report["outcome"] == "refused"
    answer = {
        "request_id": request_id,
        "error": "NoValidHost" if refused else "SolverTimeout",
        "message": report["message"],
        "causes": report["causes"],
    }
    return Result(
        answer, lambda: display.selection(report), exits.UNPLACED if refused else exits.FAILED
    )


def explain(session: Session, arguments: Namespace) -> Result:
    request_id = convert(arguments.request_id, Name, "REQUEST_ID")
    if arguments.rpc:
        report = session.api.explain(None, request_id)
    else:
        report = decisions.explanation(session.manager.explain(request_id))
    return Result(report, lambda: display.explanation(report))


def capacity(session: Session, arguments: Namespace) -> Result:
    source = session.api if arguments.rpc else session.manager
    with reading(arguments.file, request.MAX_FILE_BYTES) as document:
        if isinstance(source, SchedulerAPI):
            report = source.capacity(None, document, arguments.without)
        else:
            asked = request.decode(document, None, source.rulebook)
    if not isinstance(source, SchedulerAPI):
        with progress.bar("instances") as show:
            report = plans.headroom(count(source.sandbox(show), asked, arguments.without))
    return Result(report, lambda: display.headroom(report))
