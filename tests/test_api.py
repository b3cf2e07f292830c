import json
import subprocess
import sys
import tomllib
import typing
from pathlib import Path

import pytest

import banyan
from banyan.api import accounts
from banyan.core import commands
from banyan.runtime.service import HANDLERS
from banyan.store.home import Home
from support.lab import Latch, base_env, until
from support.model_server import cell, reply


class Counter:
    def __init__(self):
        self.value = 0

    def step(self, by: int = 1) -> dict:
        """Advance the counter."""
        if by < 0:
            raise ValueError("it only goes up")
        self.value += by
        return {"value": self.value}

    def solved(self):
        return self.value >= 3


async def test_run_works_inside_a_running_loop(server, tmp_path):
    (tmp_path / "orders.csv").write_text("a,b\n1,2\n")
    server.script = [cell("submit(context.splitlines())"), reply("ok")]
    result = banyan.run(
        "root",
        context=tmp_path / "orders.csv",
        model="scripted",
        base_url=server.url,
        max_cost=0.5,
        price=(1, 2),
        cwd=tmp_path,
        env=base_env(tmp_path),
    )
    assert (result.status, result.answer) == ("done", ["a,b", "1,2"])
    assert result.usage.input_tokens == sum(fresh for fresh, _, _ in server.billed)


async def test_tools_run_on_the_host_and_a_function_can_be_the_gate(lab):
    counter = Counter()
    script = [
        cell("help(step)", "await step()", "await step(-1)"),
        reply("done?"),
        cell("await step(by=2)"),
        reply("done"),
    ]
    run = await lab.run(script, tools=[counter.step], gate=counter.solved)
    assert "step(by: int = 1) -> dict" in run.outputs[0]
    assert "Advance the counter." in run.outputs[0]
    assert run.outputs[1::2] == ["{'value': 1}", "{'value': 3}"]
    assert "it only goes up" in run.outputs[2]
    assert [event.passed for event in run.of("gate_ran")] == [False, True]


async def test_after_a_restart_a_tree_pauses_until_its_functions_are_supplied(lab):
    latch, counter = Latch(), Counter()
    session = await lab.start(latch.holding(reply("never")), tools=[counter.step], gate=counter.solved)
    await until(latch.reached.is_set)
    lab.server.script = [cell("await step(3)"), reply("done")]
    await lab.open()
    paused = (await lab.finish(session)).result
    assert (paused.status, "step" in paused.reason) == ("paused", True)
    with pytest.raises(banyan.UsageError, match="gate solved"):
        await lab.runtime.resume(session.id, tools=[counter.step])
    resumed = await lab.runtime.resume(session.id, tools=[counter.step], gate=counter.solved)
    assert (await resumed.wait()).status == "done"


async def test_live_events_stream_a_cells_output_before_it_ends(lab):
    session = await lab.start(
        [
            cell("import os, time\nwhile not os.path.exists('go'): print('tick'); time.sleep(0.02)"),
            reply("ok"),
        ]
    )
    async for event in session.events(live=True):
        if event.type == "delta" and event.kind == "output":
            (lab.project / "go").touch()
    assert (await session.wait()).status == "done"


async def test_the_command_line_can_watch_an_embedded_runtime(lab):
    run = await lab.run([reply("ok")])
    assert [view.id for view in await banyan.connect(lab.home).sessions()] == [run.session.id]
    with pytest.raises(banyan.UsageError, match="Another runtime"):
        await banyan.Runtime(lab.home).__aenter__()


async def test_connect_uses_the_daemon(cli):
    cli.server.script = [reply("hello")]
    async with banyan.connect(cli.home) as client:
        session = await client.start("root", cwd=cli.project, env=cli.env)
        assert [event.type async for event in session.events()][-1] == "settled"
        assert (await session.wait()).answer == "hello"
        with pytest.raises(banyan.UsageError, match="Runtime"):
            await client.start("root", tools=[print])
    await client._daemon.shut_down()


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"max_token": 5}, "Did you mean max_tokens"),
        ({"max_time": "soon"}, "not a duration"),
        ({"python": "/no/python"}, "Cannot run"),
        ({"tools": [lambda: 1]}, "with a name"),
        ({"tools": "tools.py"}, "'tools.py'.*Path"),
        ({"tools": Path("/no/tools.py")}, "/no/tools.py"),
        ({"gate": False}, "without calling it"),
        ({"gate": ["true", Path("check.sh")]}, "check.sh"),
        ({"env": {"SEED": 1}}, "'SEED'"),
        ({"task": None}, "must be a str"),
    ],
)
async def test_bad_options_are_named(lab, options, told):
    usual = {"model": "scripted", "base_url": lab.server.url}
    with pytest.raises(banyan.UsageError, match=told):
        await lab.runtime.start(**{"task": "root", "env": lab.env, "cwd": lab.project} | usual | options)


@pytest.mark.parametrize("collect", [set, iter])
async def test_paths_in_any_collection_are_loaded_as_files(lab, collect):
    for name in "ab":
        (lab.project / name).write_text(f"in {name}")
    paths = collect(lab.project.iterdir())
    run = await lab.run([cell("submit(sorted(context.values()))"), reply("ok")], context=paths)
    assert run.result.answer == ["in a", "in b"]


def test_saving_a_default_model_leaves_the_lines_of_a_prompt_alone(tmp_path):
    prompt = "Train with:\nmodel = resnet\nbase_url = none\n"
    (tmp_path / "config.toml").write_text(f'append_system_prompt = """{prompt}"""\nmodel = "old"\n')
    accounts.save_default(Home(tmp_path), "new", None)
    saved = tomllib.loads((tmp_path / "config.toml").read_text())
    assert saved == {"model": "new", "append_system_prompt": prompt}


def test_the_command_line_imports_nothing_heavy():
    code = "import sys, json, banyan.cli.group, banyan.cli.run; print(json.dumps(list(sys.modules)))"
    loaded = json.loads(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert not {"IPython", "pydantic_ai", "genai_prices", "numpy", "sqlite3", "banyan.runtime"} & set(loaded)


def test_the_daemon_imports_late_what_few_runs_need():
    code = "import sys, banyan.daemon.__main__, banyan.daemon.server; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout
    late = {"aiohttp", "IPython", "cronsim", "importlib.metadata", "psutil", "tarfile", "tomllib", "zipfile"}
    assert not late & set(loaded.split())


def test_every_command_has_a_handler():
    assert {*HANDLERS, commands.Watch} == set(typing.get_args(commands.Command))
