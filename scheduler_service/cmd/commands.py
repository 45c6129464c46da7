"""The commands of ``scheduler-manage``. Each one's docstring is its help."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from oslo_context.context import generate_request_id

from scheduler_service import rpcapi
from scheduler_service.cmd import display, exits
from scheduler_service.cmd.session import Result, Session, reading
from scheduler_service.conf import loading
from scheduler_service.exceptions import NoValidHost, SolverTimeout, printable
from scheduler_service.formats import decisions, fleet_file, request
from scheduler_service.formats.schema import Name, convert


def _done(message: str, **document: Any) -> Result:
    return Result(document, lambda: [printable(message)])


def status(session: Session, arguments: Namespace) -> Result:
    """Say where the database is, and sum up the fleet."""
    report = session.api.status() if arguments.rpc else session.manager.status()
    return Result(report, lambda: display.status(report))


def select(session: Session, arguments: Namespace) -> Result:
    """Place the instances of a request, and claim their room."""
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
    """Show why a request got the hosts that it did, or none."""
    request_id = convert(arguments.request_id, Name, "REQUEST_ID")
    if arguments.rpc:
        report = session.api.explain(None, request_id)
    else:
        report = decisions.explanation(session.manager.explain(request_id))
    return Result(report, lambda: display.explanation(report))


def db_sync(session: Session, arguments: Namespace) -> Result:
    """Create the schema, or bring it up to date."""
    revision, location = session.database.sync(), session.database.location
    return _done(f"{location} is at revision {revision}.", database=location, revision=revision)


def db_purge(session: Session, arguments: Namespace) -> Result:
    """Drop the decisions and tombstones that are older than decision_ttl."""
    purged = session.manager.purge()
    return _done(f"Purged {display.counts(purged)}.", **purged)


def config_check(session: Session, arguments: Namespace) -> Result:
    """Check the configuration, without connecting to anything, and show the rules in force."""
    rulebook = session.manager.rulebook
    rpcapi.open_transport(session.conf).cleanup()
    report = {
        "files": list(session.conf.config_file),
        "database": session.database.location,
        "driver": session.settings.driver,
        "filters": list(rulebook.filters),
        "weighers": rulebook.multipliers,
        "unused_options": loading.unused_options(session.conf),
    }
    return Result(report, lambda: ["The configuration is valid.", "", *display.fields(report)])


def fleet_import(session: Session, arguments: Namespace) -> Result:
    """Add or update the hosts, aggregates and claims in a fleet file, all or nothing."""
    manager = session.manager
    with reading(arguments.file, fleet_file.MAX_FILE_BYTES) as document:
        changes = manager.import_fleet(fleet_file.decode(document), arguments.prune)
    kinds = {kind: getattr(changes, kind) for kind in ("hosts", "aggregates", "instances")}
    removed = {kind: list(records.values()).count(None) for kind, records in kinds.items()}
    written = {kind: len(records) - removed[kind] for kind, records in kinds.items()}
    message = f"Added or changed {display.counts(written)}."
    if arguments.prune:
        message += f" Removed {display.counts(removed)}."
    return _done(message, written=written, removed=removed)


def fleet_export(session: Session, arguments: Namespace) -> Result:
    """Print the fleet as a fleet file."""
    fleet = session.manager.export_fleet()
    return Result(fleet, lambda: _entry_per_line(fleet))


def _entry_per_line(fleet: dict[str, Sequence[Any]]) -> Iterator[str]:
    """JSON that diff and grep can work with."""
    for opening, key, closing in (("{", "hosts", "],"), (" ", "aggregates", "]}")):
        yield f'{opening}"{key}": ['
        for number, entry in enumerate(fleet[key], 1):
            yield f"  {json.dumps(entry)}{',' * (number < len(fleet[key]))}"
        yield f" {closing}"


def host_list(session: Session, arguments: Namespace) -> Result:
    """List the hosts, with their state and use."""
    hosts = session.manager.hosts()
    return Result({"hosts": hosts}, lambda: display.hosts(hosts))


def host_show(session: Session, arguments: Namespace) -> Result:
    """Show a host's nodes and the claims on them."""
    nodes, claims = session.manager.hosts(arguments.host), session.manager.claims(arguments.host)
    return Result({"hosts": nodes, "claims": claims}, lambda: display.host(nodes, claims))


def host_enable(session: Session, arguments: Namespace) -> Result:
    """Let hosts take instances again."""
    session.manager.set_enabled(arguments.hosts, True)
    return _done(f"Enabled {', '.join(arguments.hosts)}.", enabled=arguments.hosts)


def host_disable(session: Session, arguments: Namespace) -> Result:
    """Stop placing instances on hosts. Those already there stay."""
    session.manager.set_enabled(arguments.hosts, False)
    return _done(f"Disabled {', '.join(arguments.hosts)}.", disabled=arguments.hosts)


def host_remove(session: Session, arguments: Namespace) -> Result:
    """Remove hosts from the fleet and from their aggregates."""
    session.manager.remove_hosts(arguments.hosts, arguments.force)
    return _done(f"Removed {', '.join(arguments.hosts)}.", removed=arguments.hosts)


def host_report(session: Session, arguments: Namespace) -> Result:
    """Record what a host says of itself."""
    with reading(arguments.file, request.MAX_FILE_BYTES) as document:
        entry = fleet_file.decode_host(document)
    if arguments.rpc:
        session.api.report_host(None, document, arguments.complete)
    else:
        session.manager.report_host(entry, arguments.complete)
    return _done(f"Recorded the report of {entry.host}.", reported=entry.host)


def claim_list(session: Session, arguments: Namespace) -> Result:
    """List the claims. A moving instance has two."""
    claims = session.manager.claims(arguments.host)
    claims = [claim for claim in claims if arguments.state in (None, claim["state"])]
    return Result({"claims": claims}, lambda: display.claims(claims))


def claim_confirm(session: Session, arguments: Namespace) -> Result:
    """Keep the pending claims of these instances for good."""
    session.manager.confirm(arguments.uuids)
    return _done(f"Confirmed {', '.join(arguments.uuids)}.", confirmed=arguments.uuids)


def claim_revert(session: Session, arguments: Namespace) -> Result:
    """Drop the pending claims of these instances, and keep any confirmed ones."""
    session.manager.revert(arguments.uuids, missing_ok=False)
    return _done(f"Reverted {', '.join(arguments.uuids)}.", reverted=arguments.uuids)


def claim_release(session: Session, arguments: Namespace) -> Result:
    """Drop all the claims of these instances."""
    session.manager.release(arguments.uuids, missing_ok=False)
    return _done(f"Released {', '.join(arguments.uuids)}.", released=arguments.uuids)
