"""MazeBench: a world of 256 puzzle rooms, played on the Node.js engine of the `mazebench` package."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from banyan.core.errors import UsageError
from banyan.core.units import parse_count
from banyan.evals.benchmark import Benchmark, Episode, Grader, Score, Task
from banyan.evals.benchmarks import needs
from banyan.evals.benchmarks.game_process import GameProcess, GameReply, started

_VIEWS = ("top", "top-diagonal", "diagonal", "side-diagonal", "side")
_DIRECTIONS = ("up", "down", "left", "right")
_GEMS_TO_WIN = 100
_TILE_CHARS = 4
_REPLAYS_AT_ONCE = 4

_PROMPT = """\
Play a maze game. Walk out of gaps in the outer wall to find new rooms, push blocks, and collect gems.
You score 1 for each gem, 0.1 for each new room, and 0.05 for each push of a block to a place where it has not been.
Map: P you, G gem, W wall, A floor, E exit, space or H a deadly hole.
Blocks to push: B, or the weightless U 0 ( + . ; and Greek or Cyrillic letters. F floating floor.
I ice, K ice block, ~ slope. Slopes up, down, left and right: ^ V < R, black ▲ ▼ ◀ ▶, orange ↑ ↓ ← →
8 orange button, O orange wall, Y gate, > lowered lift, L raised lift, T tree, S shrub, & ! @ # $ scenery.
Punchers up, down, left and right: Z % X Q, or }}
Clones of you: C D J {{ and accented letters. | or ` unknown.
Move with up, down, left and right, many at a time:
print(await move("up", "right", "right"))
If you die: print(await undo())
You have {actions} actions."""


class MazeBench(Benchmark):
    """One task for each of the start `rooms`, with `actions` actions and the camera at `view`."""

    summary = "Explore a world of puzzle rooms: gems, rooms and states against tokens"
    tested = "its real engine, mazebench 0.2.19"
    extra = "maze"
    top_score = None

    def __init__(
        self, data: Path | None = None, rooms: str | list[str] = "HxI", actions: int = 256, view: str = "top"
    ) -> None:
        if data:
            raise UsageError("MazeBench takes no data: its world comes with the mazebench package.")
        super().__init__()
        self._rooms = list(dict.fromkeys(map(_room, needs.words(rooms))))
        self._actions, self._view = parse_count(actions), needs.choice("view", view, _VIEWS)
        self._replays = asyncio.Semaphore(_REPLAYS_AT_ONCE)
        if not self._rooms or not self._actions:
            raise UsageError("MazeBench needs at least one room and one action.")

    def tasks(self) -> Iterable[Task]:
        _engine_command()
        prompt = _PROMPT.format(actions=self._actions)
        return [
            Task(id=room, prompt=prompt, gold={"room": room, "actions": self._actions, "view": self._view})
            for room in self._rooms
        ]

    def secrets(self) -> Iterable[Path]:
        return [_package()]

    @asynccontextmanager
    async def episode(self, task: Task, workspace: Path, seed: int, grader: Grader) -> AsyncIterator[Episode]:
        async with _started(task.gold["room"], task.gold["view"]) as engine:
            yield _Maze(self, task, workspace, grader, engine)

    async def score_saved(self, row: Mapping[str, Any], grader: Grader) -> Score:
        """Replay a row's `commands`, which are the engine's own, from its `room`."""
        commands = row["commands"]
        allowed = ("observe", "move", "rotate_camera", "undo", "reset_level", "goto_level", "scorecard")
        if not isinstance(commands, list) or not all(
            isinstance(each, dict) and each.get("command") in allowed for each in commands
        ):
            raise UsageError(f"`commands` must list objects whose `command` is one of {', '.join(allowed)}.")
        room = _room(row.get("room", self._rooms[0]))
        async with self._replays, _started(room, self._view) as engine:
            for command in commands:
                with suppress(UsageError):
                    await engine.send(command)
            return engine.score()


class _Engine:
    """One game. `state` is the engine's latest reply that was not a refusal."""

    def __init__(self, process: GameProcess) -> None:
        self.process = process
        self.state: GameReply = {}
        self._states: set[str] = set()
        self._refused = 0
        process.on_reply = self._note

    def _note(self, request: Mapping[str, Any], reply: GameReply) -> None:
        self.state = reply
        self._states.add(reply["board_state_hash"])

    async def send(self, command: Mapping[str, Any]) -> None:
        try:
            await self.process.send(command)
        except UsageError:
            self._refused += 1
            raise

    def score(self) -> Score:
        self.process.check()
        state = self.state
        gems, rooms, pushes = state["gem_count"], len(state["visited_levels"]), state["novel_push_count"]
        metrics = {
            "gems": gems,
            "rooms": rooms,
            "states": len(self._states),
            "novel_pushes": pushes,
            "pushes": state["push_count"],
            "actions": state["action_count"],
            "refused": self._refused,
        }
        where = f"{'dead' if state['player_dead'] else 'alive'} in {_room(state['current_room'])}"
        note = f"{where}, state {state['board_state_hash']}"
        return Score(round(gems + 0.1 * (rooms - 1) + 0.05 * pushes, 2), metrics, note)


class _Maze(Episode):
    def __init__(
        self, benchmark: Benchmark, task: Task, workspace: Path, grader: Grader, engine: _Engine
    ) -> None:
        super().__init__(benchmark, task, workspace, grader)
        self._engine = engine
        self._turn = asyncio.Lock()

    def tools(self) -> Sequence[Callable[..., Any]]:
        return self.move, self.look, self.undo, self.reset_room, self.rotate_camera, self.go_to

    async def move(self, *directions: str | list[str]) -> str:
        """Take a step for each of "up", "down", "left" or "right", as the camera sees them."""
        steps = [_direction(word) for each in directions for word in needs.words(each)]
        return await self._act(*({"command": "move", "direction": step} for step in steps))

    async def look(self) -> str:
        """The camera's full picture, four characters a tile. Lower case is a side of something. It is free."""
        legend = (
            f"{each['top']} {each['side']}: {each['name']}" for each in self._engine.state["ascii_legend"]
        )
        return "\n".join([self._engine.state["level"], *legend])

    async def undo(self) -> str:
        """Take back the last step."""
        return await self._act({"command": "undo"})

    async def reset_room(self) -> str:
        """Put the room back as you entered it."""
        return await self._act({"command": "reset_level"})

    async def rotate_camera(self, direction: str) -> str:
        """Turn the camera "left" or "right", or tilt it "up" or "down". Tilt it down to see heights."""
        return await self._act({"command": "rotate_camera", "direction": _direction(direction)})

    async def go_to(self, room: str) -> str:
        """Jump to a room that you have visited, such as "HxI"."""
        return await self._act({"command": "goto_level", "level": _room(room)})

    async def _act(self, *commands: Mapping[str, str]) -> str:
        async with self._turn:
            for command in commands:
                needs_life = command["command"] in ("move", "rotate_camera")
                if self.is_over() or (needs_life and self._engine.state["player_dead"]):
                    break
                await self._engine.send(command)
            return self.briefing()

    @property
    def _actions_left(self) -> int:
        return int(self.task.gold["actions"] - self._engine.state["action_count"])

    def briefing(self) -> str:
        state = self._engine.state
        lines = ["The camera is tilted: print(await look())"]
        if state["current_view"] == "top":
            lines = [row[1::_TILE_CHARS] for row in state["level"].split("\n")[1::_TILE_CHARS]]
        lines.append(
            f"Room {_room(state['current_room'])}, {len(state['visited_levels'])} visited, "
            f"{state['gem_count']} gems, {self._actions_left} actions left."
        )
        if self.is_over():
            lines.append("The game is over.")
        elif state["player_dead"]:
            lines.append("You died. Run: print(await undo())")
        return "\n".join(lines)

    def is_over(self) -> bool:
        won = self._engine.state["gem_count"] >= _GEMS_TO_WIN
        return won or self._actions_left <= 0 or self._engine.process.has_failed

    async def progress(self) -> Score:
        return self._engine.score()

    async def score(self, response: str) -> Score:
        return self._engine.score()


@asynccontextmanager
async def _started(room: str, view: str) -> AsyncIterator[_Engine]:
    async with started([*_engine_command(), "--level", room, "--view", view]) as process:
        engine = _Engine(process)
        await engine.send({"command": "observe"})
        yield engine


def _package() -> Path:
    return needs.package_folder("mazebench_cli", "Run: pip install 'banyan-agent[maze]'")


def _engine_command() -> tuple[str, str]:
    bridge = _package() / "_runtime" / "scripts" / "maze-bridge.js"
    return needs.program("node", "MazeBench's engine needs Node.js"), str(bridge)


def _room(name: str) -> str:
    if not (letters := re.fullmatch(r"(?:LEVEL_)?([A-P])X([A-P])", str(name).strip().upper())):
        raise UsageError(f"{name!r} is not a room. Rooms run from AxA to PxP.")
    return f"{letters[1]}x{letters[2]}"


def _direction(word: str) -> str:
    return needs.choice("direction", word, _DIRECTIONS)
