"""Every command's help explains its arguments, and has examples that are right."""

import argparse
import shlex

import pytest

from scheduler_service.cmd import grammar


def commands(parser):
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for child in group.choices.values():
            yield from commands(child)


every_command = pytest.mark.parametrize(
    "parser", commands(grammar.build_parser()), ids=lambda parser: parser.prog
)


@every_command
def test_a_command_has_examples_of_itself(parser):
    _, *examples = parser.format_help().partition("\nexamples:")[2].splitlines()
    assert examples
    for example in examples:
        program, *words = shlex.split(example, comments=True)
        assert " ".join([program, *words, ""]).startswith(f"{parser.prog} ")
        assert grammar.parse(words).command == parser.get_default("command")
