"""A route for each of the commands that make a plan."""

from typing import Any

from scheduler_service.daemon.http.api import replies
from scheduler_service.daemon.http.api.route import Call, Route
from scheduler_service.formats import plans
from scheduler_service.planning.commands import COMMANDS

_EXAMPLES: dict[str, Any] = {
    "evacuate": {"hosts": ["kvm-1"]},
    "relocate": {"uuid": "web-1"},
    "make-room": {"request": {"resources": {"VCPU": 16, "MEMORY_MB": 65536}}},
    "consolidate": {"max_moves": 20},
    "maintenance": {"max_down": 2},
}


def _route(command: str) -> Route:
    def serve(call: Call) -> dict[str, Any]:
        options = plans.decode_options(command, call.document())
        if options.claim:
            call.require_writer()
        plan = call.manager.plan(command, options)
        if plan["claimed"]:
            call.log(f"Claimed the moves of {command}. {plan['summary']}")
        return plan

    serve.__name__ = f"plan_{command.replace('-', '_')}"
    serve.__doc__ = f"Make the plan of the command `{command}`. Only a writer may `claim` it."
    return Route(
        "POST",
        f"/plans/{command}",
        serve,
        {200: replies.Plan},
        body=COMMANDS[command].options,
        example=_EXAMPLES.get(command, {}),
        admits_readers=True,
        is_long=True,
    )


ROUTES = list(map(_route, COMMANDS))
