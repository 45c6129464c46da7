"""The ``host`` commands: list, show, enable, disable, down, up, remove and report."""

from argparse import Namespace
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from scheduler_service.cmd import listing, machine
from scheduler_service.cmd.display import fleet as display
from scheduler_service.cmd.display import lists as list_display
from scheduler_service.cmd.result import Result, done
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest
from scheduler_service.formats import fleet_file, lists, request
from scheduler_service.formats.files import reading
from scheduler_service.formats.quantities import counted
from scheduler_service.formats.schema import Text, convert


def host_list(session: Session, arguments: Namespace) -> Result:
    found = lists.everything(session.manager.host_page, listing.query(lists.HostQuery, arguments))
    columns = list_display.hosts(found, listing.classes_named(arguments))
    return listing.result(arguments, "hosts", found, columns, ["host", "node"])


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


def host_down(session: Session, arguments: Namespace) -> Result:
    hosts = session.hosts_meant(arguments)
    session.manager.set_forced_down(hosts, True)
    return done(f"Forced down {', '.join(hosts)}.", down=hosts)


def host_up(session: Session, arguments: Namespace) -> Result:
    hosts = session.hosts_meant(arguments)
    session.manager.set_forced_down(hosts, False)
    return done(f"No longer forced down: {', '.join(hosts)}.", up=hosts)


def host_remove(session: Session, arguments: Namespace) -> Result:
    hosts = session.hosts_meant(arguments)
    session.manager.remove_hosts(hosts, arguments.force)
    return done(f"Removed {', '.join(hosts)}.", removed=hosts)


def host_report(session: Session, arguments: Namespace) -> Result:
    totals_only = arguments.totals_only or not arguments.file
    complete = arguments.complete or arguments.libvirt is not None
    with _report(session, arguments) as document:
        entry = fleet_file.decode_host(document)
    if arguments.rpc:
        session.unchecked_api.report_host(
            None,
            document,
            complete,
            totals_only=totals_only,
            heartbeat=arguments.heartbeat,
            timeout=session.short_timeout,
        )
    else:
        session.manager.report_host(entry, complete, totals_only=totals_only)
        if arguments.heartbeat:
            session.manager.heartbeat(entry.host)
    listed = f", with {counted(len(entry.instances), 'instance')}" * entry.lists_instances
    return done(f"Recorded the report of {entry.host}{listed}.", reported=entry.host)


def _report(session: Session, arguments: Namespace) -> AbstractContextManager[Any]:
    if arguments.file:
        if arguments.disk_path or arguments.libvirt is not None:
            flag = "--disk-path" if arguments.disk_path else "--libvirt"
            raise InvalidRequest(f"{flag} is for a report of this machine, and not of a file")
        return reading(arguments.file, request.MAX_FILE_BYTES)
    if arguments.complete and arguments.libvirt is None:
        raise InvalidRequest("--complete needs a file that lists the instances, or --libvirt")
    name, disk_path = session.settings.host, arguments.disk_path or "/"
    return nullcontext(machine.describe(name, disk_path, arguments.libvirt))
