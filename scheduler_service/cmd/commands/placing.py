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
from scheduler_service.cmd.display.capacity import headroom
from scheduler_service.cmd.display.decisions import selection
from scheduler_service.cmd.result import Result, warned
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest, NoValidHost, SolverTimeout
from scheduler_service.formats import decisions, files, plans, request, schema
from scheduler_service.model.values import DISK_GB, MEMORY_MB, VCPU

_STATUSES = {"placed": exits.DONE, "refused": exits.UNPLACED, "timeout": exits.FAILED}


@contextmanager
def request_given(arguments: Namespace, number: int | None) -> Iterator[Any]:
    """Yield the request that the file and flags describe. ``number`` sets ``num_instances``."""
    flags = {VCPU: arguments.vcpus, MEMORY_MB: arguments.ram, DISK_GB: arguments.disk}
    amounts = {name: amount for name, amount in flags.items() if amount is not None}
    if not ((path := arguments.file) or amounts or arguments.flavor):
        raise InvalidRequest("give a request's file, or --vcpus, --ram or --disk, or --flavor")
    if amounts and arguments.flavor:
        raise InvalidRequest("--flavor gives the sizes, so leave out --vcpus, --ram and --disk")
    fields = {
        "num_instances": number,
        "availability_zone": arguments.zone,
        "project_id": arguments.project,
        "flavor_name": arguments.flavor,
    }
    fields = {key: value for key, value in fields.items() if value is not None}
    source: AbstractContextManager[Any]
    source = files.reading(path, request.MAX_FILE_BYTES) if path else nullcontext({})
    with source as document:
        if amounts or fields:
            document = dict(schema.convert(document, dict[str, Any], "request"))
            if "parts" in document:
                raise InvalidRequest("flags cannot amend a request that has parts")
            given = schema.convert(document.get("resources", {}), schema.ClassTable, "resources")
            document["resources"] = schema.classes(given, "resources") | amounts
            document |= fields | ({"resources": {}} if arguments.flavor else {})
        yield document


def select(session: Session, arguments: Namespace) -> Result:
    request_id = generate_request_id()
    if arguments.rpc:
        api, context = session.api, {"request_id": request_id}
        # Ignore a refusal here: the explanation that is fetched next describes it in full.
        with (
            request_given(arguments, arguments.count) as document,
            suppress(NoValidHost, SolverTimeout),
        ):
            api.select_destinations(context, document, dry_run=arguments.dry_run)
        report = api.explain(context, request_id)
    else:
        manager = session.manager
        with request_given(arguments, arguments.count) as document:
            uuids = rpcapi.make_up_uuids(document)
            asked = manager.request(document, uuids, arguments.dry_run)
        report = decisions.explanation(manager.select(request_id, asked))
    status, notes = _STATUSES[report["outcome"]], warned(report.get("warnings", ()))
    return Result(decisions.answer(report), lambda: selection(report), status, notes=notes)


def capacity(session: Session, arguments: Namespace) -> Result:
    if arguments.rpc:
        api = session.api
        with request_given(arguments, None) as document:
            report = api.capacity(None, document, arguments.without, arguments.by)
        size = schema.resources(document.get("resources") or {}, "resources")
    else:
        manager = session.manager
        with request_given(arguments, None) as document:
            asked = manager.request(document)
        with progress.bar("instances") as show:
            report = plans.headroom(manager.capacity(asked, arguments.without, arguments.by, show))
        size = asked.parts[0].resources
    status = exits.UNPLACED if report["fits"] < (arguments.count or 0) else exits.DONE
    return Result(report, lambda: headroom(report, arguments.by, size), status)
