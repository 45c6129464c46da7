"""The command that Ganeti calls. It reads no configuration, and always prints JSON."""

import json
from argparse import Namespace

from scheduler_service.cmd.iallocator import answer
from scheduler_service.cmd.result import Result


def iallocator(arguments: Namespace) -> Result:
    reply = answer(arguments)
    return Result(reply, lambda: [json.dumps(reply)])
