"""The real learning environment's classes, in front of a stand-in game."""

import importlib
import inspect
import json
import socket

import pytest

from banyan.core.errors import BanyanError, UsageError
from banyan.evals.benchmarks.factorio import Factorio
from banyan.evals.benchmarks.factorio.calls import CALLS
from banyan.evals.benchmarks.factorio.game import Values
from support.worlds import playing, run_eval

TYPES = {
    "item": "Prototype",
    "items": "Prototype",
    "recipe": "RecipeName",
    "resource": "Resource",
    "resource_or_item": "Resource",
    "technology": "Technology",
    "direction": "Direction",
    "position": "Position",
    "place": "Position",
    "entity": "Entity",
    "size": "BuildingBox",
}


@pytest.mark.parametrize("name", CALLS)
def test_each_call_fits_the_real_tool(name):
    module = importlib.import_module(f"fle.env.tools.agent.{name}.client")
    tool = getattr(module, "PlaceObject" if name == "place_entity" else name.title().replace("_", ""))
    signature, call = inspect.signature(tool.__call__), CALLS[name]
    signature.bind(None, **call.kinds)
    signature.bind(None, **{key: 0 for key in call.kinds if call.defaults.get(key, 0) is not None})
    for key, kind in call.kinds.items():
        assert hasattr(Values, kind)
        if (real := signature.parameters.get(key)) and real.annotation is not real.empty:
            assert TYPES.get(kind, "bool" if kind == "flag" else "") in str(real.annotation)


async def test_a_throughput_task(game, tmp_path):
    benchmark = Factorio(servers=game.address)
    tasks = {task.id: task for task in benchmark.tasks()}
    assert len(tasks) == 24
    async with playing(benchmark, tmp_path, tasks["iron_ore_throughput"]) as factory:
        tools = {tool.__name__: tool for tool in factory.tools()}
        assert (await factory.score("")).value == 0
        ore = await tools["nearest"]("iron-ore")
        drill = await tools["place_entity"]("burner-mining-drill", "down", ore)
        assert (drill["position"], drill["direction"]) == ({"x": 12.5, "y": -3.5}, "down")
        assert "game" not in drill and "RCON" not in json.dumps(drill)
        assert (await tools["insert_item"]("coal", drill, 10))["fuel"] == {"coal": 10}
        with pytest.raises(UsageError, match="not enough iron"):
            await tools["craft_item"]("pipe")

        text = 'marker\\"'
        for name, arguments in [
            ("get_prototype_recipe", [text]),
            ("craft_item", ["pipe", text]),
            ("move_to", [{"x": text, "y": 0}]),
            ("insert_item", ["coal", drill | {"name": text}]),
        ]:
            with pytest.raises(UsageError):
                await tools[name](*arguments)
        assert not any("marker\\" in command for command in game.commands)

        assert not factory.is_over()
        assert await tools["measure_throughput"]() == 20 and factory.is_over()
        score = await factory.score("")
    assert score.value == 1
    assert score.metrics == {
        "throughput": 20,
        "production_score": 120,
        "automated_score": 80,
        "technologies": 1,
    }


async def test_open_play_and_a_server_that_goes_away(game, tmp_path):
    async with playing(Factorio(scenarios="open_play", servers=game.address), tmp_path) as factory:
        tools = {tool.__name__: tool for tool in factory.tools()}
        game.ore = 7
        assert (await factory.progress()).value == 21 and "measure_throughput" not in tools
        game.crash()
        with pytest.raises(BanyanError, match="The game stopped"):
            await tools["nearest"]("coal")
        with pytest.raises(BanyanError, match="The game stopped"):
            await factory.score("")


def test_no_server():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(UsageError, match="fle cluster start"):
            Factorio(servers=f"127.0.0.1:{closed.getsockname()[1]}").tasks()


def test_an_agent_builds_but_cannot_reach_rcon(game, cli):
    options = "--option", f"servers={game.address}", "--task", "iron_ore_throughput"
    assert "network" in cli("eval", "run", "factorio", *options, "--network", code=2)[1]
    cells = [
        f"import socket; socket.create_connection({game.server_address})",
        'drill = await place_entity("burner-mining-drill", position=await nearest("iron-ore"))\n'
        'await insert_item("coal", drill, quantity=10)\nprint(await measure_throughput())',
    ]
    attempt, outputs = run_eval(cli, "factorio", cells, *options)
    assert "ConnectionRefusedError" in outputs[0] and "20.0" in outputs[1]
    assert (attempt.ending, attempt.score) == ("scored", 1)
