"""The ``command-help`` directive, which shows the ``--help`` of a program and of its commands."""

import argparse
import importlib
import textwrap

from sphinx.util.docutils import SphinxDirective


class CommandHelp(SphinxDirective):
    required_arguments = 1  # This is the module that has the program's ``build_parser``.

    def run(self):
        parser = importlib.import_module(self.arguments[0]).build_parser()
        sections = map(_section, [parser, *_commands(parser)])
        return self.parse_text_to_nodes("\n".join(sections), allow_section_headings=True)


def _commands(parser):
    """Yield the parsers of whole commands, such as ``host list`` but not ``host``."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from list(_commands(command)) or [command]


def _section(parser):
    title = parser.prog.partition(" ")[2] or parser.prog
    underline = "=" if title == parser.prog else "-"
    text = textwrap.indent(parser.format_help(), "    ")
    return f"{title}\n{underline * len(title)}\n\n::\n\n{text}"


def setup(app):
    app.add_directive("command-help", CommandHelp)
