"""Commands that say what was decided, and why."""

import dataclasses
from argparse import Namespace

from msgspec import structs

from scheduler_service.cmd import listing
from scheduler_service.cmd.display import decisions as display
from scheduler_service.cmd.display import lists as list_display
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import lists
from scheduler_service.formats.schema import Name, convert


def explain(session: Session, arguments: Namespace) -> Result:
    request_id = convert(arguments.request_id, Name | None, "REQUEST_ID")
    uuid = convert(arguments.instance, Name | None, "--instance")
    host = convert(arguments.host, Name | None, "--host")
    try:
        if arguments.rpc:
            report = session.api.explain(None, request_id, instance_uuid=uuid, host=host)
        else:
            report = session.manager.explain(request_id, uuid, host)
    except InvalidRequest as error:
        if uuid or host or request_id.startswith("req-"):
            raise
        raise InvalidRequest(f"{error}; if that is an instance, give it with --instance") from None
    return Result(report, lambda: display.explanation(report))


def decision_list(session: Session, arguments: Namespace) -> Result:
    """Only a search by name needs the fleet, so any other works while a Nova cloud is down."""
    query = structs.replace(listing.query(lists.DecisionQuery, arguments), limit=arguments.limit)
    search = query.search(lambda name: session.manager.instances_named(name))
    search = dataclasses.replace(search, since=arguments.since, only_unplaced=arguments.refused)
    found, cursor = lists.decided(session.database.decisions.positioned(search), query)
    return listing.result(arguments, "decisions", found, list_display.decisions(), [], bool(cursor))
