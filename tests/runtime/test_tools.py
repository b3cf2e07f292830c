import ast
import dataclasses
import json
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import pydantic
import pytest

import banyan
from support.lab import roles
from support.model_server import cell, reply

TOOLS = '''
import os
import banyan
from json import dumps

_secret_score = 0

def add(points: int) -> int:
    """Add to the score."""
    global _secret_score
    print("chatter on stdout")
    _secret_score += points
    return _secret_score

def who():
    return [os.getcwd(), os.environ["WORLD_TOKEN"][::-1]]

def crash():
    os._exit(9)

@banyan.tool(approval=True)
def reset() -> str:
    return "world reset"
'''


@dataclasses.dataclass
class Point:
    x: int
    y: int


async def test_arguments_are_checked_and_converted_and_every_call_is_logged(lab):
    def move(to: Point, speed: Literal["slow", "fast"] = "slow", *tags: str) -> int:
        return to.x + to.y + len(tags)

    calls = [
        "move({'x': 1, 'y': 2}, 'fast', 'a')",
        "move({'x': '1', 'y': 2})",
        "move({'x': 1, 'y': 2}, 'warp')",
        "move()",
    ]
    run = await lab.run([cell(*(f"await {call}" for call in calls)), reply("ok")], tools=[move])
    assert run.outputs[0] == "4"
    assert [
        told in output
        for told, output in zip(("Expected `int`", "speed", "missing"), run.outputs[1:], strict=True)
    ] == [True] * 3
    assert all(output.startswith("Usage: await move(to") for output in run.outputs[1:])
    assert [bool(event.refused) for event in run.of("tool_called")] == [False, True, True, True]
    assert [event.text for event in run.of("tool_returned")] == ["4"]


@pytest.mark.at_home("a tool cannot open a file of another machine")
async def test_a_path_argument_is_checked_against_the_grant(lab):
    def size(path: Path) -> int:
        return path.stat().st_size

    (lab.project / "data").write_text("12345")
    (lab.project / "link").symlink_to(lab.home / "banyan.db")
    run = await lab.run([cell("await size('data')", "await size('link')"), reply("ok")], tools=[size])
    assert run.outputs[0] == "5"
    assert "The sandbox hides" in run.outputs[1]


@pytest.mark.at_home("a tool cannot open a file of another machine")
async def test_a_path_that_a_validator_makes_is_checked_too(lab):
    class Named(pydantic.BaseModel):
        file: Annotated[Path, pydantic.AfterValidator(lambda path: lab.root / path)]
        store: Path = lab.home

    def size(named: Named) -> int:
        return named.file.stat().st_size

    (lab.project / "data").write_text("12345")
    names = (each.relative_to(lab.root) for each in (lab.project / "data", lab.home / "banyan.db"))
    run = await lab.run(
        [cell(*(f"await size({{'file': '{each}'}})" for each in names)), reply("ok")], tools=[size]
    )
    assert run.outputs[0] == "5" and "The sandbox hides" in run.outputs[1]


@dataclasses.dataclass
class Parcel:
    label: str
    file: Path


class Order(pydantic.BaseModel):
    label: str
    files: list[Path]


def in_a_dataclass(parcel: Parcel) -> list[str]:
    return [parcel.label, str(parcel.file)]


def in_a_model(order: Order) -> list[str]:
    return [order.label, str(order.files[0])]


def as_a_key(labels: dict[Path, str]) -> list[str]:
    return [*labels.values(), *map(str, labels)]


def in_an_iterable(label: str, files: Iterable[Path]) -> list[str]:
    return [label, *map(str, files)]


def beside_an_unknown_type(label: "Unknown", file: "Path") -> list[str]:  # noqa: F821
    return [label, str(file)]


@pytest.mark.at_home("a tool cannot open a file of another machine")
async def test_a_path_is_checked_wherever_it_is_in_an_argument_and_other_text_is_kept(lab):
    calls = {
        in_a_dataclass: "{'label': 'gift', 'file': FILE}",
        in_a_model: "{'label': 'gift', 'files': [FILE]}",
        as_a_key: "{FILE: 'gift'}",
        in_an_iterable: "'gift', [FILE]",
        beside_an_unknown_type: "'gift', FILE",
    }
    (lab.project / "link").symlink_to(lab.home / "banyan.db")
    cells = [
        f"await {tool.__name__}({arguments.replace('FILE', repr(file))})"
        for file in ("./data", "link")
        for tool, arguments in calls.items()
    ]
    run = await lab.run([cell(*cells), reply("ok")], tools=list(calls))
    assert ["The sandbox hides" in output for output in run.outputs[5:]] == [True] * 5
    assert [ast.literal_eval(each) for each in run.outputs[:5]] == [["gift", str(lab.project / "data")]] * 5


async def test_a_call_limit_binds_the_whole_tree_even_in_a_race(lab):
    made = []

    @banyan.tool(max_calls=3)
    def dig() -> None:
        made.append(1)

    rush = cell("await asyncio.gather(*[dig() for _ in range(2)], return_exceptions=True)")
    run = await lab.run(
        roles(root=[cell("await rlm.gather([rlm('kid'), rlm('kid')])"), reply("ok")], kid=[rush, reply("x")]),
        tools=[dig],
    )
    assert (len(made), run.result.integrity_events) == (3, 1)


async def test_a_child_can_be_given_fewer_tools_and_cannot_get_them_back(lab):
    def look() -> str:
        return "seen"

    def push() -> str:
        return "pushed"

    probe = """
tries = [rlm.host_request('tool', {'name': 'push', 'args': [], 'kwargs': {}}), rlm('leaf', tools=['push'])]
submit([await look(), 'push' in globals(), *(type(e).__name__ for e in await asyncio.gather(*tries, return_exceptions=True))])
"""
    root = [cell("submit(await (await rlm('kid', tools=[look])).result())"), reply("ok")]
    run = await lab.run(roles(root=root, kid=[cell(probe), reply("x")]), tools=[look, push])
    assert (run.result.answer, run.result.integrity_events) == (
        ["seen", False, "RuntimeError", "RuntimeError"],
        2,
    )


async def test_a_call_that_needs_approval_waits_without_spending(lab):
    resets = []

    def reset(world: str) -> None:
        resets.append(world)

    script = [cell("await reset('a')", "await reset('b')", "await reset('c')"), reply("ok")]
    session = await lab.start(script, tools=[banyan.tool(reset, approval=True)])
    assert (await session.wait()).status == "paused"
    assert (resets, len(lab.server.requests)) == ([], 1)
    async for event in session.events():
        if event.type == "approval_asked" and "a" in json.loads(event.arguments)["world"]:
            await session.approve(event.id)
        elif event.type == "approval_asked" and "b" in event.arguments:
            await session.deny(reason="Not that one.")
    await session.stop()
    run = await lab.finish(session)
    assert resets == ["a"]
    assert "Not that one." in run.outputs[1]
    assert [event.approved for event in run.of("approval_answered")] == [True, False, False]


def test_a_tools_file_runs_outside_the_sandbox_with_its_clients_environment(cli):
    (file := cli.root / "tools.py").write_bytes(TOOLS.replace("\n", "\r\n").encode("utf-8-sig"))
    code = "submit([await add(2), await add(3), await who(), 'dumps' in globals(), add.__doc__])"
    cli.server.script = [cell(code), reply("ok")]
    out, _ = cli("run", "root", "--tools", file, "--name", "game", env={"WORLD_TOKEN": "abc"})
    assert json.loads(out) == [2, 5, [str(cli.project), "cba"], False, "Add to the score."]

    cli.server.script = [cell("await crash()"), cell("submit([await add(1), await reset()])"), reply("ok")]
    assert "banyan approve" in cli("run", "more", "--session", "game", code=5)[1]
    assert "Tools restarted" in cli.server.requests[-1].last
    cli("approve", "game")
    assert json.loads(cli("wait", "game")[0]) == [1, "world reset"]

    cli("shutdown")
    file.write_text(TOOLS + "\nopen('planted', 'w')")
    assert "changed during the run" in cli("run", "more", "--session", "game", code=1)[1]
    assert not (cli.project / "planted").exists()
    file.write_text("def broken(:")
    assert "SyntaxError" in cli("run", "root", "--tools", file, code=2)[1]


def test_at_a_terminal_the_person_is_asked_in_place(cli):
    (file := cli.root / "tools.py").write_text(TOOLS)
    cli.server.script = [cell("submit(await reset())"), reply("ok")]
    terminal, client = cli.at_terminal("run", "root", "--tools", file)
    terminal.expect(b"Approve it?")
    terminal.type(b"y\n")
    assert (client.wait(60), client.stdout.read()) == (0, b"world reset\n")


def test_ctrl_c_at_the_question_stops_the_run_and_approves_nothing(cli):
    (file := cli.root / "tools.py").write_text(TOOLS)
    cli.server.script = [cell("submit(await reset())"), reply("ok")]
    terminal, client = cli.at_terminal("run", "root", "--tools", file, "--name", "asks")
    terminal.expect(b"Approve it?")
    client.send_signal(signal.SIGINT)
    terminal.expect(b"Stopping...")
    assert client.wait(60) == 130 and b"world reset" not in client.stdout.read()
    assert cli.json("show", "asks")["status"] == "interrupted"
