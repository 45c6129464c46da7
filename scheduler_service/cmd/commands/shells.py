"""The ``completion`` command."""

from argparse import ArgumentParser, Namespace

import shtab

from scheduler_service.cmd import grammar
from scheduler_service.cmd.result import Result

_PATHS = dict.fromkeys(["FILE", "TRACE", "OTHER.conf", "PROGRAM"], shtab.FILE)
_PATHS |= dict.fromkeys(["DIR", "PATH"], shtab.DIRECTORY)


def completion(arguments: Namespace) -> Result:
    _mark_paths(parser := grammar.build_parser())
    script = shtab.complete(parser, arguments.shell)
    return Result({"script": script}, script.splitlines)


def _mark_paths(parser: ArgumentParser) -> None:
    """Have the shell offer files wherever the help says that an argument is one."""
    for action in parser._actions:
        if paths := _PATHS.get(str(action.metavar)):
            vars(action)["complete"] = paths
        for command in action.choices.values() if isinstance(action.choices, dict) else ():
            _mark_paths(command)
