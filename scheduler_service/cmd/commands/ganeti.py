"""The command that Ganeti calls. It reads no configuration, and always prints JSON."""

import json
from argparse import Namespace

from scheduler_service.cmd.result import Result
from scheduler_service.ganeti import allocator


def iallocator(arguments: Namespace) -> Result:
    reply = allocator.answer(
        arguments.file,
        text_data=arguments.text_data,
        ignore_dynu=arguments.ignore_dynu,
        ignore_soft_errors=arguments.ignore_soft_errors,
        no_capacity_checks=arguments.no_capacity_checks,
        restrict_allocation_to=arguments.restrict_allocation_to,
        static_kvm_node_memory=arguments.static_kvm_node_memory,
    )
    return Result(reply, lambda: [json.dumps(reply)])
