"""Commands that plan for maintenance and failure."""

from argparse import Namespace
from collections.abc import Callable
from functools import partial

from scheduler_service.cmd import exits, progress
from scheduler_service.cmd.display import plans as display
from scheduler_service.cmd.result import Result
from scheduler_service.cmd.session import Session
from scheduler_service.formats import plans
from scheduler_service.planning import evacuation, losses
from scheduler_service.planning.by_ganeti import rebalancing
from scheduler_service.planning.moves import Plan, PlanOptions


def evacuate(session: Session, arguments: Namespace) -> Result:
    hosts = session.hosts_meant(arguments)
    return _plan(session, arguments, partial(evacuation.evacuate, hosts=hosts), "instances")


def relocate(session: Session, arguments: Namespace) -> Result:
    planner = partial(evacuation.relocate, uuid=arguments.uuid, exclude=arguments.exclude)
    return _plan(session, arguments, planner, "instances")


def rebalance(session: Session, arguments: Namespace) -> Result:
    planner = partial(rebalancing.rebalance, max_moves=arguments.max_moves)
    return _plan(session, arguments, planner, "moves")


def _plan(
    session: Session, arguments: Namespace, planner: Callable[..., Plan], unit: str
) -> Result:
    manager = session.manager
    planner = partial(planner, options=PlanOptions(arguments.max_parallel, arguments.claim))
    with progress.bar(unit) as show:
        plan = (
            manager.claim_plan(planner, show) if arguments.claim else planner(manager.sandbox(show))
        )
    report = plans.plan(plan)
    status = exits.UNPLACED if plan.unplaced else exits.DONE
    return Result(
        report, lambda: display.plan(report, arguments.claim), status, is_edit=arguments.claim
    )


def fleet_check(session: Session, arguments: Namespace) -> Result:
    with progress.bar(f"{arguments.lose}s") as show:
        report = plans.losses(losses.failing(session.manager.sandbox(show), arguments.lose))
    status = exits.DONE if report["survives"] else exits.UNPLACED
    return Result(report, lambda: display.losses(report, arguments.lose), status)
