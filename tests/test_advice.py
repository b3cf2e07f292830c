"""A message that says what to run names something that exists, and that suits the front end."""

import ast
import re
from pathlib import Path

import click
import pytest

import banyan
from banyan.cli.group import cli
from banyan.store.home import Home
from banyan.tui.advice import for_terminal
from banyan.tui.slash import _BUILT_IN

SOURCE = Path(banyan.__file__).parent
COMMAND = re.compile(r"(?:^|`|[: ] )banyan ([a-z][^`\\\n]*)", re.MULTILINE)


def texts(folder):
    """Every string of the Python files, and every script of the page."""
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(each.value if isinstance(each, ast.Constant) else "X" for each in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
    yield from (path.read_text() for path in folder.rglob("*.js"))


def exists(line):
    command, words = cli, line.partition(" -- ")[0].split()
    while isinstance(command, click.Group) and words and re.match("[a-z]", words[0]):
        command = command.get_command(click.Context(command), re.match("[a-z-]+", words.pop(0))[0])
    flags = {word.rstrip(".,") for word in words if re.match("--[a-z]", word)}
    return command and flags <= {flag for each in command.params for flag in each.opts + each.secondary_opts}


def test_every_command_that_a_message_names_exists_with_its_flags():
    named = {line for text in texts(SOURCE) for line in COMMAND.findall(text)}
    assert len(named) > 50 and not exists("undo X --no-files") and not exists("lessons retire")
    assert [line for line in named if not exists(line)] == []


def test_every_slash_command_that_a_message_names_exists_by_its_main_name():
    named = {
        name for text in texts(SOURCE / "tui") for name in re.findall(r"(?:^|\s)/([a-z-]+)(?![\w/:])", text)
    }
    assert "continue" in named and named - {each.name for each in _BUILT_IN} == set()


@pytest.mark.parametrize(
    ("advice", "shown"),
    [
        ("Stop it with `banyan stop abc`.", "Stop it with `/stop`."),
        ("Stop it with `banyan stop other`.", "Stop it with `banyan stop other --home /h`."),
        ("Next     banyan merge abc", "Next     /merge"),
        ("Next     banyan lessons list", "Next     /lessons"),
        ("To overwrite: banyan pick abc attempt-2 --force", "To overwrite: /pick attempt-2 --force"),
        ("Go on: banyan run --session abc", "Go on: /continue"),
        ("Go on: banyan run --session abc --audit", "Go on: banyan run --session abc --audit --home /h"),
    ],
)
def test_the_terminal_offers_its_own_command_where_it_has_one(advice, shown):
    assert for_terminal(advice, "abc", Home(Path("/h"))) == shown
