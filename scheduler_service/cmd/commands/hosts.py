"""Commands on hosts."""

from argparse import Namespace

from scheduler_service.cmd import display
from scheduler_service.cmd.result import Result, done
from scheduler_service.cmd.session import Session
from scheduler_service.formats import fleet_file, request
from scheduler_service.formats.files import reading
from scheduler_service.formats.schema import Text, convert


def host_list(session: Session, arguments: Namespace) -> Result:
    hosts = session.manager.hosts()
    return Result({"hosts": hosts}, lambda: display.hosts(hosts))


def host_show(session: Session, arguments: Namespace) -> Result:
    nodes, claims = session.manager.hosts(arguments.host), session.manager.claims(arguments.host)
    return Result({"hosts": nodes, "claims": claims}, lambda: display.host(nodes, claims))


def host_enable(session: Session, arguments: Namespace) -> Result:
    hosts = session.hosts_meant(arguments)
    session.manager.set_enabled(hosts, True)
    return done(f"Enabled {', '.join(hosts)}.", enabled=hosts)


def host_disable(session: Session, arguments: Namespace) -> Result:
    hosts = session.hosts_meant(arguments)
    session.manager.set_enabled(hosts, False, convert(arguments.reason, Text | None, "--reason"))
    return done(f"Disabled {', '.join(hosts)}.", disabled=hosts)


def host_remove(session: Session, arguments: Namespace) -> Result:
    session.manager.remove_hosts(arguments.hosts, arguments.force)
    return done(f"Removed {', '.join(arguments.hosts)}.", removed=arguments.hosts)


def host_report(session: Session, arguments: Namespace) -> Result:
    with reading(arguments.file, request.MAX_FILE_BYTES) as document:
        entry = fleet_file.decode_host(document)
    if arguments.rpc:
        session.api.report_host(None, document, arguments.complete)
    else:
        session.manager.report_host(entry, arguments.complete)
    return done(f"Recorded the report of {entry.host}.", reported=entry.host)
