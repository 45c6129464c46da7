"""The ``claim`` commands: list, audit, confirm, revert and release."""

from argparse import Namespace

from scheduler_service.cmd import listing
from scheduler_service.cmd.display import fleet as display
from scheduler_service.cmd.display import lists as list_display
from scheduler_service.cmd.result import Result, done
from scheduler_service.cmd.session import Session
from scheduler_service.formats import lists, views
from scheduler_service.model.state import Changes
from scheduler_service.model.values import fold


def claim_list(session: Session, arguments: Namespace) -> Result:
    manager, query = session.manager, listing.query(lists.ClaimQuery, arguments)
    if query.host:
        manager.hosts(query.host)  # An unknown host is an error, and not an empty list.
    found = views.by_host(lists.everything(manager.claim_page, query))
    columns = list_display.claims(found, listing.classes_named(arguments))
    return listing.result(arguments, "claims", found, columns, ["host", "name"])


def claim_audit(session: Session, arguments: Namespace) -> Result:
    claims = session.manager.audit_claims(arguments.fix)
    report = {"claims": claims, "released": arguments.fix}
    return Result(report, lambda: display.audit(claims, arguments.fix))


def claim_confirm(session: Session, arguments: Namespace) -> Result:
    changes = session.manager.confirm(arguments.uuids)
    return done(_settled("Confirmed", arguments.uuids, changes), confirmed=arguments.uuids)


def claim_renew(session: Session, arguments: Namespace) -> Result:
    changes = session.manager.renew(arguments.uuids)
    return done(_settled("Renewed", arguments.uuids, changes), renewed=arguments.uuids)


def claim_revert(session: Session, arguments: Namespace) -> Result:
    changes = session.manager.revert(arguments.uuids, missing_ok=False)
    return done(_settled("Reverted", arguments.uuids, changes), reverted=arguments.uuids)


def _settled(verb: str, uuids: list[str], changes: Changes) -> str:
    """Say which instances were confirmed or reverted, and which had no pending claim."""
    changed = [uuid for uuid in uuids if fold(uuid) in changes.instances]
    others = [uuid for uuid in uuids if fold(uuid) not in changes.instances]
    sentences = ((verb, changed), ("Nothing was pending for", others))
    return " ".join(f"{opening} {', '.join(names)}." for opening, names in sentences if names)


def claim_release(session: Session, arguments: Namespace) -> Result:
    session.manager.release(arguments.uuids, missing_ok=False)
    return done(f"Released {', '.join(arguments.uuids)}.", released=arguments.uuids)
