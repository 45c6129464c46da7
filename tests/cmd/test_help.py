"""Every command's help explains its arguments, and has examples that are right."""

import argparse
import shlex
import subprocess
import sys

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
    "parser", list(commands(grammar.build_parser())), ids=lambda parser: parser.prog
)


@every_command
def test_a_command_has_examples_of_itself(parser):
    _, *examples = parser.format_help().partition("\nexamples:")[2].splitlines()
    assert examples
    for example in examples:
        program, *words = shlex.split(example, comments=True)
        assert " ".join([program, *words, ""]).startswith(f"{parser.prog} ")
        assert grammar.parse(words).command == parser.get_default("command")


@every_command
def test_every_argument_is_explained(parser):
    assert [action.dest for action in parser._actions if not action.help] == []


@pytest.mark.parametrize(("words", "offered"), [([], "evacuate"), (["host"], "disable")])
def test_naming_no_command_shows_those_that_there_are(manage, words, offered):
    result = manage(*words)
    assert (result.status, result.out, result.err) == (2, "", manage(*words, "--help").out)
    assert offered in result.err


def test_parsing_imports_nothing_that_is_slow():
    code = (
        "import sys; from scheduler_service.cmd import manage; manage.grammar.parse(['status']);"
        "print(*{'numpy', 'msgspec', 'oslo_config', 'rich', 'shtab'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "\n"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("aggr", "aggregate"),
        ("host dis", "host disable"),
        ("host list --col", "host list --columns"),
        ("decision list --operation res", "decision list --operation resize"),
        ("fleet import ho", "fleet import hosts.csv"),
    ],
)
def test_bash_completes_when_tab_is_pressed(manage, tmp_path, typed, completed):
    (tmp_path / "hosts.csv").touch()
    (tmp_path / "rc").write_text(
        manage("completion", "bash").out + 'scheduler-manage() { echo "$*" > ran; }\n'
    )
    subprocess.run(
        ["bash", "--rcfile", "rc", "-i"],
        input=f"scheduler-manage {typed}\t\nexit\n".encode(),
        cwd=tmp_path,
        capture_output=True,
        start_new_session=True,  # Otherwise bash would take over the terminal that runs the tests.
        timeout=30,
        check=True,
    )
    assert (tmp_path / "ran").read_text() == f"{completed}\n"
