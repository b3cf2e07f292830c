"""The real toolkit, offline and through its own server on loopback."""

import logging
import shutil
import threading
from pathlib import Path

import pytest
from arc_agi import Arcade, OperationMode
from arc_agi.server import create_app
from flask import request
from werkzeug.serving import make_server

from banyan.core.errors import BanyanError, UsageError
from banyan.evals.benchmarks.arc import ArcAgi3
from support.worlds import playing, run_eval, write

GAMES = Path(__file__).with_name("games")


class Service:
    def __init__(self):
        self.cards, self.paths, self.refusals = [], [], []
        arcade = Arcade(
            operation_mode=OperationMode.OFFLINE,
            environments_dir=str(GAMES),
            logger=logging.getLogger("test"),
        )
        app, _ = create_app(arcade, on_scorecard_close=self.cards.append)
        app.before_request(self._admit)
        self.http = make_server("127.0.0.1", 0, app, threaded=True)
        self.url = f"http://127.0.0.1:{self.http.port}"

    def _admit(self):
        self.paths.append(request.path)
        return ({}, self.refusals.pop()) if self.refusals else None


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setenv("ARC_API_KEY", "made-up")
    service = Service()
    threading.Thread(target=service.http.serve_forever, daemon=True).start()
    yield service
    service.http.shutdown()


@pytest.mark.parametrize("online", [False, True])
async def test_losing_resetting_and_winning(online, service, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OPERATION_MODE", "competition")
    monkeypatch.setenv("ARC_BASE_URL", f"{service.url}/wrong")
    benchmark = ArcAgi3(url=service.url, games="walk") if online else ArcAgi3(GAMES, games="walk")
    async with playing(benchmark, tmp_path) as play:
        first = await play.observe()
        assert first["grid"][0][:24] == "9" * 8 + "5" * 8 + "e" * 8 and len(first["grid"]) == 64
        with pytest.raises(UsageError, match=r"\[3, 4\]"):
            await play.act(1)
        await play.act(4)
        assert (await play.act(4))["levels_completed"] == 1
        assert (await play.progress()).value == pytest.approx(100 / 3)
        assert (await play.reset_level())["levels_completed"] == 1
        assert (await play.act(3))["state"] == "GAME_OVER" and not play.is_over()
        with pytest.raises(UsageError, match="reset_level"):
            await play.act(4)
        await play.reset_level()
        assert (await play.reset_level())["levels_completed"] == 1
        service.refusals += [429] * online
        for _ in range(4):
            last = await play.act(4)
        assert last["state"] == "WIN" and play.is_over()
        score = await play.score("")
    assert score.value == pytest.approx((100 + 2 * 100 * (4 / 6) ** 2) / 3)
    assert score.metrics == {"levels_completed": 2, "won": 1, "actions": 8, "resets": 1}
    if online:
        assert [card.score for card in service.cards] == [pytest.approx(score.value)]
    else:
        assert service.paths == [] and "A game may print" not in capfd.readouterr().out


async def test_clicks_the_action_limit_and_a_game_that_breaks(tmp_path):
    async with playing(ArcAgi3(GAMES, games="taps-v1", actions=1), tmp_path) as play:
        with pytest.raises(UsageError, match="0 to 63"):
            await play.act(6, x=64, y=0)
        assert (await play.observe())["grid"][20][10] == "b"
        assert (await play.act(6, 10, 20))["grid"][20][10] != "b"
        with pytest.raises(UsageError, match="ended"):
            await play.act(6, 40, 50)
        assert (await play.score("")).value == 0
    async with playing(ArcAgi3(GAMES, games="taps"), tmp_path) as play:
        with pytest.raises(BanyanError, match="the game broke"):
            await play.act(5)
        with pytest.raises(BanyanError, match="the game broke"):
            await play.score("")


def test_bad_sources(service, tmp_path):
    with pytest.raises(UsageError, match="There are: taps-v1, walk-v1"):
        ArcAgi3(GAMES, games="ls20").tasks()
    games = write(
        shutil.copytree(GAMES, tmp_path / "games"), {"walk/metadata.json": '{"game_id": "walk-v1"}'}
    )
    with pytest.raises(UsageError, match="no baseline_actions"):
        ArcAgi3(games).tasks()
    with pytest.raises(UsageError, match="walk/metadata"):
        ArcAgi3(write(games, {"walk/metadata.json": "{"})).tasks()
    service.refusals.append(401)
    with pytest.raises(UsageError, match="401"):
        ArcAgi3(url=service.url).tasks()


def test_an_agent_plays_and_cannot_read_the_game(cli):
    write(cli.project, {".env": "OPERATION_MODE=competition\nARC_BASE_URL=" + cli.server.url})
    cells = [
        f'open("{GAMES}/walk/walk.py").read()',
        "for _ in range(6): frame = await act(4)\nprint(frame['state'])",
    ]
    attempt, outputs = run_eval(cli, "arc_agi_3", cells, "--data", GAMES, "--task", "walk-v1")
    assert "Error" in outputs[0] and "WIN" in outputs[1]
    assert (attempt.ending, attempt.score) == ("scored", 100)
