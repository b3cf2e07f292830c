"""Studies of learning: continual arms, pilots that grow, and scores that are given again."""

import json
import shutil
from pathlib import Path

import pytest

from banyan.evals import evaluate
from banyan.evals.folder import read
from banyan.evals.starting_lessons import from_program
from banyan.learning.folders import write_folder
from support.lab import roles, task_of
from support.script import cell, http_error, reply

RUN = ("eval", "run", "tasks.jsonl")
IN_EUROS = "grep -q EUR $RESPONSE_FILE || { echo Prices are in euros.; exit 1; }"


def write_tasks(cli, *rows):
    (cli.project / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def standing(cli, folder="out"):
    return {each.slot: each for each in read(cli.project / folder)[1]}


def turns(cli):
    return [task_of(seen) for seen in cli.server.requests if seen.purpose == "turn" and not seen.step]


def proposal(**edit):
    return reply(json.dumps({"edits": [{"action": "create", "scope": "global", "title": "Rule", **edit}]}))


def test_a_continual_arm_is_told_its_training_scores_and_is_tested_frozen(cli):
    splits = {"exam": "test", "a": "train", "b": "train"}
    write_tasks(cli, *({"id": n, "prompt": f"go {n}", "check": IN_EUROS, "split": splits[n]} for n in splits))
    write_folder(from_program(["Be BRIEF."]), cli.project / "start")
    (cli.project / "study.toml").write_text(
        'benchmark = "tasks.jsonl"\nlessons = "start"\nrepeats = 2\nconcurrency = 1\n'
        "[arms.learner]\ncontinual = true\nmax_steps = 1\n[arms.repl]"
    )

    def refine(seen):
        is_news = "score is 0 out of 1" in seen.text and "Prices are in euros." in seen.text
        return proposal(kind="prompt", content="Write EUR.") if is_news else reply("no JSON")

    def go(seen):
        assert "BRIEF" in seen.text
        return reply("5 EUR" if "Write EUR." in seen.text else "5")

    cli.server.script = roles(go=go, refine=refine)
    out, err = cli("eval", "run", "study.toml", "--out", "out")
    learner = [(a.repeat, a.position, a.task, a.score) for a in standing(cli).values() if a.arm == "learner"]
    assert learner == [(0, 0, "a", 0), (0, 1, "b", 1), (0, 2, "exam", 1), (1, 0, "b", 0), (1, 1, "a", 1), (1, 2, "exam", 1)]  # fmt: skip
    assert {each.score for each in standing(cli).values() if each.arm == "repl"} == {0}
    told = [seen.text for seen in cli.server.requests if seen.purpose == "refine"]
    assert len(told) == 4 and not any("go exam" in each for each in told)
    first, second = standing(cli)["learner", "a", 0], standing(cli)["learner", "b", 0]
    assert (first.learned, "refinement" in first.spent) == ("wrote prompt rule", True)
    assert second.learned.startswith("nothing: the reply is malformed")

    report = cli.json("eval", "report", "out")
    curve = [(each["split"], each["first"], each["value"]["mean"]) for each in report["arms"][0]["learning"]]
    assert (curve, report["arms"][1]["learning"]) == ([("train", 0, 0), ("train", 1, 1), ("test", 2, 1)], [])
    assert "Learning curve" in out and "learner: it passed lessons" in out
    assert "budgets differ. learner: max_steps 1. repl: the usual." in out and "budgets differ" in err
    write_tasks(cli, *map(json.loads, (cli.project / "tasks.jsonl").open()), {"prompt": "go", "answer": 1})
    assert "cannot be given more" in cli("eval", "run", "out", code=2)[1]


@pytest.mark.parametrize("verb", ["run", "rescore"])
def test_a_task_that_was_learned_from_cannot_become_a_test(cli, verb):
    rows = [{"id": name, "prompt": f"go {name}", "answer": "5", "split": "train"} for name in "ab"]
    write_tasks(cli, *rows)
    cli.server.script = roles(go=reply("5"), refine=reply("no JSON"))
    cli(*RUN, "--continual", "--out", "out")
    write_tasks(cli, rows[0] | {"split": "test"}, rows[1])
    assert "another split: a." in cli("eval", verb, "out", code=2)[1]


def test_a_refiner_that_is_down_costs_no_second_attempt_and_its_skill_reaches_a_grown_run(cli):
    write_tasks(cli, {"prompt": "first", "answer": 14}, {"prompt": "second", "answer": 14})
    skill = proposal(kind="skill", name="dbl", content="Double.", code="def run(x): return 2 * x")
    answers = iter([http_error(401, {"error": {"message": "Bad key."}}), skill, reply('{"edits": []}')])
    second = [cell("import dbl; print(dbl.run(7))"), lambda seen: reply(seen.last)]
    cli.server.script = roles(first=reply("0"), second=second, refine=lambda _: next(answers))
    cli(*RUN, "--continual", "--limit", "1", "--retries", "0", "--out", "out", code=1)
    spent = cli.json("eval", "run", "out", "--limit", "2")["spent"]
    assert (turns(cli), [each.score for each in standing(cli).values()]) == (["first", "second"], [0, 1])
    assert cli.json("eval", "report", "out")["arms"][0]["spent"] == spent


def test_a_pilot_grows_and_pays_for_nothing_twice(cli):
    rows = [{"prompt": f"go {n}", "answer": 1, "group": "one", "timeout": 5} for n in range(3)]
    write_tasks(cli, *rows[:2])
    cli.server.script = roles(go=reply("1"))
    assert "ignored: timeout." in cli(*RUN, "--limit", "1")[1]
    cli(*RUN, "--limit", "2", "--repeats", "2")
    [folder] = (cli.project / "banyan-evals").iterdir()
    write_tasks(cli, *rows)
    out, _ = cli("eval", "run", folder, "--limit", "3", "--repeats", "1", "--arm", "plain")
    assert (len(turns(cli)), "3 of its tasks come from 1 group" in out) == (4 + 3, True)
    cli("eval", "run", folder)
    assert len(turns(cli)) == len(standing(cli, folder)) == 3 * 2 * 2
    assert "not shrink" in cli("eval", "run", folder, "--limit", "1", code=2)[1]
    write_tasks(cli, rows[0] | {"answer": 2}, *rows[1:], rows[0])
    assert "tasks have changed" in cli("eval", "run", folder, "--limit", "4", code=2)[1]


def test_results_of_0_2_0_grow_and_are_scored_again(cli):
    release = Path(__file__).with_name("fixtures") / "release-0.2.0"
    out = shutil.copytree(release / "killed", cli.project / "out")
    manifest = json.loads((out / "manifest.json").read_text())
    manifest["config"]["benchmark"] = f"{release}/judged.py:Judged"
    manifest["config"]["settings"]["base_url"] = cli.server.url
    (out / "manifest.json").write_text(json.dumps(manifest))
    cli.server.script = lambda seen: reply("1")
    cli("eval", "run", "out", "--repeats", "2")
    assert sorted(turns(cli)) == ["first", "second", "third", "third"]
    cli.server.script = roles(judge=reply("0"))
    assert "not independent" in cli("eval", "rescore", "out")[0]
    assert [each.score for each in standing(cli).values()] == [0] * 6


def test_rescoring_applies_changed_answers_and_checks_to_kept_workspaces(cli):
    def tasks(answer, word, prompt="say"):
        checked = {"prompt": "make", "check": f"grep -q {word} made.txt"}
        write_tasks(cli, {"prompt": prompt, "gold": answer}, checked)

    tasks([1], "typo")
    cli.server.script = roles(
        say=reply("[1, 2]"), make=[cell("open('made.txt', 'w').write('ok')"), reply("ok")]
    )
    cli(*RUN, "--out", "out", "--keep-workspaces")
    cli(*RUN, "--out", "bare")
    before, calls = cli.json("eval", "report", "out")["arms"][0], len(cli.server.requests)
    tasks([1, 2], "ok", prompt="say more")
    assert "show the agent has changed" in cli("eval", "rescore", "out", code=2)[1]
    tasks([1, 2], "ok")
    assert "--keep-workspaces" in cli("eval", "rescore", "bare", code=2)[1]
    assert [each.score for each in standing(cli, "bare").values()] == [0, 0]
    assert "1.000" in cli("eval", "rescore", "out")[0]
    cli(*RUN, "--out", "out", "--keep-workspaces")
    after = cli.json("eval", "report", "out")["arms"][0]
    assert (before["score"]["mean"], after["score"]["mean"], len(cli.server.requests)) == (0, 1, calls)
    assert all(before[name] == after[name] for name in ("spent", "per_task", "seconds"))
    assert {each.reason for each in standing(cli).values()} == {None}


OWN = """
from contextlib import asynccontextmanager
from banyan.evals import Benchmark, Episode, Score, Task

class Own(Benchmark):
    def tasks(self):
        return [Task(id=str(n), prompt="go", gold=gold) for n, gold in enumerate([[1], "a", None])]

    async def score(self, gold, response, grader):
        return Score(float(await grader.ask(repr(gold))))

class Board(Episode):
    def is_over(self):
        return True

class Game(Own):
    @asynccontextmanager
    async def episode(self, task, workspace, seed, grader):
        yield Board(self, task, workspace, grader)
"""


def test_a_rescoring_that_is_cut_short_mixes_no_scores_and_goes_on(cli):
    (cli.project / "own.py").write_text(OWN)
    cli.server.script = roles(go=reply("x", usage=(9, 0, 1)), judge=reply("0", usage=(9, 0, 1)))
    spent = cli.json("eval", "run", "own.py:Own", "--out", "out", "--concurrency", "1")["spent"]
    assert [seen.last for seen in cli.server.requests if seen.purpose == "judge"] == ["[1]", "'a'", "None"]
    cli.server.script = roles(judge=reply("1", usage=(900, 0, 40)))
    cli("eval", "rescore", "out", "--max-tokens", str(spent["input_tokens"] + 950), code=3)
    assert [each.score for each in standing(cli).values()] == [1, None, None]
    cli("eval", "rescore", "out", "--max-tokens", "1M")
    assert ([each.score for each in standing(cli).values()], len(cli.server.requests)) == ([1, 1, 1], 9)

    cli.server.script = lambda seen: reply("1")
    cli("eval", "run", "own.py:Game", "--out", "game", "--limit", "1", "--keep-workspaces")
    assert "a game" in cli("eval", "rescore", "game", code=2)[1]


@pytest.mark.parametrize(
    ("broken", "code"),
    [
        ("skill_checks.check", "await rlm.harness.create_skill('dbl', 'Double.', code='x = 1')"),
        ("refining.refine", "await refine.run()"),
    ],
)
async def test_a_failure_of_one_of_our_features_is_no_score(cli, monkeypatch, broken, code):
    async def fail(*_):
        raise KeyError("a bug")

    monkeypatch.setattr(f"banyan.runtime.lessons.{broken}", fail)
    monkeypatch.setattr("os.environ", dict(cli.env))
    cli.server.script = roles(go=[cell(code), reply("1")], slip=[cell("await llm(1, 2, 3)"), reply("1")])
    tasks = [{"prompt": each, "answer": 1} for each in ("go", "slip")]
    ours, agents = await evaluate(tasks, model="scripted", base_url=cli.server.url, retries=0)
    assert (ours.ending, ours.score, "a bug" in ours.reason, agents.score) == (
        "harness_failure",
        None,
        True,
        1,
    )
