"""Commands that plan for maintenance and failure."""

from argparse import Namespace

from scheduler_service.cmd import exits, progress
from scheduler_service.cmd.commands.placing import request_given
from scheduler_service.cmd.display import plans as display
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.formats import plans
from scheduler_service.model.values import Resources
from scheduler_service.planning import losses
from scheduler_service.planning.commands import COMMANDS


def plan(session: Session, arguments: Namespace) -> Result:
    """Run any of the commands that make a plan."""
    command = COMMANDS[arguments.plan]
    given = {name: getattr(arguments, name, None) for name in command.options.__struct_fields__}
    options = {name: value for name, value in given.items() if value is not None}
    size: Resources = ()
    if "request" in given:
        with request_given(arguments, None) as options["request"]:
            asked = session.manager.request(options["request"])  # Here, an error names the file.
        size = asked.parts[0].resources
    with progress.bar(command.counts) as show:
        report = session.manager.plan(arguments.plan, options, show)
    is_whole = report.get("goal_met", True) and not report["unplaced"]
    status = exits.DONE if is_whole else exits.UNPLACED
    return Result(report, lambda: display.plan(report, size), status, is_edit=arguments.claim)


def fleet_check(session: Session, arguments: Namespace) -> Result:
    with progress.bar(f"{arguments.lose}s") as show:
        sandbox = session.manager.sandbox(show)
        report = plans.losses(losses.failing(sandbox, arguments.lose, arguments.cross_zones))
    status = exits.DONE if report["survives"] else exits.UNPLACED
    return Result(
        report, lambda: display.losses(report, arguments.lose, arguments.cross_zones), status
    )
