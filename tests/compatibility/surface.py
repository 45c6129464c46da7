"""Lists the public names of the installed release: methods, errors, flags and options.

The recorder runs this file with an old release's Python, so it imports only what is public.
"""

import contextlib
import inspect
import io
import json
import re
from importlib import metadata

from scheduler_service import exceptions
from scheduler_service.rpcapi import SchedulerAPI


def methods():
    """For each method of the client: the name, kind and default of each parameter."""
    return {
        name: [
            [p.name, p.kind.name, "required" if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(method).parameters.values()
        ]
        for name, method in inspect.getmembers(SchedulerAPI, inspect.isfunction)
        if name == "__init__" or not name.startswith("_")
    }


def errors():
    """For each error: the classes that catch it, and its properties."""
    return {
        name: [base.__name__ for base in kind.__mro__]
        + [name for name, _ in inspect.getmembers(kind, lambda each: isinstance(each, property))]
        for name, kind in inspect.getmembers(exceptions, inspect.isclass)
        if issubclass(kind, exceptions.SchedulerError)
    }


def flags():
    """For each command: the flags that its ``--help`` shows."""
    found = {}

    def visit(main, *words):
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
            main([*words[1:], "--help"])
        usage, _, details = out.getvalue().partition("\n\n")
        found[" ".join(words)] = sorted(set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)))
        found[" ".join(words)] += re.findall(r"^  -\w\b.*?, (--[\w-]+)", details, re.MULTILINE)
        for word in re.findall(r"^    ([a-z][\w-]*)", details, re.MULTILINE):
            visit(main, *words, word)

    for program in ("scheduler-manage", "scheduler-service"):
        visit(_entry_point("console_scripts", program), program)
    return found


def options():
    """For each section of the configuration: its options, and the values that they may choose."""
    found = {}
    for section, listed in _entry_point("oslo.config.opts", "scheduler_service")():
        for option in listed:
            choices = getattr(option.type, "choices", None) or ()
            for name in (option.dest, *(old.name for old in option.deprecated_opts if old.name)):
                found.setdefault(section, []).extend([name, *(f"{name}={c}" for c in choices)])
    return found


def _entry_point(group, name):
    return metadata.entry_points(group=group)[name].load()


if __name__ == "__main__":
    print(json.dumps({each.__name__: each() for each in (methods, errors, flags, options)}))
