"""The ``select`` and ``capacity`` commands.

Each takes a request from a file, from flags such as ``--vcpus``, or from both. Flags override the
file.
"""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from oslo_context.context import generate_request_id

from scheduler_service import rpcapi
from scheduler_service.cmd import exits, progress
from scheduler_service.cmd.display.decisions import selection
from scheduler_service.cmd.display.plans import headroom
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest, NoValidHost, SolverTimeout
from scheduler_service.formats import decisions, files, plans, request, schema
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU
from scheduler_service.planning.capacity import count

_STATUSES = {"placed": exits.DONE, "refused": exits.UNPLACED, "timeout": exits.FAILED}


@contextmanager
def _asked(arguments: Namespace, number: int | None) -> Iterator[Any]:
    """Yield the request that the file and flags describe. ``number`` sets ``num_instances``."""
    flags = {VCPU: arguments.vcpus, MEMORY_MB: arguments.ram, DISK_GB: arguments.disk}
    amounts = {name: amount for name, amount in flags.items() if amount is not None}
    if not (path := arguments.file) and not amounts:
        raise InvalidRequest("give a request's file, or --vcpus, --ram or --disk")
    source: AbstractContextManager[Any]
    source = files.reading(path, request.MAX_FILE_BYTES) if path else nullcontext({})
    with source as document:
        if amounts or number:
            document = dict(schema.convert(document, dict[str, Any], "request"))
            if "parts" in document:
                raise InvalidRequest("flags cannot amend a request that has parts")
            given = schema.convert(document.get("resources", {}), schema.ClassTable, "resources")
            document["resources"] = schema.classes(given, "resources") | amounts
            document |= {"num_instances": number} if number else {}
        yield document


def select(session: Session, arguments: Namespace) -> Result:
    request_id = generate_request_id()
    if arguments.rpc:
        api, context = session.api, {"request_id": request_id}
        # Ignore a refusal here: the explanation that is fetched next describes it in full.
        with _asked(arguments, arguments.count) as document, suppress(NoValidHost, SolverTimeout):
            api.select_destinations(context, document, dry_run=arguments.dry_run)
        report = api.explain(context, request_id)
    else:
        manager = session.manager
        with _asked(arguments, arguments.count) as document:
            uuids = rpcapi.make_up_uuids(document)
            asked = request.decode(document, uuids, manager.rulebook, arguments.dry_run)
        report = decisions.explanation(manager.select(request_id, asked))
    return Result(decisions.answer(report), lambda: selection(report), _STATUSES[report["outcome"]])


def capacity(session: Session, arguments: Namespace) -> Result:
    if arguments.rpc:
        api = session.api
        with _asked(arguments, None) as document:
            report = api.capacity(None, document, arguments.without)
    else:
        manager = session.manager
        with _asked(arguments, None) as document:
            asked = request.decode(document, None, manager.rulebook)
        with progress.bar("instances") as show:
            report = plans.headroom(count(manager.sandbox(show), asked, arguments.without))
    status = exits.UNPLACED if report["fits"] < (arguments.count or 0) else exits.DONE
    return Result(report, lambda: headroom(report), status)
