"""The ``status``, ``db sync`` and ``db purge`` commands."""

from argparse import Namespace
from contextlib import suppress

from scheduler_service.cmd.display import fleet as display
from scheduler_service.cmd.display.tables import counts
from scheduler_service.cmd.result import Result, done
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import Unavailable


def status(session: Session, arguments: Namespace) -> Result:
    if not arguments.rpc:
        with suppress(Unavailable):  # The warnings then say which server does not answer.
            session.manager.fleet_audit()
    report = session.api.status() if arguments.rpc else session.manager.status()
    return Result(report, lambda: display.status(report))


def db_sync(session: Session, arguments: Namespace) -> Result:
    revision, location = session.database.sync(), session.database.fleet.location
    return done(f"{location} is at revision {revision}.", database=location, revision=revision)


def db_purge(session: Session, arguments: Namespace) -> Result:
    purged = session.manager.purge()
    return done(f"Purged {counts(purged)}.", **purged)
