"""The command that carries a plan out."""

import os
import signal
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from scheduler_service.backends.migrator import Migrator
from scheduler_service.cmd import exits
from scheduler_service.cmd.display import runs as display
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.exceptions import InvalidRequest, printable
from scheduler_service.formats import plan_file
from scheduler_service.formats.plan_file import SavedPlan
from scheduler_service.running import programs, reports
from scheduler_service.running.journal import Journal, Progress
from scheduler_service.running.program_migrator import ProgramMigrator
from scheduler_service.running.programs import Programs
from scheduler_service.running.runner import Runner

_STATUSES = {
    "finished": exits.DONE,
    "failed": exits.FAILED,
    "outdated": exits.UNPLACED,
    "paused": exits.NOT_YET,
    "blocked": exits.NOT_YET,
    "interrupted": exits.INTERRUPTED,
}


def plan_run(session: Session, arguments: Namespace) -> Result:
    plan, jobs, after_round = plan_file.read(arguments.file), Programs(), None
    if arguments.after_round is not None:
        if not plan.is_maintenance:
            raise InvalidRequest(f"--after-round: a plan of {plan.command} has no rounds")
        after_round = programs.command_of(arguments.after_round, "--after-round")
    migrator, manager = _migrator(session, plan, jobs, arguments.program), session.manager
    journal = Journal(session.database.runs, manager.now)
    runner = Runner(plan, manager, migrator, journal, jobs, after_round, _say)
    with ExitStack() as stack:

        def agree(progress: Progress) -> bool:
            for line in display.intent(plan, progress, has_program=bool(after_round)):
                print(printable(line), file=sys.stderr)
            is_agreed = arguments.yes or _ask()
            stack.enter_context(_gentle_interrupts(runner.stopping))
            return is_agreed

        report = reports.document(plan, runner.run(agree))
    is_partial = report["result"] == "finished" and (plan.unplaced or plan.skipped)
    status = exits.UNPLACED if is_partial else _STATUSES[report["result"]]
    return Result(report, lambda: display.run(report), status)


def _migrator(session: Session, plan: SavedPlan, jobs: Programs, program: str | None) -> Migrator:
    if session.settings.backend == "nova":
        from scheduler_service.nova.migrator import NovaMigrator

        if program is not None:
            raise InvalidRequest("--command: with backend = nova, Nova's API moves the servers")
        return NovaMigrator(session.conf)
    if program is None and any(plan.moves):
        raise InvalidRequest(
            "name the program that moves an instance with --command. "
            "It is run as PROGRAM UUID FROM TO HOW, and must exit 0 once the instance has moved"
        )
    command = [] if program is None else programs.command_of(program, "--command")
    return ProgramMigrator(session.manager, jobs, command)


def _ask() -> bool:
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if not (answer := sys.stdin.readline()):
        print(file=sys.stderr)
        raise InvalidRequest("there is nobody to answer, so nothing was done: give --yes")
    return answer.strip().lower() in ("y", "yes")


def _say(sentence: str) -> None:
    print(time.strftime("%H:%M:%S"), printable(sentence), file=sys.stderr, flush=True)


@contextmanager
def _gentle_interrupts(stopping: threading.Event) -> Iterator[None]:
    """Let the moves under way end after the first Ctrl-C or SIGTERM. A second one stops at once."""

    def stop(*_: object) -> None:
        if stopping.is_set():
            raise KeyboardInterrupt
        stopping.set()
        # This is not printed, because the handler may have interrupted a print.
        os.write(2, b"Stopping after any moves that are under way. Ctrl-C again stops at once.\n")

    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
